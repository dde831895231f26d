//! `edit_file`: replacing text in a file whose lines may end in CRLF, and saying what came of it.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use sandbox::{Error, Result};

use crate::results::clip;

/// Lines that are shown before and after a change.
const CONTEXT: usize = 2;
const MAX_PLACES_SHOWN: usize = 5;
const MAX_SHOWN: usize = 4000;
/// The search for a near match looks at no more lines than these, nor at more of each.
const MAX_SEARCHED: usize = 100_000;
const MAX_COMPARED: usize = 200;
const MAX_RESULT: usize = 256 << 20;

pub struct Edited {
    pub content: String,
    /// Where the new text is in it, for the first few of `count` places.
    places: Vec<Range<usize>>,
    count: usize,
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
    let plain = if is_literal { text.into() } else { without_returns(text) };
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
    // What the two share at their ends stays as it is, with whatever line ends it has.
    let (before, after) = shared_ends(old, new);
    let new = &new[before..new.len() - after];
    let with_returns = new.replace("\r\n", "\n").replace('\n', "\r\n");
    let has_returns = plain.len() < text.len();
    let count = plain.matches(old).count();
    let longest = if has_returns { with_returns.len() } else { new.len() };
    let growth = count.saturating_mul(longest.saturating_sub(old.len() - before - after));
    if growth > MAX_RESULT.saturating_sub(text.len()) {
        return refuse("the result would be over 256 MiB".into(), "change it with exec");
    }

    let mut edited =
        Edited { content: String::with_capacity(text.len() + growth), places: Vec::new(), count };
    let mut cursor = Cursor { text, has_returns, in_plain: 0, in_text: 0, line_end: None };
    for (found, _) in plain.match_indices(old) {
        edited.content += cursor.advance_to(found + before);
        let start = edited.content.len();
        edited.content += if cursor.line_has_return() { &with_returns } else { new };
        if edited.places.len() < MAX_PLACES_SHOWN {
            edited.places.push(start..edited.content.len());
        }
        cursor.advance_to(found + old.len() - after);
    }
    edited.content += &text[cursor.in_text..];
    Ok(edited)
}

/// A place in a text, and the same place in its plain form, where each CRLF is an LF. It only moves forward.
struct Cursor<'a> {
    text: &'a str,
    /// Whether the two forms differ.
    has_returns: bool,
    in_plain: usize,
    in_text: usize,
    /// The last LF that was looked for, or the text's length if none follows, and whether its line has a CR.
    line_end: Option<(usize, bool)>,
}

impl<'a> Cursor<'a> {
    /// Gives the text that it has passed. It never stops between a CR and its LF.
    fn advance_to(&mut self, in_plain: usize) -> &'a str {
        let from = self.in_text;
        if self.has_returns {
            for _ in self.in_plain..in_plain {
                let is_crlf = self.text.as_bytes()[self.in_text..].starts_with(b"\r\n");
                self.in_text += 1 + usize::from(is_crlf);
            }
        } else {
            self.in_text = in_plain;
        }
        self.in_plain = in_plain;
        &self.text[from..self.in_text]
    }

    /// Whether its line ends in CRLF. A last line with no end counts as the one before it.
    fn line_has_return(&mut self) -> bool {
        if self.has_returns && self.line_end.is_none_or(|(end, _)| end < self.in_text) {
            let next = self.text[self.in_text..].find('\n').map(|at| self.in_text + at);
            let end = next.or_else(|| self.text.rfind('\n'));
            let has_return = end.is_some_and(|end| self.text[..end].ends_with('\r'));
            self.line_end = Some((next.unwrap_or(self.text.len()), has_return));
        }
        self.line_end.is_some_and(|(_, has_return)| has_return)
    }
}

/// The lengths of the whole lines with which both begin, and of those with which both then end.
fn shared_ends(old: &str, new: &str) -> (usize, usize) {
    fn shared<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> usize {
        pairs.take_while(|(old, new)| old == new).map(|(line, _)| line.len()).sum()
    }
    let before = shared(old.split_inclusive('\n').zip(new.split_inclusive('\n')));
    let [old, new] = [old, new].map(|text| text[before..].split_inclusive('\n').rev());
    (before, shared(old.zip(new)))
}

/// `text` with an LF for each CRLF.
fn without_returns(text: &str) -> Cow<'_, str> {
    if text.contains("\r\n") { text.replace("\r\n", "\n").into() } else { text.into() }
}

fn line_at(text: &str, at: usize) -> usize {
    text.as_bytes()[..at].iter().filter(|byte| **byte == b'\n').count() + 1
}

/// `lines` counts from 1.
fn numbered(text: &str, lines: Range<usize>) -> String {
    let mut shown = String::new();
    for (number, line) in
        (1..).zip(text.lines()).skip(lines.start - 1).take(lines.len().min(MAX_SHOWN))
    {
        let _ = writeln!(shown, "{number:>6}\t{line}");
    }
    shown
}

impl Edited {
    pub fn account(&self, path: &str) -> String {
        let line = |at| line_at(&self.content, at);
        let first = self.places.first().map_or(1, |place| line(place.start));
        let others = match self.count {
            1 => String::new(),
            count => format!(", and at {} more places", count - 1),
        };
        let (mut shown, mut next) = (String::new(), 1);
        for place in &self.places {
            let start = line(place.start).saturating_sub(CONTEXT).max(next);
            shown += if start > next && !shown.is_empty() { "     …\n" } else { "" };
            next = line(place.end) + CONTEXT + 1;
            shown += &numbered(&self.content, start..next);
        }
        format!("Edited {path} at line {first}{others}\n{}", clip(shown.as_bytes(), 0, MAX_SHOWN))
    }
}

/// The lines of `content` that are most like `old`, for a model whose `old` was not found.
pub fn nearest(content: &[u8], old: &str) -> Option<String> {
    let text =
        std::str::from_utf8(content).ok().filter(|text| !without_returns(text).contains(old))?;
    let squeezed = |line: &str| -> String {
        line.chars().filter(|c| !c.is_whitespace()).take(MAX_COMPARED).collect()
    };
    let wanted: Vec<String> = old.lines().take(50).map(squeezed).collect();
    let lines: Vec<String> = text.lines().take(MAX_SEARCHED).map(squeezed).collect();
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
        clip(shown.as_bytes(), 0, MAX_SHOWN)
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
    fn each_of_many_places_gets_its_own_line_end_and_too_large_a_result_is_refused() {
        let all = |content: &str, old, new: &str| edit("f", content.as_bytes(), old, new, true);
        let edited = all("x\r\nx x\né x\r\nx", "x", "1\n2").unwrap();
        assert_eq!(edited.content, "1\r\n2\r\n1\n2 1\n2\né 1\r\n2\r\n1\r\n2");
        assert_eq!(all("\r\n\n\r\r\n", "\n", ";").unwrap().content, ";;\r;");
        let refusal = all(&"\n".repeat(9000), "\n", &"x".repeat(40_000)).err().unwrap();
        assert!(refusal.message().contains("256 MiB"));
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
