//! The limits that the sandbox really has. An engine may accept one and then fail to set it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sandbox_protocol::usage::Counters;

const TOP: &str = "/sys/fs/cgroup";
/// Version 1 writes "no limit" as the largest number that it can.
const MIN_UNLIMITED: u64 = 1 << 62;

/// The limits for the greeting: see [`Welcome::limits`](sandbox_protocol::Welcome::limits).
pub fn limits() -> BTreeMap<String, Option<u64>> {
    read(TOP.as_ref(), &unified_group())
}

/// What the sandbox's cgroup uses. With version 1, the sandbox's own group is what is mounted.
pub fn counters() -> Counters {
    let is_unified = Path::new(TOP).join("cgroup.controllers").exists();
    sandbox_fs::cgroup_usage(
        TOP.as_ref(),
        &if is_unified { unified_group() } else { String::new() },
    )
}

fn unified_group() -> String {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default().into()
}

/// Reads the limits. `unified` is this process's group of version 2, beneath `top`.
fn read(top: &Path, unified: &str) -> BTreeMap<String, Option<u64>> {
    let first = |numbers: &[u64]| numbers.first().copied().filter(|limit| *limit < MIN_UNLIMITED);
    let share = |numbers: &[u64]| match numbers {
        [quota, period] => quota.saturating_mul(1000).checked_div(*period),
        _ => None,
    };
    // A limit above the group binds it too.
    let group = top.join(unified);
    let lowest = |file: &str, limit: &dyn Fn(&[u64]) -> Option<u64>| {
        top.join("cgroup.controllers").exists().then(|| {
            let groups = group.ancestors().take_while(|group| group.starts_with(top));
            groups.filter_map(|group| limit(&numbers_in([group.join(file)])?)).min()
        })
    };
    let old = |files: &[&str]| numbers_in(files.iter().map(|file| top.join(file)));
    let memory = old(&["memory/memory.limit_in_bytes"]).map(|numbers| first(&numbers));
    let pids = old(&["pids/pids.max"]).map(|numbers| first(&numbers));
    let cpus =
        old(&["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]).map(|numbers| share(&numbers));
    let found = [
        ("memory", memory.or_else(|| lowest("memory.max", &first))),
        ("pids", pids.or_else(|| lowest("pids.max", &first))),
        ("cpus", cpus.or_else(|| lowest("cpu.max", &share))),
    ];
    found.into_iter().filter_map(|(key, limit)| Some((key.into(), limit?))).collect()
}

/// The numbers in these files, without words such as `max` and `-1`. `None` if a file cannot be read.
fn numbers_in(files: impl IntoIterator<Item = PathBuf>) -> Option<Vec<u64>> {
    let mut numbers = Vec::new();
    for file in files {
        let text = fs::read_to_string(file).ok()?;
        numbers.extend(text.split_whitespace().filter_map(|word| word.parse::<u64>().ok()));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(files: &[(&str, &str)], group: &str) -> String {
        let top = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        serde_json::to_string(&read(top.path(), group)).unwrap()
    }

    #[test]
    fn a_controller_that_was_not_handed_on_is_no_limit_and_a_hidden_cgroup_is_unknown() {
        let files = [
            ("cgroup.controllers", ""),
            ("a/memory.max", "4096\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/cpu.max", "50000 100000\n"),
        ];
        assert_eq!(found(&files, "a/b"), r#"{"cpus":500,"memory":4096,"pids":null}"#);
        assert_eq!(found(&[], ""), "{}");
    }

    #[test]
    fn version_1_has_its_own_words_for_no_limit() {
        let files = [
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(found(&files, ""), r#"{"cpus":null,"memory":null}"#);
    }
}
