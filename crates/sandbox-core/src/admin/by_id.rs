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
async fn pick(context: &Context, id: &str) -> Result<(Context, Arc<dyn Engine>, ManagedSandbox)> {
    let is_it = |known: &ManagedSandbox| known.instance.name == id || known.instance.id == id;
    let found = sandboxes(context, true).await?.into_iter().find(|(_, known)| is_it(known));
    let missing = || {
        let message = format!("no sandbox has the name or id {id:?}");
        Error::new(ErrorKind::NotFound, message, "{list} gives the names")
    };
    let (engine, known) = found.ok_or_else(missing)?;
    Ok((context.for_task_of(&known.metadata), engine, known))
}

pub async fn status(context: &Context, id: &str) -> Result<Info> {
    let (context, engine, known) = pick(context, id).await?;
    describe(&context, &*engine, &known).await
}

pub async fn enter(context: &Context, id: &str) -> Result<Sandbox> {
    let (context, engine, known) = pick(context, id).await?;
    if known.metadata.private {
        return Sandbox::visit(context, &engine, &known).await;
    }
    Sandbox::open(context, IfAbsent::CreateIfRecorded).await
}

pub async fn remove(context: &Context, id: &str) -> Result<bool> {
    let (context, engine, known) = pick(context, id).await?;
    if known.metadata.private {
        return remove_private(&context, &*engine, &known).await.map(|()| true);
    }
    Ok(remove::remove_task(&context, Removal::KeepDirectories).await?.any)
}
