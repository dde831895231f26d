//! A command with all that it starts from, and what it changes of that.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sandbox_protocol::shell_quote;
use sandbox_protocol::{Exec, Failure, FailureKind, Finding, Mode, Text};

use super::dump::{Key, Report, State, is_name};
use super::forwarded::Forwarded;
use super::plain::is_plain;
use super::preload::Preload;
use super::program::{Changes, Program, ShellKind, StartDirectory};
use super::sessions::{Change, Sessions};
use crate::storage::state_files::PROGRAM_LINKS;
use crate::users::user::User;

pub struct Launch {
    pub user: Rc<User>,
    pub exec: Exec,
    pub script: Vec<u8>,
    pub findings: Vec<Finding>,
    pub forwarded: Forwarded,
    /// The functions that its shell has already. They are not in `state`.
    pub preload: Rc<Preload>,
    /// Whether its script is known to leave all functions as they are.
    is_plain: bool,
    shell_kind: ShellKind,
    dir: PathBuf,
    in_saved_dir: bool,
    login: Rc<State>,
    state: Changes,
}

impl Launch {
    /// A launch with no login and no session behind it.
    pub fn bare(shell_kind: ShellKind, user: Rc<User>, exec: Exec, script: Vec<u8>) -> Self {
        let state = exports(&exec.env.0).map(|(key, value)| (key, Some(value))).collect();
        let dir = user.expand(&exec.cwd).into();
        Self {
            user,
            forwarded: Forwarded::of(&exec, &script),
            exec,
            script,
            findings: Vec::new(),
            preload: Rc::default(),
            is_plain: false,
            shell_kind,
            dir,
            in_saved_dir: false,
            login: Rc::default(),
            state,
        }
    }

    /// Sets the starting state. From the weakest, its layers are the login, the call's `env`, the session and the call's overrides.
    pub fn set_state(&mut self, login: Rc<State>, session: Changes) {
        for (key, value) in login.iter() {
            self.state.entry(key.clone()).or_insert_with(|| Some(value.clone()));
        }
        self.state.extend(session);
        self.state.extend(exports(&self.exec.overrides.0).map(|(key, value)| (key, Some(value))));
        self.login = login;
        if self.exec.mode == Mode::Foreground && self.shell_kind == ShellKind::Bash {
            self.preload = Rc::new(Preload::take_from(&mut self.state));
            self.is_plain = !self.preload.functions().is_empty()
                && is_plain(&self.script, |name| self.defines(name));
        }
    }

    /// Chooses the starting directory, from `cwd`, the session's last `cd` and `workdir`. Call it after `set_state`.
    pub fn choose_dir(&mut self, sessions: &Sessions) -> Result<(), Failure> {
        let workdir =
            self.exec.workdir.as_deref().map(|workdir| PathBuf::from(self.user.expand(workdir)));
        let saved = self
            .state
            .remove(&Key::Directory)
            .flatten()
            .filter(|_| !workdir.as_ref().is_some_and(|workdir| workdir.is_absolute()));
        if let Some(saved) = saved.as_ref().map(|saved| Path::new(OsStr::from_bytes(&saved.0))) {
            if saved.is_dir() {
                self.dir = saved.into();
                self.in_saved_dir = workdir.is_none();
            } else {
                self.findings.push(Finding::CwdMissing { path: saved.display().to_string() });
                let forget = vec![(Key::Directory, Change::Forget)];
                sessions.update(&self.user, &self.exec.session, forget);
            }
        }
        if let Some(workdir) = workdir {
            self.dir.push(workdir);
            let subject = format!("the working directory {}", self.dir.display());
            if !self.dir.metadata().map_err(|error| Failure::io(&subject, error))?.is_dir() {
                let message = format!("{subject} is not a directory");
                return Err(Failure::new(FailureKind::InvalidInput, message));
            }
        }
        Ok(())
    }

    /// Whether it has a function or an alias of this name.
    fn defines(&self, name: &[u8]) -> bool {
        [Key::Function(Text(name.into())), Key::Alias(Text(name.into()))]
            .iter()
            .any(|key| self.state.contains_key(key) || self.preload.functions().contains_key(key))
    }

    pub fn dir(&self) -> String {
        self.dir.display().to_string()
    }

    /// The finding to give if the shell could not enter its session's directory.
    pub fn missing_cwd(&self, report: &Report) -> Option<Finding> {
        let entered = Path::new(OsStr::from_bytes(&report.before.as_ref()?.dir.0));
        (self.in_saved_dir && entered != self.dir).then(|| Finding::CwdMissing { path: self.dir() })
    }

    /// What the command changed for good, from the directory and state that it began in to `after`.
    pub fn changes(&self, dir: &Text, before: &State, mut after: State) -> Vec<(Key, Change)> {
        self.conceal(&mut after);
        // A `cd` to where the shell already is shows only here. It counts, as the next call may have another `cwd`.
        let previous = Key::Variable("OLDPWD".into());
        let used_cd = after.get(&previous).is_some_and(|now| before.get(&previous) != Some(now));
        let mut changes = Vec::new();
        let is_dumped = |key: &&Key| !(self.is_plain && matches!(key, Key::Function(_)));
        for key in before.keys().filter(is_dumped).filter(|key| !after.contains_key(key)) {
            let change = if self.would_return(key) { Change::Remove } else { Change::Forget };
            changes.push((key.clone(), change));
        }
        for (key, mut value) in after {
            let changed = match key {
                Key::Directory => used_cd || value != *dir,
                _ => before.get(&key) != Some(&value),
            };
            if changed {
                self.forwarded.unpin(&mut value);
                changes.push((key, Change::Set(value)));
            }
        }
        changes.retain(|(key, _)| !self.is_temporary(key));
        changes
    }

