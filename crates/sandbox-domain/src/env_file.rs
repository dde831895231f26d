//! `NAME=value` files. Nothing is expanded: a `$NAME` filled in from the host would get round the blocklist.

use std::path::Path;

use crate::environment::{EnvName, Secret, Variables};
use crate::{Error, Result};

/// Reads `text`, whose lines end in `\n`. With `lenient`, a bad line is passed over.
pub fn parse(text: &str, path: &Path, lenient: bool) -> Result<Variables> {
    let mut variables = Variables::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let after_line = rest.split_once('\n').map_or("", |(_, after)| after);
        rest = match assignment(rest) {
            _ if rest.starts_with('#') => after_line,
            Ok((name, value, after)) => {
                variables.insert(name, value);
                after
            }
            Err(_) if lenient => after_line,
            // The line itself is left out, since it may hold a secret.
            Err(problem) => {
                let line = text[..text.len() - rest.len()].matches('\n').count() + 1;
                return Err(Error::invalid(
                    format!("{}, line {line}: {problem}", path.display()),
                    "write NAME=value, NAME=\"value\" or NAME='value'",
                ));
            }
        }
        .trim_start();
    }
    Ok(variables)
}

/// The assignment at the start of `text`, and what follows it.
fn assignment(text: &str) -> Result<(EnvName, Secret, &str), &'static str> {
    let equals = text
        .find(['=', '\n'])
        .filter(|at| text[*at..].starts_with('='))
        .ok_or("there is no `=`")?;
    let name = &text[..equals];
    let name = name
        .strip_prefix("export")
        .filter(|rest| rest.starts_with(char::is_whitespace) && !rest.trim().is_empty())
        .unwrap_or(name);
    let name = name.parse().map_err(|_| "what is before `=` is not a variable's name")?;
    let raw = &text[equals + 1..];
    let start = raw.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    let (value, after) = match start.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            let (value, after) = quoted(&start[1..], quote).ok_or("a quote is not closed")?;
            let (tail, after) = after.split_once('\n').unwrap_or((after, ""));
            (tail.trim().is_empty() || tail.trim().starts_with('#'))
                .then_some((value, after))
                .ok_or("there is text after the closing quote")?
        }
        Some('“' | '‘') => return Err("the value is in typographic quotes"),
        _ => {
            let (line, after) = raw.split_once('\n').unwrap_or((raw, ""));
            let comment = [" #", "\t#"].into_iter().filter_map(|mark| line.find(mark)).min();
            (line[..comment.unwrap_or(line.len())].trim().to_owned(), after)
        }
    };
    Ok((name, value.parse().map_err(|_| "the value holds a NUL")?, after))
}

fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut chars = text.chars();
    loop {
        match chars.next()? {
            c if c == quote => return Some((value, chars.as_str())),
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                c @ ('"' | '\\' | '$') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Result<Vec<String>> {
        Ok(parse(text, "f".as_ref(), false)?
            .iter()
            .map(|(name, value)| format!("{}={}", name.as_str(), value.expose()))
            .collect())
    }

    #[test]
    fn ordinary_spellings_are_read_and_nothing_is_expanded() {
        let text = "# c\nA=pa$HOME#x\n export B = \"two\\n \\\"words\\\"\" # c\nC='a\\n\nb'\nD=\nE=v # c\nexport=1";
        assert_eq!(
            values(text).unwrap(),
            ["A=pa$HOME#x", "B=two\n \"words\"", "C=a\\n\nb", "D=", "E=v", "export=1"]
        );
    }

    #[test]
    fn a_lenient_reading_passes_over_a_bad_line() {
        assert_eq!(parse("A=1\nbad\nB=2", "f".as_ref(), true).unwrap().len(), 2);
    }

    #[test]
    fn a_bad_line_is_named_by_its_number_and_never_quoted() {
        for line in ["hunter2", "A=\"hunter2", "A='x' hunter2", "hunter2 x=1", "A=“hunter2”"] {
            let error = values(&format!("B=1\n\n{line}\n")).unwrap_err();
            assert!(
                error.message().contains("line 3") && !error.message().contains("hunter2"),
                "{error}"
            );
        }
    }
}
