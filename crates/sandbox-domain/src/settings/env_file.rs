//! `NAME=value` files. Nothing is expanded: a `$NAME` filled in from the host would get round the blocklist.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::environment::{EnvName, Secret, Variables, is_credential};
use crate::{Error, Result};

/// The variables of an env file. A damaged line is an error only to whoever needs its value.
#[derive(Default)]
pub struct ParsedEnvFile {
    pub variables: Variables,
    /// The number and the problem of each damaged line, by the name that it starts with.
    damaged: BTreeMap<String, (usize, &'static str)>,
    /// Each name that is part of another's value for want of a line break, with the line's number.
    swallowed: Vec<(String, usize)>,
    path: PathBuf,
}

const GLUED: &str = "another NAME=value seems to follow with no line break before it";

impl ParsedEnvFile {
    /// A variable's value, or an error if its line is damaged.
    pub fn get(&self, name: &str) -> Result<Option<&Secret>> {
        let value = name.parse().ok().and_then(|name| self.variables.get(&name));
        // Where the swallowed name begins cannot be told.
        let swallower =
            self.swallowed.iter().find(|(end, _)| value.is_none() && end.ends_with(name));
        match self.damaged.get(name).copied().or(swallower.map(|(_, line)| (*line, GLUED))) {
            Some((line, problem)) => Err(bad_line(&self.path, line, problem).within(name)),
            None => Ok(value),
        }
    }
}

/// The error for a damaged line. The line itself is left out, since it may hold a secret.
fn bad_line(path: &Path, line: usize, problem: &str) -> Error {
    let hint = "write each as NAME=value, NAME=\"value\" or NAME='value', in UTF-8 and on a line of its own";
    Error::invalid(format!("{}, line {line}: {problem}", path.display()), hint)
}

/// Reads `text`, whose lines end in `\n`. With `lenient`, a bad line spoils only its own variable,
/// and U+FFFD stands for bytes that were not text.
pub fn parse(text: &str, path: &Path, lenient: bool) -> Result<ParsedEnvFile> {
    let mut lines = ParsedEnvFile { path: path.into(), ..ParsedEnvFile::default() };
    let (mut rest, mut number, mut counted) = (text.trim_start(), 1, 0);
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        number += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
        let (line, mut after) = rest.split_once('\n').unwrap_or((rest, ""));
        let (name, raw) = line.split_once('=').unwrap_or_default();
        let mut swallowed = None;
        let problem = match assignment(rest) {
            _ if rest.starts_with('#') => {
                rest = after.trim_start();
                continue;
            }
            Ok((name, value, following)) => {
                after = following;
                if !raw.trim_start().starts_with(['"', '\'']) {
                    swallowed = glued_name(value.expose());
                }
                let is_garbled = lenient && value.expose().contains(char::REPLACEMENT_CHARACTER);
                lines.variables.insert(name, value);
                swallowed.as_ref().map(|_| GLUED).or(is_garbled.then_some("this is not UTF-8"))
            }
            Err(problem) if lenient => {
                swallowed = glued_name(raw);
                Some(problem)
            }
            Err(problem) => return Err(bad_line(path, number, problem)),
        };
        let name = name.split_whitespace().last().unwrap_or_default();
        match problem {
            Some(problem) => lines.damaged.insert(name.into(), (number, problem)),
            None => lines.damaged.remove(name),
        };
        if let Some(name) = swallowed {
            lines.swallowed.push((name, number));
        }
        rest = after.trim_start();
    }
    Ok(lines)
}

/// Finds a second assignment in `value`, as after appending to a file with no last line break.
/// It gives the capitals that end in that assignment's name.
fn glued_name(value: &str) -> Option<String> {
    let is_capital = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    let name_at_end = |text: &str| {
        let before = text.trim_end_matches(is_capital);
        let capitals = &text[before.len()..];
        // A query or a list of options may have such a name of its own.
        let is_a_part = before.ends_with(['?', '&', ';', ',', ' ']) && !before.ends_with("export ");
        let last = &capitals[capitals.len().saturating_sub(100)..];
        let is_known =
            last.contains("TERMINAL_") || (0..last.len()).any(|at| is_credential(&last[at..]));
        let looks_secret =
            ["_KEY", "_TOKEN", "_SECRET", "_PASSWORD"].iter().any(|end| last.ends_with(end))
                && !before.ends_with(['-', '.', '/', ':']);
        (!is_a_part && (is_known || looks_secret)).then(|| last.to_owned())
    };
    value.rsplit_once('=')?.0.split('=').find_map(name_at_end)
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

/// Reads a value up to its closing `quote`, and gives what follows too. `None` if it is not closed.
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
            .variables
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
    fn a_damaged_line_is_an_error_only_for_the_names_in_it() {
        let text = "# caf\u{fffd}\nA=oneOPENROUTER_API_KEY=two\nbad\nB=caf\u{fffd}\nC='x'TERMINAL_DOCKER_NETWORK=no\n\nD=sk-12GH_TOKEN=3\nE=1MY_APP_KEY=2\nF=\"open\nF=fixed";
        let lines = parse(text, "f".as_ref(), true).unwrap();
        let damaged = [
            ("A", 2),
            ("OPENROUTER_API_KEY", 2),
            ("B", 4),
            ("C", 5),
            ("TERMINAL_DOCKER_NETWORK", 5),
            ("D", 7),
            ("E", 8),
        ];
        for (name, line) in damaged {
            let error = lines.get(name).unwrap_err();
            assert!(
                error.message().contains(&format!("line {line}:"))
                    && !error.message().contains("two"),
                "{error}"
            );
        }
        assert_eq!(lines.get("F").unwrap().unwrap().expose(), "fixed");
        assert!(lines.get("G").unwrap().is_none());
    }

    #[test]
    fn a_value_that_has_an_equals_sign_of_its_own_is_whole() {
        for value in [
            "https://x/?GITHUB_TOKEN=1&API_KEY=2",
            "QUJDREVG==",
            "-DAPP_KEY=1 -Xmx=2",
            "Host=a;DB_PASSWORD=b",
            "'oneOPENAI_API_KEY=2'",
        ] {
            assert!(
                parse(&format!("A={value}"), "f".as_ref(), true).unwrap().get("A").is_ok(),
                "{value}"
            );
        }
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
