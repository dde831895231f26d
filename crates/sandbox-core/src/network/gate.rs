//! Making sure that a sandbox with rules has a gate, and that the gate has the current rules and this call's secrets.

use sandbox_domain::network::gate_config::{GateConfig, GateReport, ProxySettings};
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::stored_rules::{RulesVerdict, StoredRules, judge_call};
use sandbox_domain::{Notice, NoticeKind, Result};

use sandbox_protocol::Request;

use super::rule_store;
use super::secrets::{self, Values};
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::state::lock::TaskLock;
use crate::state::records;

/// Refuses the call's rules and secrets, if they are bad, before anything is made. Gives the values of its new commands.
pub async fn check_call(context: &Context) -> Result<Values> {
    let requested = &context.call.rules;
    let given = requested.with_additions(&Policy::default());
    let mut before = Policy::default();
    if (given.exceeds_format_1() || requested.of_agent.is_some())
        && (!context.call.private || context.call.from.is_some())
    {
        before = rule_store::load_local(context).await?.unwrap_or_default().current;
    }
    let after = requested.with_additions(&before);
    after.validate()?;
    requested.check_all_apply(&before)?;
    secrets::from_variables(context, &after).await?;
    secrets::from_new_commands(context, &before, &after).await
}

/// The oldest guest that `policy` can be given to. The gate of an older one may be as old, and would ignore some rules.
pub fn min_guest_version(policy: &Policy) -> u32 {
    if policy.exceeds_format_1() { 3 } else { Request::Gate.min_version() }
}

/// The rules for a new task or a private sandbox that starts from this task: its own, under this call's.
pub async fn rules_for_fork(context: &Context) -> Result<Option<StoredRules>> {
    if context.call.inherited_rules.is_some() {
        return Ok(context.call.inherited_rules.clone());
    }
    let has_sandbox = records::load_local(context).await?.is_some();
    Ok(match rule_store::load_local(context).await?.filter(|_| has_sandbox) {
        Some(rules) => Some(rule_store::prune(context, rules)?.adapted_to(&context.call.rules)),
        None => rule_store::initial(context),
    })
}

/// Loads this host's copy of the task's rules, without those that were deleted from their settings file. The gate is
/// told of a deletion at once, since the call may yet be refused.
pub async fn current_rules(
    context: &Context,
    attachment: &Attachment,
    notices: &mut Vec<Notice>,
) -> Result<Option<StoredRules>> {
    let Some(local) = rule_store::load_local(context).await? else { return Ok(None) };
    if !local.has_outside_source() || rule_store::prune(context, local.clone())? == local {
        return Ok(Some(local));
    }
    let engine = attachment.reach_engine(context).await?;
    let lock = TaskLock::take(context).await?;
    let Some(before) = rule_store::load(context, &*engine).await? else { return Ok(None) };
    let rules = rule_store::prune(context, before.clone())?;
    rule_store::save(context, &lock, &*engine, Some(&rules)).await?;
    drop(lock);
    notices.extend(rules.deleted_since(&before));
    notices.extend(sync(context, attachment, &rules, Values::new()).await?);
    Ok(Some(rules))
}

/// Compares the rules of a task that has just been opened with the call's, and returns those in force. Drift is an error.
pub async fn check_rules(
    context: &Context,
    attachment: &Attachment,
    notices: &mut Vec<Notice>,
) -> Result<Option<StoredRules>> {
    let call = &context.call;
    if !attachment.is_offline() {
        // They were those of the sandbox that this one has replaced.
        if rule_store::load_local(context).await != Ok(None) {
            let engine = attachment.reach_engine(context).await?;
            rule_store::save(context, &TaskLock::take(context).await?, &*engine, None).await?;
        }
        return Ok(None);
    }
    let judge =
        |stored: &Option<StoredRules>| judge_call(stored.as_ref(), &call.rules, call.recreate);
    if attachment.engine.is_none() {
        let local = current_rules(context, attachment, notices).await?;
        if judge(&local) == RulesVerdict::Keep {
            return Ok(local);
        }
    }
    let engine = attachment.reach_engine(context).await?;
    let mut stored = rule_store::refresh(context, &*engine).await?;
    if stored.as_ref().is_some_and(StoredRules::has_outside_source) {
        stored = current_rules(context, attachment, notices).await?;
    }
    let verdict = judge(&stored);
    tracing::debug!(?verdict, "compared the task's rules with the call's");
    if verdict == RulesVerdict::Keep {
        return Ok(stored);
    }
    if verdict == RulesVerdict::Refuse {
        // An error carries no notices, so the next call is told what the file has taken back.
        records::update_state(context, |state| {
            notices.iter().for_each(|notice| state.post(notice))
        });
        return Err(stored.unwrap_or_default().drift(&call.rules, context.identity.task.as_str()));
    }
    let lock = TaskLock::take(context).await?;

    let rules =
        rule_store::load(context, &*engine).await?.unwrap_or_else(|| rule_store::empty(context));
    let rules = rule_store::prune(context, rules.for_call(&call.rules, call.recreate))?;
    rule_store::save(context, &lock, &*engine, Some(&rules)).await.map(|()| Some(rules))
}

