//! Reading and writing a task's rules for the network.
//!
//! They are kept as its record is. Where the engine keeps records, this host's are a copy.

use std::sync::Mutex;

use sandbox_domain::Result;
use sandbox_domain::mounts::directories::gate_dir;
use sandbox_domain::network::stored_rules::{self, StoredRules};
use sandbox_domain::ports::{Engine, Records};
use sandbox_domain::state::record::RULES;

use super::approvals;
use crate::context::Context;
use crate::state::lock::TaskLock;

async fn read(records: &dyn Records, name: &str) -> Result<Option<StoredRules>> {
    let Some(bytes) = records.load(&format!("{name}{RULES}")).await? else { return Ok(None) };
    // A call reads them several times, and thousands take milliseconds to parse.
    static LAST: Mutex<Option<(Vec<u8>, StoredRules)>> = Mutex::new(None);
    if let Ok(last) = LAST.try_lock()
        && let Some((_, rules)) = last.as_ref().filter(|(known, _)| *known == bytes)
    {
        return Ok(Some(rules.clone()));
    }
    let rules = StoredRules::decode(&bytes)?.ok_or_else(stored_rules::damaged)?;
    if let Ok(mut last) = LAST.try_lock() {
        *last = Some((bytes, rules.clone()));
    }
    Ok(Some(rules))
}

async fn write(records: &dyn Records, name: &str, rules: Option<&StoredRules>) -> Result<()> {
    let name = format!("{name}{RULES}");
    match rules {
        Some(rules) => records.save(&name, &rules.encode()).await,
        None => records.delete(&name).await,
    }
}

/// The rules that the call gives a new task, if it gives any.
pub fn initial(context: &Context) -> Option<StoredRules> {
    StoredRules::first(&context.call.rules, new_seed(context))
}

/// No rules, with a new seed for the placeholders of secrets.
pub fn empty(context: &Context) -> StoredRules {
    StoredRules { seed: new_seed(context), ..StoredRules::default() }
}

fn new_seed(context: &Context) -> String {
    context.host.token() + &context.host.token()
}

pub async fn load_local(context: &Context) -> Result<Option<StoredRules>> {
    read(&*context.host, &context.identity.name()).await
}

/// Returns `rules` without those whose lines have been deleted from their settings file, and with today's approvals.
pub fn prune(context: &Context, mut rules: StoredRules) -> Result<StoredRules> {
    if rules.is_of_an_agent_task() {
        rules = rules.with_approvals(approvals::load(context)?);
    }
    let Some(file) = &rules.from_file else { return Ok(rules) };
    let call_uses_it = context.call.settings_file.as_ref() == Some(&file.path);
    let found = (context.call.read_rules)(&file.path)
        .map_err(|error| error.within("cannot check the task's rules against their file"))?;
    let in_file = file.still_given(found, call_uses_it);
    Ok(rules.without_deleted_lines(&in_file))
}

/// Loads the authoritative rules: the engine's if that keeps records, or else this host's.
pub async fn load(context: &Context, engine: &dyn Engine) -> Result<Option<StoredRules>> {
    match engine.records() {
        Some(records) => read(records, &context.identity_on(engine).name()).await,
        None => load_local(context).await,
    }
}

/// As [`load`], and it brings this host's copy up to date.
pub async fn refresh(context: &Context, engine: &dyn Engine) -> Result<Option<StoredRules>> {
    let rules = load(context, engine).await?;
    if engine.records().is_none() || load_local(context).await.is_ok_and(|local| local == rules) {
        return Ok(rules);
    }
    let _lock = TaskLock::take(context).await?;
    let rules = load(context, engine).await?;
    write(&*context.host, &context.identity.name(), rules.as_ref()).await.map(|()| rules)
}

/// Saves the rules on the engine and on this host. `None` deletes them, and the gate's log and key too.
pub async fn save(
    context: &Context,
    _: &TaskLock,
    engine: &dyn Engine,
    rules: Option<&StoredRules>,
) -> Result<()> {
    let (host, name) = (&context.host, context.identity.name());
    if let Some(records) = engine.records() {
        write(records, &context.identity_on(engine).name(), rules).await?;
    }
    write(&**host, &name, rules).await?;
    let dir = gate_dir(host.state_dir(), &name);
    if rules.is_none() && host.identify(&dir)?.is_some() {
        host.delete_dir(&dir).await?;
    }
    Ok(())
}
