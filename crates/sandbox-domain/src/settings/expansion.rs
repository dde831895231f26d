//! Filling variables into text, and taking its quotes off, as a Dockerfile and a Compose file each do.

use std::iter::Peekable;
use std::str::Chars;

use crate::{Error, Result};

/// How deep `${A:-${B:-…}}` may go.
const MAX_DEPTH: usize = 32;
/// The longest result. Each of a few lines can double a variable.
const MAX_LENGTH: usize = 1 << 20;

/// What is special in a text, beside `$NAME` and `${NAME…}`.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// Quotes, and this escape character.
    Dockerfile(char),
    /// Only a backslash before a dollar or another backslash.
    HereDocument,
    /// Only `$$`, which is a dollar.
    Compose,
}

/// Gives a variable's value, or `None` if it is not set. It may refuse to.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Result<Option<String>>;

pub fn expand(text: &str, syntax: Syntax, lookup: Lookup<'_>) -> Result<String> {
    Expansion { rest: text.chars().peekable(), syntax, lookup: Some(lookup) }.until(None, 0)
}

/// Splits at the spaces that are not quoted or escaped. The words keep their quotes.
pub fn split(text: &str, escape: char) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let separates = |character: char| {
        let was_escaped = std::mem::take(&mut is_escaped);
        match (quote, character) {
            _ if was_escaped => {}
            (Some('\''), '\'') | (Some('"'), '"') => quote = None,
            (None | Some('"'), _) if character == escape => is_escaped = true,
            (None, '\'' | '"') => quote = Some(character),
            (None, _) => return character.is_whitespace(),
            _ => {}
        }
        false
    };
    text.split(separates).filter(|word| !word.is_empty()).collect()
}

/// The words of a command line, without their quotes, and with nothing filled in.
pub fn plain_words(text: &str) -> Result<Vec<String>> {
    let unquoted = |word: &str| {
        Expansion { rest: word.chars().peekable(), syntax: Syntax::Dockerfile('\\'), lookup: None }
            .until(None, 0)
    };
    split(text, '\\').into_iter().map(unquoted).collect()
}

struct Expansion<'a> {
    rest: Peekable<Chars<'a>>,
    syntax: Syntax,
    /// With `None`, a dollar is only text.
    lookup: Option<Lookup<'a>>,
}

fn unclosed(closing: char) -> Error {
    Error::invalid(
        format!("a closing {closing} is missing"),
        "add it, or escape the one that opens",
    )
}

