//! A Dockerfile's instructions, with no variable filled in yet.

use parse_dockerfile::{
    self as parser, Flag, HealthcheckArguments, JsonOrStringArray, UnescapedString,
};

use super::lines::{HereDocument, LogicalLine, MARKER};
use crate::settings::expansion;
use crate::{Error, Result};

pub const USE_AN_ENGINE: &str = "take it out, or build on an engine, with {set runtime=api}";

#[derive(Debug, Clone, PartialEq)]
pub struct Instruction {
    pub line: usize,
    /// How progress and errors show it.
    pub shown: String,
    pub(super) kind: Kind,
    /// Its flags, each of which its kind takes.
    pub(super) flags: Vec<(String, String)>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Command {
    Words(Vec<String>),
    Script(String),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    From {
        image: String,
        name: Option<String>,
    },
    Run(Command),
    /// A here-document that starts with `#!`.
    RunFile(HereDocument),
    Copy {
        sources: Vec<String>,
        documents: Vec<HereDocument>,
        destination: String,
        unpacks: bool,
    },
    Arg(Vec<(String, Option<String>)>),
    Env(Vec<(String, String)>),
    Label(Vec<(String, String)>),
    Workdir(String),
    User(String),
    Cmd(Command),
    Entrypoint(Command),
    Shell(Vec<String>),
    Expose(Vec<String>),
    Volume(Vec<String>),
    /// `None` turns the check off.
    Healthcheck(Option<Command>),
}

impl Instruction {
    pub(super) fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }
}

pub fn parse(line: LogicalLine, escape: char) -> Result<Instruction> {
    use parser::Instruction as Parsed;
    // The parser wants a stage to have begun.
    let source = format!("# escape={escape}\nFROM scratch\n{}\n", line.text);
    let parsed = parser::parse_iter(&source).and_then(|mut all| all.nth(1).transpose());
    let keyword = line.text.split_whitespace().next().unwrap_or_default().to_ascii_uppercase();
    let parsed = parsed.ok().flatten().ok_or_else(|| {
        Error::invalid(
            format!("cannot read `{:.60}`", line.text),
            "check its spelling and its arguments",
        )
    })?;
    let (kind, flags, known): (Kind, &[Flag<'_>], &[&str]) = match &parsed {
        Parsed::From(it) => {
            let name = it.as_.as_ref().map(|(_, name)| name.value.to_ascii_lowercase());
            (Kind::From { image: text(&it.image), name }, &it.options, &["platform"])
        }
        Parsed::Run(it) => (run(command(&it.arguments), &line.documents), &it.options, &["mount"]),
        Parsed::Copy(it) => {
            (copy(&it.src, &it.dest, &line, false), &it.options, &["from", "chown", "chmod"])
        }
        Parsed::Add(it) => (copy(&it.src, &it.dest, &line, true), &it.options, &["chown", "chmod"]),
        Parsed::Healthcheck(it) => {
            let test = match &it.arguments {
                HealthcheckArguments::Cmd { arguments, .. } => Some(command(arguments)),
                _ => None,
            };
            (
                Kind::Healthcheck(test),
                &it.options,
                &["interval", "timeout", "start-period", "start-interval", "retries"],
            )
        }
        Parsed::Arg(it) => (Kind::Arg(assignments(&it.arguments.value, escape)), &[], &[]),
        Parsed::Env(it) => (Kind::Env(pairs(&it.arguments.value, escape)?), &[], &[]),
        Parsed::Label(it) => (Kind::Label(pairs(&it.arguments.value, escape)?), &[], &[]),
        Parsed::Workdir(it) => (Kind::Workdir(text(&it.arguments)), &[], &[]),
        Parsed::User(it) => (Kind::User(text(&it.arguments)), &[], &[]),
        Parsed::Cmd(it) => (Kind::Cmd(command(&it.arguments)), &[], &[]),
        Parsed::Entrypoint(it) => (Kind::Entrypoint(command(&it.arguments)), &[], &[]),
        Parsed::Shell(it) => (Kind::Shell(texts(&it.arguments)), &[], &[]),
        Parsed::Expose(it) => (Kind::Expose(texts(&it.arguments)), &[], &[]),
        Parsed::Volume(it) => match &it.arguments {
            JsonOrStringArray::Json(paths) => (Kind::Volume(texts(&paths.value)), &[], &[]),
            JsonOrStringArray::String(paths) => (Kind::Volume(texts(paths)), &[], &[]),
        },
        _ => {
            return Err(Error::unsupported(
                format!("the native runtime does not take {keyword}"),
                USE_AN_ENGINE,
            ));
        }
    };
    let flag = |flag: &Flag<'_>| match &flag.value {
        Some(value) if known.contains(&&*flag.name.value) => Ok((text(&flag.name), text(value))),
        _ => {
            let message =
                format!("the native runtime does not take {keyword} --{}", flag.name.value);
            Err(Error::unsupported(message, USE_AN_ENGINE))
        }
    };
    let words: Vec<_> = line.text.split_whitespace().collect();
    let shown = format!("{:.100}", words.join(" ").replace(MARKER, "<"));
    Ok(Instruction {
        line: line.number,
        shown,
        kind,
        flags: flags.iter().map(flag).collect::<Result<_>>()?,
    })
}

