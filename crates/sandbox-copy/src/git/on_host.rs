//! The host's git. It runs no hook, filter or other program that a config names, since a sandbox may have written that.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use sandbox_domain::ports::HostAccess;
use sandbox_domain::repository::config::Config;
use sandbox_domain::{Error, Result};
use tempfile::TempDir;

use super::command::{Git, Input, SAFE_OPTIONS};
use crate::errors::in_temporary_dir;

/// All that git is told of the caller, beside a `PATH`: where the user's own settings are.
const VARIABLES: [&str; 5] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];
/// A pipe takes this much at once. More goes through a file, so that git never gets a part of it if we are killed.
const MAX_PIPED: usize = 512;
const MAX_REASON: u64 = 2000;

#[derive(Clone)]
pub struct GitOnHost {
    program: PathBuf,
    /// Where it runs: the work tree's top, or else the git directory.
    dir: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    options: Vec<String>,
    user: Option<(u32, u32)>,
    timeout: Option<Duration>,
}

/// The directories of the caller's `PATH` in which no sandbox could have put a program, as it could in a project's active venv.
fn trusted_path(host: HostAccess<'_>, project: &Path) -> Vec<PathBuf> {
    let dirs =
        std::env::split_paths(host.caller.variable("PATH").unwrap_or("/usr/bin:/bin".as_ref()));
    let resolved =
        dirs.filter(|dir| dir.is_absolute()).filter_map(|dir| host.ways.resolve(&dir).ok());
    let is_trusted = |dir: &PathBuf| {
        !dir.starts_with(project) && host.ways.could_be_written(&dir.join("git")) == Ok(false)
    };
    resolved.filter(is_trusted).collect()
}

impl GitOnHost {
    pub fn new(host: HostAccess<'_>, git_dir: &Path, top: Option<&Path>) -> Result<Self> {
        let dir = top.unwrap_or(git_dir);
        let path = trusted_path(host, dir);
        let missing = || {
            let message = format!("the repository {} needs git on this machine", dir.display());
            Error::unsupported(
                message,
                "install git, in a directory of your PATH that no sandbox could write",
            )
        };
        let program =
            path.iter().map(|dir| dir.join("git")).find(|git| git.is_file()).ok_or_else(missing)?;
        let passed = VARIABLES
            .into_iter()
            .filter_map(|name| Some((name, host.caller.variable(name)?.into())));
        let (variables, options) = (passed.collect(), Vec::new());
        let git = Self { program, dir: dir.into(), variables, options, user: None, timeout: None };
        let git = git
            .with("PATH", std::env::join_paths(path).unwrap_or_default())
            .with("GIT_DIR", git_dir)
            .with("GIT_ALLOW_PROTOCOL", "")
            .with("GIT_NO_LAZY_FETCH", "1");
        Ok(top.into_iter().fold(git, |git, top| git.with("GIT_WORK_TREE", top)))
    }

    pub fn with(mut self, variable: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((variable, value.as_ref().into()));
        self
    }

    /// The same git in another work tree.
    pub fn in_work_tree(self, top: &Path) -> Self {
        Self { dir: top.into(), ..self }.with("GIT_WORK_TREE", top)
    }

    /// For a repository that a sandbox may have made, where a pipe can stand for any file.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Turns off each filter of `config`. Even writing the index can run one.
    pub fn without_filters(mut self, config: &Config) -> Result<Self> {
        for name in config.filters() {
            if name.contains('=') {
                let message = format!(
                    "the git filter {name:?} of {} cannot be turned off",
                    self.dir.display()
                );
                return Err(Error::unsupported(message, "give it a name without `=`"));
            }
            for setting in ["clean=", "smudge=", "process=", "required=false"] {
                self.options.extend(["-c".into(), format!("filter.{name}.{setting}")]);
            }
        }
        Ok(self)
    }