/// Gives the gate these rules and the call's secrets. A gate that fails is only a notice: the sandbox can still run commands.
pub async fn sync(
    context: &Context,
    attachment: &Attachment,
    rules: &StoredRules,
    of_commands: Values,
) -> Result<Vec<Notice>> {
    if !attachment.is_offline() {
        return Ok(Vec::new());
    }
    let proxy = Some(ProxySettings::of(&context.call.caller))
        .filter(|proxy| *proxy != ProxySettings::default());
    let config = config_for(context, attachment, rules.clone(), of_commands, proxy).await?;
    Ok(match configure(context, attachment, config).await {
        Ok(report) => report.notices(),
        Err(error) => vec![
            Notice::new(NoticeKind::GateDegraded, format!("the sandbox may be offline: {error}"))
                .with_hint(error.remedy()),
        ],
    })
}

/// The gate's configuration for these rules. `of_commands` are the values that commands have just given.
pub async fn config_for(
    context: &Context,
    attachment: &Attachment,
    rules: StoredRules,
    of_commands: Values,
    proxy: Option<ProxySettings>,
) -> Result<GateConfig> {
    let mut values = secrets::from_variables(context, &rules.current).await?;
    let mut commands: Vec<_> = rules.current.commands_in_use().cloned().collect();
    let runtime = attachment.record.metadata.runtime;
    if !commands.is_empty() && context.runtime_is(Some(runtime), |traits| traits.shared_among_hosts)
    {
        // Others can write a cluster's copy of the rules, and must not run commands here by that.
        let given = context.call.rules.with_additions(&Policy::default()).secret_commands;
        commands.retain(|it| given.contains(it) || of_commands.contains_key(it.name.as_str()));
    }
    values.extend(of_commands);
    let environment = if commands.is_empty() { Vec::new() } else { secrets::environment(context) };
    Ok(GateConfig { access: rules, values, commands, environment, proxy })
}

/// Sends `config` to the sandbox's gate, and starts one if none runs.
pub async fn configure(
    context: &Context,
    attachment: &Attachment,
    mut config: GateConfig,
) -> Result<GateReport> {
    let gates = context.gates.as_ref().filter(|_| !attachment.record.metadata.is_isolated());
    let Some(gates) = gates else { return Ok(GateReport::default()) };
    let address = attachment.address();
    if let Some(short) = config.without_many_rules()
        && let Some(report) = gates.configure(context, &address, &short).await?
        && report.revision >= config.access.revision.max(1)
    {
        return Ok(report);
    }
    if let Some(report) = gates.configure(context, &address, &config).await? {
        return Ok(report);
    }
    // On a cluster, the gate may have made way for that of a worker who changed the rules.
    let runtime = attachment.record.metadata.runtime;
    if context.runtime_is(Some(runtime), |traits| traits.shared_among_hosts) {
        let engine = attachment.reach_engine(context).await?;
        config.access = rule_store::refresh(context, &*engine).await?.unwrap_or_default();
        config.values.extend(secrets::from_variables(context, &config.access.current).await?);
    }
    tracing::debug!("starting a gate");
    gates.start(context, &address, &config).await
}
