//! Saving a sandbox's root as an image.

use sandbox_domain::folders::GUEST_FOLDER;
use sandbox_domain::snapshots::origin::{SavedRoot, image_name};
use sandbox_domain::{Error, Progress, Result};

use super::saving::Subject;

impl Subject<'_> {
    /// The image that will hold the root, and the volumes and the size of the user's own image.
    pub(super) async fn root_to_be(
        &self,
        id: &str,
    ) -> Result<(Option<SavedRoot>, Vec<String>, u64)> {
        let image = &self.attachment.record.stamp.choices.given.image;
        let (Some(_), Some(roots), Some(images)) =
            (image, self.engine.roots(), self.engine.images())
        else {
            return Ok((None, Vec::new(), 0));
        };
        let (identity, sandbox, stamp) =
            (&self.context.identity, &self.attachment.id, &self.attachment.record.stamp);
        let base = match stamp.saved_root() {
            Some(root) => root.base.clone(),
            None => roots.image_of(sandbox).await?,
        };
        let facts = images.describe(&base).await?;
        let has_homes =
            stamp.effective().persistent || stamp.saved_root().is_some_and(|root| root.has_homes);
        let image = image_name(&identity.owner, &identity.name(), id);
        Ok((Some(SavedRoot { image, base, has_homes }), facts.volumes, facts.size))
    }

    /// Gives the image's size.
    pub(super) async fn save_root(&self, root: Option<&SavedRoot>) -> Result<u64> {
        let (Some(root), Some(roots), Some(images)) =
            (root, self.engine.roots(), self.engine.images())
        else {
            return Ok(0);
        };
        let (id, stamp) = (&self.attachment.id, &self.attachment.record.stamp);
        // The guest made this folder when it started.
        if !roots.shows(id, &format!("{GUEST_FOLDER}/state/{}", stamp.incarnation)).await? {
            return Err(Error::unsupported(
                "the engine cannot see the changes to this sandbox's root, so a snapshot would miss them",
                "use an OCI runtime that keeps no overlay of its own; gVisor has `--overlay2=none`",
            ));
        }
        let report = |finished| {
            (self.context.call.progress)(Progress::new(
                "saving the sandbox's root",
                0,
                None,
                finished,
            ))
        };
        report(false);
        let saved = roots.save(id, &root.image).await;
        report(true);
        saved?;
        Ok(images.describe(&root.image).await?.size)
    }
}
