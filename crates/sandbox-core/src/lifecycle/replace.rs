//! A staged change of a task's sandbox: its successor is tried beside it, and then committed or discarded.
//!
//! The successor is named `NAME-next` during its trial. If it does not answer, the call fails and the old sandbox
//! stays. An old sandbox that could not start gets one last try once its successor has answered.

use sandbox_domain::Result;
use sandbox_domain::lifecycle::open::may_overlap;
use sandbox_domain::runtime::instance::Started;
use sandbox_domain::state::record::{ManagedSandbox, Record};

use super::create::{self, NewSandbox};
use super::find;
use super::plan::Prepared;
use super::remove::stop_and_remove;
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::guest::connect::{AttachOutcome, attach};
use crate::stack::boxed;
use crate::state::locked_task::LockedTask;
use crate::state::records;

/// A successor that has answered. Only with this in hand may its predecessor be removed.
pub struct Successor<'a> {
    context: &'a Context,
    task: &'a LockedTask,
    old: &'a ManagedSandbox,
    pub created: NewSandbox,
    pub attachment: Attachment,
}

impl<'a> Successor<'a> {
    /// Creates and starts a successor of `old`, which a failure leaves at most stopped. `None` if it is worth trying anew.
    pub async fn begin(
        context: &'a Context,
        task: &'a LockedTask,
        old: &'a ManagedSandbox,
        mut prepared: Prepared,
    ) -> Result<Option<Self>> {
        let engine = prepared.engine.clone();
        let found = find::long_lived(context, &*engine).await?;
        for leftover in found.iter().filter(|sandbox| sandbox.is_on_trial()) {
            engine.remove(&leftover.instance.id, true).await?;
        }
        let overlaps = may_overlap(&prepared.plan, &engine.traits());
        tracing::debug!(old_runs_meanwhile = overlaps, "trying a successor");
        prepared.put_on_trial();
        let Some(mut created) = boxed(|| create::new_sandbox(context, prepared)).await? else {
            return Ok(None);
        };
        if !overlaps && let Err(error) = task.engine.stop(&old.instance.id).await {
            created.discard().await;
            return Err(error);
        }
        let attachment = boxed(|| create::first_start(context, &mut created)).await?;
        Ok(attachment.map(|attachment| Self { context, task, old, created, attachment }))
    }

    /// Removes `old`, and gives its name to the successor. `None` if that vanished in between.
    pub async fn commit(self) -> Result<Option<(NewSandbox, Attachment)>> {
        if let Err(error) = self.remove_predecessor().await {
            self.created.discard().await;
            return Err(error);
        }
        let Self { created, attachment, .. } = self;
        let NewSandbox { engine, sandbox, options, .. } = &created;
        let Started::Running(id) =
            engine.promote(&attachment.id, &sandbox.metadata.name, options).await?
        else {
            return Ok(None);
        };
        // A runtime that cannot rename has made it again.
        let attachment = if id == attachment.id {
            attachment
        } else {
            let AttachOutcome::Attached(again) = attach(engine, &id, &sandbox.metadata).await?
            else {
                return Ok(None);
            };
            *again
        };
        let attachment = attachment.with_mounts(created.mounts.mounted.clone());
        Ok(Some((created, attachment)))
    }

    async fn remove_predecessor(&self) -> Result<()> {
        let Self { context, task, old, .. } = *self;
        // A try at starting it may have given it another id.
        let found = find::long_lived(context, &*task.engine).await?;
        let is_old =
            |sandbox: &&ManagedSandbox| sandbox.metadata.incarnation == old.metadata.incarnation;
        for sandbox in found.iter().filter(is_old) {
            stop_and_remove(&*task.engine, &sandbox.instance.id).await?;
        }
        if self.created.engine.address() != task.engine.address() {
            // Should we die from here on, this says on which engine to look.
            let pending = Record { boot: None, ..self.attachment.record.clone() };
            records::save_on_engine(context, &task.lock, &*task.engine, None).await?;
            records::save_local(context, &task.lock, Some(&pending)).await?;
        }
        Ok(())
    }
}
