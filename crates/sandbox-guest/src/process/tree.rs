//! Finding the processes that a command started.
//!
//! While its first process lives, they are all below it. Once that has ended they are the guest's
//! children, like those of every other command, and are told apart by their [`Mark`].

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::process::{Pid, getpid};

use super::mark::Mark;
use crate::storage::state_files::BOOT;

/// Each process's children, and whether they live.
struct Table(HashMap<Pid, Vec<(Pid, bool)>>);

impl Table {
    fn read() -> Self {
        let mut children: HashMap<Pid, Vec<(Pid, bool)>> = HashMap::new();
        for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
            let pid = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
            if let Some(pid) = pid
                && let Ok(stat) = std::fs::read(entry.path().join("stat"))
                && let Some((parent, alive)) = parse_stat(&stat)
            {
                children.entry(parent).or_default().push((pid, alive));
            }
        }
        Self(children)
    }

    /// Those that live, of `roots` and all below them.
    fn living(mut self, mut pending: Vec<(Pid, bool)>) -> Vec<Pid> {
        let mut found = Vec::new();
        while let Some((pid, alive)) = pending.pop() {
            pending.extend(self.0.remove(&pid).unwrap_or_default());
            if alive {
                found.push(pid);
            }
        }
        found
    }
}

/// Every live process that the guest has started, directly or not.
pub fn all() -> Vec<Pid> {
    Table::read().living(vec![(getpid(), false)])
}

/// A live process, and all that live below it.
pub fn from(first: Pid) -> Vec<Pid> {
    Table::read().living(vec![(first, true)])
}

/// The live processes that have this parent.
pub fn children_of(parent: Pid) -> Vec<Pid> {
    let children = Table::read().0.remove(&parent).unwrap_or_default();
    children.into_iter().filter_map(|(pid, alive)| alive.then_some(pid)).collect()
}

/// Whether a program of this name is a shell.
pub fn is_a_shell(name: &str) -> bool {
    ["ash", "bash", "dash", "sh"].contains(&name)
}

/// The words of a process's command line.
pub fn command_line(pid: Pid) -> Vec<String> {
    let bytes = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
}

/// As [`all`], and the services of an image's own init, such as s6. The guest's own ancestors are left out.
pub fn all_and_services() -> Vec<Pid> {
    let identity = |path: &str| std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    // With the host's pid namespace, process 1 is not the sandbox's.
    let init_is_inside =
        identity(&format!("/proc/1/root{BOOT}")).is_some_and(|boot| Some(boot) == identity(BOOT));
    if !init_is_inside {
        return all();
    }
    let mut ancestors = vec![getpid()];
    let parent_of = |pid: &Pid| parse_stat(&std::fs::read(format!("/proc/{pid}/stat")).ok()?);
    while let Some((parent, _)) = ancestors.last().and_then(parent_of) {
        ancestors.push(parent);
    }
    let mut found = Table::read().living(vec![(ancestors[ancestors.len() - 1], false)]);
    found.retain(|pid| !ancestors.contains(pid));
    found
}

/// The live processes that were started by the one with this mark. `first` is that one, unless it has ended.
pub fn started_by(first: Option<Pid>, mark: Mark) -> Vec<Pid> {
    let table = Table::read();
    let mut adopters = vec![getpid(), Pid::INIT];
    adopters.dedup();
    let adopted = adopters.iter().filter_map(|adopter| table.0.get(adopter)).flatten().copied();
    let orphans = adopted.filter(|(pid, _)| Some(*pid) != first && Mark::of(*pid) == Some(mark));
    let roots = orphans.chain(first.map(|pid| (pid, false))).collect();
    table.living(roots)
}

/// Hands those of `processes` that still move to `signal`, until none does. Parents come first, so that no shell sees its job stop.
pub async fn stop(processes: impl Fn() -> Vec<Pid>, signal: impl Fn(&[Pid])) {
    // A process in an uninterruptible call stops only when that ends, and writes nothing more after it.
    let deadline = Instant::now() + Duration::from_secs(2);
    loop {
        let mut moving = processes();
        moving.retain(|pid| !is_stopped(*pid));
        signal(&moving);
        if moving.is_empty() || Instant::now() > deadline {
            return;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Whether each of its threads is stopped or dead.
fn is_stopped(pid: Pid) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"));
    threads.into_iter().flatten().flatten().all(|thread| {
        let stat = std::fs::read(thread.path().join("stat")).unwrap_or_default();
        stat_fields(&stat).first().is_none_or(|state| "TtZX".contains(state))
    })
}

/// Whether it runs, or waits only for a processor or a disk.
pub fn is_runnable(pid: Pid) -> bool {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    matches!(stat_fields(&stat).first(), Some(&("R" | "D")))
}

/// Whether it is a command's shell or a subshell of that, and not a program that one of them became by `exec`.
pub fn is_our_shell(pid: Pid) -> bool {
    command_line(pid).iter().any(|word| word.contains("__sandbox_"))
}

/// The fields of a `stat` file in `/proc` that follow the name, which may hold any byte. The first is the state.
pub fn stat_fields(stat: &[u8]) -> Vec<&str> {
    let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    str::from_utf8(after_name).unwrap_or_default().split_ascii_whitespace().collect()
}

/// The parent, and whether the process lives. A zombie whose other threads run on still does.
fn parse_stat(stat: &[u8]) -> Option<(Pid, bool)> {
    let fields = stat_fields(stat);
    let [state, parent, ..] = fields[..] else { return None };
    let has_threads = fields.get(17).is_some_and(|threads| !matches!(*threads, "0" | "1"));
    Some((Pid::from_raw(parent.parse().ok()?)?, !matches!(state, "Z" | "X") || has_threads))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        let stat = b"7 (a) Z 1 (\xff) S 42 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0";
        assert_eq!(parse_stat(stat), Some((Pid::from_raw(42).unwrap(), true)));
    }

    #[test]
    fn a_zombie_is_dead_unless_its_threads_run() {
        let stat = |threads| format!("7 (a) Z 42 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0");
        assert!(!parse_stat(stat(1).as_bytes()).unwrap().1);
        assert!(parse_stat(stat(3).as_bytes()).unwrap().1);
    }
}
