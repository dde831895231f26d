//! Where a task's snapshots are kept: their store on the host, and their images on an engine.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::ports::Engine;
use sandbox_domain::snapshot::catalogue::{Catalogue, SavedSnapshot, store_of};
use sandbox_domain::snapshot::origin::parse_image_name;
use sandbox_domain::{Error, Result};
use sandbox_snapshots::{Access, Store};

use crate::context::Context;
use crate::guest::blocking::blocking;
use crate::runtime::select;
use crate::state::lock::wait_for;

const LOCK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub struct Shelf<'a> {
    context: &'a Context,
    pub dir: PathBuf,
}

impl<'a> Shelf<'a> {
    pub fn of(context: &'a Context) -> Self {
        Self::named(context, &context.identity.name())
    }

    /// Of the task whose long-lived sandbox has this name.
    pub fn named(context: &'a Context, task: &str) -> Self {
        Self { context, dir: store_of(context.host.state_dir(), task) }
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.context.host.identify(&self.dir)?.is_some())
    }

    pub fn catalogue(&self) -> Result<Catalogue> {
        if self.exists()? {
            sandbox_snapshots::read_catalogue(&self.dir)
        } else {
            Ok(Catalogue::default())
        }
    }

    pub fn try_lock(&self, access: Access) -> Result<Option<Arc<Store>>> {
        if access == Access::Change {
            self.context.host.make_durable_dir(&self.dir)?;
        }
        Ok(Store::try_lock(&self.dir, access)?.map(Arc::new))
    }

    pub async fn lock(&self, access: Access) -> Result<Arc<Store>> {
        wait_for(
            "the task's snapshots",
            LOCK_TIMEOUT,
            || self.try_lock(access),
            || self.suspended_holder(),
        )
        .await
    }

    /// For a caller that waits for a save or a rollback to end: resolves when it should give up.
    pub async fn until_held_too_long(self) -> Error {
        let never = || Ok(None::<Infallible>);
        let Err(error) =
            wait_for("the frozen sandbox", LOCK_TIMEOUT, never, || self.suspended_holder()).await;
        error
    }

    fn suspended_holder(&self) -> Option<u32> {
        sandbox_fs::suspended_holder(&self.dir.metadata().ok()?)
    }

    /// Deletes what the catalogue no longer names, and the images of those `candidates` that it does not.
    ///
    /// What stays, for a failure or because a sandbox runs on it, is the reaper's.
    pub async fn sweep(
        &self,
        store: &Arc<Store>,
        candidates: impl IntoIterator<Item = SavedSnapshot>,
    ) {
        let Ok(catalogue) = store.catalogue() else { return };
        let is_dropped = |saved: &SavedSnapshot| catalogue.held().all(|held| held.id != saved.id);
        self.discard_images(candidates.into_iter().filter(is_dropped).collect()).await;
        let store = store.clone();
        if let Err(error) = blocking(move || store.sweep()).await {
            tracing::debug!(%error, "the snapshots were not swept");
        }
    }

    /// The ids of those snapshots whose images are gone. An engine that does not answer is taken to have them.
    pub async fn without_their_images(self, snapshots: &[SavedSnapshot]) -> Vec<String> {
        let (mut images, mut gone) = (BTreeMap::new(), Vec::new());
        for saved in snapshots {
            let Some(root) = &saved.root else { continue };
            let endpoint = &saved.record.endpoint;
            if !images.contains_key(endpoint) {
                images.insert(endpoint, self.images_beside(saved).await);
            }
            if images[endpoint].as_ref().is_some_and(|images| !images.contains(&root.image)) {
                gone.push(saved.id.clone());
            }
        }
        gone
    }

    /// The images of all the owner's snapshots on the engine that `saved` was taken on.
    async fn images_beside(&self, saved: &SavedSnapshot) -> Option<Vec<String>> {
        let engine = select::recorded_engine(self.context, &saved.record).await.ok()?;
        engine.roots()?.saved(&self.context.identity.owner_selector()).await.ok()
    }

    /// The newest first, since it may be built on an older one.
    pub async fn discard_images(&self, dropped: Vec<SavedSnapshot>) {
        for saved in dropped.iter().rev() {
            let Some(root) = &saved.root else { continue };
            if let Ok(engine) = select::recorded_engine(self.context, &saved.record).await
                && let Some(roots) = engine.roots()
            {
                let _ = roots.discard(&root.image).await;
            }
        }
    }
}

/// Removes an image of the owner's snapshots, unless a snapshot or a sandbox has it. True if it went, or would.
pub async fn release_image(
    context: &Context,
    engine: &dyn Engine,
    image: &str,
    dry_run: bool,
) -> Result<bool> {
    let (Some(roots), Some((task, id))) =
        (engine.roots(), parse_image_name(&context.identity.owner, image))
    else {
        return Ok(false);
    };
    let shelf = Shelf::named(context, task);
    let mut _unchanging = None;
    if shelf.exists()? {
        // Whoever is changing it may be about to name this image.
        _unchanging = shelf.try_lock(Access::Read)?;
        if _unchanging.is_none() || shelf.catalogue()?.held().any(|saved| saved.id == id) {
            return Ok(false);
        }
    }
    Ok(dry_run || roots.discard(image).await?)
}
