//! Saving a sandbox's root as an image.

use sandbox_domain::mounts::directories::GUEST_DIR;
use sandbox_domain::snapshot::catalogue::SavedSnapshot;
use sandbox_domain::snapshot::origin::{SavedRoot, image_name};
use sandbox_domain::snapshot::root::RootStorage;
use sandbox_domain::{Error, Progress, Result};

use super::save::SnapshotSession;
use super::store;
use crate::guest::blocking::BlockingRunner;

impl SnapshotSession<'_> {
    /// Names the image that will hold the root. Also returns the volumes and the size of the user's own image.
    pub(super) async fn plan_root(
        &self,
        id: &str,
    ) -> Result<(Option<SavedRoot>, Vec<String>, u64)> {
        let image = &self.attachment.record.metadata.choices.given.image;
        let (Some(_), Some(roots), Some(images)) =
            (image, self.engine.roots(), self.engine.images())
        else {
            return Ok((None, Vec::new(), 0));
        };
        let (identity, sandbox, metadata) =
            (&self.context.identity, &self.attachment.id, &self.attachment.record.metadata);
        let base = match metadata.saved_root() {
            Some(root) => root.base.clone(),
            None => roots.image_of(sandbox).await?,
        };
        let facts = images.describe(&base).await?;
        let has_homes = metadata.effective().persistent
            || metadata.saved_root().is_some_and(|root| root.has_homes);
        let image = image_name(&identity.owner, &identity.name(), id);
        Ok((Some(SavedRoot { image, base, has_homes }), facts.volumes, facts.size))
    }

    /// Saves the root as the snapshot's image, and returns the image's size.
    pub(super) async fn save_root(&self, snapshot: &SavedSnapshot) -> Result<u64> {
        let (Some(root), Some(roots), Some(images)) =
            (&snapshot.root, self.engine.roots(), self.engine.images())
        else {
            return Ok(0);
        };
        let (id, metadata) = (&self.attachment.id, &self.attachment.record.metadata);
        // The guest made this directory when it started.
        if !roots.shows(id, &format!("{GUEST_DIR}/state/{}", metadata.incarnation)).await? {
            let message = "the engine cannot see the changes to this sandbox's root, so a snapshot would miss them";
            let hint =
                "use an OCI runtime that keeps no overlay of its own; gVisor has `--overlay2=none`";
            return Err(Error::unsupported(message, hint));
        }
        let activity = "saving the sandbox's root";
        let report =
            |finished| (self.context.call.progress)(Progress::new(activity, 0, None, finished));
        let how = roots.storing(id).await?;
        let scratch = store::dir(self.context);
        report(false);
        let (image, attributes) = tokio::join!(
            roots.save(id, root, how, &scratch),
            self.save_root_attributes(&snapshot.id, how)
        );
        report(true);
        image.and(attributes)?;
        Ok(images.describe(&root.image).await?.size)
    }

    /// Stores the extended attributes and holes that the image of the snapshot `id` lacks.
    async fn save_root_attributes(&self, id: &str, how: RootStorage) -> Result<()> {
        let (store, id) = (self.store.clone(), id.to_owned());
        let activity = "saving the root's attributes";
        let runner = BlockingRunner::new(self.context, &self.attachment.link, activity);
        runner.run(move |guest| store.save_root_attributes(&id, how, guest)).await
    }
}
