//! A task's rules as they are stored, and what a call that gives its own makes of them.
//!
//! They are a document beside the task's record, and no part of a sandbox's metadata.
//! So they change with no new sandbox, and no snapshot holds them.
//!
//! A bare `network = "off"` is drift while the task has rules. `net set` and `net add` take rules from their command
//! line alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::approvals::Approvals;
use super::policy::Policy;
use super::removal;
use super::requested_rules::{AgentRules, FileRules, RequestedRules};
use super::rules::SecretUse;
use crate::settings::{Choices, Network};
use crate::state::versioned;
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

/// Rules that format 1 can hold are still stored in that.
pub const RULES_FORMAT: u32 = 2;
/// The source, among [`StoredRules::added`], of the hosts that the user has approved. No agent has this name.
const APPROVED: &str = "";

/// A task's network rules, as they are stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredRules {
    /// A number that grows with each change, so that a gate never goes back to older rules.
    pub revision: u64,
    /// Random text from which the secrets' placeholders are derived.
    pub seed: String,
    /// The first rules. A call that repeats them after a change is no drift.
    pub created_with: Policy,
    /// The rules that hold now.
    #[serde(rename = "present")]
    pub current: Policy,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_file: Option<FileRules>,
    /// What each agent's last start added, and the user's approvals. A task that has any is an agent task.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub added: BTreeMap<String, Policy>,
}

/// Turns the network off where the rules imply that, and notes whether the call means offline.
pub fn reconcile_with_network(
    mut requested: RequestedRules,
    choices: &mut Choices,
) -> Result<RequestedRules> {
    requested.with_additions(&Policy::default()).validate()?;
    let said = choices.given.network.filter(|_| choices.is_explicit("network"));
    match (requested.needs_the_gate(), said) {
        (Some(key), Some(network @ (Network::On | Network::Host))) => {
            return Err(Error::invalid(
                format!("`{key}` cannot hold with network = {network}, which reaches every host"),
                "leave out one of the two; the rule `public` allows every public host",
            ));
        }
        (Some(_), None) => {
            choices.given.network = Some(Network::Off);
            choices.implied.remove("network");
        }
        _ => {}
    }
    requested.offline =
        said == Some(Network::Off) && !requested.opens() && requested.of_agent.is_none();
    Ok(requested)
}

/// What a call that opens a task does about the task's rules.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RulesVerdict {
    Keep,
    /// The call asks for other rules, and has not agreed to a change.
    Refuse,
    /// [`StoredRules::for_call`] gives what is to be stored.
    Store,
}

/// Compares the task's rules, if it has any, with those that a call gives.
pub fn judge_call(
    stored: Option<&StoredRules>,
    requested: &RequestedRules,
    may_change: bool,
) -> RulesVerdict {
    if requested.of_agent.is_some() {
        let is_kept = |stored: &StoredRules| stored.clone().for_call(requested, false) == *stored;
        return if stored.is_some_and(is_kept) { RulesVerdict::Keep } else { RulesVerdict::Store };
    }
    if !stored.unwrap_or(&StoredRules::default()).satisfies(requested) {
        return if may_change { RulesVerdict::Store } else { RulesVerdict::Refuse };
    }
    let has_news_of_file = requested.from_file.is_some()
        && stored.is_some_and(|stored| stored.clone().with_file_rules_of(requested) != *stored);
    if has_news_of_file { RulesVerdict::Store } else { RulesVerdict::Keep }
}

impl StoredRules {
    /// A sidecar's rules, changed to those that its main sandbox has now.
    pub fn following(self, main: &Self) -> Self {
        Self { revision: self.revision + 1, current: main.current.clone(), ..self }
    }

