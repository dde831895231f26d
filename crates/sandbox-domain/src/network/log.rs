//! The log of what a task reached and was refused: one JSON object a line.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::hostnames::{HostName, Pattern};
use super::rules::Rule;
use crate::{Error, ErrorKind, Result};

/// The log's files. The older of the two files comes first. The 1 is the format.
pub const FILES: [&str; 2] = ["log-1.old.jsonl", "log-1.jsonl"];
/// The [`summary`] of the lines that have been rotated away, in the same format.
pub const REACHED_FILE: &str = "reached-1.jsonl";
/// The most lines in a summary. It is far more than could be rules.
const MAX_REACHED: usize = 100_000;
/// The id of the line that says that a summary is not complete.
const INCOMPLETE: &str = "incomplete";

/// A connection, a lookup or a request in the log. It serializes as `sandbox net log --json` prints it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Connection {
    /// Its id in the log.
    pub id: String,
    /// When it began, in seconds since 1970.
    pub time: u64,
    /// The name that was asked for. If it was refused, it is the sandbox's own text.
    pub host: String,
    /// `None` for a lookup that was refused.
    pub port: Option<u16>,
    /// The method, if it is one request to a host that has rules in `allow_requests`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// That request's path, without its query. It is the sandbox's own text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Whether the rules let it through.
    pub allowed: bool,
    /// The rule or the secret that allowed it.
    pub rule: Option<String>,
    /// Why it was refused, failed or was cut.
    pub reason: Option<String>,
    /// Whether its end is not in the log, and so neither are its bytes.
    pub open: bool,
    /// The bytes that the sandbox sent.
    pub bytes_sent: u64,
    /// The bytes that the sandbox received.
    pub bytes_received: u64,
    /// How many lines are missing just before it: refusals that came too fast, or for want of space.
    pub unlogged: u64,
}

/// Parses a log. A connection has a line at its start and one at its end, and the later counts. A torn line is skipped.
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
            Ok(Rule::Redirected(_, port, target)) => {
                Rule::Redirected(Pattern::Exactly(name), port, target)
            }
            _ => Rule::for_one(&name, port),
        })
    };
    // Where a port has been led to several places, the last one counts.
    let mut redirected = BTreeSet::new();
    let is_new = |rule: &Rule| !matches!(rule, Rule::Redirected(pattern, port, _) if !redirected.insert((pattern.clone(), *port)));
    log.iter().rev().filter(was_reached).filter_map(rule_for).filter(is_new).collect()
}

fn was_reached(entry: &&Connection) -> bool {
    entry.allowed && entry.method.is_none() && (entry.reason.is_none() || entry.bytes_received > 0)
}

/// Those lines of `log` that [`fewest_rules`] needs: the last for each host and port that was reached.
pub fn summary(log: &[Connection]) -> Vec<Connection> {
    let mut seen = HashSet::new();
    // One that is still open may yet fail, so it does not displace one that has ended.
    let is_last = |entry: &&Connection| seen.insert((entry.host.clone(), entry.port, entry.open));
    let mut kept: Vec<_> = log.iter().rev().filter(was_reached).filter(is_last).cloned().collect();
    if kept.len() > MAX_REACHED || check_complete(log).is_err() {
        kept.truncate(MAX_REACHED);
        kept.push(Connection { id: INCOMPLETE.into(), ..Connection::default() });
    }
    kept.reverse();
    kept
}

/// Refuses a log whose summary had no room for every host.
pub fn check_complete(log: &[Connection]) -> Result<()> {
    if log.iter().all(|entry| entry.id != INCOMPLETE) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::LimitExceeded,
        format!("the task has reached more than {MAX_REACHED} hosts, which is too many to list"),
        "use wildcards, or `public`",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SUMMARY: &str = include_str!("../../tests/v1/reached-1.jsonl");

    #[test]
    fn a_stored_summary_keeps_a_host_although_its_open_connection_fails_later() {
        let stored = read(SUMMARY.as_bytes());
        assert_eq!(summary(&stored), stored);
        let failure =
            r#"{"id":"5c1f-9","host":"web.test","port":443,"allowed":true,"reason":"no"}"#;
        let rules = fewest_rules(&read([SUMMARY, failure].concat().as_bytes()));
        assert_eq!(rules, ["web.test".parse().unwrap()].into());
    }

    #[test]
    fn a_summary_is_bounded_and_says_so_from_then_on() {
        let entry = |number| Connection {
            host: format!("h{number}.test"),
            allowed: true,
            ..Connection::default()
        };
        let log: Vec<_> = (0..=MAX_REACHED).map(entry).collect();
        assert!(check_complete(&summary(&log[1..])).is_ok());
        let full = summary(&log);
        assert_eq!(full.len(), MAX_REACHED + 1);
        assert!(check_complete(&summary(&full[..9])).is_err());
    }
}
