//! The hunks of a text file.

use std::io::{self, Write};
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

use crate::contents::{Content, MAX_TEXT_SIZE};

/// A file in which more lines lie between the first change and the last is sent whole, as a binary one is.
const MAX_LINES: usize = 600_000;
const CONTEXT: usize = 3;

pub struct Lines {
    /// The two texts, but for most of what they have in common at their start and end.
    old: Vec<u8>,
    new: Vec<u8>,
    /// How many lines were cut from their start.
    skipped: usize,
    edits: Vec<Edit>,
}

/// Some lines, and those that take their place.
struct Edit {
    old: Range<usize>,
    new: Range<usize>,
}

fn split(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// Whether a person can read it. One NUL does not hide a script, so only a content that is largely not text is binary.
fn is_text(bytes: &[u8]) -> bool {
    let is_odd = |byte: &&u8| **byte < 9 || (14..27).contains(*byte);
    !bytes.contains(&0) || bytes.starts_with(b"#!") || {
        let invalid: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
        (invalid + bytes.iter().filter(is_odd).count()) * 10 <= bytes.len().max(10)
    }
}

fn count_lines(text: &[u8]) -> usize {
    text.iter().filter(|byte| **byte == b'\n').count()
}

/// Cuts the lines that both have at their start and end, but for a hunk's context. Gives how many it cut from the start.
fn trim(old: &mut Vec<u8>, new: &mut Vec<u8>) -> usize {
    let is_line_end = |(_, byte): &(usize, &u8)| **byte == b'\n';
    let common = old.iter().zip(&*new).take_while(|(a, b)| a == b).count();
    let cut = old[..common].iter().enumerate().rev().filter(is_line_end).nth(CONTEXT);
    let start = cut.map_or(0, |(at, _)| at + 1);
    let (skipped, old_rest, new_rest) =
        (count_lines(&old[..start]), &old[common..], &new[common..]);
    let common =
        old_rest.iter().rev().zip(new_rest.iter().rev()).take_while(|(a, b)| a == b).count();
    let cut = old[old.len() - common..].iter().enumerate().filter(is_line_end).nth(CONTEXT);
    let end = cut.map_or(0, |(at, _)| common - at - 1);
    for text in [old, new] {
        text.truncate(text.len() - end);
        text.drain(..start);
        text.shrink_to_fit();
    }
    skipped
}

impl Lines {
    /// Compares an old content with a new one by lines. `None` unless they are text.
    pub fn of(contents: [Option<&Content>; 2]) -> io::Result<Option<Self>> {
        if contents.iter().flatten().any(|content| content.size() > MAX_TEXT_SIZE) {
            return Ok(None);
        }
        let [old, new] = contents.map(|content| content.map_or(Ok(Vec::new()), Content::to_vec));
        let (mut old, mut new) = (old?, new?);
        if !is_text(&old) || !is_text(&new) {
            return Ok(None);
        }
        let skipped = trim(&mut old, &mut new);
        if count_lines(&old).max(count_lines(&new)) > MAX_LINES {
            return Ok(None);
        }
        let input = InternedInput::new(&old[..], &new[..]);
        let mut diff = Diff::compute(Algorithm::Myers, &input);
        diff.postprocess_lines(&input);
        drop(input);
        let wide = |lines: Range<u32>| lines.start as usize..lines.end as usize;
        let edits = diff
            .hunks()
            .map(|hunk| Edit { old: wide(hunk.before), new: wide(hunk.after) })
            .collect();
        Ok(Some(Self { old, new, skipped, edits }))
    }

    /// The lines added, and those removed.
    pub fn count(&self) -> (u64, u64) {
        let added = self.edits.iter().map(|edit| edit.new.len() as u64).sum();
        (added, self.edits.iter().map(|edit| edit.old.len() as u64).sum())
    }

    pub fn write_hunks(&self, out: &mut impl Write) -> io::Result<()> {
        let (old, new) = (split(&self.old), split(&self.new));
        for hunk in self.edits.chunk_by(|one, next| next.old.start - one.old.end <= 2 * CONTEXT) {
            let (first, last) = (&hunk[0], &hunk[hunk.len() - 1]);
            let (before, after) =
                (first.old.start.min(CONTEXT), (old.len() - last.old.end).min(CONTEXT));
            let (mut at, end) = (first.old.start - before, last.old.end + after);
            writeln!(
                out,
                "@@ -{} +{} @@",
                span(at..end, self.skipped),
                span(first.new.start - before..last.new.end + after, self.skipped)
            )?;
            for edit in hunk {
                write_lines(b' ', &old[at..edit.old.start], out)?;
                write_lines(b'-', &old[edit.old.clone()], out)?;
                write_lines(b'+', &new[edit.new.clone()], out)?;
                at = edit.old.end;
            }
            write_lines(b' ', &old[at..end], out)?;
        }
        Ok(())
    }
}

/// A range in a hunk's header. Lines count from 1, and a span of none names the line before it.
fn span(lines: Range<usize>, skipped: usize) -> String {
    let lines = lines.start + skipped..lines.end + skipped;
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => (lines.start + 1).to_string(),
        length => format!("{},{length}", lines.start + 1),
    }
}

fn write_lines(mark: u8, lines: &[&[u8]], out: &mut impl Write) -> io::Result<()> {
    for line in lines {
        out.write_all(&[mark])?;
        out.write_all(line)?;
        if !line.ends_with(b"\n") {
            out.write_all(b"\n\\ No newline at end of file\n")?;
        }
    }
    Ok(())
}