impl Expansion<'_> {
    /// Reads up to `closing`, or else to the end.
    fn until(&mut self, closing: Option<char>, depth: usize) -> Result<String> {
        let mut text = String::new();
        loop {
            let Some(character) = self.rest.next() else {
                return closing.map_or(Ok(text), |closing| Err(unclosed(closing)));
            };
            let in_quotes = closing == Some('"');
            match (character, self.syntax) {
                _ if Some(character) == closing => return Ok(text),
                ('$', Syntax::Compose) if self.rest.next_if_eq(&'$').is_some() => text.push('$'),
                ('$', _) if self.lookup.is_some() => text += &self.variable(depth)?,
                ('\\', Syntax::HereDocument) => {
                    text.push(self.rest.next_if(|next| matches!(next, '$' | '\\')).unwrap_or('\\'));
                }
                (_, Syntax::Dockerfile(escape)) if character == escape => {
                    let is_escaped = |next: &char| !in_quotes || ['"', '$', escape].contains(next);
                    text.extend(self.rest.next_if(is_escaped).or(in_quotes.then_some(escape)));
                }
                ('\'', Syntax::Dockerfile(_)) if !in_quotes => {
                    text.extend(std::iter::from_fn(|| self.rest.next_if(|next| *next != '\'')));
                    self.rest.next().ok_or_else(|| unclosed('\''))?;
                }
                ('"', Syntax::Dockerfile(_)) => text += &self.until(Some('"'), depth)?,
                _ => text.push(character),
            }
            if text.len() > MAX_LENGTH {
                return Err(Error::invalid(
                    "with its variables, it is over the limit of 1 MiB",
                    "shorten it",
                ));
            }
        }
    }

    /// Reads what follows a dollar.
    fn variable(&mut self, depth: usize) -> Result<String> {
        let has_braces = self.rest.next_if_eq(&'{').is_some();
        let starts_a_name =
            |first: &char| !first.is_ascii_digit() || self.syntax != Syntax::Compose;
        let mut name = String::new();
        if self.rest.peek().is_some_and(starts_a_name) {
            name.extend(std::iter::from_fn(|| {
                self.rest.next_if(|it| it.is_ascii_alphanumeric() || *it == '_')
            }));
        }
        if name.is_empty() && !has_braces {
            return Ok("$".into());
        }
        let unknown = || {
            let hint = "write ${NAME}, or ${NAME:-WORD}, or the same with + or ? for the dash";
            Error::unsupported(format!("cannot fill in what starts with ${{{name}"), hint)
        };
        if name.is_empty() || depth > MAX_DEPTH {
            return Err(unknown());
        }
        let value = self.lookup.map_or(Ok(None), |lookup| lookup(&name))?;
        if !has_braces || self.rest.next_if_eq(&'}').is_some() {
            return Ok(value.unwrap_or_default());
        }
        let empty_is_unset = self.rest.next_if_eq(&':').is_some();
        let value = value.filter(|value| !(empty_is_unset && value.is_empty()));
        let operator = self.rest.next_if(|it| "-+?".contains(*it)).ok_or_else(unknown)?;
        let lookup = self.lookup;
        // A word that is not used may name a variable that is required, and not set.
        if value.is_some() != (operator == '+') {
            self.lookup = Some(&|_| Ok(Some("unused".into())));
        }
        let word = self.until(Some('}'), depth + 1);
        self.lookup = lookup;
        match (operator, value, word?) {
            ('+', value, word) => Ok(value.and(Some(word)).unwrap_or_default()),
            (_, Some(value), _) => Ok(value),
            ('-', None, word) => Ok(word),
            (_, None, word) => Err(Error::invalid(
                format!("{name} is not set: {word}").trim_end_matches([':', ' ']),
                "set it",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str, syntax: Syntax) -> Result<String> {
        let lookup = |name: &str| {
            Ok([("A", "a b"), ("EMPTY", "")]
                .into_iter()
                .find(|it| it.0 == name)
                .map(|it| it.1.into()))
        };
        expand(text, syntax, &lookup)
    }

    #[test]
    fn each_syntax_has_its_own_quotes_and_the_same_variables() {
        let cases = [
            (r#"'$A' "$A\"\n" \$A"#, Syntax::Dockerfile('\\'), r#"$A a b"\n $A"#),
            (r#"'$A' \$A \n"#, Syntax::HereDocument, r"'a b' $A \n"),
            (r#"'$$A' $1 "$A" $"#, Syntax::Compose, r#"'$A' $1 "a b" $"#),
            ("${EMPTY:-x}${EMPTY-y}${B:+z}${A:+${B:-w}}${A:-${B:?}}", Syntax::Compose, "xwa b"),
        ];
        for (text, syntax, wanted) in cases {
            assert_eq!(filled(text, syntax).unwrap(), wanted);
        }
        for text in ["${A", "${}", "${A#a}", "${B:?why}", "'a", &"${A:-".repeat(100_000)] {
            assert!(filled(text, Syntax::Dockerfile('\\')).is_err(), "{text:.20}");
        }
    }

    #[test]
    fn a_command_line_is_split_with_nothing_filled_in() {
        let words = plain_words(r#"sh  -c "echo '$A' \"b\"" c\ d # ''"#).unwrap();
        assert_eq!(words, ["sh", "-c", r#"echo '$A' "b""#, "c d", "#", ""]);
    }
}
