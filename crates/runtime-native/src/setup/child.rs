//! Starting a process in new namespaces, and having it run a script.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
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
const STACK_SIZE: usize = 64 << 10;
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

/// Runs `work` in a new process, as vfork(2) does, and reaps that. No page table is copied, which for a large caller takes milliseconds.
///
/// `work` may make only system calls. It runs with all signals blocked, so that none of the caller's handlers does.
fn in_process_with_our_memory(mut work: &mut dyn FnMut()) -> io::Result<()> {
    extern "C" fn enter(work: *mut libc::c_void) -> libc::c_int {
        // SAFETY: it points to the argument below, whose thread is suspended until this process ends.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    // Its type gives it the alignment of a stack.
    let mut stack = Vec::<u128>::with_capacity(STACK_SIZE / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: a set of signals is valid when zeroed. The stack and `work` outlive the process, since `clone` returns only after its end.
    let pid = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let pid = checked(libc::clone(enter, top.cast(), flags, (&raw mut work).cast()));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        pid?
    };
    // It fails only if the caller reaps its children by another way.
    let _ = rustix::io::retry_on_intr(|| waitpid(Pid::from_raw(pid as i32), WaitOptions::empty()));
    Ok(())
}

impl PausedChild {
    pub fn spawn(script: &mut Script, ids: IdMap, own_network: bool) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(SETUP_TIMEOUT))?;
        let flags = libc::SIGCHLD | NAMESPACES | if own_network { libc::CLONE_NEWNET } else { 0 };
        let mut pid_or_errno = -libc::ECHILD;
        // An intermediate process that exits at once hands the sandbox to init, so it is no child of the caller's.
        in_process_with_our_memory(&mut || {
            sandbox_engine::rlimits::reset();
            pid_or_errno = match clone(flags) {
                Ok(None) => {
                    // SAFETY: this process has its own copy of the descriptor, and never returns to the owner.
                    unsafe { rustix::io::close(socket.as_raw_fd()) };
                    run_steps(script, &theirs)
                }
                Ok(pid) => Pid::as_raw(pid),
                Err(error) => -error.raw_os_error(),
            };
        })?;
        drop(theirs);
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
