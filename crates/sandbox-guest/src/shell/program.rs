//! Writing the shell code that puts a fresh shell into a session's state.
//!
//! Once a user's function is defined, it may stand for any command. So all that follows the
//! functions goes through `builtin`.

use sandbox_protocol::Text;
use sandbox_protocol::shell_quote;

use super::dump::Key;

/// Changes to a shell's state, where `None` is something that the session removed.
pub type Changes = std::collections::BTreeMap<Key, Option<Text>>;

/// A shell walks a list of commands by recursion, so a long one is written as groups of groups.
const MAX_GROUP: usize = 64;
/// With more names than this, a dump is quicker for knowing them: see many.bash.
const MAX_LISTED_NAMES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ShellKind {
    Bash,
    Posix,
}

/// Where a shell is to start.
pub struct StartDirectory<'a> {
    pub path: &'a [u8],
    /// The directory to make and enter if `path` cannot be entered.
    pub fallback: Option<&'a str>,
    pub refusal: String,
}

/// Shell code under construction. It is one compound command, so that a shell that gets only part of it runs none.
pub struct Program(Vec<u8>);

impl Program {
    pub fn new() -> Self {
        Self(b"{\n".to_vec())
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.line("}");
        self.0
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(text.as_ref());
        self
    }

    pub fn line(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.text(text).text("\n")
    }

    pub fn quoted(&mut self, word: impl AsRef<[u8]>) -> &mut Self {
        shell_quote(word.as_ref(), &mut self.0);
        self
    }

    /// Enters the directory, or else exits with 126.
    pub fn enter(&mut self, dir: &StartDirectory<'_>) {
        self.text("{ cd ").quoted(dir.path);
        if let Some(fallback) = dir.fallback {
            self.text(" || { mkdir -p ")
                .quoted(fallback)
                .text("; cd ")
                .quoted(fallback)
                .text("; }");
        }
        // In any other directory, a command such as `rm -r *` would do something else.
        self.text("; } 2>/dev/null || { printf '%s\\n' ").quoted(&dir.refusal).line(" >&2");
        self.line(r"{ printf '\0refused\0' >>/proc/self/fd/118; } 2>/dev/null");
        self.line("trap - EXIT; command exit 126; }").line("unset OLDPWD");
    }

    pub fn restore(&mut self, state: &Changes, shell_kind: ShellKind) {
        // POSIX mode comes last, since in it a function named like `my-function` is fatal.
        let is_last = |key: &Key| matches!(key, Key::Variable(name) if name == "POSIXLY_CORRECT");
        let (last, first): (Vec<_>, Vec<_>) = state.iter().partition(|(key, _)| is_last(key));
        self.line("{");
        self.group(&first, shell_kind);
        if shell_kind == ShellKind::Bash
            && !state.contains_key(&Key::Shopt("expand_aliases".into()))
        {
            self.line("builtin shopt -s expand_aliases");
        }
        for (key, value) in last {
            self.text(if shell_kind == ShellKind::Bash { "builtin " } else { "" });
            self.entry(key, value.as_ref(), shell_kind);
        }
        self.line("} 2>/dev/null");
    }

    /// Defines functions, in a shell that has nothing else of the session yet.
    pub fn define(&mut self, functions: &Changes, shell_kind: ShellKind) {
        self.line("{");
        self.group(&functions.iter().collect::<Vec<_>>(), shell_kind);
        self.line("} 2>/dev/null");
    }

    /// Tells the driver a large state's names. Neither list may be empty, or bash would list all.
    pub fn name_many(&mut self, state: &Changes, preloaded: &Changes) {
        if state.len() + preloaded.len() <= MAX_LISTED_NAMES {
            return;
        }
        let present = || {
            state.iter().chain(preloaded).filter(|(_, value)| value.is_some()).map(|(key, _)| key)
        };
        self.text(include_str!("many.bash"));
        self.text("__sandbox_variables=(__sandbox_none");
        // Those that set the shell's mode or locale stay, so that both halves of a dump are written alike.
        let steers =
            |name: &str| ["POSIXLY_CORRECT", "LANG"].contains(&name) || name.starts_with("LC_");
        for key in present() {
            if let Key::Variable(name) = key
                && !steers(name)
            {
                self.text(" ").text(name);
            }
        }
        self.text(")\n__sandbox_functions=(__sandbox_none");
        for key in present() {
            if let Key::Function(name) = key {
                self.text(" ").quoted(&name.0);
            }
        }
        self.line(")");
    }

    fn group(&mut self, entries: &[(&Key, &Option<Text>)], shell_kind: ShellKind) {
        self.line(if shell_kind == ShellKind::Bash { "{ ((1))" } else { "{ :" });
        if entries.len() > MAX_GROUP {
            entries
                .chunks(entries.len().div_ceil(MAX_GROUP).max(MAX_GROUP))
                .for_each(|part| self.group(part, shell_kind));
        } else {
            entries.iter().for_each(|(key, value)| self.entry(key, value.as_ref(), shell_kind));
        }
        self.line("}");
    }

    /// Writes the statement for one key. The order of keys has the variables before the functions.
    fn entry(&mut self, key: &Key, value: Option<&Text>, shell_kind: ShellKind) {
        let bash = shell_kind == ShellKind::Bash;
        match (key, value) {
            (Key::Umask, Some(mask)) => self.text("umask ").quoted(&mask.0).line(""),
            (Key::Variable(_), Some(statement)) => self.line(&statement.0),
            (Key::Variable(name), None) => self.text("unset ").line(name),
            (Key::Function(name), Some(body)) if bash && name.0 != b"builtin" => {
                self.function(&body.0)
            }
            (Key::Alias(_), Some(statement)) if bash => self.text("builtin ").line(&statement.0),
            (Key::Shopt(name), Some(_)) if bash => self.text("builtin shopt -s ").line(name),
            (Key::Shopt(name), None) if bash => self.text("builtin shopt -u ").line(name),
            (Key::SetOption(name), Some(_)) if bash => self.text("builtin set -o ").line(name),
            _ => self,
        };
    }

    fn function(&mut self, body: &[u8]) -> &mut Self {
        // The definition of an exported function ends in a line such as `declare -fx NAME`.
        let last_line = body.trim_ascii_end().iter().rposition(|byte| *byte == b'\n');
        let (definition, last) = body.split_at(last_line.map_or(0, |at| at + 1));
        let guard: &[u8] = if last.starts_with(b"declare -f") { b"builtin " } else { b"" };
        // A body may use extglob although the option was turned off after its definition.
        self.text("builtin shopt -s extglob; builtin eval ")
            .quoted([definition, guard, last].concat())
            .line("; builtin shopt -u extglob")
    }
}
