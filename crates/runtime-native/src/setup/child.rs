//! Starting a process in new namespaces, and having it run a script.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, waitpid};

use super::clone::{SharedMemory, Stack, block_signals, clone_on, exit};
use super::id_map::IdMap;
use super::script::Script;
use super::step::Step;

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS;
const SETUP_TIMEOUT: Duration = Duration::from_secs(30);

/// A process in its new namespaces that waits to be told to run its script. Dropped before that, it exits.
pub struct PausedChild {
    pub pid: Pid,
    socket: UnixStream,
    /// What each step is for.
    purposes: Vec<String>,
}

/// All that the new process uses. Its thread keeps this until the exec, however soon the caller gives up.
struct Launch {
    steps: Vec<Step>,
    trees: Vec<RawFd>,
    flags: i32,
    socket: UnixStream,
    /// The socket's other end.
    callers: RawFd,
}

impl PausedChild {
    /// Starts it, and takes the script's steps. The script's descriptors must stay open until this returns.
    pub fn spawn(script: &mut Script, ids: IdMap, own_network: bool) -> io::Result<Self> {
        let (mut socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(SETUP_TIMEOUT))?;
        let (purposes, steps) = std::mem::take(&mut script.steps).into_iter().unzip();
        let launch = Launch {
            steps,
            trees: script.trees.clone(),
            flags: NAMESPACES | if own_network { libc::CLONE_NEWNET } else { 0 },
            socket: theirs,
            callers: socket.as_raw_fd(),
        };
        std::thread::Builder::new().spawn(move || launch.run(ids))?;
        let mut pid_or_errno = [0; 4];
        socket.read_exact(&mut pid_or_errno)?;
        let pid_or_errno = i32::from_ne_bytes(pid_or_errno);
        let pid = Pid::from_raw(pid_or_errno.max(0))
            .ok_or_else(|| io::Error::from_raw_os_error(-pid_or_errno))?;
        let child = Self { pid, socket, purposes };
        ids.map(pid).map(|()| child)
    }

    /// Lets it run the script. Its end of the socket closes after its exec, and otherwise says which step failed.
    pub fn run(mut self) -> io::Result<()> {
        self.socket.write_all(b"!")?;
        let mut report = Vec::new();
        self.socket.read_to_end(&mut report)?;
        let [step, code] = report.as_chunks().0 else { return Ok(()) };
        let error = io::Error::from_raw_os_error(i32::from_ne_bytes(*code));
        let purpose = self.purposes.get(i32::from_ne_bytes(*step) as usize);
        let purpose = purpose.map_or("go on", String::as_str);
        Err(io::Error::new(error.kind(), format!("cannot {purpose}: {error}")))
    }
}

impl Drop for PausedChild {
    fn drop(&mut self) {
        // Other paused processes may have copies of this end. It fails only if the process has gone.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Launch {
    /// Starts the process, and waits for its exec or its end. It needs a thread of its own, whose `errno` the process uses.
    fn run(mut self, ids: IdMap) {
        // The new processes inherit this, so that none of the caller's handlers runs in them.
        block_signals();
        let shared = SharedMemory::with(ids);
        let flags = self.flags | if shared.is_some() { SharedMemory::FLAGS } else { 0 };
        let (mut stacks, pid) = ([Stack::new(), Stack::new()], AtomicI32::new(0));
        let [first, second] = &mut stacks;
        // An intermediate process that exits hands the sandbox to init, so it is no child of the caller's.
        let intermediate = clone_on(first, SharedMemory::FLAGS, &AtomicI32::new(0), &mut || {
            // SAFETY: this process has its own copy of the descriptor, and never returns to the owner.
            unsafe { libc::close(self.callers) };
            sandbox_engine::rlimits::reset();
            let started = clone_on(second, flags, &pid, &mut || {
                if shared.is_some() {
                    self.tell(&[pid.load(Ordering::Relaxed)]);
                }
                self.run_steps()
            });
            match started {
                Ok(_) if shared.is_some() => {}
                Ok(pid) => self.tell(&[pid.as_raw_pid()]),
                Err(error) => self.tell(&[-error.raw_os_error()]),
            }
        });
        match intermediate {
            // It fails only if the caller reaps its children by another way.
            Ok(pid) => drop(rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))),
            Err(error) => self.tell(&[-error.raw_os_error()]),
        }
        if let Some(shared) = shared {
            drop(shared);
            // Processes that were started meanwhile have copies of this end, so closing it would not tell the caller.
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }

    /// Writes one or two numbers to the caller, in one piece. It fails only if that has gone.
    fn tell(&self, numbers: &[i32]) {
        let mut bytes = [[0; 4]; 2];
        bytes.iter_mut().zip(numbers).for_each(|(bytes, number)| *bytes = number.to_ne_bytes());
        let _ = rustix::io::write(&self.socket, bytes[..numbers.len()].as_flattened());
    }

    /// All that the new process does before its exec.
    fn run_steps(&mut self) -> ! {
        if rustix::io::retry_on_intr(|| rustix::io::read(&self.socket, &mut [0u8; 1])) != Ok(1) {
            exit(1);
        }
        for (index, step) in self.steps.iter().enumerate() {
            if let Err(error) = step.run(&mut self.trees) {
                self.tell(&[index as i32, error.raw_os_error()]);
                exit(1);
            }
        }
        exit(0)
    }
}
