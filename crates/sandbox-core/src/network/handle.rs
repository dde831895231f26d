//! The public handle to a task's network: listing, changing and checking its rules, and reading its log.

use sandbox_domain::mounts::directories::gate_dir;
use sandbox_domain::network::gate_config::{GateConfig, ProxySettings};
use sandbox_domain::network::hostnames::{self, HostName};
use sandbox_domain::network::log::{self, Connection};
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::network::rules::HTTPS;
use sandbox_domain::network::stored_rules::{self, StoredRules};
use sandbox_domain::{Error, Notice, NoticeKind, Result, settings};
use sandbox_protocol::Request;

use super::rules::{Allowlist, Decision, Rules};
use super::{gate, rule_store};
use crate::context::Context;
use crate::lifecycle::find;
use crate::lifecycle::open::{IfAbsent, Opening};
use crate::logging::logged;
use crate::stack::boxed;
use crate::state::lock::TaskLock;
use crate::state::records;

/// The hosts that a task's sandbox may reach with its network off, and the log of what it did reach.
///
/// The rules belong to the task: they change with no new sandbox, and a rollback leaves them alone.
#[derive(Clone)]
#[must_use]
pub struct Network(Context);

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Network")
            .field("task", &self.0.identity.task.as_str())
            .finish_non_exhaustive()
    }
}

impl Network {
    /// Makes a handle that acts on the task's sandbox, never on a private one, and uses no relay.
    pub(crate) fn new(mut context: Context) -> Self {
        (context.relay, context.call.private) = (None, false);
        Self(context)
    }

    /// The task's rules or, if it has no sandbox, those that these settings would give it.
    pub async fn list(&self) -> Result<Allowlist> {
        let (network, policy) = logged!(self.0, "list_rules", self.in_force()).await?;
        Ok(Allowlist::new(network, &policy))
    }

    /// Says whether the task may connect to `HOST[:PORT]`, and by which rule. The port defaults to 443, and the name is not resolved.
    pub async fn check(&self, target: &str) -> Result<Decision> {
        let parse = || {
            hostnames::with_port(target.trim())
                .and_then(|(host, port)| Ok((host.parse::<HostName>()?, port)))
        };
        let (name, port) = parse().map_err(|error| error.within("the host to check"))?;
        let port = port.unwrap_or(HTTPS);
        let rule = match logged!(self.0, "check_rules", self.in_force()).await? {
            (settings::Network::Off, policy) => {
                policy.decide(&name, port).map(|permit| permit.rule)
            }
            (open, _) => Ok(format!("network = {open}")),
        };
        let reason = rule.as_ref().err().map(ToString::to_string);
        let (host, allowed) = (name.to_string(), rule.is_ok());
        Ok(Decision { host, port, allowed, rule: rule.ok(), reason })
    }

    /// Replaces `allow` and `secrets` at once, and cuts the connections that are no longer allowed.
    /// `deny` and `allow_private` stay unless they are given. It wakes the sandbox.
    pub async fn set(&self, rules: Rules) -> Result<Vec<Notice>> {
        logged!(self.0, "set_rules", boxed(|| self.change(rules, StoredRules::set))).await
    }

    /// As [`set`](Self::set), but it keeps the rules that there are.
    pub async fn add(&self, rules: Rules) -> Result<Vec<Notice>> {
        logged!(self.0, "add_rules", boxed(|| self.change(rules, StoredRules::extend))).await
    }

    /// The latest connections and refusals that this host's gate saw, the oldest first.
    pub async fn log(&self) -> Result<Vec<Connection>> {
        self.read_log(false).await
    }

    /// The fewest rules that allow all that the task has reached, and no other name.
    pub async fn reached(&self) -> Result<Vec<String>> {
        let log = self.read_log(true).await?;
        log::check_complete(&log)?;
        Ok(log::fewest_rules(&log).iter().map(ToString::to_string).collect())
    }

