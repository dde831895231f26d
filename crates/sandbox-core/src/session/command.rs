//! What to run, and how.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use sandbox_domain::settings::environment::{EnvName, Secret, Variables};
use sandbox_domain::state::identity::Name;
use sandbox_domain::state::task_state::SessionId;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::shell_quote;
use sandbox_protocol::{Exec, Mode};

use crate::call::Call;

/// The most bytes in a script, or in a command's words together.
pub const MAX_SCRIPT: usize = 16 << 20;
const MAX_PATH: usize = 4096;
/// How much of each stream is collected by default.
pub(super) const MAX_OUTPUT: usize = 1 << 20;

/// A command for a sandbox. A string converts into a shell script.
///
/// Whatever is wrong with it is reported when it is run, before anything is sent.
#[derive(Clone)]
#[must_use]
pub struct Command {
    pub(crate) script: Vec<u8>,
    pub(crate) input: Option<Vec<u8>>,
    pub(crate) max_output: usize,
    /// Whether it runs although `setup` and `on_start` have not.
    pub(crate) skips_preparation: bool,
    /// Where the host's programs are now, which may not be where they were when the sandbox was made.
    pub(crate) programs: BTreeMap<String, PathBuf>,
    piped: bool,
    fresh: bool,
    direct: bool,
    one_stream: bool,
    pub(crate) reports_pid: bool,
    on_terminal: bool,
    /// The label of a command that is to outlive its caller.
    pub(crate) detached: Option<String>,
    timeout: Option<Duration>,
    workdir: Option<String>,
    user: Option<String>,
    session: Name,
    env: Variables,
    error: Option<Error>,
}

impl Command {
    /// A script for the sandbox's shell, which is bash where the image has it.
    pub fn shell(script: impl AsRef<[u8]>) -> Self {
        let script = script.as_ref();
        let error = check_script(script.len(), script).err();
        Self {
            script: if error.is_none() { script.to_vec() } else { Vec::new() },
            input: None,
            max_output: MAX_OUTPUT,
            skips_preparation: false,
            programs: BTreeMap::new(),
            piped: false,
            fresh: false,
            direct: false,
            one_stream: false,
            reports_pid: false,
            on_terminal: false,
            detached: None,
            timeout: None,
            workdir: None,
            user: None,
            session: Name::default(),
            env: Variables::new(),
            error,
        }
    }

    /// A program and its arguments, which are never split or expanded.
    pub fn words(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let (mut script, mut length) = (Vec::new(), 0);
        for word in words {
            length += word.as_ref().len() + 1;
            if length > MAX_SCRIPT + 1 {
                break;
            }
            if !script.is_empty() {
                script.push(b' ');
            }
            shell_quote(word.as_ref(), &mut script);
        }
        let error = match length {
            0 => {
                Some(Error::invalid("a command needs at least one word", "give the program's name"))
            }
            _ => check_script(length - 1, &script).err(),
        };
        Self { script, error, ..Self::shell("") }
    }

    /// A program and its arguments, run as `docker exec` runs them: with no shell, no profile and no session, and with the image's own variables.
    pub fn program(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let words: Vec<_> = words.into_iter().collect();
        let checked = Self::words(&words);
        let ended = words
            .iter()
            .filter(|_| checked.error.is_none())
            .flat_map(|word| word.as_ref().iter().chain(&[0]));
        Self { script: ended.copied().collect(), direct: true, ..checked }
    }

    /// Sends the stderr of a [`program`](Self::program) to its stdout, so that the order of the two is kept.
    #[doc(hidden)]
    pub fn one_stream(self) -> Self {
        Self { one_stream: true, ..self }
    }

    /// Makes [`Sandbox::spawn`](crate::Sandbox::spawn) wait until the command has a process, for [`Control::pid`](crate::Control::pid) and [`Control::send_signal`](crate::Control::send_signal).
    pub fn with_pid(self) -> Self {
        Self { reports_pid: true, ..self }
    }

