//! Making a process without the C library's fork, whose handlers are not safe in a caller with threads.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Pid, dumpable_behavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, capabilities};

use super::id_map::{IdMap, has_all_ids};
use super::step::checked;

const STACK_SIZE: usize = 64 << 10;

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

/// The stack of a new process. Its type gives it the alignment.
pub struct Stack(Vec<u128>);

impl Stack {
    pub fn new() -> Self {
        Self(Vec::with_capacity(STACK_SIZE / size_of::<u128>()))
    }
}

/// Runs `work`, which may make only system calls, in a new process. The kernel stores its pid in `pid` before it starts.
///
/// With [`SharedMemory::FLAGS`] this returns only after the process's exec or end. Without them, the process has a copy of all memory.
pub fn clone_on(
    stack: &mut Stack,
    flags: i32,
    pid: &AtomicI32,
    mut work: &mut dyn FnMut(),
) -> Result<Pid, Errno> {
    extern "C" fn enter(work: *mut libc::c_void) -> libc::c_int {
        // SAFETY: it points to the argument below, or to this process's copy of that, which nothing else uses meanwhile.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    let top = stack.0.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = flags | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
    // SAFETY: a process that shares our memory has the stack and `work` to itself, since this thread waits for it.
    let made =
        unsafe { libc::clone(enter, top.cast(), flags, (&raw mut work).cast(), pid.as_ptr()) };
    Pid::from_raw(checked(made)? as i32).ok_or(Errno::INVAL)
}

/// Blocks every signal for this thread.
pub fn block_signals() {
    // SAFETY: a set of signals is valid when zeroed, and outlives both calls.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
    }
}

/// Leave for a new process to share this one's memory until its exec, as with vfork(2).
///
/// A copy costs a large caller more than all else of a start: its page tables, and then a fault for each page that it writes.
/// But when the process changes its uid, the kernel marks the memory as not dumpable. The last of these puts that back.
pub struct SharedMemory(());

/// How many processes may be sharing, and whether the memory was dumpable before the first. No lock guards them, which a caller's fork could copy while it is held.
static SHARERS: AtomicUsize = AtomicUsize::new(0);
static WAS_DUMPABLE: AtomicBool = AtomicBool::new(false);

impl SharedMemory {
    pub const FLAGS: i32 = libc::CLONE_VM | libc::CLONE_VFORK;

    /// `None` for a caller whom that mark would keep from the namespaces of its next sandbox, as it would root in a container.
    pub fn with(ids: IdMap) -> Option<Self> {
        let may_trace = || {
            capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::SYS_PTRACE))
        };
        if ids.shifted && !(has_all_ids() && may_trace()) {
            return None;
        }
        if SHARERS.fetch_add(1, SeqCst) == 0
            && dumpable_behavior() == Ok(DumpableBehavior::Dumpable)
        {
            WAS_DUMPABLE.store(true, SeqCst);
        }
        Some(Self(()))
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        if SHARERS.fetch_sub(1, SeqCst) == 1 && WAS_DUMPABLE.swap(false, SeqCst) {
            // It fails only for a value that is none.
            let _ = set_dumpable_behavior(DumpableBehavior::Dumpable);
        }
    }
}
