//! Making one other task start from a snapshot.

use sandbox_domain::mounts::directories::{DURABLE, task_dir};
use sandbox_domain::network::stored_rules::StoredRules;
use sandbox_domain::snapshot::catalogue::{Catalogue, PendingChange};
use sandbox_domain::snapshot::restore;
use sandbox_domain::state::identity::{Identity, Name};
use sandbox_domain::{Error, Notice, Result};

use super::recover::survey_when_whole;
use super::restore::{Restorer, Start};
use super::save::Subject;
use super::store::Shelf;
use crate::context::Context;
use crate::lifecycle::find::Scene;
use crate::lifecycle::open::IfAbsent;
use crate::network::gate::Gatekeeper;
use crate::network::rule_store::Keeper;
use crate::state::lock::TaskLock;
use crate::state::records::Recorder;

pub async fn fork(source: &Context, start: &Start, task: Name, force: bool) -> Result<Vec<Notice>> {
    if task == source.identity.task {
        return Err(Error::invalid(
            "a task cannot be forked into itself",
            "name another task, or roll this one back",
        ));
    }
    let access = Gatekeeper(source).for_fork().await?;
    let identity = Identity { task, ..source.identity.clone() };
    let context = &Context { identity, choices: start.choices.clone(), ..source.clone() };
    let (lock, scene, _) = survey_when_whole(context).await?;
    if !exists(context, &scene).await? {
        return make(context, start, access, lock, &scene).await;
    }
    if !force {
        return Err(restore::task_exists(context.identity.task.as_str()));
    }
    drop(lock);
    let as_it_is = &context
        .taking(scene.record.as_ref().map_or(&start.choices, |record| &record.metadata.choices));
    let mut subject = Subject::open(as_it_is, IfAbsent::Create).await?;
    let replace = async {
        subject.replace_with(start.clone()).await?;
        Keeper(context).save(&TaskLock::take(context).await?, &*start.engine, access.as_ref()).await
    };
    let replaced = replace.await;
    let notices = subject.close().await;
    replaced.map(|()| notices)
}

/// Also one that was removed, and has files or snapshots left.
async fn exists(context: &Context, scene: &Scene) -> Result<bool> {
    let dir = task_dir(context.host.state_dir(), &context.identity.name());
    let mut has_dirs = false;
    for (part, _) in DURABLE {
        has_dirs |= context.host.identify(&dir.join(part))?.is_some();
    }
    Ok(has_dirs
        || scene.record.is_some()
        || scene.found.iter().any(|known| !known.metadata.private)
        || Recorder(context).tombstone().await?.is_some()
        || !Shelf::of(context).catalogue()?.snapshots.is_empty())
}

async fn make(
    context: &Context,
    start: &Start,
    access: Option<StoredRules>,
    lock: TaskLock,
    scene: &Scene,
) -> Result<Vec<Notice>> {
    let shelf = Shelf::of(context);
    let store = shelf.lock(sandbox_snapshots::Access::Change).await?;
    let unfinished = Catalogue {
        unfinished: Some(PendingChange::Fork(context.identity.clone())),
        ..Catalogue::default()
    };
    let make = async {
        Recorder(context).forget_state(&lock)?;
        let (_, notices) = Restorer { context, start }
            .long_lived(&lock, scene, None, &|| store.publish(&unfinished))
            .await?;
        Keeper(context).save(&lock, &*start.engine, access.as_ref()).await?;
        store.publish(&Catalogue::default()).map(|()| notices)
    };
    let made = Box::pin(make).await;
    shelf.sweep(&store, None).await;
    drop((store, lock));
    if made.is_ok() {
        Recorder(context).amend(|state| state.take_unseen());
    } else {
        // What this cannot undo, the reaper or the next opening does.
        let _ = survey_when_whole(context).await;
    }
    made
}
