//! Merging two edits of one text, line by line, with the results of `git merge-file`.

use imara_diff::{Algorithm, Diff, Hunk, InternedInput};

/// A text with more lines is not merged, which bounds the memory.
const MAX_LINES: usize = 500_000;
/// As for git, a NUL this near the start makes a file binary.
const BINARY_PROBE: usize = 8000;

/// What to do where both sides changed the same lines, or lines that touch.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OnClash {
    /// Keep both, between conflict markers with these labels for our side and theirs.
    Mark([&'static str; 2]),
    TakeTheirs,
}

#[derive(Debug, PartialEq)]
pub struct Merged {
    pub text: Vec<u8>,
    pub has_clash: bool,
}

/// Merges the edits from `base` to `ours` and to `theirs`. `None` if one is binary or too long.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8], on_clash: OnClash) -> Option<Merged> {
    let (base_lines, sides) = (lines(base)?, [lines(ours)?, lines(theirs)?]);
    let mut edits = Vec::new();
    for (side, text) in [ours, theirs].into_iter().enumerate() {
        let input = InternedInput::new(base, text);
        let mut diff = Diff::compute(Algorithm::Myers, &input);
        diff.postprocess_no_heuristic(&input);
        edits.extend(diff.hunks().map(|hunk| (side, hunk)));
    }
    edits.sort_by_key(|(_, hunk)| hunk.before.start);

    let mut merged = Merged { text: Vec::new(), has_clash: false };
    let (mut rest, mut done) = (&edits[..], 0);
    while let [(_, first), ..] = rest {
        let (start, mut end) = (first.before.start, first.before.end);
        let touches = |(_, hunk): &&(usize, Hunk)| {
            let touches = hunk.before.start <= end;
            if touches {
                end = end.max(hunk.before.end);
            }
            touches
        };
        let (group, later) = rest.split_at(rest.iter().take_while(touches).count());
        // What one side has in the place of the base's lines from `start` to `end`, if it changed any.
        let replacement = |side: usize| {
            let mut hunks = group.iter().filter(|edit| edit.0 == side).map(|edit| &edit.1);
            let first = hunks.next()?;
            let last = hunks.next_back().unwrap_or(first);
            let from = first.after.start - (first.before.start - start);
            sides[side].get(from as usize..(last.after.end + (end - last.before.end)) as usize)
        };
        merged.push(&base_lines[done..start as usize]);
        match (replacement(0), replacement(1)) {
            (Some(ours), Some(theirs)) if ours != theirs => merged.clash(ours, theirs, on_clash),
            (ours, theirs) => merged.push(ours.or(theirs)?),
        }
        (rest, done) = (later, end as usize);
    }
    merged.push(&base_lines[done..]);
    Some(merged)
}

fn lines(text: &[u8]) -> Option<Vec<&[u8]>> {
    let lines: Vec<_> = text.split_inclusive(|byte| *byte == b'\n').take(MAX_LINES + 1).collect();
    let is_binary = text.iter().take(BINARY_PROBE).any(|byte| *byte == 0);
    (!is_binary && lines.len() <= MAX_LINES).then_some(lines)
}

impl Merged {
    fn push(&mut self, lines: &[&[u8]]) {
        lines.iter().for_each(|line| self.text.extend_from_slice(line));
    }

    fn clash(&mut self, ours: &[&[u8]], theirs: &[&[u8]], on_clash: OnClash) {
        self.has_clash = true;
        let OnClash::Mark([our_label, their_label]) = on_clash else { return self.push(theirs) };
        let has_crlf = ours.iter().chain(theirs).next().is_some_and(|it| it.ends_with(b"\r\n"));
        let line_end: &[u8] = if has_crlf { b"\r\n" } else { b"\n" };
        let before = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
        self.push(&ours[..before]);
        let (ours, theirs) = (&ours[before..], &theirs[before..]);
        let after = ours.iter().rev().zip(theirs.iter().rev()).take_while(|(a, b)| a == b).count();
        let (ours, common_end) = ours.split_at(ours.len() - after);
        for (marker, lines) in [
            (format!("<<<<<<< {our_label}"), ours),
            ("=======".into(), &theirs[..theirs.len() - after]),
            (format!(">>>>>>> {their_label}"), common_end),
        ] {
            if self.text.last().is_some_and(|last| *last != b'\n') {
                self.push(&[line_end]);
            }
            self.push(&[marker.as_bytes(), line_end]);
            self.push(lines);
        }
    }
}
