//! What the sandbox's processes use.

use std::fs;

use rustix::process::getpid;
use sandbox_protocol::usage::Counters;

use super::cgroup;
use crate::process::tree;

/// The cgroup's count or, where none can be seen, the sum over the processes.
pub fn usage() -> Counters {
    let counted = cgroup::counters();
    if [counted.memory_bytes, counted.cpu_millis, counted.pids].contains(&None) {
        return counted.or(summed());
    }
    counted
}

fn summed() -> Counters {
    let (mut ticks, mut threads, mut pages) = (0, 0, 0);
    for pid in tree::all().into_iter().chain([getpid()]) {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).unwrap_or_default();
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        let after_name = String::from_utf8_lossy(after_name);
        let fields: Vec<u64> =
            after_name.split_whitespace().map(|field| field.parse().unwrap_or(0)).collect();
        // Its own time, and that of the children that it has waited for.
        if let [
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            user,
            system,
            ended_user,
            ended_system,
            _,
            _,
            own_threads,
            _,
            _,
            _,
            resident,
            ..,
        ] = fields[..]
        {
            ticks += user + system + ended_user + ended_system;
            threads += own_threads;
            pages += resident;
        }
    }
    Counters {
        memory_bytes: Some(pages * rustix::param::page_size() as u64),
        cpu_millis: (ticks * 1000).checked_div(rustix::param::clock_ticks_per_second()),
        pids: Some(threads),
    }
}
