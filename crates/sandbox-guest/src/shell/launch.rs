//! Writing the program that puts a fresh shell into a session's state.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sandbox_protocol::{Exec, Failure, FailureKind, Finding, Mode, Text, shell_quote};

use super::dump::{Key, Report, is_name};
use super::pool::Flavour;
use super::sessions::Changes;
use crate::guest::Guest;
use crate::users::User;

/// A command with all that it starts from.
pub struct Launch {
    pub user: Rc<User>,
    pub exec: Exec,
    pub script: Vec<u8>,
    pub findings: Vec<Finding>,
    flavour: Flavour,
    folder: PathBuf,
    in_saved_folder: bool,
    state: Changes,
}

impl Launch {
    /// A launch with no login and no session behind it.
    pub fn bare(guest: &Guest, user: Rc<User>, exec: Exec, script: Vec<u8>) -> Self {
        let state = exports(&exec.env.0).collect();
        let folder = user.expand(&exec.cwd).into();
        Self {
            user,
            exec,
            script,
            findings: Vec::new(),
            flavour: guest.shells.flavour(),
            folder,
            in_saved_folder: false,
            state,
        }
    }

    /// Layers, from the weakest: the login, the call's `env`, the session, the call's overrides.
    pub async fn prepare(guest: &Rc<Guest>, exec: Exec, script: Vec<u8>) -> Result<Self, Failure> {
        let user = guest.users.resolve(exec.user.as_deref())?;
        let mut launch = Self::bare(guest, user.clone(), exec, script);
        for (key, value) in guest.sessions.login(guest, &user, &mut launch.findings).await?.iter() {
            launch.state.entry(key.clone()).or_insert_with(|| Some(value.clone()));
        }
        launch.state.extend(guest.sessions.changes(
            &user,
            &launch.exec.session,
            &mut launch.findings,
        )?);
        launch.state.extend(exports(&launch.exec.overrides.0));

        let workdir =
            launch.exec.workdir.as_deref().map(|workdir| PathBuf::from(user.expand(workdir)));
        let saved = launch
            .state
            .remove(&Key::Folder)
            .flatten()
            .filter(|_| !workdir.as_ref().is_some_and(|workdir| workdir.is_absolute()));
        if let Some(saved) = saved.as_ref().map(|saved| Path::new(OsStr::from_bytes(&saved.0))) {
            if saved.is_dir() {
                (launch.folder, launch.in_saved_folder) = (saved.into(), workdir.is_none());
            } else {
                launch.findings.push(Finding::CwdMissing { path: saved.display().to_string() });
                guest.sessions.update(
                    &user,
                    &launch.exec.session,
                    [(Key::Folder, None)].into_iter(),
                );
            }
        }
        if let Some(workdir) = workdir {
            launch.folder.push(workdir);
            let subject = format!("the working folder {}", launch.folder.display());
            if !launch.folder.metadata().map_err(|error| Failure::io(&subject, error))?.is_dir() {
                return Err(Failure::new(
                    FailureKind::InvalidInput,
                    format!("{subject} is not a folder"),
                ));
            }
        }
        Ok(launch)
    }

    pub fn folder(&self) -> String {
        self.folder.display().to_string()
    }

    /// What became of the launch in the shell, if not what was planned.
    pub fn mishap(&self, report: &Report) -> Option<Finding> {
        match &report.before {
            None if report.too_large => None,
            None => Some(Finding::Skipped { what: "the command: its shell ended before it began; if that persists, use another session".into() }),
            Some(before) => {
                let entered = Path::new(OsStr::from_bytes(&before.get(&Key::Folder)?.0));
                (self.in_saved_folder && entered != self.folder).then(|| Finding::CwdMissing { path: self.folder() })
            }
        }
    }

    /// Whether `key` was set for this command alone.
    pub fn is_temporary(&self, key: &Key) -> bool {
        match key {
            Key::Folder => self.exec.workdir.is_some(),
            Key::Variable(name) if name == "OLDPWD" => self.exec.workdir.is_some(),
            _ => self.is_overridden(key),
        }
    }

    pub fn is_overridden(&self, key: &Key) -> bool {
        matches!(key, Key::Variable(name) if self.exec.overrides.0.iter().any(|(overridden, _)| overridden == name))
    }

