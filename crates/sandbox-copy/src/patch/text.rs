//! The hunks of a text file.

use std::io::{self, Write};
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

use crate::content::Content;

/// A file with more bytes or lines is sent whole, as a binary one is.
const MAX_TEXT_SIZE: u64 = 8 << 20;
const MAX_LINES: usize = 300_000;
const CONTEXT: usize = 3;

pub struct Lines {
    old: Vec<u8>,
    new: Vec<u8>,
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

fn is_text(bytes: &[u8]) -> bool {
    !bytes.contains(&0) && bytes.iter().filter(|byte| **byte == b'\n').count() <= MAX_LINES
}

impl Lines {
    /// Compares two contents by lines. `None` unless both are text.
    pub fn of(old: Content<'_>, new: Content<'_>) -> io::Result<Option<Self>> {
        if old.size().max(new.size()) > MAX_TEXT_SIZE {
            return Ok(None);
        }
        let (old, new) = (old.to_vec()?, new.to_vec()?);
        if !is_text(&old) || !is_text(&new) {
            return Ok(None);
        }
        let input = InternedInput::new(&old[..], &new[..]);
        let mut diff = Diff::compute(Algorithm::Myers, &input);
        diff.postprocess_lines(&input);
        let wide = |lines: Range<u32>| lines.start as usize..lines.end as usize;
        let edits = diff
            .hunks()
            .map(|hunk| Edit { old: wide(hunk.before), new: wide(hunk.after) })
            .collect();
        Ok(Some(Self { old, new, edits }))
    }

    /// The lines added, and those removed.
    pub fn count(&self) -> (u64, u64) {
        let added = self.edits.iter().map(|edit| edit.new.len() as u64).sum();
        (added, self.edits.iter().map(|edit| edit.old.len() as u64).sum())
    }

    pub fn write_hunks(self, out: &mut impl Write) -> io::Result<()> {
        let (old, new) = (split(&self.old), split(&self.new));
        for hunk in self.edits.chunk_by(|one, next| next.old.start - one.old.end <= 2 * CONTEXT) {
            let (first, last) = (&hunk[0], &hunk[hunk.len() - 1]);
            let (before, after) =
                (first.old.start.min(CONTEXT), (old.len() - last.old.end).min(CONTEXT));
            let (mut at, end) = (first.old.start - before, last.old.end + after);
            writeln!(
                out,
                "@@ -{} +{} @@",
                span(at..end),
                span(first.new.start - before..last.new.end + after)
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
fn span(lines: Range<usize>) -> String {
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
