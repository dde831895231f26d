//! One try at starting a sandbox, up to its guest's answer.

use std::sync::Arc;

use sandbox_domain::Result;
use sandbox_domain::mounts::binds::MountedBind;
use sandbox_domain::ports::{Engine, StartOptions};
use sandbox_domain::runtime::instance::{Started, State};
use sandbox_domain::state::record::ManagedSandbox;

use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::guest::connect::{AttachOutcome, attach};
use crate::mounts::binds::{self, PreparedMounts};

pub enum StartOutcome {
    Answered(Box<Attachment>),
    /// Someone else removed or changed it.
    Gone,
    /// The sandbox did not start, for this reason.
    Failed(String),
    /// A directory on this mount's path was changed during the start, so the sandbox was stopped again.
    Raced(String),
}

/// Starts a sandbox, attaches to it, and checks that the engine mounted the paths that were checked.
pub async fn start(
    context: &Context,
    engine: &Arc<dyn Engine>,
    sandbox: &ManagedSandbox,
    options: &StartOptions,
    mounts: &mut PreparedMounts,
) -> Result<StartOutcome> {
    let id = match engine.start(&sandbox.instance, options).await? {
        Started::Running(id) => id,
        Started::Gone => return Ok(StartOutcome::Gone),
        Started::Broken(reason) => return Ok(StartOutcome::Failed(reason)),
    };
    let raced = async |mounted: &MountedBind| {
        engine.stop(&id).await?;
        Ok(StartOutcome::Raced(mounted.bind.named.display().to_string()))
    };
    let suspect = binds::possibly_swapped(context, mounts)?;
    // A command may have replaced the guest of a sandbox that has run before, so only a new one's guest is believed.
    if let Some(mounted) = suspect.first().filter(|_| sandbox.instance.state != State::Created) {
        return raced(mounted).await;
    }
    let attachment = match attach(engine, &id, &sandbox.metadata).await? {
        AttachOutcome::Attached(attachment) => *attachment,
        AttachOutcome::Stopped(reason) => return Ok(StartOutcome::Failed(reason)),
        AttachOutcome::Damaged(error) => return Err(error),
        AttachOutcome::Changed => return Ok(StartOutcome::Gone),
    };
    if !suspect.is_empty() {
        let survey = attachment.inspect(suspect.iter().map(|mounted| &mounted.bind.target)).await;
        let mut inside = survey.into_iter().flat_map(|survey| survey.files);
        let swapped =
            suspect.iter().find(|mounted| !mounted.is_confirmed_by(inside.next().flatten()));
        if let Some(mounted) = swapped {
            return raced(mounted).await;
        }
    }
    Ok(StartOutcome::Answered(Box::new(attachment.with_mounts(mounts.mounted.clone()))))
}

/// Removes a sandbox in which no command has run. Should that fail, the next opening or the reaper takes it.
pub async fn discard(engine: &dyn Engine, id: &str) {
    if let Err(error) = engine.remove(id, true).await {
        tracing::debug!(%error, id, "a sandbox is left to the reaper");
    }
}
