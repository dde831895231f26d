//! The system calls that a sandbox may make: those of Docker's default profile, less a few.
//!
//! Any call that is not listed fails, so one that a later kernel adds is closed until it is listed.
//! Programs for another ABI, such as 32-bit ones, are killed.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use super::call_table::{self, Verdict};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    SYS_accept, SYS_accept4, SYS_adjtimex, SYS_bind, SYS_brk, SYS_capget, SYS_capset, SYS_chdir, SYS_chroot, SYS_clock_adjtime,
    SYS_clock_getres, SYS_clock_gettime, SYS_clock_nanosleep, SYS_close, SYS_close_range, SYS_connect,
    SYS_copy_file_range, SYS_dup, SYS_dup3, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
    SYS_eventfd2, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_faccessat, SYS_faccessat2, SYS_fallocate,
    SYS_fanotify_mark, SYS_fchdir, SYS_fchmod, SYS_fchmodat, SYS_fchown, SYS_fchownat, SYS_fcntl, SYS_fdatasync,
    SYS_fgetxattr, SYS_flistxattr, SYS_flock, SYS_fremovexattr, SYS_fsetxattr, SYS_fstat, SYS_fstatfs, SYS_fsync,
    SYS_ftruncate, SYS_futex, SYS_futex_waitv, SYS_get_robust_list, SYS_getcpu, SYS_getcwd, SYS_getdents64,
    SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getgroups, SYS_getitimer, SYS_getpeername, SYS_getpgid, SYS_getpid,
    SYS_getppid, SYS_getpriority, SYS_getrandom, SYS_getresgid, SYS_getresuid, SYS_getrusage, SYS_getsid,
    SYS_getsockname, SYS_getsockopt, SYS_gettid, SYS_gettimeofday, SYS_getuid, SYS_getxattr, SYS_inotify_add_watch,
    SYS_inotify_init1, SYS_inotify_rm_watch, SYS_io_cancel, SYS_io_destroy, SYS_io_getevents, SYS_io_setup,
    SYS_io_submit, SYS_ioctl, SYS_ioprio_get, SYS_ioprio_set, SYS_kill, SYS_landlock_add_rule,
    SYS_landlock_create_ruleset, SYS_landlock_restrict_self, SYS_lgetxattr, SYS_linkat, SYS_listen, SYS_listxattr,
    SYS_llistxattr, SYS_lremovexattr, SYS_lseek, SYS_lsetxattr, SYS_madvise, SYS_membarrier, SYS_memfd_create,
    SYS_memfd_secret, SYS_mincore, SYS_mkdirat, SYS_mknodat, SYS_mlock, SYS_mlock2, SYS_mlockall, SYS_mmap,
    SYS_mprotect, SYS_mq_getsetattr, SYS_mq_notify, SYS_mq_open, SYS_mq_timedreceive, SYS_mq_timedsend,
    SYS_mq_unlink, SYS_mremap, SYS_msgctl, SYS_msgget, SYS_msgrcv, SYS_msgsnd, SYS_msync, SYS_munlock,
    SYS_munlockall, SYS_munmap, SYS_name_to_handle_at, SYS_nanosleep, SYS_newfstatat, SYS_openat, SYS_openat2,
    SYS_pidfd_open, SYS_pidfd_send_signal, SYS_pipe2, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect, SYS_ppoll,
    SYS_prctl, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_prlimit64, SYS_process_mrelease, SYS_process_vm_readv,
    SYS_process_vm_writev, SYS_pselect6, SYS_ptrace, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_read,
    SYS_readahead, SYS_readlinkat, SYS_readv, SYS_recvfrom, SYS_recvmmsg, SYS_recvmsg, SYS_remap_file_pages,
    SYS_removexattr, SYS_renameat2, SYS_restart_syscall, SYS_rseq, SYS_rt_sigaction, SYS_rt_sigpending,
    SYS_rt_sigprocmask, SYS_rt_sigqueueinfo, SYS_rt_sigreturn, SYS_rt_sigsuspend, SYS_rt_sigtimedwait,
    SYS_rt_tgsigqueueinfo, SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_sched_getaffinity,
    SYS_sched_getattr, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_rr_get_interval, SYS_sched_setaffinity,
    SYS_sched_setattr, SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_yield, SYS_seccomp, SYS_semctl,
    SYS_semget, SYS_semop, SYS_semtimedop, SYS_sendmmsg, SYS_sendmsg, SYS_sendto, SYS_set_robust_list,
    SYS_set_tid_address, SYS_setfsgid, SYS_setfsuid, SYS_setgid, SYS_setgroups, SYS_setitimer, SYS_setpgid,
    SYS_setpriority, SYS_setregid, SYS_setresgid, SYS_setresuid, SYS_setreuid, SYS_setsid, SYS_setsockopt,
    SYS_setuid, SYS_setxattr, SYS_shmat, SYS_shmctl, SYS_shmdt, SYS_shmget, SYS_shutdown, SYS_sigaltstack,
    SYS_signalfd4, SYS_socketpair, SYS_splice, SYS_statfs, SYS_statx, SYS_symlinkat, SYS_sync, SYS_syncfs,
    SYS_sysinfo, SYS_tee, SYS_tgkill, SYS_timer_create, SYS_timer_delete, SYS_timer_getoverrun, SYS_timer_gettime,
    SYS_timer_settime, SYS_timerfd_create, SYS_timerfd_gettime, SYS_timerfd_settime, SYS_times, SYS_tkill,
    SYS_truncate, SYS_umask, SYS_uname, SYS_unlinkat, SYS_utimensat, SYS_vmsplice, SYS_wait4, SYS_waitid, SYS_write,
    SYS_writev,
    // cachestat, fchmodat2, map_shadow_stack, futex_wake, futex_wait, futex_requeue and mseal.
    451, 452, 453, 454, 455, 456, 462,
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ALLOWED_HERE: &[c_long] = &[
    SYS_access, SYS_alarm, SYS_arch_prctl, SYS_chmod, SYS_chown, SYS_creat, SYS_dup2, SYS_epoll_create,
    SYS_epoll_wait, SYS_eventfd, SYS_fadvise64, SYS_fork, SYS_futimesat, SYS_getdents, SYS_getpgrp, SYS_getrlimit,
    SYS_inotify_init, SYS_lchown, SYS_link, SYS_lstat, SYS_mkdir, SYS_mknod, SYS_open, SYS_pause, SYS_pipe,
    SYS_poll, SYS_readlink, SYS_rename, SYS_renameat, SYS_rmdir, SYS_select, SYS_sendfile, SYS_setrlimit,
    SYS_signalfd, SYS_stat, SYS_symlink, SYS_sync_file_range, SYS_time, SYS_unlink, SYS_utime, SYS_utimes,
    SYS_vfork,
];
/// renameat, sendfile, sync_file_range, getrlimit, setrlimit and fadvise64, in the generic table.
#[cfg(not(target_arch = "x86_64"))]
const ALLOWED_HERE: &[c_long] = &[38, 71, 84, 163, 164, 223];

