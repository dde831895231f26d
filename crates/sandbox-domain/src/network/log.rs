//! The log of what a task reached and was refused: one JSON object a line.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::names::{HostName, Pattern};
use super::rules::Rule;

/// The older of the two files comes first. The 1 is the format.
pub const FILES: [&str; 2] = ["log-1.old.jsonl", "log-1.jsonl"];

/// A connection or a lookup in the log. It serializes as `sandbox net log --json` prints it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Connection {
    /// What tells it from the others in the log.
    pub id: String,
    /// When it began, in seconds since 1970.
    pub time: u64,
    /// The name that was asked for. If it was refused, it is the sandbox's own text.
    pub host: String,
    /// `None` for a lookup that was refused.
    pub port: Option<u16>,
    /// Whether the rules let it through.
    pub allowed: bool,
    /// The rule or the secret that allowed it.
    pub rule: Option<String>,
    /// Why it was refused, failed or was cut.
    pub reason: Option<String>,
    /// Whether its end is not in the log, and so neither are its bytes.
    pub open: bool,
    /// From the sandbox.
    pub bytes_sent: u64,
    /// To the sandbox.
    pub bytes_received: u64,
    /// How many lines are missing just before it: refusals that came too fast, or for want of space.
    pub unlogged: u64,
}

/// A connection has a line at its start and one at its end, and the later counts. A torn line is passed over.
pub fn read(text: &[u8]) -> Vec<Connection> {
    let (mut all, mut places) = (Vec::new(), HashMap::new());
    for line in text.split(|byte| *byte == b'\n') {
        let Ok(entry) = serde_json::from_slice::<Connection>(line) else { continue };
        let place = *places.entry(entry.id.clone()).or_insert(all.len());
        if place == all.len() { all.push(entry) } else { all[place] = entry }
    }
    all
}

/// The fewest rules that allow all that was reached, and no other name.
pub fn fewest_rules(log: &[Connection]) -> BTreeSet<Rule> {
    let rule_for = |entry: &Connection| {
        let (name, port): (HostName, _) = (entry.host.parse().ok()?, entry.port?);
        Some(match entry.rule.as_ref()?.parse() {
            Ok(Rule::Led(_, port, target)) => Rule::Led(Pattern::Exactly(name), port, target),
            _ => Rule::for_one(&name, port),
        })
    };
    let was_reached =
        |entry: &&Connection| entry.allowed && (entry.reason.is_none() || entry.bytes_received > 0);
    // Where a port has been led to several places, the last one counts.
    let mut led = BTreeSet::new();
    let is_new = |rule: &Rule| !matches!(rule, Rule::Led(pattern, port, _) if !led.insert((pattern.clone(), *port)));
    log.iter().rev().filter(was_reached).filter_map(rule_for).filter(is_new).collect()
}
