//! Unpacking a snapshot once, for all the private sandboxes that start from it.

use sandbox_domain::ports::Overlays;
use sandbox_domain::snapshot::origin::Overlay;
use sandbox_domain::snapshot::overlay::Unpacking;
use sandbox_domain::{Error, Result};

use super::restore::Restore;
use crate::context::Context;
use crate::stack::boxed;
use crate::state::lock::lock_for_copy;

impl Restore {
    /// The overlay for a private sandbox, with the snapshot unpacked beneath it. With `None`, it gets a copy of the files.
    pub(super) async fn unpacked(&self, context: &Context) -> Option<Overlay> {
        let overlays = self.engine.overlays().filter(|_| !context.call.is_from_temporary)?;
        let overlay = Overlay::of(&self.saved, &self.choices)?;
        let unpacking = self.unpack_if_due(context, overlays, &overlay).await;
        tracing::debug!(?unpacking, "looked for the unpacked snapshot");
        (unpacking == Ok(Unpacking::Done)).then_some(overlay)
    }

    async fn unpack_if_due(
        &self,
        context: &Context,
        overlays: &dyn Overlays,
        overlay: &Overlay,
    ) -> Result<Unpacking> {
        let id = &self.saved.id;
        let mut unpacking = overlays.unpacking(id).await?;
        if unpacking == Unpacking::Due {
            let _lock = lock_for_copy(context, &format!("unpack-{id}"), "the snapshot").await?;
            if overlays.unpacking(id).await? == Unpacking::Due {
                boxed(|| self.unpack(context, overlays, overlay)).await?;
            }
            unpacking = Unpacking::Done;
        }
        Ok(unpacking)
    }

    /// Puts the snapshot back in a helper sandbox, in which nothing runs but the guest, and keeps its directories.
    async fn unpack(
        &self,
        context: &Context,
        overlays: &dyn Overlays,
        overlay: &Overlay,
    ) -> Result<()> {
        let (empty, choices) = overlay.for_unpacking(&self.choices);
        let context = &context.for_helper(choices.clone());
        let restore = Self { choices, ..self.clone() };
        let prepared = restore.prepare(context, Some(empty)).await?;
        if !overlay.is_whole_in(&prepared.plan) {
            return Err(Error::unsupported("a mount is in the way of the snapshot's files", ""));
        }
        let (helper, attachment) = restore.create(context, prepared).await?;
        let keep = async {
            self.engine.stop(&attachment.id).await?;
            overlays.keep(&attachment.id, &self.saved.id).await
        };
        let kept = keep.await;
        helper.discard().await;
        kept
    }
}