    /// The rules for a new task. With `None`, it has no gate.
    pub fn first(requested: &RequestedRules, seed: String) -> Option<Self> {
        let policy = requested.over(&Policy::default());
        (requested.allow.is_some() || policy != Policy::default()).then(|| Self {
            revision: 1,
            seed,
            created_with: policy.clone(),
            current: policy,
            from_file: requested.from_file.clone(),
            added: BTreeMap::new(),
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut policies =
            [&self.current, &self.created_with].into_iter().chain(self.added.values());
        versioned::encode(
            if policies.any(Policy::exceeds_format_1) { RULES_FORMAT } else { 1 },
            self,
        )
    }

    /// Reads the rules. `None` if they are damaged, an error if they are from a newer release.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        versioned::decode(RULES_FORMAT, "the task's list of rules", bytes)
    }

    /// Whether a call that requests these may use the task with its present rules.
    pub fn satisfies(&self, requested: &RequestedRules) -> bool {
        let is_kept = |policy: &Policy| requested.over(policy) == *policy;
        is_kept(&self.current)
            || (is_kept(&self.created_with)
                && !(requested.offline && self.current.allows_anything()))
    }

    /// The error for a call whose rules the task does not have.
    pub fn drift(&self, requested: &RequestedRules, task: &str) -> Error {
        let mut message = format!("task {task:?} has other rules for the network:");
        if requested.offline && self.current.allows_anything() {
            message += "\n  network = off with no `allow` or `secrets` means offline";
        }
        for ((key, is), (_, wanted)) in
            self.current.entries().into_iter().zip(requested.over(&self.current).entries())
        {
            if is != wanted {
                message += &format!("\n  {key} is {is:?}, but {wanted:?} was asked for");
            }
        }
        let hint =
            "change them with {rules}, which needs no new sandbox, or leave these settings out";
        Error::new(ErrorKind::Drift, message, hint)
    }

    /// The rules to store after [`RulesVerdict::Store`].
    pub fn for_call(self, requested: &RequestedRules, may_change: bool) -> Self {
        match &requested.of_agent {
            Some(of_agent) => self.for_agent(requested, of_agent),
            None if may_change => self.adapted_to(requested),
            None => self.with_file_rules_of(requested),
        }
    }

    fn for_agent(mut self, requested: &RequestedRules, of_agent: &AgentRules) -> Self {
        let before = self.current.clone();
        // These come from the file or from variables, so later calls will repeat them.
        if !self.satisfies(requested) {
            self.current.add_or_replace(requested.over(&Policy::default()));
            self.created_with = requested.over(&self.created_with);
        }
        self.replace_added(APPROVED, self.added.get(APPROVED).cloned().unwrap_or_default());
        self.replace_added(&of_agent.agent, of_agent.own.clone());
        self.current.add_or_replace(of_agent.given.clone());
        self.revision += u64::from(self.current != before);
        self.with_file_rules_of(requested)
    }

    /// Puts `rules` in the place of those that `source` added before.
    fn replace_added(&mut self, source: &str, rules: Policy) {
        let old = self.added.insert(source.into(), rules.clone()).unwrap_or_default();
        let others = self.added.values().chain([&self.created_with]);
        self.current = self.current.without(&others.fold(old, |old, kept| old.without(kept)));
        self.current.add_or_replace(rules);
    }

    /// The present rules, without those that `agent` added.
    pub fn apart_from(&self, agent: &str) -> Policy {
        self.current.without(&self.added.get(agent).cloned().unwrap_or_default())
    }

    pub fn is_of_an_agent_task(&self) -> bool {
        self.added.contains_key(APPROVED)
    }

    /// Whether something outside the task can change them: a settings file, or the user's approvals.
    pub fn has_outside_source(&self) -> bool {
        self.from_file.is_some() || self.is_of_an_agent_task()
    }

    /// Brings an agent task up to date with what the user has approved.
    pub fn with_approvals(mut self, approvals: Approvals) -> Self {
        let approved = Policy { allow: approvals.allow, ..Policy::default() };
        if self.added.get(APPROVED).is_some_and(|known| *known != approved) {
            self.replace_added(APPROVED, approved);
            self.revision += 1;
        }
        self
    }

    /// Takes away what `words` name. Each must name something.
    pub fn remove(self, words: &[String]) -> Result<Self> {
        let mut current = self.current.clone();
        for word in words {
            removal::without(&self.current, word).ok_or_else(|| removal::not_found(word))?;
            current = removal::without(&current, word).unwrap_or(current);
        }
        self.changed_to(current, &RequestedRules::default())
    }

    /// Takes on the requested rules, as if the task had been created so. This is for a fork, or a call that agreed to a change.
    pub fn adapted_to(self, requested: &RequestedRules) -> Self {
        if self.satisfies(requested) {
            return self.with_file_rules_of(requested);
        }
        let current = requested.over(&self.current);
        Self { revision: self.revision + 1, created_with: current.clone(), current, ..self }
            .with_file_rules_of(requested)
    }

    /// Remembers which of the present rules the call's settings file gives.
    pub fn with_file_rules_of(mut self, requested: &RequestedRules) -> Self {
        let Some(FileRules { path, rules }) = &requested.from_file else { return self };
        let mut rules = rules.shared_with(&self.current);
        // A flag may override a list of the file's, and the file still gives that list.
        if let Some(noted) = self.from_file.as_ref().filter(|noted| noted.path == *path) {
            rules.add(noted.rules.shared_with(&self.current));
        }
        if rules != Policy::default() {
            self.from_file = Some(FileRules { path: path.clone(), rules });
        }
        self
    }

    /// Drops the rules that came from a settings file and are not `in_file` any more.
    pub fn without_deleted_lines(mut self, in_file: &Policy) -> Self {
        let Some(FileRules { rules, .. }) = &mut self.from_file else { return self };
        let deleted = rules.without(in_file);
        if deleted == Policy::default() {
            return self;
        }
        for policy in [rules, &mut self.current, &mut self.created_with] {
            *policy = policy.without(&deleted);
        }
        self.from_file.take_if(|file| file.rules == Policy::default());
        Self { revision: self.revision + 1, ..self }
    }

    /// Names the rules that [`without_deleted_lines`](Self::without_deleted_lines) took from `before`.
    pub fn deleted_since(&self, before: &Self) -> Option<Notice> {
        let file = before.from_file.as_ref()?;
        let deleted = before.current.shared_with(&file.rules).without(&self.current).entries();
        let lists: Vec<String> = deleted
            .iter()
            .filter(|(_, entries)| !entries.is_empty())
            .map(|(key, entries)| format!("{key} {}", entries.join(", ")))
            .collect();
        let message = format!(
            "no longer in {}, and so taken from the task: {}",
            file.path.display(),
            lists.join("; ")
        );
        (!lists.is_empty()).then(|| Notice::new(NoticeKind::RulesChanged, message))
    }

    /// Replaces all that lets anything out. The other lists stay unless they are given.
    pub fn set(self, requested: &RequestedRules) -> Result<Self> {
        let current = RequestedRules { offline: true, ..requested.clone() }.over(&self.current);
        self.changed_to(current, requested)
    }

    /// Adds the requested rules to the present ones.
    pub fn extend(self, requested: &RequestedRules) -> Result<Self> {
        let mut current = self.current.clone();
        current.add(requested.over(&Policy::default()));
        self.changed_to(current, requested)
    }

    /// Makes `present` the rules. What `requested` gives no longer counts as coming from a file.
    fn changed_to(mut self, current: Policy, requested: &RequestedRules) -> Result<Self> {
        current.validate()?;
        if let Some(FileRules { rules, .. }) = &mut self.from_file {
            *rules = rules.shared_with(&current).without(&requested.over(&Policy::default()));
        }
        self.from_file.take_if(|file| file.rules == Policy::default());
        Ok(Self { revision: self.revision + 1, current, ..self })
    }

    /// Names the secrets that the task had `before`, and has no more.
    pub fn dropped_since(&self, before: &Policy) -> Vec<Notice> {
        let is_dropped =
            |old: &&SecretUse| self.current.secrets.iter().all(|secret| secret.name != old.name);
        let notice = |old| {
            let message =
                format!("the secret {old} was not given again, so the task has it no more");
            Notice::new(NoticeKind::RulesChanged, message)
        };
        before.secrets.iter().filter(is_dropped).map(notice).collect()
    }
}

/// The error for stored rules that cannot be read.
pub fn damaged() -> Error {
    let message = "the task's stored rules for the network are damaged";
    Error::new(ErrorKind::Corrupt, message, "give them again with {rules}")
}

/// The error for giving rules to a sandbox whose network is not off.
pub fn network_is_open(network: Network) -> Error {
    Error::unsupported(
        format!("the task's sandbox has network = {network}, so no rule can hold it back"),
        "give {set allow} with {recreate}, which replaces the sandbox and keeps its durable directories",
    )
}

/// Gives a `not_found` the hint for a caller who came to see or change rules. Any other error stays as it is.
pub fn no_task(error: Error) -> Error {
    if error.kind() != ErrorKind::NotFound {
        return error;
    }
    error.with_hint(
        "rules belong to a task that exists: give its first ones to {open}, with {set allow}",
    )
}
