//! The public handle to a task's network: listing, changing and checking its rules, and reading its log.

use futures_util::future::BoxFuture;
use sandbox_domain::mounts::directories::gate_dir;
use sandbox_domain::network::approvals::{Approvals, pending};
use sandbox_domain::network::gate_config::ProxySettings;
use sandbox_domain::network::log::{self, Connection};
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::removal;
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::network::stored_rules::{self, StoredRules};
use sandbox_domain::runtime::instance::State;
use sandbox_domain::state::record::{CreationMetadata, Record};
use sandbox_domain::{Error, Notice, NoticeKind, Result, settings};

use super::check::Target;
use super::rules::{Allowlist, Decision, Rules};
use super::{approvals, gate, rule_store, secrets};
use crate::context::Context;
use crate::lifecycle::find;
use crate::lifecycle::open::{IfAbsent, Opening};
use crate::logging::logged;
use crate::services;
use crate::stack::boxed;
use crate::state::lock::TaskLock;
use crate::state::records;

/// The hosts that a task's sandbox may reach with its network off, and the log of what it did reach.
///
/// The rules belong to the task: they change with no new sandbox, and a rollback leaves them alone.
#[derive(Clone)]
#[must_use]
pub struct Network(Context);

/// Why a task's rules change.
#[derive(Clone, Copy, PartialEq)]
enum ChangeKind {
    Give,
    Remove,
    /// The call is about another task, so its secrets and its proxy are not for this one.
    OfAnotherTask,
    /// They follow those of its main sandbox.
    OfASidecar,
}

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

    /// Says whether the task may connect to `HOST[:PORT]`, or send `METHOD HOST/PATH`, and by which rule.
    /// The port defaults to 443, and the name is not resolved.
    pub async fn check(&self, target: &str) -> Result<Decision> {
        let target = Target::parse(target).map_err(|error| error.within("the host to check"))?;
        let (network, policy) = logged!(self.0, "check_rules", self.in_force()).await?;
        Ok(target.decide(network, &policy))
    }

    /// Replaces `allow` and `secrets` at once, and cuts the connections that are no longer allowed.
    /// The other lists stay unless they are given. It wakes the sandbox.
    pub async fn set(&self, rules: Rules) -> Result<Vec<Notice>> {
        let requested = rules.read()?;
        let change = |stored: StoredRules| stored.set(&requested);
        change(StoredRules::default())?;
        logged!(self.0, "set_rules", boxed(|| self.change(ChangeKind::Give, &requested, change)))
            .await
    }

    /// As [`set`](Self::set), but it keeps the rules that there are.
    pub async fn add(&self, rules: Rules) -> Result<Vec<Notice>> {
        let requested = rules.read()?;
        let change = |stored: StoredRules| stored.extend(&requested);
        change(StoredRules::default())?;
        logged!(self.0, "add_rules", boxed(|| self.change(ChangeKind::Give, &requested, change)))
            .await
    }

    /// Takes away hosts, secrets by name, or whole rules, and cuts the connections that are no longer allowed.
    ///
    /// A host that was [always allowed](Self::always_allow) is taken from every agent task.
    pub async fn remove(
        &self,
        rules: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Vec<Notice>> {
        let words: Vec<String> = rules.into_iter().map(Into::into).collect();
        let (requested, change) =
            (RequestedRules::default(), |stored: StoredRules| stored.remove(&words));
        let mut notices = logged!(
            self.0,
            "remove_rules",
            boxed(|| self.change(ChangeKind::Remove, &requested, change))
        )
        .await?;
        let withdraw = |approvals: &mut Approvals| {
            for word in &words {
                let policy = Policy { allow: approvals.allow.clone(), ..Policy::default() };
                approvals.allow = removal::without(&policy, word).unwrap_or(policy).allow;
            }
        };
        if rule_store::load_local(&self.0).await?.is_some_and(|it| it.is_of_an_agent_task())
            && approvals::change(&self.0, withdraw).await?
        {
            let message = "it was allowed for every agent task, and no longer is";
            notices.push(Notice::new(NoticeKind::RulesChanged, message));
            notices.extend(boxed(|| self.update_agent_tasks()).await?);
        }
        Ok(notices)
    }

    /// A rule for each host that was refused and still would be, but for denied names and those of private networks.
    pub async fn refused(&self) -> Result<Vec<String>> {
        let (log, (_, policy)) = (self.log().await?, self.in_force().await?);
        Ok(pending(&log, &policy).iter().map(ToString::to_string).collect())
    }

    /// Adds a rule of `allow` to this task, and to every task in which an agent has been or will be started.
    #[doc(hidden)]
    pub async fn always_allow(&self, rule: &str) -> Result<Vec<Notice>> {
        let mut notices = self.add(Rules::new().allow([rule])).await?;
        let rule = rule.parse()?;
        approvals::change(&self.0, |approvals| approvals.allow.extend([rule])).await?;
        notices.extend(boxed(|| self.update_agent_tasks()).await?);
        Ok(notices)
    }

    /// Gives the running agent tasks today's approvals. The others get them when they wake.
    async fn update_agent_tasks(&self) -> Result<Vec<Notice>> {
        let mut notices = Vec::new();
        for (_, bytes) in self.0.host.all_records()? {
            let Some(record) = Record::decode(&bytes)? else { continue };
            let task = Self(self.0.for_task_of(&record.metadata));
            let is_behind = |rules: StoredRules| {
                approvals::load(&self.0).is_ok_and(|now| rules.clone().with_approvals(now) != rules)
            };
            if !rule_store::load_local(&task.0).await?.is_some_and(is_behind) {
                continue;
            }
            let update = async {
                let found = find::lock_task(&task.0).await?.found;
                if found.iter().any(|it| it.is_long_lived() && it.instance.state == State::Running)
                {
                    task.change(ChangeKind::OfAnotherTask, &RequestedRules::default(), Ok).await?;
                }
                Ok::<_, Error>(())
            };
            if let Err(error) = Box::pin(update).await {
                let name = record.metadata.task.as_str();
                let message =
                    format!("task {name:?} gets the change only at its next call: {error}");
                notices.push(Notice::new(NoticeKind::GateDegraded, message));
            }
        }
        Ok(notices)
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

    /// Stores the rules that `change` makes of the task's, and gives them to the gate. `requested` are those that it adds.
    async fn change(
        &self,
        kind: ChangeKind,
        requested: &RequestedRules,
        change: impl Fn(StoredRules) -> Result<StoredRules> + Send,
    ) -> Result<Vec<Notice>> {
        let given = requested.over(&Policy::default());
        // No drift in other settings may keep a rule from being taken away.
        let record = records::load_local(&self.0).await?;
        let choices = record.as_ref().map_or(&self.0.choices, |record| &record.metadata.choices);
        let context = &self.0.with_choices(choices);
        let opening = Opening::new(context, None, IfAbsent::CreateIfRecorded)
            .with_or_without_shell()
            .needing_guest(gate::min_guest_version(&given));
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
        let before = rule_store::prune(context, before)?;
        let rules = change(before.clone())?;
        rules.current.check_all_apply(&given)?;
        let values = secrets::from_new_commands(context, &before.current, &rules.current).await?;
        let proxy = Some(ProxySettings::of(&context.call.caller));
        let mut config =
            gate::config_for(context, &attachment, rules.clone(), values, proxy).await?;
        if kind == ChangeKind::OfAnotherTask {
            (config.values, config.commands, config.proxy) = Default::default();
        }
        rule_store::save(context, &lock, &*engine, Some(&rules)).await?;
        drop(lock);

        if kind == ChangeKind::Give {
            notices.extend(rules.dropped_since(&before.current));
        }
        let report = gate::configure(context, &attachment, config).await;
        let report =
            report.map_err(|error| error.within("the rules are stored, but not yet in force"));
        notices.extend(report.map_err(Error::after_a_change)?.notices());
        self.share_with_sidecars(&attachment.record.metadata)
            .await
            .map_err(Error::after_a_change)?;
        records::update_state(context, |state| state.take_unseen());
        Ok(context.call.word(notices))
    }

    /// Gives the task's rules to each sidecar of `main` that has other ones, and may have any.
    pub(crate) fn share_with_sidecars<'a>(
        &'a self,
        main: &'a CreationMetadata,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let sidecars = services::sidecars(&self.0, main)?;
            if sidecars.is_empty() {
                return Ok(());
            }
            let rules = rule_store::load_local(&self.0).await?.unwrap_or_default();
            for sidecar in sidecars.into_iter().map(Self) {
                let is_offline = sidecar.0.choices.given.clone().filled().for_own_service().network
                    == settings::Network::Off;
                if is_offline
                    && rule_store::load_local(&sidecar.0).await?.unwrap_or_default().current
                        != rules.current
                {
                    let nothing_new = RequestedRules::default();
                    sidecar
                        .change(ChangeKind::OfASidecar, &nothing_new, |own| {
                            Ok(own.following(&rules))
                        })
                        .await?;
                }
            }
            Ok(())
        })
    }
}
