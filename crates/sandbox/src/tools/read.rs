//! The file reader: some lines of a file of any size, in constant memory, or an image.

use std::collections::VecDeque;

use memchr::{memchr, memchr_iter, memrchr};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::image::{self, Image};
use super::output::DEFAULT_MAX_BYTES as BUDGET;
use crate::{Error, Files, Result};

/// How much of a file's start decides its type. A NUL there means that it is not text.
const SNIFF_BYTES: u64 = 8192;

/// Pieces grow to this size. Only the end of each is taken line by line.
const MAX_PIECE: u64 = 4 << 20;

/// Which lines [`read`] gives, and how. The default is all, without numbers.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct ReadOptions {
    start_line: usize,
    end_line: usize,
    numbered: bool,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self { start_line: 1, end_line: usize::MAX, numbered: false }
    }
}

impl ReadOptions {
    /// Starts at this line, counted from 1.
    pub fn start_line(self, start_line: usize) -> Self {
        Self { start_line, ..self }
    }

    /// Ends after this line.
    pub fn end_line(self, end_line: usize) -> Self {
        Self { end_line, ..self }
    }

    /// Starts each line's text with its number, as `cat -n` does.
    pub fn numbered(self, numbered: bool) -> Self {
        Self { numbered, ..self }
    }
}

/// What [`read`] found in a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    /// The wanted lines. Of over 50 KB it has the first and the last ones, so their numbers jump.
    Text(Vec<Line>),
    /// The file is an image.
    Image(Image),
}

/// A line of a text file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// Its place in the file, counted from 1.
    pub number: usize,
    /// Its text and line end, with U+FFFD for whatever is not UTF-8.
    pub text: String,
    /// How many bytes were cut off its end, since it is too long.
    pub dropped: usize,
}

/// Reads lines of a text file of any size, or an image.
///
/// Another binary file is an error. So are a range outside the file, and an image that a model's provider would refuse.
pub async fn read(files: &Files, path: &str, options: ReadOptions) -> Result<Content> {
    if !(1..=options.end_line).contains(&options.start_line) {
        let hint = "lines count from 1, and end_line is not before start_line";
        return Err(Error::invalid("that is no range of lines", hint));
    }
    let (reader, writer) = tokio::io::duplex(256 << 10);
    // The copy is given up as soon as enough has been read. It ends its stream only by ending itself.
    let failure = async {
        match files.read_to(path, writer).await {
            Ok(_) => std::future::pending().await,
            Err(error) => error,
        }
    };
    tokio::select! {
        biased;
        error = failure => Err(error),
        content = read_stream(reader, path, Selection::new(options)) => content,
    }
}

/// `reader` is a pipe in memory, so no read of it fails.
async fn read_stream(
    mut reader: impl AsyncRead + Unpin,
    path: &str,
    mut selection: Selection,
) -> Result<Content> {
    let mut piece = Vec::new();
    let _ = (&mut reader).take(SNIFF_BYTES).read_to_end(&mut piece).await;
    if let Some(format) = image::Format::of(&piece) {
        let _ = reader.take(image::MAX_BYTES).read_to_end(&mut piece).await;
        format.check(path, &piece)?;
        return Ok(Content::Image(Image { media_type: format.media_type(), bytes: piece }));
    }
    if piece.contains(&0) {
        return Err(Error::invalid(
            format!("{path} is a binary file"),
            "look at it with exec, using `file`, `od` or `base64`",
        ));
    }
    let mut size = SNIFF_BYTES;
    while !piece.is_empty() && selection.feed(&piece) {
        piece.clear();
        size = (2 * size).min(MAX_PIECE);
        let _ = (&mut reader).take(size).read_to_end(&mut piece).await;
    }
    selection.finish(path).map(Content::Text)
}

/// Splits `bytes` after this many lines, or at their end.
fn split_lines(bytes: &[u8], count: usize) -> (&[u8], &[u8]) {
    let Some(last) = count.checked_sub(1) else { return (&[], bytes) };
    // Counting is far quicker than finding each.
    let has_them = count <= bytes.len() && count <= memchr_iter(b'\n', bytes).count();
    let end = has_them.then(|| memchr_iter(b'\n', bytes).nth(last)).flatten();
    bytes.split_at(end.map_or(bytes.len(), |end| end + 1))
}

/// The start of a line, which may be of any length.
#[derive(Default)]
struct RawLine {
    number: usize,
    start: Vec<u8>,
    length: usize,
}

/// Keeps the first and the last of the wanted lines, as many as the budget has room for.
struct Selection {
    options: ReadOptions,
    current: RawLine,
    head: Vec<RawLine>,
    tail: VecDeque<RawLine>,
    /// The bytes that the head and the tail will take in the result.
    size: usize,
}

impl Selection {
    fn new(options: ReadOptions) -> Self {
        let current = RawLine { number: 1, ..RawLine::default() };
        Self { options, current, head: Vec::new(), tail: VecDeque::new(), size: 0 }
    }

    fn wants(&self, number: usize) -> bool {
        (self.options.start_line..=self.options.end_line).contains(&number)
    }

    fn cost(&self, line: &RawLine) -> usize {
        line.start.len() + if self.options.numbered { 8 } else { 0 }
    }

