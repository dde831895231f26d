//! Starting, reaping and killing. This module is the one owner of `wait`.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions};
use sandbox_protocol::{Ending, Failure, FailureKind};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::mark::Mark;
use super::tree;
use crate::best_effort::best_effort;
use crate::users::user::User;

/// The time between SIGTERM and SIGKILL for a command's processes: enough to drop a lock file.
const TERM_TIMEOUT: Duration = Duration::from_millis(500);
/// The same when the sandbox stops, within the 10 s that the host allows.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Processes {
    waiting: RefCell<HashMap<Pid, watch::Sender<Option<Ending>>>>,
    exits: Cell<Option<tokio::signal::unix::Signal>>,
    started: Cell<u64>,
    open_files: Rlimit,
    /// While a snapshot is taken, those that were stopped for it.
    frozen: RefCell<Option<Vec<Pid>>>,
}

/// A process that the guest started. It is the subreaper of all that it starts, so that while it
/// lives its whole tree can be found, whatever sessions and groups the tree makes.
#[derive(Clone)]
pub struct Child {
    pub pid: Pid,
    mark: Mark,
    ending: watch::Receiver<Option<Ending>>,
}

impl Processes {
    /// `open_files` is the limit that each process gets in place of the guest's own.
    pub fn new(open_files: Rlimit) -> io::Result<Self> {
        // Where this is refused, pid 1 gets the orphans.
        let _ = process::set_child_subreaper(Some(process::getpid()));
        Ok(Self {
            waiting: RefCell::default(),
            exits: Cell::new(Some(signal(SignalKind::child())?)),
            started: Cell::new(0),
            frozen: RefCell::default(),
            open_files,
        })
    }

    /// Starts `command` as `user`, in its own session, with each `(from, to)` descriptor passed on.
    pub fn spawn(
        &self,
        mut command: Command,
        user: &User,
        passed: &[(RawFd, RawFd)],
        on_terminal: bool,
    ) -> Result<Child, Failure> {
        let (switch, passed, open_files) = (user.switch.clone(), passed.to_vec(), self.open_files);
        let mark = Mark::number(self.started.replace(self.started.get() + 1));
        let prepare = move || {
            mark.apply();
            process::setsid()?;
            if on_terminal {
                process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            // Older gVisor grants this to pid 1 alone. The mark then finds the orphans.
            let _ = process::set_child_subreaper(Some(process::getpid()));
            // The OOM killer must take commands before the guest. Only a dumpable process may say so.
            process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
            let flags = OFlags::WRONLY | OFlags::CLOEXEC;
            if let Ok(score) = rustix::fs::open(c"/proc/self/oom_score_adj", flags, Mode::empty()) {
                best_effort(rustix::io::write(score, b"1000"));
            }
            process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
            pass_on(&passed)?;
            process::setrlimit(Resource::Nofile, open_files)?;
            if let Some(ids) = &switch {
                rustix::thread::set_thread_groups(&ids.groups)?;
                rustix::thread::set_thread_gid(ids.gid)?;
                rustix::thread::set_thread_uid(ids.uid)?;
            }
            Ok(())
        };
        // SAFETY: the guest has one thread, and `prepare` makes only system calls.
        unsafe { command.pre_exec(prepare) };
        let child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => pid_limit(),
            _ => Failure::io(
                format_args!("cannot start {} as {}", command.get_program().display(), user.name),
                error,
            ),
        })?;
        let pid = Pid::from_child(&child);
        let (sender, ending) = watch::channel(None);
        self.waiting.borrow_mut().insert(pid, sender);
        if self.frozen.borrow().is_some() {
            self.freeze(&[pid]);
        }
        Ok(Child { pid, mark, ending })
    }

    pub fn spawn_unfrozen(&self, command: Command, user: &User) -> Result<Child, Failure> {
        let frozen = self.frozen.take();
        let child = self.spawn(command, user, &[], false);
        self.frozen.replace(frozen);
        child
    }

    /// Stops these processes and, until the thaw, each that is started.
    pub fn freeze(&self, pids: &[Pid]) {
        let mut frozen = self.frozen.borrow_mut();
        let frozen = frozen.get_or_insert_default();
        let known: HashSet<Pid> = frozen.iter().copied().collect();
        frozen.extend(pids.iter().filter(|pid| !known.contains(pid)));
        signal_all(pids, &[Signal::STOP]);
    }

    /// Lets the frozen processes go on. Children come first, so that no shell sees its job stopped.
    pub fn thaw(&self) {
        let mut frozen = self.frozen.take().unwrap_or_default();
        frozen.reverse();
        signal_all(&frozen, &[Signal::CONT]);
    }

    /// Reaps every child as it ends, for ever.
    pub async fn reap(&self, reaped: impl Fn()) {
        let Some(mut exits) = self.exits.take() else { return };
        while exits.recv().await.is_some() {
            self.collect();
            reaped();
        }
    }

    /// Reaps what has ended. True while any child remains.
    pub fn collect(&self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let ending = match status.terminating_signal() {
                        Some(signal) => Ending::Signaled(signal as u8),
                        None => Ending::Exited(status.exit_status().unwrap_or(0) as u8),
                    };
                    if let Some(waiter) = self.waiting.borrow_mut().remove(&pid) {
                        waiter.send_replace(Some(ending));
                    }
                }
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Ends every process, as the sandbox stops.
    pub async fn terminate_all(&self) {
        let deadline = Instant::now() + STOP_TIMEOUT;
        // A rollback has saved the files as they are, so nothing more may be written.
        if self.frozen.take().is_some() {
            signal_all(&tree::all(), &[Signal::KILL]);
        }
        if self.collect() {
            // An interactive shell ignores SIGTERM, but its terminal has been hung up by now.
            signal_all(&tree::all(), &[Signal::TERM, Signal::CONT]);
        }
        while self.collect() && Instant::now() < deadline {
            sleep(Duration::from_millis(1)).await;
        }
    }
}

