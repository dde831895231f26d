//! Replacing text in a file whose lines may end in CRLF.

use std::fmt;
use std::ops::Range;

use super::preview::{NearMatch, line_at, nearest};

/// For how many matches the place of the new text is kept.
const MAX_PLACES: usize = 5;
const MAX_RESULT_BYTES: usize = 256 << 20;

/// Which matches an edit replaces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Matches {
    /// The only one. The edit is refused if there are more.
    ExactlyOne,
    /// Every one.
    All,
}

/// Why an edit changed nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum EditRefusal {
    /// The file is not UTF-8.
    NotText,
    /// `old` is empty.
    EmptyOld,
    /// `old` is not in the file. It holds the lines that are most like it, if any are.
    NotFound(Option<NearMatch>),
    /// `old` occurs more than once, and [`Matches::ExactlyOne`] was asked for.
    Ambiguous {
        /// How often it occurs.
        count: usize,
        /// The line of the first match.
        first_line: usize,
        /// The line of the last match.
        last_line: usize,
    },
    /// The file would be over 256 MiB.
    TooLarge,
}

impl fmt::Display for EditRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotText => f.write_str("it is not UTF-8 text"),
            Self::EmptyOld => f.write_str("`old` is empty"),
            Self::NotFound(_) => f.write_str("`old` was not found"),
            Self::Ambiguous { count, first_line, last_line } => write!(
                f,
                "`old` occurs {count} times, first at line {first_line} and last at line {last_line}"
            ),
            Self::TooLarge => f.write_str("the result would be over 256 MiB"),
        }
    }
}

/// A file's text after a replacement.
pub struct Replaced {
    pub content: String,
    /// Where the new text is in it, for the first few of `count` matches.
    pub places: Vec<Range<usize>>,
    pub count: usize,
}

/// Replaces `old` in `content`. Unless `old` has a CR, its LFs match CRLF too, and the file's own line ends are written.
pub fn replace(
    content: &[u8],
    old: &str,
    new: &str,
    matches: Matches,
) -> Result<Replaced, EditRefusal> {
    let text = str::from_utf8(content).map_err(|_| EditRefusal::NotText)?;
    if old.is_empty() {
        return Err(EditRefusal::EmptyOld);
    }
    let has_returns = !old.contains('\r') && text.contains("\r\n");
    let plain = if has_returns { &text.replace("\r\n", "\n") } else { text };
    let Some((first, last)) = plain.find(old).zip(plain.rfind(old)) else {
        return Err(EditRefusal::NotFound(nearest(text, old)));
    };
    let count = plain.matches(old).count();
    if first != last && matches == Matches::ExactlyOne {
        return Err(EditRefusal::Ambiguous {
            // Two matches that overlap are counted as one.
            count: count.max(2),
            first_line: line_at(plain, first),
            last_line: line_at(plain, last),
        });
    }
    // What the two share at their ends stays as it is, with whatever line ends it has.
    let (before, after) = shared_ends(old, new);
    let new = &new[before..new.len() - after];
    let with_returns = new.replace("\r\n", "\n").replace('\n', "\r\n");
    let longest = if has_returns { with_returns.len() } else { new.len() };
    let growth = count.saturating_mul(longest.saturating_sub(old.len() - before - after));
    if growth > MAX_RESULT_BYTES.saturating_sub(text.len()) {
        return Err(EditRefusal::TooLarge);
    }

    let mut replaced =
        Replaced { content: String::with_capacity(text.len() + growth), places: Vec::new(), count };
    let mut cursor = Cursor { text, has_returns, in_plain: 0, in_text: 0, line_end: None };
    for (found, _) in plain.match_indices(old) {
        replaced.content += cursor.advance_to(found + before);
        let start = replaced.content.len();
        replaced.content += if cursor.line_has_return() { &with_returns } else { new };
        if replaced.places.len() < MAX_PLACES {
            replaced.places.push(start..replaced.content.len());
        }
        cursor.advance_to(found + old.len() - after);
    }
    replaced.content += &text[cursor.in_text..];
    Ok(replaced)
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
    /// Moves on, and gives the text that it has passed. It never stops between a CR and its LF.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(content: &str, old: &str, new: &str) -> Result<String, String> {
        let replaced = replace(content.as_bytes(), old, new, Matches::ExactlyOne);
        replaced.map(|replaced| replaced.content).map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn an_edit_needs_exactly_one_match_and_overlapping_ones_count() {
        assert_eq!(edited("a\nb\n", "b", "c").unwrap(), "a\nc\n");
        assert!(edited("aaa", "aa", "b").unwrap_err().contains("occurs 2 times"));
        assert!(edited("a", "b", "c").unwrap_err().contains("not found"));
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
        let all =
            |content: &str, old, new: &str| replace(content.as_bytes(), old, new, Matches::All);
        let edited = all("x\r\nx x\né x\r\nx", "x", "1\n2").unwrap();
        assert_eq!(edited.content, "1\r\n2\r\n1\n2 1\n2\né 1\r\n2\r\n1\r\n2");
        assert_eq!(all("\r\n\n\r\r\n", "\n", ";").unwrap().content, ";;\r;");
        let refusal = all(&"\n".repeat(9000), "\n", &"x".repeat(40_000)).err().unwrap();
        assert!(refusal.to_string().contains("256 MiB"));
    }
}