/// The calls that fail as "not permitted". All others that are closed say "not implemented", on which a C library
/// falls back to an older call, as it must from clone3, whose flags a filter cannot see.
#[rustfmt::skip]
const NOT_PERMITTED: &[c_long] = &[
    SYS_acct, SYS_add_key, SYS_bpf, SYS_clock_settime, SYS_delete_module, SYS_finit_module,
    SYS_fsconfig, SYS_fsmount, SYS_fsopen, SYS_fspick, SYS_get_mempolicy, SYS_init_module, SYS_io_uring_enter,
    SYS_io_uring_register, SYS_io_uring_setup, SYS_kcmp, SYS_kexec_load, SYS_keyctl, SYS_mbind, SYS_mount,
    SYS_mount_setattr, SYS_move_mount, SYS_move_pages, SYS_open_by_handle_at, SYS_open_tree, SYS_perf_event_open,
    SYS_pidfd_getfd, SYS_pivot_root, SYS_quotactl, SYS_reboot, SYS_request_key, SYS_set_mempolicy,
    SYS_setdomainname, SYS_sethostname, SYS_setns, SYS_settimeofday, SYS_swapoff, SYS_swapon, SYS_syslog,
    SYS_umount2, SYS_unshare, SYS_userfaultfd,
];

const WITH_CHECKED_ARGUMENTS: [c_long; 3] = [SYS_clone, SYS_socket, SYS_personality];

