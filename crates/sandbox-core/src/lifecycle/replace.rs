//! A staged change of a task's sandbox: its successor is tried beside it, and then committed or discarded.

use sandbox_domain::Result;
use sandbox_domain::lifecycle::open::may_overlap;
use sandbox_domain::runtime::instance::Started;
use sandbox_domain::state::record::{ManagedSandbox, Record};

use super::create::{Made, Maker};
use super::find::{Finder, Scene};
use super::plan::Prepared;
use super::remove::stop_and_remove;
use crate::context::Context;
use crate::guest::connect::{Attachment, attach};
use crate::stack::boxed;
use crate::state::lock::TaskLock;
use crate::state::records::Recorder;

/// A successor that has answered. Only with this in hand may its predecessor be removed.
pub struct Trial<'a> {
    context: &'a Context,
    lock: &'a TaskLock,
    made: Made,
    attachment: Attachment,
}

impl<'a> Trial<'a> {
    /// Whatever fails here, `old` is at most stopped. `None` if it is worth trying anew.
    pub async fn begin(
        context: &'a Context,
        lock: &'a TaskLock,
        scene: &Scene,
        old: &ManagedSandbox,
        mut prepared: Prepared,
    ) -> Result<Option<Self>> {
        let (maker, engine) = (Maker(context), prepared.engine.clone());
        for leftover in Finder(context)
            .long_lived_on(&*engine)
            .await?
            .iter()
            .filter(|known| known.is_on_trial())
        {
            engine.remove(&leftover.instance.id, true).await?;
        }
        let overlaps = may_overlap(&prepared.plan, &engine.traits());
        prepared.put_on_trial();
        let Some(mut made) = boxed(|| maker.create(prepared)).await? else { return Ok(None) };
        if !overlaps && let Err(error) = scene.engine.stop(&old.instance.id).await {
            made.discard().await;
            return Err(error);
        }
        let attachment = boxed(|| maker.start(&mut made)).await?;
        Ok(attachment.map(|attachment| Self { context, lock, made, attachment }))
    }

    pub fn attachment(&self) -> &Attachment {
        &self.attachment
    }

    pub async fn discard(self) {
        self.made.discard().await;
    }

    /// Removes `old`, and gives its name to the successor. `None` if that vanished in between.
    pub async fn commit(
        self,
        scene: &Scene,
        old: &ManagedSandbox,
    ) -> Result<Option<(Made, Attachment)>> {
        if let Err(error) = self.remove_predecessor(scene, old).await {
            self.discard().await;
            return Err(error);
        }
        let Self { made, attachment, .. } = self;
        let Made { engine, known, launch, .. } = &made;
        let Started::Running(id) =
            engine.promote(&attachment.id, &known.metadata.name, launch).await?
        else {
            return Ok(None);
        };
        // A runtime that cannot rename has made it again.
        let attachment = if id == attachment.id {
            Some(attachment)
        } else {
            attach(engine, &id, &known.metadata).await?.ok()
        };
        Ok(attachment
            .map(|attachment| attachment.with_mounts(made.ready.mounted.clone()))
            .map(|attachment| (made, attachment)))
    }

    async fn remove_predecessor(&self, scene: &Scene, old: &ManagedSandbox) -> Result<()> {
        // A try at starting it may have given it another id.
        let found = Finder(self.context).long_lived_on(&*scene.engine).await?;
        for known in
            found.iter().filter(|known| known.metadata.incarnation == old.metadata.incarnation)
        {
            stop_and_remove(&*scene.engine, &known.instance.id).await?;
        }
        if self.made.engine.place() != scene.engine.place() {
            // Should we die from here on, this says on which engine to look.
            let (recorder, pending) =
                (Recorder(self.context), Record { boot: None, ..self.attachment.record.clone() });
            recorder.save_on(self.lock, &*scene.engine, None).await?;
            recorder.save_local(self.lock, Some(&pending)).await?;
        }
        Ok(())
    }
}
