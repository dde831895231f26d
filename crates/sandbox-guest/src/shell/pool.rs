//! Starting shells, ahead of time where that can be done.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::fs::{File, Metadata};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use sandbox_protocol::{Failure, FailureKind};

use super::dump::{self, is_name};
use super::environment::DEFAULT_PATH;
use super::preload::Preload;
use super::program::ShellKind;
use crate::process::children::{Child, Processes};
use crate::process::stream::Stream;
use crate::resources::limit_monitor::LimitMonitor;
use crate::users::user::User;

/// The descriptor from which a shell reads its program. These three are high, to be out of the way of scripts' own.
pub const FEED_FD: RawFd = 117;
const PRELOAD_FD: RawFd = 116;
const DUMP_FD: RawFd = 118;
const SPARES: usize = 2;
/// No spare takes one of the last few pids.
const PID_HEADROOM: u64 = 16;
/// The wait before the first spare. A sandbox that was made for one command is stopped within it, and needs no more shells.
const FIRST_SPARE_DELAY: Duration = Duration::from_millis(5);

/// What bash runs. The script is evaluated at the top level, so that errors read `bash: line 1: …` and `declare` is global.
const BASH_MAIN: &str = r#"eval "$__sandbox_lib"; . /proc/self/fd/117; builtin eval "$__sandbox_cmd"; { FUNCNEST= __sandbox_save && ((1)); } >/dev/null 2>&1"#;
/// Follows the driver, in a shell that preloads functions.
const READ_PRELOAD: &str = ". /proc/self/fd/116; exec 116<&-";
/// The C library keeps a locale once it has read its dozen files, so a shell that waits reads the usual one.
const LOAD_LOCALE: &str = "{ LC_ALL=C.UTF-8; unset LC_ALL; } 2>/dev/null\n";
const POSIX_MAIN: &str = r#"eval "$__sandbox_lib"; . /proc/self/fd/117; eval "$__sandbox_cmd"; { __sandbox_save && :; } >/dev/null 2>&1"#;

/// A shell that waits for its program. It holds no secret, and no state but its preloaded functions.
pub struct Shell {
    pub child: Child,
    pub feed: Stream,
    pub stdin: Stream,
    pub stdout: Stream,
    pub stderr: Stream,
    pub dumps: File,
}

struct Spare {
    user: Rc<User>,
    preload: Rc<Preload>,
    shell: Shell,
}

impl Spare {
    fn suits(&self, user: &Rc<User>, preload: &Preload) -> bool {
        self.user == *user && *self.preload == *preload
    }
}

pub struct ShellPool {
    program: Option<(PathBuf, ShellKind)>,
    spares: RefCell<VecDeque<Spare>>,
    replenishing: Cell<bool>,
    has_replenished: Cell<bool>,
    is_closed: Cell<bool>,
    env: Rc<BTreeMap<String, String>>,
    processes: Rc<Processes>,
    limits: Rc<LimitMonitor>,
}

impl ShellPool {
    pub fn new(
        env: Rc<BTreeMap<String, String>>,
        processes: Rc<Processes>,
        limits: Rc<LimitMonitor>,
    ) -> Self {
        let path = format!("{}:{DEFAULT_PATH}", env["PATH"]);
        let runnable = |file: &PathBuf| {
            let is_program = |file: Metadata| file.is_file() && file.mode() & 0o111 != 0;
            file.is_absolute() && file.metadata().is_ok_and(is_program)
        };
        let find = |name, shell_kind| {
            Some((path.split(':').map(|dir| Path::new(dir).join(name)).find(runnable)?, shell_kind))
        };
        let program = find("bash", ShellKind::Bash).or_else(|| find("sh", ShellKind::Posix));
        Self {
            program,
            spares: RefCell::default(),
            replenishing: Cell::new(false),
            has_replenished: Cell::new(false),
            is_closed: Cell::new(false),
            env,
            processes,
            limits,
        }
    }

    pub fn exist(&self) -> bool {
        self.program.is_some()
    }

    pub fn kind(&self) -> ShellKind {
        self.program.as_ref().map_or(ShellKind::Posix, |(_, shell_kind)| *shell_kind)
    }

    /// The shell with an environment that is all but empty: its program sets the variables.
    pub fn command(&self, user: &User) -> Result<Command, Failure> {
        let no_shell = || Failure::new(FailureKind::Unsupported, "the image has no shell");
        let (path, _) = self.program.as_ref().ok_or_else(no_shell)?;
        let mut command = Command::new(path);
        // With SHELL and HOME set, bash does not look the user up.
        command.env_clear().env("SHELL", path).env("HOME", &user.home).current_dir("/");
        // A shell can pass on, but cannot set, a variable such as `java.home`.
        command.envs(self.env.iter().filter(|(name, _)| !is_name(name.as_bytes())));
        Ok(command)
    }