fn text(parsed: &UnescapedString<'_>) -> String {
    parsed.value.to_string()
}

fn texts(parsed: &[UnescapedString<'_>]) -> Vec<String> {
    parsed.iter().map(text).collect()
}

fn command(parsed: &parser::Command<'_>) -> Command {
    match parsed {
        parser::Command::Exec(words) => Command::Words(texts(&words.value)),
        parser::Command::Shell(script) => Command::Script(script.value.into()),
        _ => Command::Words(Vec::new()),
    }
}

/// A `RUN`. A lone here-document is the script, and the shell itself reads any others.
fn run(command: Command, documents: &[HereDocument]) -> Kind {
    let Command::Script(script) = &command else { return Kind::Run(command) };
    match documents {
        [only]
            if script.starts_with(MARKER)
                && !script[2..].trim_start_matches([' ', '-']).contains(' ') =>
        {
            if only.content.starts_with("#!") {
                Kind::RunFile(only.clone())
            } else {
                Kind::Run(Command::Script(only.content.clone()))
            }
        }
        _ => {
            let bodies = documents.iter().map(|it| format!("\n{}{}", it.content, it.name));
            Kind::Run(Command::Script(script.replace(MARKER, "<") + &String::from_iter(bodies)))
        }
    }
}

fn copy(
    sources: &[parser::Source<'_>],
    destination: &UnescapedString<'_>,
    line: &LogicalLine,
    unpacks: bool,
) -> Kind {
    let path = |source: &parser::Source<'_>| match source {
        parser::Source::Path(path) if !path.value.starts_with(MARKER) => Some(text(path)),
        _ => None,
    };
    let sources = sources.iter().filter_map(path).collect();
    Kind::Copy {
        sources,
        documents: line.documents.clone(),
        destination: text(destination),
        unpacks,
    }
}

/// Words of the form `NAME` or `NAME=VALUE`.
fn assignments(text: &str, escape: char) -> Vec<(String, Option<String>)> {
    let assignment = |word: &str| match word.split_once('=') {
        Some((name, value)) => (name.into(), Some(value.into())),
        None => (word.into(), None),
    };
    expansion::split(text, escape).into_iter().map(assignment).collect()
}

/// `NAME=VALUE …`, or the older `NAME VALUE`, whose value is the rest of the line.
fn pairs(text: &str, escape: char) -> Result<Vec<(String, String)>> {
    if let Some((name, value)) =
        text.split_once(char::is_whitespace).filter(|(name, _)| !name.contains(['=', '"', '\'']))
    {
        return Ok(vec![(name.into(), value.trim_start().into())]);
    }
    let pair = |(name, value): (String, Option<String>)| match value {
        Some(value) if !name.is_empty() => Ok((name, value)),
        _ => Err(Error::invalid(
            format!("{name:?} is not NAME=VALUE"),
            "put a value that has spaces in quotes",
        )),
    };
    assignments(text, escape).into_iter().map(pair).collect()
}