    /// Reads the gate's log. `with_summary` adds the hosts that were reached in lines since rotated away.
    async fn read_log(&self, with_summary: bool) -> Result<Vec<Connection>> {
        let dir = gate_dir(self.0.host.state_dir(), &self.0.identity.name());
        let log = log::read(&self.0.host.connections(&dir, with_summary)?);
        if log.is_empty() && records::load_local(&self.0).await?.is_none() {
            return Err(self.0.not_found());
        }
        Ok(log)
    }

    /// The task's `network` setting and its rules or, if it has no sandbox, the call's.
    async fn in_force(&self) -> Result<(settings::Network, Policy)> {
        let context = &self.0;
        let mut record = records::load_local(context).await?;
        let recorded = record.as_ref().map(|record| record.metadata.runtime);
        let runtime = recorded.or(context.choices.given.runtime);
        let rules = if context.runtime_is(runtime, |traits| traits.shared_among_hosts) {
            let engine = find::engine_of_task(context).await?;
            record = records::load(context, &*engine, None).await?;
            rule_store::load(context, &*engine).await?
        } else {
            rule_store::load_local(context).await?
        };
        match record.map(|record| record.metadata.effective().network) {
            Some(off @ settings::Network::Off) => {
                Ok((off, rule_store::prune(&self.0, rules.unwrap_or_default())?.current))
            }
            Some(open) => Ok((open, Policy::default())),
            None if context.call.rules.needs_the_gate().is_some() => {
                Ok((settings::Network::Off, context.call.rules.over(&Policy::default())))
            }
            None => Err(stored_rules::no_task(context.not_found())),
        }
    }

    /// Stores the rules that `change` makes of the task's, and gives them to the gate.
    async fn change(
        &self,
        rules: Rules,
        change: fn(StoredRules, &RequestedRules) -> Result<StoredRules>,
    ) -> Result<Vec<Notice>> {
        let requested = rules.read()?;
        change(StoredRules::default(), &requested)?;
        // No drift in other settings may keep a rule from being taken away.
        let record = records::load_local(&self.0).await?;
        let choices = record.as_ref().map_or(&self.0.choices, |record| &record.metadata.choices);
        let context = &self.0.with_choices(choices);
        let opening = Opening::new(context, None, IfAbsent::CreateIfRecorded)
            .with_or_without_shell()
            .needing_guest(Request::Gate.min_version());
        let (attachment, mut notices) =
            boxed(|| opening.run()).await.map_err(stored_rules::no_task)?;
        attachment.log_identity();
        if !attachment.is_offline() {
            let network = attachment.record.metadata.effective().network;
            return Err(stored_rules::network_is_open(network));
        }
        let engine = attachment.reach_engine(context).await?;

        let lock = TaskLock::take(context).await?;
        let before = match rule_store::load(context, &*engine).await {
            Err(error) if error == stored_rules::damaged() => {
                let message = "the stored rules were damaged, so the task has only those given now";
                notices.push(Notice::new(NoticeKind::RulesChanged, message));
                None
            }
            stored => stored?,
        };
        let before = before.unwrap_or_else(|| rule_store::empty(context));
        let rules = rule_store::prune(context, change(before.clone(), &requested)?)?;
        let values = gate::secret_values(context, &rules.current).await?;
        rule_store::save(context, &lock, &*engine, Some(&rules)).await?;
        drop(lock);

        notices.extend(rules.dropped_since(&before.current));
        let config = GateConfig {
            access: rules,
            values,
            proxy: Some(ProxySettings::of(&context.call.caller)),
        };
        let report = gate::configure(context, &attachment, config).await;
        let report =
            report.map_err(|error| error.within("the rules are stored, but not yet in force"));
        notices.extend(report.map_err(Error::after_a_change)?.notices());
        records::update_state(context, |state| state.take_unseen());
        Ok(context.call.word(notices))
    }
}
