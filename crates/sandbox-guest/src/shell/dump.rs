//! Reading what a shell says of its own state.
//!
//! A dump is `\0before` or `\0after`, then these, each behind a NUL: the directory, the umask, the
//! variables, the aliases, the names of the functions, the functions, and `end`. A shell
//! whose starting state is known writes only `\0begun` and its directory in place of the first, and one
//! that cannot enter its directory only `\0refused`. One that cannot write its dump empties the file.
//!
//! After a [plain](super::plain) script, both listings of functions are empty.
//! Where a session has many names, a dump lacks those, and follows `\0known` and their three listings.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use sandbox_protocol::Text;
use serde::{Deserialize, Serialize};

/// The largest state that is saved. A notice tells of a larger one.
const MAX_STATE: usize = 8 << 20;
/// The most that is read of both dumps together.
const MAX_DUMPS: u64 = 3 * MAX_STATE as u64;

/// The shell's own variables, which change by themselves, cannot be set, or would hold back our own functions.
const VOLATILE: &[&str] = &[
    "_",
    "BASH",
    "BASHPID",
    "COMP_WORDBREAKS",
    "DIRSTACK",
    "EPOCHREALTIME",
    "EPOCHSECONDS",
    "EUID",
    "FUNCNAME",
    "FUNCNEST",
    "GROUPS",
    "HISTCMD",
    "HOSTTYPE",
    "LINENO",
    "MACHTYPE",
    "OPTERR",
    "OPTIND",
    "OSTYPE",
    "PIPESTATUS",
    "PPID",
    "PWD",
    "RANDOM",
    "SECONDS",
    "SHLVL",
    "SRANDOM",
    "UID",
];
/// The `set -o` options that carry over. Not `-e`, `-u`, `-x` or `-v`: one script's would trip up all later commands.
pub const KEPT_OPTIONS: &[&str] =
    &["allexport", "errtrace", "functrace", "noclobber", "noglob", "physical", "pipefail"];

/// One thing that a command can change without touching any other.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    #[serde(rename = "folder")]
    Directory,
    Umask,
    Variable(String),
    Function(Text),
    Alias(Text),
    Shopt(String),
    SetOption(String),
}

impl Key {
    /// What a person calls it.
    pub fn name(&self) -> String {
        match self {
            Self::Directory => "the directory".into(),
            Self::Umask => "the umask".into(),
            Self::Variable(name) | Self::Shopt(name) | Self::SetOption(name) => name.clone(),
            Self::Function(name) | Self::Alias(name) => String::from_utf8_lossy(&name.0).into(),
        }
    }
}

/// A shell's state. For a variable, function or alias, the value is the statement that restores it.
pub type State = BTreeMap<Key, Text>;

/// What a shell wrote of itself: its state just before its script and, unless it was killed, after.
#[derive(Debug, Default)]
pub struct Report {
    pub before: Option<InitialState>,
    pub after: Option<State>,
    pub problem: Option<DumpProblem>,
}

#[derive(Debug, PartialEq)]
pub struct InitialState {
    pub dir: Text,
    /// `None` if the guest knew it already.
    pub state: Option<State>,
}

/// Why a report is not whole, where the shell could tell.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DumpProblem {
    TooLarge,
    Unwritable,
    /// It could not enter its directory, and has said so on stderr.
    Refused,
}

/// The file for a shell's dumps. It starts with one byte, so that emptying it can mean something.
pub fn new_file() -> io::Result<File> {
    let mut file = File::from(memfd_create(c"shell-state", MemfdFlags::CLOEXEC)?);
    file.write_all(b"-").map(|()| file)
}

pub fn size(state: &State) -> usize {
    state.values().map(|statement| statement.0.len()).sum()
}

