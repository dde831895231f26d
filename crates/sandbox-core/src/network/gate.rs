//! Making sure that a sandbox with rules has a gate, and that the gate has the current rules and this call's secrets.

use std::collections::BTreeMap;

use sandbox_domain::network::gate_config::{GateConfig, GateReport, ProxySettings};
use sandbox_domain::network::placeholders::check_value;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::stored_rules::{RulesVerdict, StoredRules, judge_call};
use sandbox_domain::{Notice, NoticeKind, Result};

use super::rule_store;
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::state::lock::TaskLock;
use crate::state::records;

/// The values that this call has for the secrets of `policy`. A bad one is an error.
pub async fn secret_values(context: &Context, policy: &Policy) -> Result<BTreeMap<String, String>> {
    let names = policy.secrets.iter().map(|secret| secret.name.clone()).collect();
    let mut values = BTreeMap::new();
    for (name, value) in (context.call.look_up)(names).await? {
        check_value(name.as_str(), value.expose())?;
        values.insert(name.as_str().into(), value.expose().into());
    }
    Ok(values)
}

/// The rules for a new task or a private sandbox that starts from this task: its own, under this call's.
pub async fn rules_for_fork(context: &Context) -> Result<Option<StoredRules>> {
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
    if local.from_file.is_none() || rule_store::prune(context, local.clone())? == local {
        return Ok(Some(local));
    }
    let engine = attachment.reach_engine(context).await?;
    let lock = TaskLock::take(context).await?;
    let Some(before) = rule_store::load(context, &*engine).await? else { return Ok(None) };
    let rules = rule_store::prune(context, before.clone())?;
    rule_store::save(context, &lock, &*engine, Some(&rules)).await?;
    drop(lock);
    notices.extend(rules.deleted_since(&before));
    notices.extend(sync(context, attachment, &rules).await?);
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
    if stored.as_ref().is_some_and(|rules| rules.from_file.is_some()) {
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
    let rules = rules.for_call(&call.rules, call.recreate);
    rule_store::save(context, &lock, &*engine, Some(&rules)).await.map(|()| Some(rules))
}

/// Gives the gate these rules and the call's secrets. A gate that fails is only a notice: the sandbox can still run commands.
pub async fn sync(
    context: &Context,
    attachment: &Attachment,
    rules: &StoredRules,
) -> Result<Vec<Notice>> {
    if !attachment.is_offline() {
        return Ok(Vec::new());
    }
    let proxy = Some(ProxySettings::of(&context.call.caller))
        .filter(|proxy| *proxy != ProxySettings::default());
    let config = GateConfig {
        values: secret_values(context, &rules.current).await?,
        access: rules.clone(),
        proxy,
    };
    Ok(match configure(context, attachment, config).await {
        Ok(report) => report.notices(),
        Err(error) => vec![
            Notice::new(NoticeKind::GateDegraded, format!("the sandbox may be offline: {error}"))
                .with_hint(error.remedy()),
        ],
    })
}

/// Sends `config` to the sandbox's gate, and starts one if none runs.
pub async fn configure(
    context: &Context,
    attachment: &Attachment,
    mut config: GateConfig,
) -> Result<GateReport> {
    let Some(gates) = &context.gates else { return Ok(GateReport::default()) };
    let address = attachment.address();
    if let Some(report) = gates.configure(context, &address, &config).await? {
        return Ok(report);
    }
    // On a cluster, the gate may have made way for that of a worker who changed the rules.
    let runtime = attachment.record.metadata.runtime;
    if context.runtime_is(Some(runtime), |traits| traits.shared_among_hosts) {
        let engine = attachment.reach_engine(context).await?;
        config.access = rule_store::refresh(context, &*engine).await?.unwrap_or_default();
        config.values = secret_values(context, &config.access.current).await?;
    }
    tracing::debug!("starting a gate");
    gates.start(context, &address, &config).await
}