    /// A waiting shell for this user and these functions: a spare if one suits, and otherwise a new one.
    pub fn take(&self, user: &Rc<User>, preload: &Preload) -> Result<Shell, Failure> {
        self.processes.collect();
        let mut spares = self.spares.borrow_mut();
        spares.retain(|spare| !spare.shell.child.has_ended());
        let index = spares.iter().position(|spare| spare.suits(user, preload));
        match index.and_then(|index| spares.remove(index)) {
            Some(spare) => Ok(spare.shell),
            None => self.start(user, preload, &[], None),
        }
    }

    /// Starts shells for the next commands of `user`, once what is ready to run has run.
    pub fn replenish(self: &Rc<Self>, user: &Rc<User>, preload: &Rc<Preload>) {
        if self.replenishing.replace(true) {
            return;
        }
        let (shells, user, preload) = (self.clone(), user.clone(), preload.clone());
        tokio::task::spawn_local(async move {
            if !shells.has_replenished.replace(true) {
                tokio::time::sleep(FIRST_SPARE_DELAY).await;
            }
            tokio::task::yield_now().await;
            while shells.add_spare(&user, &preload) {
                tokio::task::yield_now().await;
            }
            shells.replenishing.set(false);
        });
    }

    /// Starts one spare shell. False if there are enough, or there is no room for one.
    pub fn add_spare(&self, user: &Rc<User>, preload: &Rc<Preload>) -> bool {
        let mut spares = self.spares.borrow_mut();
        if spares.iter().filter(|spare| spare.suits(user, preload)).count() >= SPARES
            || self.is_closed.get()
            || self.limits.free_pids().is_some_and(|free| free < PID_HEADROOM)
        {
            return false;
        }
        let Ok(shell) = self.start(user, preload, &[], None) else { return false };
        spares.push_back(Spare { user: user.clone(), preload: preload.clone(), shell });
        if spares.len() > 2 * SPARES
            && let Some(oldest) = spares.pop_front()
        {
            oldest.shell.child.signal(Signal::KILL);
        }
        true
    }

    pub fn spare_pids(&self) -> Vec<Pid> {
        self.spares.borrow().iter().map(|spare| spare.shell.child.pid).collect()
    }

    /// Kills the spare shells, and starts no more.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.spares.take().iter().for_each(|spare| spare.shell.child.signal(Signal::KILL));
    }

    /// A shell that passes a profile's test for an interactive one, if it is bash.
    pub fn interactive(&self, user: &User) -> Result<Shell, Failure> {
        self.start(user, &Preload::default(), &["--noediting", "-i"], None)
    }

    /// A shell whose own streams are `terminal`. Its `stdout` is the `screen`, and its other two are at their end.
    pub fn on_terminal(
        &self,
        user: &User,
        screen: Stream,
        terminal: OwnedFd,
    ) -> Result<Shell, Failure> {
        Ok(Shell { stdout: screen, ..self.start(user, &Preload::default(), &[], Some(terminal))? })
    }

    fn start(
        &self,
        user: &User,
        preload: &Preload,
        bash_flags: &[&str],
        terminal: Option<OwnedFd>,
    ) -> Result<Shell, Failure> {
        let failed = |error| Failure::io("cannot make a command's pipes", error);
        let as_user = user.impersonate();
        let (feed, child_feed) = Stream::to_child().map_err(failed)?;
        let (stdin, child_stdin) = Stream::to_child().map_err(failed)?;
        let (stdout, child_stdout) = Stream::from_child().map_err(failed)?;
        let (stderr, child_stderr) = Stream::from_child().map_err(failed)?;
        let dumps = dump::new_file().map_err(failed)?;
        let mut passed = vec![(child_feed.as_raw_fd(), FEED_FD), (dumps.as_raw_fd(), DUMP_FD)];
        let mut bash_driver = include_str!("driver.bash").to_owned();
        if self.env.get("LANG").is_some_and(|locale| locale == "C.UTF-8") {
            bash_driver.push_str(LOAD_LOCALE);
        }
        let functions;
        if !preload.functions().is_empty() {
            functions = preload.to_file().map_err(failed)?;
            passed.push((functions.as_raw_fd(), PRELOAD_FD));
            bash_driver.push_str(READ_PRELOAD);
        }
        drop(as_user);
        let mut command = self.command(user)?;
        match self.kind() {
            ShellKind::Bash => command
                .arg("--norc")
                .args(bash_flags)
                .args(["-c", BASH_MAIN, "bash"])
                .env("__sandbox_lib", bash_driver),
            ShellKind::Posix => command
                .args(["-c", POSIX_MAIN, "sh"])
                .env("__sandbox_lib", include_str!("driver.sh")),
        };
        match &terminal {
            Some(terminal) => {
                let again = || terminal.try_clone().map_err(failed);
                command.stdin(again()?).stdout(again()?).stderr(again()?)
            }
            None => command.stdin(child_stdin).stdout(child_stdout).stderr(child_stderr),
        };
        let child = self.processes.spawn(command, user, &passed, terminal.is_some())?;
        Ok(Shell { child, feed, stdin, stdout, stderr, dumps })
    }
}