impl Report {
    /// Reads the dumps and wipes them: they hold forwarded values, and background processes hold the file.
    pub fn read(dumps: &File) -> Self {
        let with_problem = |problem| Self { problem: Some(problem), ..Self::default() };
        let report = match dumps.metadata().map_or(0, |metadata| metadata.len()) {
            0 => with_problem(DumpProblem::Unwritable),
            length if length > MAX_DUMPS => with_problem(DumpProblem::TooLarge),
            length => {
                let mut bytes = vec![0; length as usize - 1];
                let read = dumps.read_exact_at(&mut bytes, 1);
                read.map_or_else(
                    |_| with_problem(DumpProblem::Unwritable),
                    |()| Self::parse(&bytes),
                )
            }
        };
        // This fails only if a command has sealed its own file.
        let _ = dumps.set_len(0);
        report
    }

    /// Whether the shell ended before it came to its script, and gave no reason.
    pub fn never_began(&self) -> bool {
        self.before.is_none() && self.problem.is_none()
    }

    pub fn parse(bytes: &[u8]) -> Self {
        let mut report = Self::default();
        let fields = fields(bytes);
        match fields[..] {
            [_, b"begun", dir, _, ..] => {
                report.before = Some(InitialState { dir: Text(dir.to_vec()), state: None })
            }
            [_, b"refused", ..] => report.problem = Some(DumpProblem::Refused),
            _ => {}
        }
        for (at, dump) in fields.windows(8).enumerate() {
            let [moment, dir, umask, variables, aliases, names, functions, b"end"] = dump else {
                continue;
            };
            if matches!(*moment, b"before" | b"after") {
                let dir = Text(dir.strip_suffix(b"\n").unwrap_or(dir).to_vec());
                let mut state = State::from([(Key::Umask, Text(umask.trim_ascii().to_vec()))]);
                statements(variables).for_each(|statement| add_variable(&mut state, statement));
                statements(aliases).for_each(|statement| add_alias(&mut state, statement));
                add_functions(&mut state, names, functions);
                if let [.., b"known", variables, names, functions] = fields[..at] {
                    statements(variables).for_each(|statement| add_variable(&mut state, statement));
                    add_functions(&mut state, names, functions);
                }
                if *moment == b"before" {
                    report.before = Some(InitialState { dir, state: Some(state) });
                } else if size(&state) > MAX_STATE {
                    report.problem = Some(DumpProblem::TooLarge);
                } else {
                    state.insert(Key::Directory, dir);
                    report.after = Some(state);
                }
            }
        }
        report
    }

    pub fn cwd(&self) -> Option<String> {
        let after = self.after.as_ref().and_then(|state| state.get(&Key::Directory));
        let dir = after.or(self.before.as_ref().map(|before| &before.dir))?;
        Some(String::from_utf8_lossy(&dir.0).into_owned())
    }
}

pub fn is_name(name: &[u8]) -> bool {
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

/// Splits at each NUL, and is quick about the long runs between them.
fn fields(bytes: &[u8]) -> Vec<&[u8]> {
    let (mut fields, mut start) = (Vec::new(), 0);
    for end in memchr::memchr_iter(0, bytes).chain([bytes.len()]) {
        fields.push(&bytes[start..end]);
        start = end + 1;
    }
    fields
}

/// Splits at the line ends that are outside quotes.
fn statements(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        // The quote that is open, and whether a backslash escapes inside it.
        let mut open: Option<(u8, bool)> = None;
        let mut at = 0;
        while let Some(&byte) = text.get(at) {
            match (open, byte) {
                (None, b'\n') => break,
                (None | Some((_, true)), b'\\') => at += 1,
                (None, b'"') => open = Some((byte, true)),
                (None, b'\'') => open = Some((byte, at > 0 && text[at - 1] == b'$')),
                (Some((quote, _)), _) if quote == byte => open = None,
                _ => {}
            }
            at += 1;
        }
        let statement = text.get(..at).filter(|_| !text.is_empty() && open.is_none())?;
        text = text.get(at + 1..).unwrap_or_default();
        Some(statement)
    })
}

fn split_at(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    bytes
        .iter()
        .position(|byte| *byte == separator)
        .map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + 1..]))
}

