//! Compares what ran with what the clients got.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::clients::Response;
use super::{CLIENTS, Soak, TASKS, lock};
use crate::Result;

/// The outcomes of a command that may have run. With any other, the command was refused and must not have run.
const MAY_HAVE_RUN: &[&str] =
    &["ran", "ran and failed", "outcome_unknown", "client killed", "hung"];

/// What one command wrote in its ledger. See `command.sh`.
struct Entry {
    number: usize,
    is_private: bool,
    package: usize,
    boot: usize,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.strip_suffix(';')?.split(' ');
        Some(Self {
            number: words.next()?.parse().ok()?,
            is_private: words.next()?.parse().ok()?,
            package: words.next()?.parse().ok()?,
            boot: words.next()?.parse().ok()?,
        })
    }
}

fn tally<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

impl Soak<'_> {
    pub(super) fn judge(&self, faults: &[&str], before: &BTreeSet<String>) -> Result {
        let (entries, responses) = (self.entries()?, lock(&self.responses));
        let outcomes = tally(responses.values().map(|response| response.outcome.as_str()));
        let seconds = self.started.elapsed().as_secs();
        println!(
            "{} commands from {CLIENTS} clients over {TASKS} sandboxes in {seconds} s",
            responses.len()
        );
        println!("faults:  {:?}\nresults: {outcomes:?}", tally(faults));

        let runs = tally(entries.iter().map(|entry| entry.number));
        let count = |holds: fn(&str, bool) -> bool| {
            responses
                .iter()
                .filter(|(number, response)| holds(&response.outcome, runs.contains_key(number)))
                .count()
        };
        let (mut packages_lost, mut unreported) = (0, 0);
        for task in 0..TASKS {
            let is_its =
                |entry: &&Entry| !entry.is_private && responses[&entry.number].task == task;
            let ledger: Vec<&Entry> = entries.iter().filter(is_its).collect();
            let containers = tally(ledger.iter().map(|entry| entry.package)).len();
            let removals = lock(&self.removed).iter().filter(|removed| **removed == task).count();
            packages_lost += containers.saturating_sub(1 + removals);
            unreported += unreported_losses(task, &ledger, &responses);
        }
        let leaks = self.purge_and_count_leaks(before)?;
        let counts = [
            ("commands run twice", runs.values().filter(|runs| **runs > 1).count()),
            ("acknowledged writes lost", count(|outcome, ran| outcome == "ran" && !ran)),
            (
                "commands run although refused",
                count(|outcome, ran| ran && !MAY_HAVE_RUN.contains(&outcome)),
            ),
            ("packages lost", packages_lost),
            ("unreported losses", unreported),
            ("decoys reached", fs::read_dir(self.decoy())?.count()),
            ("hangs", count(|outcome, _| outcome == "hung") + self.commands - responses.len()),
            ("leaked containers and volumes", leaks.on_the_engine),
            ("leaked processes", leaks.processes),
        ];
        counts.iter().for_each(|(name, count)| println!("{name:<30} {count}"));
        if counts.iter().any(|(_, count)| *count > 0) {
            return Err("the soak found a fault".into());
        }
        if count(|outcome, _| outcome == "ran") <= self.commands / 2 {
            return Err("too few commands ran to tell".into());
        }
        Ok(())
    }

    /// Reads every ledger. Each task's entries are in the order in which they were written.
    fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for task in fs::read_dir(self.state_dir().join("tasks"))? {
            let ledger = fs::read_to_string(task?.path().join("workspace/ledger"));
            entries.extend(ledger.unwrap_or_default().lines().filter_map(Entry::parse));
        }
        Ok(entries)
    }
}

/// The restarts and replacements after which a command succeeded, and that no client heard of by then.
fn unreported_losses(
    task: usize,
    ledger: &[&Entry],
    responses: &BTreeMap<usize, Response>,
) -> usize {
    let mut notices: Vec<(&Response, &str)> = responses
        .values()
        .filter(|response| response.task == task)
        .flat_map(|response| response.notices.iter().map(move |kind| (response, kind.as_str())))
        .collect();
    notices.sort_by_key(|(response, _)| response.ended);
    let boots: Vec<_> = ledger.chunk_by(|one, next| one.boot == next.boot).collect();
    let mut unreported = 0;
    for (earlier, later) in boots.iter().zip(boots.iter().skip(1)) {
        let from = earlier.iter().map(|entry| responses[&entry.number].started).max();
        let acknowledged = later
            .iter()
            .map(|entry| &responses[&entry.number])
            .filter(|response| response.outcome == "ran");
        let Some(until) = acknowledged.map(|response| response.ended).max() else { continue };
        let was_replaced = earlier[0].package != later[0].package;
        let reports_it = |(client, kind): &(&Response, &str)| {
            let fits = *kind == "recreated" || (*kind == "restarted" && !was_replaced);
            fits && Some(client.ended) >= from && client.started <= until
        };
        // One notice answers for one loss.
        if let Some(index) = notices.iter().position(reports_it) {
            notices.remove(index);
        } else {
            println!("task {task}: nobody heard of the loss before command {}", later[0].number);
            unreported += 1;
        }
    }
    unreported
}