    /// Takes the file's next piece. False once the last wanted line has passed.
    fn feed(&mut self, piece: &[u8]) -> bool {
        let ReadOptions { start_line, end_line, .. } = self.options;
        let (unwanted, piece) = split_lines(piece, start_line.saturating_sub(self.current.number));
        self.skip(unwanted);
        let (mut rest, _) = split_lines(piece, end_line - self.current.number + 1);
        // The lines in this much of its end fill the tail by themselves.
        let line_end = |before: usize| memrchr(b'\n', &rest[..before]).map_or(0, |at| at + 1);
        let enough = rest.len() - line_end(line_end(rest.len()).saturating_sub(BUDGET));
        while let Some(end) = memchr(b'\n', rest) {
            self.extend_line(&rest[..=end]);
            self.end_line();
            rest = &rest[end + 1..];
            if !self.tail.is_empty() && rest.len() > enough {
                let (middle, end) = rest.split_at(rest.len() - enough);
                self.skip(middle);
                rest = end;
            }
        }
        self.extend_line(rest);
        self.current.number <= end_line
    }

    /// Counts the lines of a part of which nothing is kept.
    fn skip(&mut self, part: &[u8]) {
        if let Some(end) = memrchr(b'\n', part) {
            let number = self.current.number + memchr_iter(b'\n', part).count();
            self.current = RawLine { number, start: Vec::new(), length: part.len() - end - 1 };
        } else {
            self.current.length += part.len();
        }
    }

    fn extend_line(&mut self, part: &[u8]) {
        self.current.length += part.len();
        let start = &mut self.current.start;
        start.extend(&part[..part.len().min(BUDGET - start.len())]);
    }

    fn end_line(&mut self) {
        let next = RawLine { number: self.current.number + 1, ..RawLine::default() };
        let line = std::mem::replace(&mut self.current, next);
        if !self.wants(line.number) {
            return;
        }
        self.size += self.cost(&line);
        if self.tail.is_empty() && (self.head.is_empty() || self.size <= BUDGET / 2) {
            return self.head.push(line);
        }
        self.tail.push_back(line);
        while self.size > BUDGET && self.tail.len() > 1 {
            self.size -= self.tail.pop_front().map_or(0, |line| self.cost(&line));
        }
    }

    fn finish(mut self, path: &str) -> Result<Vec<Line>> {
        if self.current.length > 0 {
            self.end_line();
        }
        let count = self.current.number - 1;
        if self.options.start_line > count.max(1) {
            let message = format!("{path} has {count} lines, and that range is not among them");
            return Err(Error::invalid(message, "lines count from 1"));
        }
        // Only a first or a last line that is very long can be over the budget.
        let room = if self.size > BUDGET && !self.tail.is_empty() { BUDGET / 2 } else { BUDGET };
        let to_line = |line: &RawLine| {
            let kept = &line.start[..line.start.len().min(room)];
            let prefix =
                if self.options.numbered { format!("{:>6}\t", line.number) } else { String::new() };
            let text = prefix + &String::from_utf8_lossy(kept);
            Line { number: line.number, text, dropped: line.length - kept.len() }
        };
        Ok(self.head.iter().chain(&self.tail).map(to_line).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(
        content: &str,
        start_line: usize,
        end_line: usize,
        numbered: bool,
    ) -> Result<Vec<Line>> {
        let mut selection = Selection::new(ReadOptions { start_line, end_line, numbered });
        content.as_bytes().chunks(7).all(|piece| selection.feed(piece));
        selection.finish("f")
    }

    fn text(lines: Result<Vec<Line>>) -> String {
        lines.unwrap().into_iter().map(|line| line.text).collect()
    }

    #[test]
    fn a_range_of_lines_is_inclusive_and_checked() {
        assert_eq!(text(select("1\n2\n3", 2, 9, false)), "2\n3");
        assert_eq!(text(select("a\r\nb\r\nc\r\n", 2, 2, true)), "     2\tb\r\n");
        assert_eq!(text(select("", 1, usize::MAX, false)), "");
        assert!(select("1\n2\n3\n", 4, 5, false).unwrap_err().message().contains("has 3 lines"));
    }

    #[test]
    fn large_pieces_give_the_same_lines_as_small_ones() {
        let line =
            |n: usize| "x".repeat(if n.is_multiple_of(9001) { 70_000 } else { n % 23 }) + "\n";
        let content = (1..40_000).map(line).collect::<String>() + "last";
        let ranges =
            [(1, usize::MAX), (2, 39_999), (9001, 18_002), (20_000, 20_003), (40_000, 50_000)];
        for (start_line, end_line) in ranges {
            for (size, numbered) in [(60_000, false), (250_001, true), (content.len(), false)] {
                let mut selection = Selection::new(ReadOptions { start_line, end_line, numbered });
                content.as_bytes().chunks(size).all(|piece| selection.feed(piece));
                assert!(selection.finish("f") == select(&content, start_line, end_line, numbered));
            }
        }
    }

    #[test]
    fn what_fits_is_whole_and_a_line_that_cannot_says_how_much_was_cut() {
        let long = |length| "x".repeat(length) + "\n";
        for fitting in [long(BUDGET - 1), long(40_000) + "a\nb", "a\n".to_owned() + &long(40_000)] {
            assert_eq!(text(select(&fitting, 1, 9, false)), fitting);
        }
        let cut = select(&long(90_000).repeat(3), 1, 9, false).unwrap();
        let cut: Vec<_> =
            cut.iter().map(|line| (line.number, line.text.len(), line.dropped)).collect();
        assert_eq!(cut, [(1, BUDGET / 2, 65001), (3, BUDGET / 2, 65001)]);
    }
}
