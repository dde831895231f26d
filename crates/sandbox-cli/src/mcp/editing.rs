//! `edit_file`: replacing text in a file whose lines may end in CRLF, and saying what came of it.

use std::fmt::Write;
use std::ops::Range;

use sandbox::{Error, Result};

use super::results::clip;

/// Lines that are shown before and after a change.
const CONTEXT: usize = 2;
const MOST_PLACES_SHOWN: usize = 5;
const MOST_SHOWN: usize = 4000;
/// The search for a near match looks at no more lines than these, nor at more of each.
const MOST_SEARCHED: usize = 100_000;
const LONGEST_COMPARED: usize = 200;

pub struct Edited {
    pub content: String,
    /// Where the new text is in it.
    places: Vec<Range<usize>>,
}

/// A model writes LF, so unless `old` has a CR of its own, the file's own line ends are matched and written.
pub fn edit(path: &str, content: &[u8], old: &str, new: &str, all: bool) -> Result<Edited> {
    let refuse = |why: String, hint: &str| {
        Err(Error::invalid(format!("{path} was not changed: {why}"), hint))
    };
    let Ok(text) = std::str::from_utf8(content) else {
        return refuse("it is not UTF-8 text".into(), "change it with exec");
    };
    if old.is_empty() {
        return refuse("`old` is empty".into(), "give the text to replace, or use write_file");
    }
    let is_literal = old.contains('\r');
    let plain = if is_literal { text.into() } else { text.replace("\r\n", "\n") };
    match (plain.find(old), plain.rfind(old)) {
        (Some(first), Some(last)) if first == last || all => {}
        (Some(first), Some(last)) => {
            let (count, first, last) =
                (plain.matches(old).count().max(2), line_at(&plain, first), line_at(&plain, last));
            let why = format!(
                "`old` occurs {count} times, first at line {first} and last at line {last}"
            );
            return refuse(why, "add some of the text around the one that you mean, or set all");
        }
        _ => {
            return refuse(
                "`old` was not found".into(),
                "copy the text exactly, whitespace included",
            );
        }
    }
    // The places in `plain` before which a CR was taken out.
    let returns = text.match_indices("\r\n").filter(|_| !is_literal).enumerate();
    let returns: Vec<usize> = returns.map(|(earlier, (at, _))| at - earlier).collect();
    let in_text = |at: usize| at + returns.partition_point(|taken| *taken < at);
    let line_ends: Vec<usize> = plain.match_indices('\n').map(|(at, _)| at).collect();
    // What the two share at their ends stays as it is, with whatever line ends it has.
    let (before, after) = shared_ends(old, new);
    let new = &new[before..new.len() - after];
    let with_returns = new.replace("\r\n", "\n").replace('\n', "\r\n");

    let (mut edited, mut copied) = (Edited { content: String::new(), places: Vec::new() }, 0);
    for (found, _) in plain.match_indices(old) {
        let at = found + before;
        let own_end =
            line_ends.get(line_ends.partition_point(|end| *end < at)).or(line_ends.last());
        let has_returns = own_end.is_some_and(|end| returns.binary_search(end).is_ok());
        edited.content += &text[copied..in_text(at)];
        let start = edited.content.len();
        edited.content += if has_returns { &with_returns } else { new };
        edited.places.push(start..edited.content.len());
        copied = in_text(found + old.len() - after);
        if edited.content.len() > 2 * text.len().max(128 << 20) {
            return refuse("the result would be over 256 MiB".into(), "change it with exec");
        }
    }
    edited.content += &text[copied..];
    Ok(edited)
}

/// The lengths of the whole lines with which both begin, and of those with which both then end.
fn shared_ends(old: &str, new: &str) -> (usize, usize) {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let first = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let last = old[first..]
        .iter()
        .rev()
        .zip(new[first..].iter().rev())
        .take_while(|(old, new)| old == new);
    (old[..first].concat().len(), last.map(|(line, _)| line.len()).sum())
}

fn line_at(text: &str, at: usize) -> usize {
    text.as_bytes()[..at].iter().filter(|byte| **byte == b'\n').count() + 1
}

/// `lines` counts from 1.
fn numbered(text: &str, lines: Range<usize>) -> String {
    let mut shown = String::new();
    for (number, line) in (1..).zip(text.lines()).skip(lines.start - 1).take(lines.len()) {
        let _ = writeln!(shown, "{number:>6}\t{line}");
    }
    shown
}

