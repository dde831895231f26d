//! Older gVisor refuses a flag that `ls` and `stat` have given to `statx` since coreutils 9.
//!
//! Where the call is missing, the C library does without it. So such calls are made to look missing.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::io::Errno;

/// Where a filter finds a call's number, and the low half of its third argument.
const NUMBER: u32 = 0;
const FLAGS: u32 = 32;

/// Does nothing on a kernel that takes the flag.
pub fn mend() {
    if statx(CWD, "/", AtFlags::NO_AUTOMOUNT, StatxFlags::TYPE).err() != Some(Errno::INVAL) {
        return;
    }
    let step = |code: u32, k: u32, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, NUMBER, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_statx as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, FLAGS, 0),
        step(BPF_JMP | BPF_JSET, AtFlags::NO_AUTOMOUNT.bits(), 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: `filter` and its steps outlive the call, which copies them.
    unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) };
}