/// Takes `declare -FLAGS NAME=VALUE` from bash, or `export NAME=VALUE` from any other shell.
fn add_variable(state: &mut State, statement: &[u8]) {
    let (flags, assignment) = match split_at(statement, b' ') {
        (b"declare", rest) => split_at(rest, b' '),
        (b"export", rest) => (&[][..], rest),
        _ => return,
    };
    let (name, value) = split_at(assignment, b'=');
    let Some(name) = std::str::from_utf8(name).ok().filter(|name| is_name(name.as_bytes())) else {
        return;
    };
    let options = || {
        let list = str::from_utf8(value).unwrap_or_default().trim_matches('"');
        list.split(':').filter(|option| is_name(option.as_bytes()))
    };
    match name {
        "__sandbox_options" => {
            state.extend(options().map(|option| (Key::Shopt(option.into()), Text::default())))
        }
        "SHELLOPTS" => {
            let kept = options().filter(|option| KEPT_OPTIONS.contains(option));
            state.extend(kept.map(|option| (Key::SetOption(option.into()), Text::default())));
        }
        _ if VOLATILE.contains(&name)
            || name.starts_with("__sandbox_")
            || (name.starts_with("BASH_") && name != "BASH_ENV") => {}
        _ if flags.is_empty() => {
            drop(state.insert(Key::Variable(name.into()), Text(statement.to_vec())))
        }
        _ => {
            // `readonly` lasts for one command: a later call's own variables must be able to win.
            let mut flags: Vec<u8> = flags.iter().copied().filter(|flag| *flag != b'r').collect();
            if flags.len() == 1 {
                flags.push(b'-');
            }
            let statement = [b"declare ", &flags[..], b" ", assignment].concat();
            state.insert(Key::Variable(name.into()), Text(statement));
        }
    }
}

fn add_alias(state: &mut State, statement: &[u8]) {
    if let Some(definition) = statement.strip_prefix(b"alias ") {
        let name = split_at(definition, b'=').0;
        state.insert(Key::Alias(Text(name.to_vec())), Text(statement.to_vec()));
    }
}

/// Adds the functions. Both listings are in one order, so a function ends where the next name's header begins.
fn add_functions(state: &mut State, names: &[u8], mut bodies: &[u8]) {
    let names: Vec<&[u8]> = names
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.splitn(3, |byte| *byte == b' ').nth(2))
        .collect();
    for (index, name) in names.iter().enumerate() {
        let length = match names.get(index + 1) {
            None => bodies.len(),
            Some(next) => {
                let header = [b"\n", *next, b" () \n"].concat();
                let Some(at) = memchr::memmem::find(bodies, &header) else {
                    // The two listings do not agree, so no later function can be told from its neighbours.
                    return;
                };
                at + 1
            }
        };
        let (body, rest) = bodies.split_at(length);
        bodies = rest;
        if ![&b"exit"[..], b"builtin"].contains(name) && !name.starts_with(b"__sandbox_") {
            state.insert(Key::Function(Text(name.to_vec())), Text(body.to_vec()));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_line_end_inside_quotes_does_not_end_a_statement() {
        let text = b"declare -x A=\"1\\\"\ndeclare -x B=2\"\nexport C='x\n'\\''y'\ndeclare -- D=$'a\\'\\n'\n";
        let found: Vec<_> = statements(text).collect();
        assert_eq!(
            found,
            [
                &b"declare -x A=\"1\\\"\ndeclare -x B=2\""[..],
                b"export C='x\n'\\''y'",
                b"declare -- D=$'a\\'\\n'"
            ]
        );
    }

    #[test]
    fn a_dump_that_was_cut_short_is_not_used() {
        let report = Report::parse(
            b"\0before\0/a\x000022\n\0\0\0\0\0end\0after\0/b\x000022\n\0declare -x A=",
        );
        assert_eq!((report.cwd().as_deref(), report.after), (Some("/a"), None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_gives_only_variables_with_proper_names(text in "(declare -x |export |alias |[A-B=\"'$\\\\\n ()]){0,40}") {
            let dump = format!("\0after\0/\x000022\0{text}\0{text}\0{text}\0{text}\0end");
            for key in Report::parse(dump.as_bytes()).after.unwrap().keys() {
                if let Key::Variable(name) = key {
                    prop_assert!(is_name(name.as_bytes()));
                }
            }
        }
    }
}