    /// What a waiting shell is fed. It is one compound command, so a shell that gets only part of it runs none.
    /// With `start_is_known`, it does not dump the state that it starts from.
    pub fn program(&self, start_is_known: bool) -> Vec<u8> {
        let mut out = Program(b"{\n".to_vec());
        if self.flavour == Flavour::Bash {
            out.line("exec 117<&-");
        }
        // An empty pipe is not the same: ripgrep, for one, would search it and not the folder.
        if !self.exec.stdin {
            out.line("exec </dev/null");
        }
        if self.exec.mode == Mode::Job {
            out.line("exec 2>&1");
        }
        out.text("__sandbox_cmd=").quoted(&self.script).line("");
        self.restore(&mut out);
        out.line(if start_is_known {
            r#"builtin printf '\0begun\0%s\0' "$PWD" >&118"#
        } else {
            "__sandbox_dump before"
        })
        .line("}");
        out.0
    }

    /// The same for two launches only if their shells start in the same state. `None` where that is not worth knowing.
    pub fn fingerprint(&self, keys: &impl BuildHasher) -> Option<u64> {
        (self.flavour == Flavour::Bash)
            .then(|| keys.hash_one((self.user.uid, &self.state, &self.exec.overrides.0)))
    }

    /// What an interactive shell reads in place of its rc file.
    pub fn rc_file(&self) -> Vec<u8> {
        let mut out = Program(b"{\n".to_vec());
        out.line(if self.flavour == Flavour::Bash { "exec 117<&-" } else { "unset ENV" });
        self.restore(&mut out);
        out.line("}");
        out.0
    }

    fn restore(&self, out: &mut Program) {
        out.text("{ cd ").quoted(self.folder.as_os_str().as_bytes());
        let mut wanted = self.folder();
        if self.exec.workdir.is_none() {
            // The `cwd` setting's folder is made on first use.
            wanted = self.user.expand(&self.exec.cwd);
            out.text(" || { mkdir -p ")
                .quoted(wanted.as_bytes())
                .text("; cd ")
                .quoted(wanted.as_bytes())
                .text("; }");
        }
        // In any other folder, a command such as `rm -r *` would do something else.
        let refusal = format!(
            "sandbox: {} cannot enter {wanted}, so the command was not run",
            self.user.name
        );
        out.text("; } 2>/dev/null || { printf '%s\\n' ")
            .quoted(refusal.as_bytes())
            .line(" >&2; trap - EXIT; command exit 126; }");
        out.line("unset OLDPWD").line("{ :");
        let bash = self.flavour == Flavour::Bash;
        // Functions come after the variables, since one may be named `declare` or `export`. POSIX mode
        // comes after them, since in it a name such as `my-function` is fatal.
        let is_last = |key: &Key| matches!(key, Key::Variable(name) if name == "POSIXLY_CORRECT");
        let in_order = self
            .state
            .iter()
            .filter(|(key, _)| !is_last(key))
            .chain(self.state.iter().filter(|(key, _)| is_last(key)));
        for (key, value) in in_order {
            match (key, value) {
                (Key::Umask, Some(mask)) => out.text("umask ").quoted(&mask.0).line(""),
                (Key::Variable(_), Some(statement)) => out.bytes(&statement.0).line(""),
                (Key::Variable(name), None) => out.text("unset ").line(name),
                // A body may use extglob although the option was turned off after its definition.
                (Key::Function(_), Some(body)) if bash => out
                    .text("builtin shopt -s extglob; builtin eval ")
                    .quoted(&body.0)
                    .line("; builtin shopt -u extglob"),
                (Key::Alias(_), Some(statement)) if bash => {
                    out.text("builtin ").bytes(&statement.0).line("")
                }
                (Key::Shopt(name), _) if bash => out
                    .text(if value.is_some() { "builtin shopt -s " } else { "builtin shopt -u " })
                    .line(name),
                (Key::SetOption(name), Some(_)) if bash => out.text("builtin set -o ").line(name),
                _ => out,
            };
        }
        if bash && !self.state.contains_key(&Key::Shopt("expand_aliases".into())) {
            out.line("builtin shopt -s expand_aliases");
        }
        out.line("} 2>/dev/null");
    }
}

fn exports(variables: &[(String, String)]) -> impl Iterator<Item = (Key, Option<Text>)> {
    variables.iter().filter(|(name, _)| is_name(name.as_bytes())).map(|(name, value)| {
        let mut statement = format!("export {name}=").into_bytes();
        shell_quote(value.as_bytes(), &mut statement);
        (Key::Variable(name.clone()), Some(Text(statement)))
    })
}

struct Program(Vec<u8>);

impl Program {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    fn line(&mut self, text: &str) -> &mut Self {
        self.text(text).text("\n")
    }

    fn quoted(&mut self, word: &[u8]) -> &mut Self {
        shell_quote(word, &mut self.0);
        self
    }
}
