//! The guest's own resource limits, and those that its commands start with.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::best_effort::best_effort;

/// Descriptors that forwarded connections may not take, so that commands can still start.
const RESERVED_DESCRIPTORS: u64 = 256;
/// Above this, no host's link has room for more connections anyway.
const MAX_CONNECTIONS: u64 = 1 << 20;

/// The limits that a service may set, by Docker's names. The mark of a command takes those on locks and resident memory.
const BY_NAME: [(&str, Resource); 12] = [
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("memlock", Resource::Memlock),
    ("msgqueue", Resource::Msgqueue),
    ("nice", Resource::Nice),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("rtprio", Resource::Rtprio),
    ("sigpending", Resource::Sigpending),
    ("stack", Resource::Stack),
];

/// Sets the guest's limits, which commands inherit. Returns the limit on open files that commands are to keep.
pub fn set_own(ulimits: &[(String, Option<u64>, Option<u64>)]) -> Rlimit {
    // A core file would put forwarded values in a durable directory. A command may still ask for one.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) });
    for (name, soft, hard) in ulimits {
        let Some((_, resource)) = BY_NAME.into_iter().find(|(known, _)| known == name) else {
            continue;
        };
        // No process of a sandbox can raise a hard limit.
        let ceiling = getrlimit(resource).maximum;
        let capped = |limit: &Option<u64>| limit.iter().chain(&ceiling).min().copied();
        best_effort(setrlimit(resource, Rlimit { current: capped(soft), maximum: capped(hard) }));
    }
    let given = getrlimit(Resource::Nofile);
    best_effort(setrlimit(Resource::Nofile, Rlimit { current: given.maximum, ..given }));
    return_large_blocks();
    given
}

/// How many forwarded connections the guest has descriptors for.
pub fn max_connections() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    descriptors.saturating_sub(RESERVED_DESCRIPTORS).max(descriptors / 2).min(MAX_CONNECTIONS)
        as usize
}

/// Makes glibc return large blocks when they are freed. It would keep them for good, and they count against `memory`.
#[cfg(target_env = "gnu")]
fn return_large_blocks() {
    // SAFETY: these only set two of the allocator's thresholds, and the guest has one thread.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

#[cfg(not(target_env = "gnu"))]
fn return_large_blocks() {}