const NEW_NAMESPACES: [c_int; 7] = [
    CLONE_NEWNS,
    CLONE_NEWCGROUP,
    CLONE_NEWUTS,
    CLONE_NEWIPC,
    CLONE_NEWUSER,
    CLONE_NEWPID,
    CLONE_NEWNET,
];
/// Linux, 32-bit Linux, both with a 2.6 uname, and the query.
const PERSONALITIES: [u64; 5] = [0, 8, 0x20000, 0x20008, 0xffff_ffff];

/// The filter of every sandbox.
pub fn filter() -> io::Result<BpfProgram> {
    let checks = argument_checks()
        .map_err(|error| io::Error::other(format!("cannot build the seccomp filter: {error}")))?;
    let fail = |errno: c_int| Verdict::Return(SeccompAction::Errno(errno as u32).into());
    let allowed = ALLOWED.iter().chain(ALLOWED_HERE);
    let verdicts = (allowed.map(|call| (*call, Verdict::Return(SeccompAction::Allow.into()))))
        .chain(NOT_PERMITTED.iter().map(|call| (*call, fail(EPERM))))
        .chain(WITH_CHECKED_ARGUMENTS.map(|call| (call, Verdict::Check)));
    Ok(call_table::compile(&verdicts.collect(), fail(ENOSYS), checks))
}

/// A filter for a sandbox whose only ids are root and `gid`: giving a file to anyone else succeeds, and does nothing.
pub fn ignore_chown(gid: u32) -> io::Result<BpfProgram> {
    // Each call, and where its uid is among the arguments. The gid follows it.
    #[cfg(target_arch = "x86_64")]
    let calls = [(SYS_chown, 1), (SYS_lchown, 1), (SYS_fchown, 1), (SYS_fchownat, 2)];
    #[cfg(not(target_arch = "x86_64"))]
    let calls = [(SYS_fchown, 1), (SYS_fchownat, 2)];
    let is_foreign = |argument, own: u32| {
        let differs = |id: u32| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, id.into())
        };
        SeccompRule::new(vec![differs(own)?, differs(u32::MAX)?])
    };
    let compile = || {
        let rules = calls
            .into_iter()
            .map(|(call, at)| Ok((call, vec![is_foreign(at, 0)?, is_foreign(at + 1, gid)?])));
        let rules = rules.collect::<Result<_, BackendError>>()?;
        let arch = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(0), arch)?.try_into()
    };
    compile().map_err(io::Error::other::<BackendError>)
}

