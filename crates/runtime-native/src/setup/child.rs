//! Starting a process in new namespaces, and having it run a script.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::id_map::IdMap;
use super::script::Script;
use super::step::checked;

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
}

/// fork(2) with namespaces, and without the C library's handlers.
pub fn clone(flags: i32) -> Result<Option<Pid>, Errno> {
    let flags = libc::c_long::from(flags);
    // SAFETY: with no stack of its own the child gets a copy of this one, as with fork. It goes on to
    // make only system calls, and ends in exec or `_exit`.
    let pid =
        checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
    Ok(Pid::from_raw(pid as i32))
}

pub fn exit(code: i32) -> ! {
    // SAFETY: it ends the process without running anything that belongs to the parent.
    unsafe { libc::_exit(code) }
}

impl PausedChild {
    pub fn spawn(script: &mut Script, ids: IdMap, own_network: bool) -> io::Result<Self> {
        let (mut socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(SETUP_TIMEOUT))?;
        // An intermediate process that exits at once hands the sandbox to init, so it is no child of the caller's.
        let Some(intermediate) = clone(libc::SIGCHLD)? else {
            drop(socket);
            sandbox_engine::rlimits::reset();
            let pid_or_errno = match clone(
                libc::SIGCHLD | NAMESPACES | if own_network { libc::CLONE_NEWNET } else { 0 },
            ) {
                Ok(None) => run_steps(script, &theirs),
                Ok(pid) => Pid::as_raw(pid),
                Err(error) => -error.raw_os_error(),
            };
            // The caller notices if nothing comes.
            let _ = rustix::io::write(&theirs, &pid_or_errno.to_ne_bytes());
            exit(0)
        };
        drop(theirs);
        // It fails only if the caller reaps its children by another way.
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(intermediate), WaitOptions::empty()));
        let mut pid_or_errno = [0; 4];
        socket.read_exact(&mut pid_or_errno)?;
        let pid_or_errno = i32::from_ne_bytes(pid_or_errno);
        let pid = Pid::from_raw(pid_or_errno.max(0))
            .ok_or_else(|| io::Error::from_raw_os_error(-pid_or_errno))?;
        ids.map(pid)?;
        Ok(Self { pid, socket })
    }

    /// Lets it run the script. Its end of the socket closes at exec, and otherwise says which step failed.
    pub fn run(mut self, script: &Script) -> io::Result<()> {
        self.socket.write_all(b"!")?;
        let mut report = Vec::new();
        self.socket.read_to_end(&mut report)?;
        let [step, code] = report.as_chunks().0 else { return Ok(()) };
        let error = io::Error::from_raw_os_error(i32::from_ne_bytes(*code));
        let step = script.steps.get(i32::from_ne_bytes(*step) as usize);
        let purpose = step.map_or("go on", |(purpose, _)| purpose);
        Err(io::Error::new(error.kind(), format!("cannot {purpose}: {error}")))
    }
}

/// All that the new process does before its exec.
fn run_steps(script: &mut Script, socket: &UnixStream) -> ! {
    if rustix::io::retry_on_intr(|| rustix::io::read(socket, &mut [0u8; 1])) != Ok(1) {
        exit(1);
    }
    for (index, (_, step)) in script.steps.iter().enumerate() {
        if let Err(error) = step.run(&mut script.trees) {
            let report = [(index as i32).to_ne_bytes(), error.raw_os_error().to_ne_bytes()];
            // It fails only if the caller has gone.
            let _ = rustix::io::write(socket, report.as_flattened());
            exit(1);
        }
    }
    exit(0)
}
