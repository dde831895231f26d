//! The numbered lines that an edit shows: around its changes, or at the nearest match.

use std::ops::Range;

use super::output::clip;

/// How many lines are shown before and after a change.
const CONTEXT_LINES: usize = 2;
const MAX_PREVIEW_BYTES: usize = 4000;
/// The search for a near match looks at no more lines than these, nor at more characters of each.
const MAX_LINES_SEARCHED: usize = 100_000;
const MAX_CHARS_COMPARED: usize = 200;

/// The lines of a file that are most like a text that is not in it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NearMatch {
    /// The number of the first.
    pub line: usize,
    /// The lines with their numbers, in about 4 KB at most.
    pub preview: String,
}

/// The number of the line that has the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    text.as_bytes()[..offset].iter().filter(|byte| **byte == b'\n').count() + 1
}

/// These lines, counted from 1, each after its number.
fn numbered(text: &str, lines: Range<usize>) -> String {
    let wanted =
        (1..).zip(text.lines()).skip(lines.start - 1).take(lines.len().min(MAX_PREVIEW_BYTES));
    wanted.map(|(number, line)| format!("{number:>6}\t{line}\n")).collect()
}

/// The lines that have these ranges of bytes, with a few before and after each.
pub fn around(text: &str, places: &[Range<usize>]) -> String {
    let mut shown = String::new();
    let mut next = 1;
    for place in places {
        let start = line_at(text, place.start).saturating_sub(CONTEXT_LINES).max(next);
        shown += if start > next && !shown.is_empty() { "     …\n" } else { "" };
        next = line_at(text, place.end) + CONTEXT_LINES + 1;
        shown += &numbered(text, start..next);
    }
    clip(&shown, MAX_PREVIEW_BYTES)
}

/// Finds the lines of `text` that are most like `old`, whatever their whitespace.
pub fn nearest(text: &str, old: &str) -> Option<NearMatch> {
    let squeezed = |line: &str| -> String {
        line.chars().filter(|c| !c.is_whitespace()).take(MAX_CHARS_COMPARED).collect()
    };
    let wanted: Vec<String> = old.lines().take(50).map(squeezed).collect();
    let lines: Vec<String> = text.lines().take(MAX_LINES_SEARCHED).map(squeezed).collect();
    let similarity = |line: &str, wanted: &str| {
        if line.contains(wanted) { 1.0 } else { strsim::sorensen_dice(line, wanted) }
    };
    // The longest line says where to look, and all of them decide among those places.
    let (offset, longest) = wanted
        .iter()
        .enumerate()
        .max_by_key(|(_, line)| line.len())
        .filter(|(_, line)| !line.is_empty())?;
    let mut places: Vec<(f64, usize)> = lines
        .iter()
        .enumerate()
        .map(|(at, line)| (similarity(line, longest), at.saturating_sub(offset)))
        .collect();
    places.retain(|(similarity, _)| *similarity >= 0.5);
    places.sort_by(|a, b| b.0.total_cmp(&a.0));
    let total_similarity = |start: usize| {
        lines[start..]
            .iter()
            .zip(&wanted)
            .map(|(line, wanted)| similarity(line, wanted))
            .sum::<f64>()
    };
    let (_, start) = places
        .iter()
        .take(100)
        .rev()
        .map(|(_, start)| (total_similarity(*start), *start))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    let line = start + 1;
    let shown = numbered(text, line..line + old.lines().count());
    Some(NearMatch { line, preview: clip(&shown, MAX_PREVIEW_BYTES) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_several_like_lines_the_nearest_is_the_one_whose_neighbours_fit() {
        let content = "def a():\n    return total + 1\ndef b():\n    return total + 1\n";
        let NearMatch { line, preview } = nearest(content, "def b():\n  return total+1").unwrap();
        assert!(line == 3 && preview.ends_with("     4\t    return total + 1\n"), "{preview}");
        assert_eq!(nearest(content, "zzzz"), None);
    }
}