/// The filters under which no file becomes set-uid. A filter cannot see the mode of `openat2`, so programs must fall back from that.
pub fn forbid_set_uid() -> io::Result<[BpfProgram; 2]> {
    // Each call, and where its mode is among the arguments. Flags, if it has any, come just before.
    const CALLS: &[(c_long, u8, bool)] = &[
        (SYS_fchmod, 1, false),
        (SYS_fchmodat, 2, false),
        // fchmodat2
        (452, 2, false),
        (SYS_mknodat, 2, false),
        (SYS_openat, 3, true),
        #[cfg(target_arch = "x86_64")]
        (SYS_chmod, 1, false),
        #[cfg(target_arch = "x86_64")]
        (SYS_creat, 1, false),
        #[cfg(target_arch = "x86_64")]
        (SYS_mknod, 1, false),
        #[cfg(target_arch = "x86_64")]
        (SYS_open, 2, true),
    ];
    let has = |argument, bits: u32| {
        let operator = SeccompCmpOp::MaskedEq(bits.into());
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, bits.into())
    };
    let rules = |at: u8, has_flags: bool| {
        if !has_flags {
            return Ok(vec![SeccompRule::new(vec![has(at, S_ISUID)?])?]);
        }
        let creates = |flag| SeccompRule::new(vec![has(at - 1, flag as u32)?, has(at, S_ISUID)?]);
        [O_CREAT, O_TMPFILE].into_iter().map(creates).collect()
    };
    let filter = |rules, errno: c_int| {
        let (action, arch) =
            (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into()?);
        BpfProgram::try_from(SeccompFilter::new(rules, SeccompAction::Allow, action, arch)?)
    };
    let compile = || {
        let modes = CALLS.iter().map(|&(call, at, has_flags)| Ok((call, rules(at, has_flags)?)));
        let modes = modes.collect::<Result<_, BackendError>>()?;
        Ok([filter(modes, EPERM)?, filter([(SYS_openat2, Vec::new())].into(), ENOSYS)?])
    };
    compile().map_err(io::Error::other::<BackendError>)
}

/// A filter that allows all but some arguments of [`WITH_CHECKED_ARGUMENTS`].
fn argument_checks() -> Result<BpfProgram, BackendError> {
    let first_argument =
        |operator, value| SeccompCondition::new(0, SeccompCmpArgLen::Dword, operator, value);
    let when =
        |operator, value: c_int| SeccompRule::new(vec![first_argument(operator, value as u64)?]);
    let mut refused = BTreeMap::new();
    let has_flag = |flag| when(SeccompCmpOp::MaskedEq(flag as u64), flag);
    refused.insert(SYS_clone, NEW_NAMESPACES.into_iter().map(has_flag).collect::<Result<_, _>>()?);
    // No network namespace holds back a vsock, and the kernel's cipher sockets have a poor record.
    let families = vec![when(SeccompCmpOp::Eq, AF_VSOCK)?, when(SeccompCmpOp::Eq, AF_ALG)?];
    refused.insert(SYS_socket, families);
    let other_personality = PERSONALITIES
        .into_iter()
        .map(|known| first_argument(SeccompCmpOp::Ne, known))
        .collect::<Result<_, _>>()?;
    refused.insert(SYS_personality, vec![SeccompRule::new(other_personality)?]);

    let (refusal, arch) = (SeccompAction::Errno(EPERM as u32), std::env::consts::ARCH.try_into()?);
    SeccompFilter::new(refused, SeccompAction::Allow, refusal, arch)?.try_into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::call_table::{ARCH, evaluate};

    #[test]
    fn each_call_gets_the_verdict_of_its_list() {
        let filter = filter().unwrap();
        let errno = |errno: c_int| SECCOMP_RET_ERRNO | errno as u32;
        let x32 = [0x4000_0000, 0x4000_0001, 0xffff_ffff];
        for call in (0..1024).chain(x32) {
            let lists = [ALLOWED, ALLOWED_HERE, &WITH_CHECKED_ARGUMENTS];
            let expected = if NOT_PERMITTED.contains(&call) {
                errno(EPERM)
            } else if lists.iter().any(|list| list.contains(&call)) {
                SECCOMP_RET_ALLOW
            } else {
                errno(ENOSYS)
            };
            assert_eq!(evaluate(&filter, ARCH, call as u32, 0), expected, "{call}");
            assert_eq!(evaluate(&filter, ARCH ^ 1, call as u32, 0), SECCOMP_RET_KILL_PROCESS);
        }
        for (call, argument) in
            [(SYS_clone, CLONE_NEWUSER), (SYS_socket, AF_VSOCK), (SYS_personality, 0x40000)]
        {
            assert_eq!(evaluate(&filter, ARCH, call as u32, argument as u32), errno(EPERM));
        }
    }
}
