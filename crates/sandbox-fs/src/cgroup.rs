//! Reading a cgroup's counters, which the guest and the host do alike.

use std::path::Path;

use sandbox_protocol::usage::Counters;

/// What a cgroup uses. `top` is where cgroups of either version are mounted, and `group` a path beneath it.
pub fn cgroup_usage(top: &Path, group: &str) -> Counters {
    let number = |controller: &str, file: &str, key: &str| -> Option<u64> {
        let text = std::fs::read_to_string(top.join(controller).join(group).join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
    };
    let (memory, cache, cpu_millis, pids) = if top.join("cgroup.controllers").exists() {
        (
            number("", "memory.current", ""),
            number("", "memory.stat", "inactive_file "),
            number("", "cpu.stat", "usage_usec ").map(|micros| micros / 1000),
            number("", "pids.current", ""),
        )
    } else {
        (
            number("memory", "memory.usage_in_bytes", ""),
            number("memory", "memory.stat", "total_inactive_file "),
            number("cpuacct", "cpuacct.usage", "").map(|nanos| nanos / 1_000_000),
            number("pids", "pids.current", ""),
        )
    };
    let memory_bytes = memory.map(|bytes| bytes.saturating_sub(cache.unwrap_or(0)));
    Counters { root_space: None, memory_bytes, cpu_millis, pids }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_gives_what_its_controllers_count() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir(top.path().join("a")).unwrap();
        for (file, text) in [
            ("cgroup.controllers", ""),
            ("a/memory.current", "900\n"),
            ("a/memory.stat", "active_file 5\ninactive_file 100\n"),
            ("a/cpu.stat", "usage_usec 2500000\nuser_usec 1\n"),
        ] {
            std::fs::write(top.path().join(file), text).unwrap();
        }
        assert_eq!(
            cgroup_usage(top.path(), "a"),
            Counters {
                root_space: None,
                memory_bytes: Some(800),
                cpu_millis: Some(2500),
                pids: None
            }
        );
    }
}