pub fn pid_limit() -> Failure {
    Failure::new(FailureKind::PidLimit, "the sandbox's processes fill its pid limit")
}

/// Moves each descriptor to its number, between fork and exec. A source may be another pair's target, hence two passes.
fn pass_on(passed: &[(RawFd, RawFd)]) -> io::Result<()> {
    let checked =
        |result: libc::c_int| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    let above = passed.iter().map(|(_, to)| to + 1).max().unwrap_or(0);
    let mut moved = [0; 4];
    for (slot, (from, _)) in moved.iter_mut().zip(passed) {
        // SAFETY: duplicating a descriptor touches no memory.
        *slot = checked(unsafe { libc::fcntl(*from, libc::F_DUPFD_CLOEXEC, above) })?;
    }
    for (from, (_, to)) in moved.iter().zip(passed) {
        // SAFETY: as above; what `to` was before belongs to the parent, and would close at exec.
        checked(unsafe { libc::dup2(*from, *to) })?;
    }
    Ok(())
}

impl Child {
    pub fn has_ended(&self) -> bool {
        self.ending.borrow().is_some()
    }

    pub async fn wait(&self) -> Ending {
        let mut ending = self.ending.clone();
        let seen = ending.wait_for(Option::is_some).await.ok().and_then(|seen| *seen);
        seen.unwrap_or(Ending::Cancelled)
    }

    /// Sends a signal, unless the process is reaped and its pid may be another's.
    pub fn signal(&self, signal: Signal) {
        if !self.has_ended() {
            best_effort(process::kill_process(self.pid, signal));
        }
    }

    /// The live processes that it started, directly or not, also if it has ended itself.
    pub fn descendants(&self) -> Vec<Pid> {
        tree::started_by((!self.has_ended()).then_some(self.pid), self.mark)
    }

    /// Ends the process and all that it started, also if the process itself has ended already.
    pub async fn kill_tree(&self) {
        self.kill_descendants().await;
        // Our shell is not woken: it would go on with its script. A program that it became by `exec` may clean up.
        let alive = !self.has_ended();
        if alive && !tree::is_our_shell(self.pid) {
            self.signal(Signal::TERM);
            self.signal(Signal::CONT);
            best_effort(tokio::time::timeout(TERM_TIMEOUT, self.wait()).await);
            self.kill_descendants().await;
        }
        if alive {
            // A scan can miss a process that forks and exits as it passes; its group cannot.
            let _ = process::kill_process_group(self.pid, Signal::KILL);
        }
        self.signal(Signal::KILL);
        best_effort(tokio::time::timeout(TERM_TIMEOUT, self.wait()).await);
        self.kill_descendants().await;
    }

    async fn kill_descendants(&self) {
        // Stopped, it starts nothing new, and stays to adopt the orphans until they are all dead.
        self.signal(Signal::STOP);
        let started = Instant::now();
        let mut asked = false;
        // A process in an uninterruptible call cannot be waited out; its SIGKILL is pending.
        while started.elapsed() < 10 * TERM_TIMEOUT {
            let tree = self.descendants();
            if tree.is_empty() {
                break;
            } else if !std::mem::replace(&mut asked, true) {
                signal_all(&tree, &[Signal::TERM, Signal::CONT]);
            } else if started.elapsed() > TERM_TIMEOUT {
                signal_all(&tree, &[Signal::KILL]);
            }
            sleep(Duration::from_millis(5)).await;
        }
    }
}

fn signal_all(pids: &[Pid], signals: &[Signal]) {
    for signal in signals {
        for pid in pids {
            best_effort(process::kill_process(*pid, *signal));
        }
    }
}