    /// Its script, or its words with spaces between them.
    pub(crate) fn text(&self) -> Cow<'_, [u8]> {
        let spaced =
            |words: &[u8]| words.iter().map(|byte| if *byte == 0 { b' ' } else { *byte }).collect();
        self.script.strip_suffix(b"\0").map_or(Cow::Borrowed(&self.script), spaced)
    }

    /// Runs it in this directory, which does not carry over. A relative one starts at the session's.
    pub fn workdir(self, dir: impl Into<String>) -> Self {
        let dir = check_text("the working directory", dir.into());
        self.with(dir, |command, dir| command.workdir = Some(dir))
    }

    /// Sets a variable for this command alone.
    pub fn env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into().parse::<EnvName>();
        let variable = name.and_then(|name| Ok((name, value.into().parse::<Secret>()?)));
        self.with(variable, |command, variable| command.env.extend([variable]))
    }

    /// Runs it as `name`, `uid`, `name:group` or `uid:gid`. Each user has its own shell state.
    pub fn user(self, user: impl Into<String>) -> Self {
        self.with(check_text("the user", user.into()), |command, user| command.user = Some(user))
    }

    /// Uses an independent shell state in the same sandbox.
    pub fn session(self, name: impl Into<String>) -> Self {
        let name = name.into().parse().map_err(|error: Error| error.within("session"));
        self.with(name, |command, name| command.session = name)
    }

    /// Starts it from the image's own environment, as that was when the sandbox was made, and saves
    /// nothing. No session and no later edit to a profile has a say, so a grader can trust it.
    pub fn fresh(self, fresh: bool) -> Self {
        Self { fresh, ..self }
    }

    /// As a job or a terminal, it runs its script on a terminal, and can be typed to.
    #[doc(hidden)]
    pub fn on_terminal(self) -> Self {
        Self { on_terminal: true, ..self }
    }

    /// The script of `other`, as this one's user and in its session.
    pub(crate) fn with_script_of(&self, other: Self) -> Self {
        Self { user: self.user.clone(), session: self.session.clone(), fresh: self.fresh, ..other }
    }

    pub(crate) fn before_preparation(self) -> Self {
        Self { skips_preparation: true, ..self }
    }

    /// Overrides the `timeout` setting. Zero is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Gives it these bytes, and then end-of-file, as its input. By default it has no input.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(bytes.into()), ..self }
    }

    /// Keeps its input open for [`Control::write`](crate::Control::write).
    pub fn piped_stdin(self) -> Self {
        Self { piped: true, ..self }
    }

    /// Collects at most this much of each stream, half from its head and half from its tail. The default is 1 MiB.
    pub fn max_output(self, bytes: usize) -> Self {
        Self { max_output: bytes, ..self }
    }

    /// Reports what is wrong with it, if anything, without a sandbox.
    pub fn check(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)
    }

    /// Applies a value that is valid, or keeps the first error for [`check`](Self::check).
    fn with<T>(mut self, value: Result<T>, set: impl FnOnce(&mut Self, T)) -> Self {
        match value {
            Ok(value) => set(&mut self, value),
            Err(error) => drop(self.error.get_or_insert(error)),
        }
        self
    }

    pub(crate) fn session_id(&self) -> SessionId {
        // A fresh command must not use up what a session has yet to hear. No session has an empty name.
        SessionId::new(
            self.user.as_deref(),
            if self.fresh || self.direct { "" } else { self.session.as_str() },
        )
    }

    /// Builds the guest's request, with the call's defaults and the current values of its forwarded variables.
    pub(crate) async fn request(&self, call: &Call, mode: Mode) -> Result<Exec> {
        self.check()?;
        if self.detached.is_some() && !self.direct {
            return Err(Error::invalid("only a program can be detached", "use `Command::program`"));
        }
        let wants_terminal = self.on_terminal || matches!(mode, Mode::Terminal { .. });
        if self.direct && wants_terminal && self.detached.is_none() {
            return Err(Error::invalid("a terminal needs a shell", "use `Command::words`"));
        }
        let timeout = match (self.timeout, mode) {
            (_, Mode::Terminal { .. }) if !self.on_terminal => None,
            (None, Mode::Terminal { .. } | Mode::Job) => None,
            (None, _) if self.detached.is_some() => None,
            (None, _) => call.timeout,
            (given, _) => given.filter(|timeout| !timeout.is_zero()),
        };
        let mut overrides = (call.forwarded)().await?;
        let forwarded = overrides.keys().filter(|name| !self.env.contains_key(name));
        let forwarded = forwarded.map(|name| name.as_str().into()).collect();
        overrides.extend(self.env.clone());
        let exposed = |variables: &Variables| {
            let pairs =
                variables.iter().map(|(name, value)| (name.as_str().into(), value.expose().into()));
            sandbox_protocol::Variables(pairs.collect())
        };
        Ok(Exec {
            mode,
            script_len: self.script.len() as u64,
            stdin: mode == Mode::Foreground && (self.piped || self.input.is_some()),
            // Capped at a century, so that no clock overflows.
            timeout_ms: timeout
                .map(|timeout| timeout.as_millis().clamp(1, 3_200_000_000_000) as u64),
            session: self.session.as_str().into(),
            user: self.user.clone(),
            cwd: call.cwd.clone().unwrap_or_default(),
            workdir: self.workdir.clone(),
            env: exposed(&call.env),
            overrides: exposed(&overrides),
            forwarded,
            fresh: self.fresh && !self.direct,
            direct: self.direct,
            one_stream: self.one_stream,
            reports_pid: self.reports_pid && mode == Mode::Foreground,
            detached: self.detached.clone(),
            on_terminal: self.on_terminal && mode != Mode::Foreground,
            programs: self.programs.clone(),
            ..Exec::default()
        })
    }
}

impl std::fmt::Debug for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Command")
            .field("script", &String::from_utf8_lossy(&self.text()))
            .finish_non_exhaustive()
    }
}

impl From<&str> for Command {
    fn from(script: &str) -> Self {
        Self::shell(script)
    }
}

impl From<String> for Command {
    fn from(script: String) -> Self {
        Self::shell(script)
    }
}

fn check_script(length: usize, script: &[u8]) -> Result<()> {
    if length > MAX_SCRIPT {
        let message = "the command is over the limit of 16 MiB";
        let hint = "copy it in with `put` and run the file, or pass data on stdin";
        return Err(Error::new(ErrorKind::LimitExceeded, message, hint));
    }
    if script.contains(&0) {
        let hint = "pass binary data on stdin, or write it as printf '\\0'";
        return Err(Error::invalid("the command holds a NUL, which no shell can pass on", hint));
    }
    Ok(())
}

pub(crate) fn check_text(what: &str, text: String) -> Result<String> {
    if text.is_empty() || text.len() > MAX_PATH || text.contains('\0') {
        let message = format!("{what} is empty, holds a NUL, or is over {MAX_PATH} bytes");
        return Err(Error::invalid(message, "correct it, or leave it out"));
    }
    Ok(text)
}
