//! Joining an instruction's lines, and taking its here-documents out.
//!
//! The parser leaves continuations in a script, and knows a here-document only right after `RUN`. So it gets each instruction as one line.

use crate::settings::expansion;
use crate::{Error, Result};

/// What the parser sees in the place of the `<<` that starts a here-document.
pub const MARKER: &str = "\u{1}";

#[derive(Debug, Clone, PartialEq)]
pub struct HereDocument {
    pub name: String,
    /// Its lines, without the tabs that `<<-` takes off.
    pub content: String,
    /// Whether its name has no quotes, so that variables are filled in.
    pub expands: bool,
}

pub struct LogicalLine {
    /// The number of its first line, from 1.
    pub number: usize,
    pub text: String,
    pub documents: Vec<HereDocument>,
}

/// The value of a directive such as `# escape=\`, and its line.
pub fn directive<'a>(text: &'a str, name: &str) -> Option<(usize, &'a str)> {
    let directives =
        text.lines().map_while(|line| line.trim_start().strip_prefix('#')?.split_once('='));
    let (index, (_, value)) =
        directives.enumerate().find(|(_, (key, _))| key.trim().eq_ignore_ascii_case(name))?;
    Some((index + 1, value.trim()))
}

/// The instructions of a Dockerfile. An error comes with its line.
pub fn logical_lines(text: &str, escape: char) -> Result<Vec<LogicalLine>, (usize, Error)> {
    let is_skipped =
        |line: &str| line.trim_start().is_empty() || line.trim_start().starts_with('#');
    let (mut lines, mut found) = (text.lines().zip(1..), Vec::new());
    while let Some((first, number)) = lines.find(|(line, _)| !is_skipped(line)) {
        let (mut joined, mut line) = (String::new(), first.trim_start());
        while let Some(part) = line.trim_end_matches([' ', '\t']).strip_suffix(escape) {
            joined += part;
            line = lines.find(|(line, _)| !is_skipped(line)).map_or("", |(line, _)| line);
        }
        joined += line;
        if joined.contains(MARKER) || joined.contains('\0') {
            return Err((
                number,
                Error::invalid("it holds a control character", "check that this is a Dockerfile"),
            ));
        }
        let mut documents = Vec::new();
        for (offset, word) in markers(&joined) {
            let document = read_document(&word, &mut lines.by_ref().map(|(line, _)| line));
            documents.push(document.map_err(|error| (number, error))?);
            // It has the same length, so that later offsets hold.
            joined.replace_range(offset..offset + 2, &MARKER.repeat(2));
        }
        found.push(LogicalLine { number, text: joined.trim_end().into(), documents });
    }
    Ok(found)
}

/// The offset of each `<<NAME` in an instruction that takes here-documents, and the word after the `<<`.
fn markers(line: &str) -> Vec<(usize, String)> {
    let words = expansion::split(line, '\\');
    let takes_them =
        |keyword: &&str| ["RUN", "COPY", "ADD"].contains(&&*keyword.to_ascii_uppercase());
    if !words.first().is_some_and(takes_them) {
        return Vec::new();
    }
    let offset_of = |part: &str| part.as_ptr().addr() - line.as_ptr().addr();
    let marker = |(index, word): (usize, &&str)| {
        let marker = word.trim_start_matches(|it: char| it.is_ascii_digit());
        let mut name = marker.strip_prefix("<<").filter(|name| !name.contains('<'))?.to_owned();
        // As in a shell, a space may come before the name. In `$((1 << 2))` it is a shift.
        if ["", "-"].contains(&&*name) && !line[..offset_of(word)].contains("((") {
            name += words.get(index + 1)?;
        }
        (!name.trim_start_matches('-').is_empty()).then(|| (offset_of(marker), name))
    };
    words.iter().enumerate().filter_map(marker).collect()
}

fn read_document<'a>(
    word: &str,
    lines: &mut impl Iterator<Item = &'a str>,
) -> Result<HereDocument> {
    let spelt = word.strip_prefix('-').unwrap_or(word);
    let name = expansion::plain_words(spelt)?.concat();
    let mut content = String::new();
    for line in lines {
        let line = if word.starts_with('-') { line.trim_start_matches('\t') } else { line };
        if line == name {
            return Ok(HereDocument { expands: name == spelt, name, content });
        }
        content.extend([line, "\n"]);
    }
    Err(Error::invalid(
        format!("the here-document {name} has no end"),
        format!("add a line with only {name}"),
    ))
}
