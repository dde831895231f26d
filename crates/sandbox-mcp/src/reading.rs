//! `read_file`: some lines of a file of any size, in constant memory, or a picture.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use sandbox::{Error, Files, Result};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::pictures;
use crate::results::BUDGET;

/// A NUL among the first of these bytes means that it is not text.
const SNIFFED: u64 = 8192;

pub enum Read {
    Text(String),
    /// Its media type, and its bytes.
    Picture(&'static str, Vec<u8>),
}

pub async fn read(
    files: &Files,
    path: &str,
    lines: RangeInclusive<usize>,
    numbered: bool,
) -> Result<Read> {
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
        read = take_from(reader, path, Selection::new(lines, numbered)) => read,
    }
}

async fn take_from(
    mut reader: impl AsyncRead + Unpin,
    path: &str,
    mut selection: Selection,
) -> Result<Read> {
    let mut piece = Vec::new();
    let _ = (&mut reader).take(SNIFFED).read_to_end(&mut piece).await;
    if let Some(format) = pictures::Format::of(&piece) {
        let _ = reader.take(pictures::MAX_BYTES).read_to_end(&mut piece).await;
        format.check(path, &piece)?;
        return Ok(Read::Picture(format.media_type(), piece));
    }
    if piece.contains(&0) {
        return Err(Error::invalid(
            format!("{path} is a binary file"),
            "look at it with exec, using `file`, `od` or `base64`",
        ));
    }
    piece.reserve(64 << 10);
    while !piece.is_empty() && selection.take(&piece) {
        piece.clear();
        let _ = reader.read_buf(&mut piece).await;
    }
    selection.finish(path).map(Read::Text)
}

/// The start of a line, which may be of any length.
#[derive(Default)]
struct Line {
    number: usize,
    start: Vec<u8>,
    length: usize,
}

/// Keeps the first and the last of the wanted lines, as many as the budget has room for.
struct Selection {
    wanted: RangeInclusive<usize>,
    numbered: bool,
    current: Line,
    head: Vec<Line>,
    tail: VecDeque<Line>,
    /// What all those cost.
    size: usize,
}

impl Selection {
    fn new(wanted: RangeInclusive<usize>, numbered: bool) -> Self {
        let current = Line { number: 1, ..Line::default() };
        Self { wanted, numbered, current, head: Vec::new(), tail: VecDeque::new(), size: 0 }
    }

    fn cost(&self, line: &Line) -> usize {
        line.start.len() + if self.numbered { 8 } else { 0 }
    }

    /// False once the last wanted line has passed.
    fn take(&mut self, piece: &[u8]) -> bool {
        let mut from = 0;
        for end in memchr::memchr_iter(b'\n', piece) {
            self.extend_line(&piece[from..=end]);
            self.end_line();
            from = end + 1;
        }
        self.extend_line(&piece[from..]);
        self.current.number <= *self.wanted.end()
    }

    fn extend_line(&mut self, part: &[u8]) {
        let line = &mut self.current;
        line.length += part.len();
        if self.wanted.contains(&line.number) {
            line.start.extend(&part[..part.len().min(BUDGET - line.start.len())]);
        }
    }

    fn end_line(&mut self) {
        let next = Line { number: self.current.number + 1, ..Line::default() };
        let line = std::mem::replace(&mut self.current, next);
        if !self.wanted.contains(&line.number) {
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

    fn finish(mut self, path: &str) -> Result<String> {
        if self.current.length > 0 {
            self.end_line();
        }
        let (count, first) = (self.current.number - 1, *self.wanted.start());
        if first > count.max(1) {
            let message = format!("{path} has {count} lines, and that range is not among them");
            return Err(Error::invalid(message, "lines count from 1"));
        }
        // Only a first or a last line that is very long can be over the budget.
        let room = if self.size > BUDGET && !self.tail.is_empty() { BUDGET / 2 } else { BUDGET };
        let (mut text, mut next) = (String::new(), first);
        for line in self.head.iter().chain(&self.tail) {
            if line.number > next {
                let last = line.number - 1;
                text += &format!(
                    "[… lines {next} to {last} are left out; read them with start_line and end_line …]\n"
                );
            }
            if self.numbered {
                text += &format!("{:>6}\t", line.number);
            }
            let kept = &line.start[..line.start.len().min(room)];
            text += &String::from_utf8_lossy(kept);
            if line.length > kept.len() {
                text += &format!(
                    "[… line {} has {} more bytes; see them with exec and `cut -b` …]\n",
                    line.number,
                    line.length - kept.len()
                );
            }
            next = line.number + 1;
        }
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(content: &str, wanted: RangeInclusive<usize>, numbered: bool) -> Result<String> {
        let mut selection = Selection::new(wanted, numbered);
        content.as_bytes().chunks(7).all(|piece| selection.take(piece));
        selection.finish("f")
    }

    #[test]
    fn a_range_of_lines_is_inclusive_and_checked() {
        assert_eq!(select("1\n2\n3", 2..=9, false).unwrap(), "2\n3");
        assert_eq!(select("a\r\nb\r\nc\r\n", 2..=2, true).unwrap(), "     2\tb\r\n");
        assert_eq!(select("", 1..=usize::MAX, false).unwrap(), "");
        assert!(select("1\n2\n3\n", 4..=5, false).unwrap_err().message().contains("has 3 lines"));
    }

    #[test]
    fn what_fits_is_whole_and_a_line_that_cannot_is_cut_with_a_word() {
        let long = |length| "x".repeat(length) + "\n";
        for fitting in [long(BUDGET - 1), long(40_000) + "a\nb", "a\n".to_owned() + &long(40_000)] {
            assert_eq!(select(&fitting, 1..=9, false).unwrap(), fitting);
        }
        let cut = select(&long(90_000).repeat(3), 1..=9, false).unwrap();
        assert!(
            cut.len() < BUDGET + 300
                && cut.contains("line 1 has 65001 more")
                && cut.contains("lines 2 to 2 are left out")
        );
    }
}
