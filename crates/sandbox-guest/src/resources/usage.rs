//! What the sandbox's processes use.

use std::fs;

use rustix::process::getpid;
use sandbox_protocol::usage::Counters;

use super::cgroup;
use crate::process::tree;

/// The cgroup's count or, where none can be seen, the sum over the processes.
///
/// The sum counts shared memory once for each process, and leaves out directories in memory.
pub fn usage() -> Counters {
    let root_space = rustix::fs::statvfs("/").ok().map(|root| {
        (root.f_blocks.saturating_sub(root.f_bfree) * root.f_frsize, root.f_blocks * root.f_frsize)
    });
    let counted = Counters { root_space, ..cgroup::counters() };
    if [counted.memory_bytes, counted.cpu_millis, counted.pids].contains(&None) {
        return counted.or(summed());
    }
    counted
}

fn summed() -> Counters {
    let (mut ticks, mut threads, mut pages) = (0, 0, 0);
    for pid in tree::all().into_iter().chain([getpid()]) {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        let fields = tree::stat_fields(&stat);
        // Fields are numbered as in proc(5), where the state is the third.
        let field = |number: usize| {
            fields.get(number - 3).and_then(|text| text.parse().ok()).unwrap_or(0u64)
        };
        // Its own time, and that of the children that it has waited for.
        ticks += (14..=17).map(field).sum::<u64>();
        threads += field(20);
        pages += field(24);
    }
    Counters {
        memory_bytes: Some(pages * rustix::param::page_size() as u64),
        cpu_millis: (ticks * 1000).checked_div(rustix::param::clock_ticks_per_second()),
        pids: Some(threads),
        root_space: None,
    }
}
