//! The limits and priority that a sandbox would inherit from whichever caller happens to start it,
//! where no daemon stands between.
#![cfg(target_os = "linux")]

use rustix::process::{self, Pid, Resource as Limit, Rlimit, getrlimit, setrlimit};
use sandbox_domain::runtime::rlimits::{Resource, ResourceLimit};

/// A caller with fewer open files than this has lowered its limit.
const USUAL_OPEN_FILES: u64 = 1024;
const USUAL_STACK: u64 = 8 << 20;

/// Each resource's line in /proc/PID/limits.
const LINES: [(Resource, &str); 7] = [
    (Resource::CpuTime, "Max cpu time"),
    (Resource::FileSize, "Max file size"),
    (Resource::AddressSpace, "Max address space"),
    (Resource::Data, "Max data size"),
    (Resource::Stack, "Max stack size"),
    (Resource::OpenFiles, "Max open files"),
    (Resource::Processes, "Max processes"),
];

/// Lifts this process's limits and resets its priority, as far as it may. What it may not is left, and [`resource_limits`] tells.
///
/// It runs between clone and exec, so it makes only system calls.
pub fn reset() {
    let unlimited = [
        Limit::Cpu,
        Limit::Fsize,
        Limit::As,
        Limit::Data,
        Limit::Rss,
        Limit::Rttime,
        Limit::Locks,
        Limit::Stack,
    ];
    for limit in unlimited {
        let _ = setrlimit(limit, Rlimit { current: None, maximum: None });
    }
    for limit in unlimited.into_iter().chain([
        Limit::Nproc,
        Limit::Sigpending,
        Limit::Msgqueue,
        Limit::Memlock,
    ]) {
        let maximum = getrlimit(limit).maximum;
        let _ = setrlimit(limit, Rlimit { current: maximum, maximum });
    }
    // Threads take their stacks' size from the soft limit.
    let stack = getrlimit(Limit::Stack);
    let _ = setrlimit(
        Limit::Stack,
        Rlimit { current: Some(stack.maximum.unwrap_or(u64::MAX).min(USUAL_STACK)), ..stack },
    );
    let files = getrlimit(Limit::Nofile);
    if files.current.is_some_and(|current| current < USUAL_OPEN_FILES) {
        let wider = files.maximum.max(Some(4 * USUAL_OPEN_FILES));
        let _ = setrlimit(Limit::Nofile, Rlimit { current: wider, maximum: wider })
            .or_else(|_| setrlimit(Limit::Nofile, Rlimit { current: files.maximum, ..files }));
    }
    let _ = process::setpriority_process(None, 0);
    let mut every_cpu = rustix::thread::CpuSet::new();
    (0..rustix::thread::CpuSet::MAX_CPU).for_each(|cpu| every_cpu.set(cpu));
    let _ = rustix::thread::sched_setaffinity(None, &every_cpu);
    // SAFETY: the first call reads one integer that outlives it, and the second no memory. They undo `chrt` and `ionice`.
    unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_OTHER, &0i32);
        libc::syscall(libc::SYS_ioprio_set, 1, 0, 0);
    }
}

/// What the process `sandbox` and this one are each allowed. `None` if it is gone.
pub fn resource_limits(sandbox: i32) -> Option<Vec<ResourceLimit>> {
    let read = |process: &str| std::fs::read_to_string(format!("/proc/{process}/limits")).ok();
    let theirs = read(&sandbox.to_string())?;
    let ours = read("self")?;
    let hard = |table: &str, title: &str| {
        let values = table.lines().find_map(|line| line.strip_prefix(title));
        values.and_then(|values| values.split_whitespace().nth(1)?.parse().ok()).unwrap_or(u64::MAX)
    };
    let priority = |pid| process::getpriority_process(pid).ok().map(|nice| (20 - nice) as u64);
    let mut resource_limits: Vec<_> = LINES
        .map(|(resource, title)| ResourceLimit {
            resource,
            sandbox: hard(&theirs, title),
            caller: hard(&ours, title),
        })
        .into();
    resource_limits.push(ResourceLimit {
        resource: Resource::Priority,
        sandbox: priority(Some(Pid::from_raw(sandbox)?))?,
        caller: priority(None)?,
    });
    Some(resource_limits)
}
