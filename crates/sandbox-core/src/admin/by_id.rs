//! Describing, opening or removing one sandbox by its name or id, in any profile.

use std::sync::Arc;

use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::ports::Engine;
use sandbox_domain::state::record::ManagedSandbox;
use sandbox_domain::{Error, ErrorKind, Result};

use super::info::Info;
use super::list::sandboxes;
use super::status::describe;
use crate::context::Context;
use crate::lifecycle::open::IfAbsent;
use crate::lifecycle::remove::{self, remove_private};
use crate::session::sandbox::Sandbox;

/// `id` is a sandbox's name or id, in any profile. The context is that of its task.
async fn find(context: &Context, id: &str) -> Result<(Context, Arc<dyn Engine>, ManagedSandbox)> {
    let has_id =
        |sandbox: &ManagedSandbox| sandbox.instance.name == id || sandbox.instance.id == id;
    let found = sandboxes(context, true).await?.into_iter().find(|(_, sandbox)| has_id(sandbox));
    let missing = || {
        let message = format!("no sandbox has the name or id {id:?}");
        Error::new(ErrorKind::NotFound, message, "{list} gives the names")
    };
    let (engine, sandbox) = found.ok_or_else(missing)?;
    Ok((context.for_task_of(&sandbox.metadata), engine, sandbox))
}

pub async fn status(context: &Context, id: &str) -> Result<Info> {
    let (context, engine, sandbox) = find(context, id).await?;
    describe(&context, &*engine, &sandbox).await
}

pub async fn open(context: &Context, id: &str) -> Result<Sandbox> {
    let (context, engine, sandbox) = find(context, id).await?;
    if sandbox.metadata.private {
        return Sandbox::join_private(context, &engine, &sandbox).await;
    }
    Sandbox::open(context, IfAbsent::CreateIfRecorded).await
}

pub async fn remove(context: &Context, id: &str) -> Result<bool> {
    let (context, engine, sandbox) = find(context, id).await?;
    if sandbox.metadata.private {
        return remove_private(&context, &*engine, &sandbox).await.map(|()| true);
    }
    Ok(remove::remove_task(&context, Removal::KeepDirectories).await?.any)
}
