//! What is left once every task has been purged.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{Soak, TASKS};
use crate::Result;
use crate::fixture::processes_with;
use crate::lab::read;

#[derive(Default, PartialEq)]
pub struct Leaks {
    pub on_the_engine: usize,
    pub processes: usize,
}

impl Soak<'_> {
    /// Lists the engine's containers and volumes.
    pub(super) fn on_the_engine(&self) -> Result<BTreeSet<String>> {
        let listings = [self.docker(&["ps", "-aq"])?, self.docker(&["volume", "ls", "-q"])?];
        Ok(listings.iter().flat_map(|names| names.lines().map(String::from)).collect())
    }

    pub(super) fn purge_and_count_leaks(&self, before: &BTreeSet<String>) -> Result<Leaks> {
        for task in 0..TASKS {
            read(&mut self.fixture.sandbox(&["rm", "--purge", "--task", &task.to_string()]))?;
        }
        let orphans = self.clear_the_engines_orphans()?;
        println!("starts that the engine itself abandoned at a restart: {orphans}");
        // A private sandbox whose owner never connected takes 30 s to end.
        let mut leaks = Leaks::default();
        for _ in 0..60 {
            // What a failed reap leaves is counted below.
            let _ = read(&mut self.fixture.sandbox(&["reap", "--older-than", "0"]));
            leaks = Leaks {
                on_the_engine: self.on_the_engine()?.difference(before).count(),
                processes: self.fixture.processes().len() + self.processes_inside().len(),
            };
            if leaks == Leaks::default() {
                break;
            }
            sleep(Duration::from_secs(1));
        }
        Ok(leaks)
    }

    fn processes_inside(&self) -> Vec<i32> {
        processes_with("mountinfo", &format!("{}/", self.projects().display()))
    }

    /// Kills and counts abandoned starts. Docker, stopped in the middle of one, can forget the `runc init` that it had begun.
    /// No guest ever ran there, and no call to the engine reaches the process.
    fn clear_the_engines_orphans(&self) -> Result<usize> {
        let (containers, mut count) = (self.docker(&["ps", "-aq", "--no-trunc"])?, 0);
        let unstarted = processes_with("cmdline", "runc\0init\0");
        for pid in self.processes_inside().into_iter().filter(|pid| unstarted.contains(pid)) {
            let file =
                |name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
            if containers.lines().any(|known| file("cgroup").contains(known)) {
                continue;
            }
            let shim = file("stat")
                .rsplit(')')
                .next()
                .and_then(|fields| fields.split_whitespace().nth(1)?.parse().ok());
            let shim = shim.filter(|shim| {
                processes_with("cmdline", &self.lab.0.join("dockerd").to_string_lossy())
                    .contains(shim)
            });
            shim.into_iter()
                .chain([pid])
                .filter_map(Pid::from_raw)
                .for_each(|pid| _ = kill_process(pid, Signal::KILL));
            count += 1;
        }
        Ok(count)
    }
}