    /// Replaces the forwarded values in `state` by references.
    pub fn conceal(&self, state: &mut State) {
        for (key, statement) in state {
            if matches!(key, Key::Variable(_) | Key::Function(_) | Key::Alias(_)) {
                self.forwarded.conceal(statement);
            }
        }
    }

    /// Whether a layer beneath the session's has `key`, so that the session must remember its removal.
    fn would_return(&self, key: &Key) -> bool {
        self.login.contains_key(key) || is_among(key, &self.exec.env.0)
    }

    /// Whether `key` was set for this command alone.
    fn is_temporary(&self, key: &Key) -> bool {
        match key {
            Key::Directory => self.exec.workdir.is_some(),
            Key::Variable(name) if name == "OLDPWD" => self.exec.workdir.is_some(),
            _ => self.is_overridden(key),
        }
    }

    pub fn is_overridden(&self, key: &Key) -> bool {
        is_among(key, &self.exec.overrides.0)
    }

    /// What a waiting shell is fed. With `start_is_known`, it does not dump the state that it starts from.
    /// The script and the state go into it, so that a long command does not hold them in memory.
    pub fn take_program(&mut self, start_is_known: bool) -> Vec<u8> {
        if self.exec.direct {
            return Vec::new();
        }
        let bash = self.shell_kind == ShellKind::Bash;
        let mut out = Program::new();
        if bash {
            out.line("exec 117<&-").name_many(&self.state, self.preload.functions());
        }
        // An empty pipe is not the same: ripgrep, for one, would search it and not the directory.
        if !self.exec.stdin && !self.exec.on_terminal {
            out.line("exec </dev/null");
        }
        if self.exec.mode == Mode::Job {
            out.line("exec 2>&1");
        }
        self.restore(&mut out);
        out.line(match (start_is_known, bash) {
            (true, _) => r#"builtin printf '\0begun\0%s\0' "$PWD" >&118"#,
            (false, true) => r#"__sandbox_options=${BASHOPTS-}; "__sandbox_dump${__sandbox_variables+_many}" before"#,
            (false, false) => "__sandbox_dump before",
        });
        // After the dump, of which it is no part. Under `set -a` it would be passed to every program.
        out.text("__sandbox_cmd=").quoted(std::mem::take(&mut self.script)).line("");
        if self.is_plain {
            out.line("__sandbox_plain=1; builtin export -n __sandbox_plain");
        }
        if bash {
            out.line("builtin export -n __sandbox_cmd");
        }
        self.state.clear();
        out.finish()
    }

    /// A hash that two launches share only if their shells start in the same state. `None` where that is not worth knowing.
    pub fn fingerprint(&self, keys: &impl BuildHasher) -> Option<u64> {
        (self.shell_kind == ShellKind::Bash).then(|| {
            let variables = (&self.exec.overrides.0, self.exec.programs.is_empty());
            keys.hash_one((self.user.uid, &self.state, &self.preload, variables))
        })
    }

    /// What an interactive shell reads in place of its rc file.
    pub fn rc_file(&self) -> Vec<u8> {
        let mut out = Program::new();
        out.line(if self.shell_kind == ShellKind::Bash { "exec 117<&-" } else { "unset ENV" });
        self.restore(&mut out);
        if !self.exec.prompt.is_empty() {
            // A venv's `activate` in a shell with no prompt leaves a `PS1` that is only its name.
            out.line(r"case ${PS1-} in '\s-\v\$ ') PS1='\w\$ ' ;; *[\$\#\>%]*) ;; *) PS1=${PS1-}'\w\$ ' ;; esac");
            if self.shell_kind == ShellKind::Posix {
                out.line(r"case $PS1 in *'\w\$ ') PS1=${PS1%'\w\$ '}'$PWD\$ ' ;; esac");
            }
            out.text("PS1=").quoted(format!("[{}] ", self.exec.prompt)).line("$PS1");
        }
        out.finish()
    }

    fn restore(&self, out: &mut Program) {
        // The `cwd` setting's directory is made on first use.
        let fallback = self.exec.workdir.is_none().then(|| self.user.expand(&self.exec.cwd));
        let wanted = fallback.clone().unwrap_or_else(|| self.dir());
        out.enter(&StartDirectory {
            path: self.dir.as_os_str().as_bytes(),
            fallback: fallback.as_deref(),
            refusal: format!(
                "sandbox: {} cannot enter {wanted}, so the command was not run",
                self.user.name
            ),
        });
        out.restore(&self.state, self.shell_kind);
        if !self.exec.programs.is_empty() {
            out.line(format!("case :${{PATH-}}: in *:{PROGRAM_LINKS}:*) ;; *) PATH=${{PATH-}}:{PROGRAM_LINKS} ;; esac"));
        }
    }
}

fn is_among(key: &Key, variables: &[(String, String)]) -> bool {
    matches!(key, Key::Variable(name) if variables.iter().any(|(given, _)| given == name))
}

/// The `export` statement for each variable that a shell can set.
pub fn exports(variables: &[(String, String)]) -> impl Iterator<Item = (Key, Text)> {
    variables.iter().filter(|(name, _)| is_name(name.as_bytes())).map(|(name, value)| {
        let mut statement = format!("export {name}=").into_bytes();
        shell_quote(value.as_bytes(), &mut statement);
        (Key::Variable(name.clone()), Text(statement))
    })
}
