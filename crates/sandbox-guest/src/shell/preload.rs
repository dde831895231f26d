//! A session's functions, which a spare shell reads before its command arrives.
//!
//! nvm or conda leave 100 KB of them, and parsing those takes longer than all else that a command needs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};

use rustix::fs::{MemfdFlags, memfd_create};

use super::dump::Key;
use super::program::{Changes, Program, ShellKind};

/// The sizes worth preloading. Less is not worth a spare that other sessions cannot use, and more takes too much memory.
const PRELOADED_SIZES: std::ops::Range<usize> = 8 << 10..512 << 10;
/// What a program calls by name before it defines the session's functions. A function of such a name is not preloaded.
const CALLED_FIRST: &[&str] = &[
    ".",
    "builtin",
    "cd",
    "command",
    "command_not_found_handle",
    "declare",
    "eval",
    "exec",
    "exit",
    "export",
    "mkdir",
    "printf",
    "trap",
    "umask",
    "unset",
];

/// The functions that a shell defines while it waits. Usually there are none.
#[derive(Default, PartialEq, Hash)]
pub struct Preload(Changes);

impl Preload {
    /// Takes out of `state` the functions that are better defined ahead of time.
    pub fn take_from(state: &mut Changes) -> Self {
        let may_lead = |key: &Key| match key {
            Key::Function(name) => !CALLED_FIRST.iter().any(|word| word.as_bytes() == name.0),
            _ => false,
        };
        let functions = state.iter().filter(|(key, _)| may_lead(key));
        let size = functions.filter_map(|(_, body)| Some(body.as_ref()?.0.len())).sum();
        if !PRELOADED_SIZES.contains(&size) {
            return Self::default();
        }
        Self(BTreeMap::from_iter(state.extract_if(.., |key, _| may_lead(key))))
    }

    pub fn functions(&self) -> &Changes {
        &self.0
    }

    /// The shell code that defines them.
    pub fn to_file(&self) -> io::Result<File> {
        let mut program = Program::new();
        program.define(&self.0, ShellKind::Bash);
        let mut file = File::from(memfd_create(c"shell-functions", MemfdFlags::CLOEXEC)?);
        file.write_all(&program.finish()).map(|()| file)
    }
}
