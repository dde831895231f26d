//! Making one other task start from a snapshot.

use sandbox_domain::mounts::directories::DURABLE;
use sandbox_domain::network::stored_rules::StoredRules;
use sandbox_domain::ports::Access;
use sandbox_domain::snapshot::catalogue::{Catalogue, PendingChange};
use sandbox_domain::snapshot::restore;
use sandbox_domain::state::identity::{Identity, Name};
use sandbox_domain::{Error, Notice, Result};

use super::recover::lock_recovered_task;
use super::restore::Restore;
use super::save::SnapshotSession;
use super::store;
use crate::context::Context;
use crate::lifecycle::open::IfAbsent;
use crate::network::{gate, rule_store};
use crate::session::opening;
use crate::stack::boxed;
use crate::state::lock::TaskLock;
use crate::state::locked_task::LockedTask;
use crate::state::records;

/// Makes `task` start from `restore`. With `force`, a task that exists is replaced.
pub async fn fork(
    source: &Context,
    restore: &Restore,
    task: Name,
    force: bool,
) -> Result<Vec<Notice>> {
    if task == source.identity.task {
        let hint = "name another task, or roll this one back";
        return Err(Error::invalid("a task cannot be forked into itself", hint));
    }
    let rules = gate::rules_for_fork(source).await?;
    let identity = Identity { task, ..source.identity.clone() };
    let context = &Context { identity, choices: restore.choices.clone(), ..source.clone() };
    let mut notices = boxed(|| create_or_replace(context, restore, rules, force)).await?;
    let remembered = records::load_state(source)?.remembered;
    records::update_state(context, |state| state.remembered = remembered.clone());
    notices.extend(boxed(|| opening::after_restore(context)).await);
    Ok(notices)
}

async fn create_or_replace(
    context: &Context,
    restore: &Restore,
    rules: Option<StoredRules>,
    force: bool,
) -> Result<Vec<Notice>> {
    let (task, _) = boxed(|| lock_recovered_task(context)).await?;
    if !exists(context, &task).await? {
        return boxed(|| create_task(context, restore, rules, task)).await;
    }
    if !force {
        return Err(restore::task_exists(context.identity.task.as_str()));
    }
    drop(task.lock);
    let choices = task.record.as_ref().map_or(&restore.choices, |record| &record.metadata.choices);
    let existing = &context.with_choices(choices);
    let mut session = boxed(|| SnapshotSession::open(existing, IfAbsent::Create)).await?;
    let replace = async {
        boxed(|| session.replace_with(restore.clone())).await?;
        let lock = TaskLock::take(context).await?;
        rule_store::save(context, &lock, &*restore.engine, rules.as_ref()).await
    };
    let replaced = replace.await;
    let notices = session.close().await;
    replaced.map(|()| notices)
}

/// Whether the task exists, or was removed and has files or snapshots left.
async fn exists(context: &Context, task: &LockedTask) -> Result<bool> {
    let dir = context.task_dir();
    let mut has_dirs = false;
    for (part, _) in DURABLE {
        has_dirs |= context.host.identify(&dir.join(part))?.is_some();
    }
    Ok(has_dirs
        || task.record.is_some()
        || task.found.iter().any(|sandbox| !sandbox.metadata.private)
        || records::load_tombstone(context).await?.is_some()
        || !store::catalogue(context)?.snapshots.is_empty())
}

/// Creates a new task from `restore`. Its catalogue marks the fork as unfinished meanwhile, so that it can be undone.
async fn create_task(
    context: &Context,
    restore: &Restore,
    rules: Option<StoredRules>,
    task: LockedTask,
) -> Result<Vec<Notice>> {
    let store = store::lock(context, Access::Change).await?;
    let unfinished = Catalogue {
        unfinished: Some(PendingChange::Fork(context.identity.clone())),
        ..Catalogue::default()
    };
    let create = async {
        records::delete_state(context, &task.lock)?;
        let (_, notices) =
            restore.run(context, &task, None, &|| store.publish(&unfinished)).await?;
        rule_store::save(context, &task.lock, &*restore.engine, rules.as_ref()).await?;
        store.publish(&Catalogue::default()).map(|()| notices)
    };
    let result = Box::pin(create).await;
    store::sweep(context, &store, None).await;
    drop(store);
    drop(task);
    if result.is_ok() {
        records::update_state(context, |state| state.take_unseen());
    } else if let Err(error) = lock_recovered_task(context).await {
        tracing::debug!(%error, "a failed fork is left to the reaper or the next opening");
    }
    result
}