    /// Root runs it as the owner of `git_dir`, who could not replace root's files there.
    pub fn run_by_owner_of(self, git_dir: &Path) -> Self {
        let owner = git_dir.metadata().ok().filter(|_| rustix::process::geteuid().is_root());
        let user = owner.map(|owner| (owner.uid(), owner.gid())).filter(|(uid, _)| {
            let is_open =
                |dir: &Path| dir.metadata().is_ok_and(|it| it.uid() == *uid || it.mode() & 1 != 0);
            *uid != 0 && git_dir.ancestors().chain(self.dir.ancestors()).all(is_open)
        });
        Self { user, ..self }
    }

    /// A temporary directory that this git can write. Its path has no link in it.
    pub fn temporary_dir(&self) -> Result<TempDir> {
        let make = || {
            let dir = tempfile::Builder::new()
                .prefix("sandbox-")
                .tempdir_in(std::env::temp_dir().canonicalize()?)?;
            let (uid, gid) = self.user.unzip();
            std::os::unix::fs::chown(&dir, uid, gid).map(|()| dir)
        };
        make().map_err(in_temporary_dir)
    }

    pub fn spawn(&self, arguments: &[&OsStr], stdin: Stdio) -> Result<Child> {
        let mut command = Command::new(&self.program);
        command.args(SAFE_OPTIONS).args(&self.options).args(arguments).current_dir(&self.dir);
        command.env_clear().envs(self.variables.iter().cloned());
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        let child = command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        child.map_err(|error| {
            let message =
                format!("cannot run {} in {}: {error}", self.program.display(), self.dir.display());
            Error::unsupported(message, "check that git works there").caused_by(error)
        })
    }

    /// The error for a git that ended with this on its stderr.
    pub fn refusal(&self, reason: &[u8]) -> Error {
        let reason = String::from_utf8_lossy(reason);
        let message =
            format!("git failed in {}: {}", self.dir.display(), reason.trim().replace('\n', "; "));
        Error::invalid(message, "if `git status` fails there too, repair the repository")
            .caused_by_text(&reason)
    }
}

fn stdin_for(input: Input<'_>) -> io::Result<Stdio> {
    let mut file = match input {
        Input::Bytes([]) => return Ok(Stdio::null()),
        Input::Bytes(bytes) if bytes.len() <= MAX_PIPED => {
            let (reader, mut writer) = io::pipe()?;
            return writer.write_all(bytes).map(|()| reader.into());
        }
        Input::Bytes(bytes) => {
            let mut file = tempfile::tempfile()?;
            file.write_all(bytes).map(|()| file)?
        }
        Input::File(file) => file.try_clone()?,
    };
    file.rewind().map(|()| file.into())
}

impl Git for GitOnHost {
    fn run(&self, arguments: &[&OsStr], input: Input<'_>, out: &mut dyn Write) -> Result<()> {
        let mut child = self.spawn(arguments, stdin_for(input).map_err(in_temporary_dir)?)?;
        let (stdout, stderr, pid) =
            (child.stdout.take(), child.stderr.take(), Pid::from_child(&child));
        let (is_done, until_done) = mpsc::channel::<()>();
        let (copied, reason) = thread::scope(|scope| {
            if let Some(timeout) = self.timeout {
                let is_late = move || {
                    until_done.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Timeout)
                };
                scope.spawn(move || is_late().then(|| kill_process(pid, Signal::KILL)));
            }
            let reason = scope.spawn(|| {
                let (mut reason, mut stderr) = (Vec::new(), stderr?);
                (&mut stderr).take(MAX_REASON).read_to_end(&mut reason).ok()?;
                io::copy(&mut stderr, &mut io::sink()).ok().map(|_| reason)
            });
            let copied = stdout.map(|mut stdout| io::copy(&mut stdout, out)).transpose();
            drop(is_done);
            (copied, reason.join().ok().flatten().unwrap_or_default())
        });
        let status = child.wait();
        copied.map_err(in_temporary_dir)?;
        if status.is_ok_and(|status| status.success()) {
            Ok(())
        } else {
            Err(self.refusal(&reason))
        }
    }
}
