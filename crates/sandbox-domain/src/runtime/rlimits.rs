//! The notice for inherited rlimits.
//! A sandbox that no daemon starts inherits its starter's hard limits and priority, unless that process may raise them.

use crate::{Notice, NoticeKind};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Resource {
    CpuTime,
    FileSize,
    AddressSpace,
    Data,
    Stack,
    OpenFiles,
    Processes,
    /// Scheduling priority: 20 minus the niceness.
    Priority,
}

/// The sandbox's and the caller's hard limit on one resource. No limit is `u64::MAX`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ResourceLimit {
    pub resource: Resource,
    pub sandbox: u64,
    pub caller: u64,
}

impl Resource {
    /// The lowest limit that hinders no ordinary command, and the name by which a user knows it.
    fn threshold(self) -> (u64, &'static str) {
        match self {
            Self::CpuTime => (u64::MAX, "CPU time (ulimit -t)"),
            Self::FileSize => (u64::MAX, "file size (ulimit -f)"),
            Self::AddressSpace => (u64::MAX, "address space (ulimit -v)"),
            Self::Data => (u64::MAX, "data size (ulimit -d)"),
            Self::Stack => (8 << 20, "stack size (ulimit -s)"),
            Self::OpenFiles => (4096, "open files (ulimit -n)"),
            Self::Processes => (4096, "processes (ulimit -u)"),
            Self::Priority => (20, "priority (nice)"),
        }
    }
}

/// Names the low limits, to a caller whose own are higher, or that `has_just_started` the sandbox and so limits others.
pub fn notice(limits: &[ResourceLimit], has_just_started: bool) -> Option<Notice> {
    let mut binding = Vec::new();
    for ResourceLimit { resource, sandbox, caller } in limits {
        let (threshold, name) = resource.threshold();
        // Whoever runs all its work at a low priority wants the sandbox there too.
        let warns_starter = has_just_started && *resource != Resource::Priority;
        if *sandbox < threshold && (sandbox < caller || warns_starter) {
            binding.push(name);
        }
    }
    (!binding.is_empty()).then(|| {
        let message = format!(
            "the process that started this sandbox had a hard limit on {}, which cannot be raised and binds every command",
            binding.join(", ")
        );
        let hint = "to lift it, stop the sandbox and start it from a process without that limit";
Notice::new(NoticeKind::InheritedLimit, message).with_hint(hint)
    })
}