impl Edited {
    pub fn account(&self, path: &str) -> String {
        let line = |at| line_at(&self.content, at);
        let first = self.places.first().map_or(1, |place| line(place.start));
        let others = match self.places.len() {
            1 => String::new(),
            count => format!(", and at {} more places", count - 1),
        };
        let (mut shown, mut next) = (String::new(), 1);
        for place in self.places.iter().take(MOST_PLACES_SHOWN) {
            let start = line(place.start).saturating_sub(CONTEXT).max(next);
            shown += if start > next && !shown.is_empty() { "     …\n" } else { "" };
            next = line(place.end) + CONTEXT + 1;
            shown += &numbered(&self.content, start..next);
        }
        format!("Edited {path} at line {first}{others}\n{}", clip(shown.as_bytes(), 0, MOST_SHOWN))
    }
}

/// The lines of `content` that are most like `old`, for a model whose `old` was not found.
pub fn nearest(content: &[u8], old: &str) -> Option<String> {
    let text = std::str::from_utf8(content)
        .ok()
        .filter(|text| !text.replace("\r\n", "\n").contains(old))?;
    let squeezed = |line: &str| -> String {
        line.chars().filter(|c| !c.is_whitespace()).take(LONGEST_COMPARED).collect()
    };
    let wanted: Vec<String> = old.lines().take(50).map(squeezed).collect();
    let lines: Vec<String> = text.lines().take(MOST_SEARCHED).map(squeezed).collect();
    let likeness = |line: &str, wanted: &str| {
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
        .map(|(at, line)| (likeness(line, longest), at.saturating_sub(offset)))
        .collect();
    places.retain(|(likeness, _)| *likeness >= 0.5);
    places.sort_by(|a, b| b.0.total_cmp(&a.0));
    let in_all = |start: usize| {
        lines[start..].iter().zip(&wanted).map(|(line, wanted)| likeness(line, wanted)).sum::<f64>()
    };
    let (_, start) = places
        .iter()
        .take(100)
        .rev()
        .map(|(_, start)| (in_all(*start), *start))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    let shown = numbered(text, start + 1..start + 1 + old.lines().count());
    Some(format!(
        "The nearest match is at line {}:\n{}",
        start + 1,
        clip(shown.as_bytes(), 0, MOST_SHOWN)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(content: &str, old: &str, new: &str) -> Result<String> {
        edit("f", content.as_bytes(), old, new, false).map(|edited| edited.content)
    }

    #[test]
    fn an_edit_needs_exactly_one_match_and_overlapping_ones_count() {
        assert_eq!(edited("a\nb\n", "b", "c").unwrap(), "a\nc\n");
        assert!(edited("aaa", "aa", "b").unwrap_err().message().contains("occurs 2 times"));
        assert!(edited("a", "b", "c").unwrap_err().message().contains("not found"));
        assert!(edited("", "", "c").is_err());
    }

    #[test]
    fn new_text_gets_the_line_end_of_its_own_line_and_no_other_line_is_touched() {
        for (content, old, new, expected) in [
            ("a\r\nb\r\nc", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc"),
            ("a\r\nb\r\n", "\nb\n", "\n", "a\r\n"),
            ("a\r\né", "é", "b\nc", "a\r\nb\r\nc"),
            ("a\nb\r\nc\n", "c", "x\ny", "a\nb\r\nx\ny\n"),
            ("a\r\nb\nc\r\nd\ne\n", "a\nb\nc\nd\ne", "a\nb\nC\nd\ne", "a\r\nb\nC\r\nd\ne\n"),
            ("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n"),
        ] {
            assert_eq!(edited(content, old, new).unwrap(), expected);
        }
    }

    #[test]
    fn of_several_like_lines_the_nearest_is_the_one_whose_neighbours_fit() {
        let content = b"def a():\n    return total + 1\ndef b():\n    return total + 1\n";
        let shown = nearest(content, "def b():\n  return total+1").unwrap();
        assert!(
            shown.contains("line 3:") && shown.ends_with("     4\t    return total + 1\n"),
            "{shown}"
        );
        assert_eq!(nearest(content, "zzzz"), None);
    }
}
