//! Describing, opening or removing one sandbox by its name or id, in any profile.

use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::{Error, ErrorKind, Result};

use super::info::Info;
use super::list::sandboxes;
use super::status::describe;
use crate::context::Context;
use crate::lifecycle::find::Located;
use crate::lifecycle::open::IfAbsent;
use crate::lifecycle::remove::{self, remove_private};
use crate::session::sandbox::Sandbox;

/// Finds the sandbox with this name or id, and makes a context for its task.
pub async fn find(context: &Context, id: &str) -> Result<(Context, Located)> {
    let has_id = |Located { sandbox, .. }: &Located| {
        sandbox.instance.name == id || sandbox.instance.id == id
    };
    let found = sandboxes(context, true).await?.into_iter().find(has_id);
    let missing = || {
        let message = format!("no sandbox has the name or id {id:?}");
        Error::new(ErrorKind::NotFound, message, "{list} gives the names")
    };
    let found = found.ok_or_else(missing)?;
    Ok((context.for_task_of(&found.sandbox.metadata), found))
}

pub async fn status(context: &Context, id: &str) -> Result<Info> {
    let (context, found) = find(context, id).await?;
    describe(&context, &found).await
}

pub async fn open(context: &Context, id: &str) -> Result<Sandbox> {
    let (context, found) = find(context, id).await?;
    if found.sandbox.metadata.private {
        return Sandbox::join_private(context, &found).await;
    }
    Sandbox::open(context, IfAbsent::CreateIfRecorded).await
}

pub async fn remove(context: &Context, id: &str) -> Result<bool> {
    let (context, found) = find(context, id).await?;
    if found.sandbox.metadata.private {
        return remove_private(&context, &found).await.map(|()| true);
    }
    Ok(remove::remove_task(&context, Removal::KeepDirectories).await?.any)
}
