//! Where a task's snapshots are kept: their store on the host, and their images on an engine.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::ports::{Access, Engine, SnapshotStore};
use sandbox_domain::snapshot::catalogue::{Catalogue, SavedSnapshot, store_of};
use sandbox_domain::snapshot::origin::parse_image_name;
use sandbox_domain::{Error, Result};
use sandbox_protocol::blocking::BlockingGuest;

use crate::context::Context;
use crate::guest::blocking::blocking;
use crate::runtime::select;
use crate::state::lock::wait_for;

const LOCK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// One task's locked store.
pub type Store = dyn SnapshotStore<dyn BlockingGuest>;

/// Where the snapshots of the caller's task are stored.
pub fn dir(context: &Context) -> PathBuf {
    store_of(context.host.state_dir(), &context.identity.name())
}

/// The caller's context for the task whose snapshot it starts from.
pub fn source_of(context: &Context) -> Context {
    context.on_task(context.call.from_task.as_ref().unwrap_or(&context.identity.task))
}

/// The task's list of snapshots, read without a lock.
pub fn catalogue(context: &Context) -> Result<Catalogue> {
    catalogue_in(context, &dir(context))
}

/// As [`catalogue`], for the store in `dir`.
pub fn catalogue_in(context: &Context, dir: &Path) -> Result<Catalogue> {
    if context.host.identify(dir)?.is_none() {
        return Ok(Catalogue::default());
    }
    context.snapshots.catalogue(dir)
}

/// Locks the store in `dir`, or gives `None` if it is in use. A store that is to be changed is created if need be.
pub fn try_lock(context: &Context, dir: &Path, access: Access) -> Result<Option<Arc<Store>>> {
    if access == Access::Change {
        context.host.make_durable_dir(dir)?;
    }
    context.snapshots.try_lock(dir, access)
}

/// Waits for the lock on the task's store.
pub async fn lock(context: &Context, access: Access) -> Result<Arc<Store>> {
    let dir = dir(context);
    let wait = context.host.begin_wait(&dir, LOCK_TIMEOUT);
    wait_for("the task's snapshots", wait, || try_lock(context, &dir, access)).await
}

/// Resolves when a caller that waits for a save or a rollback to end should give up.
pub async fn wait_timeout(context: &Context) -> Error {
    let wait = context.host.begin_wait(&dir(context), LOCK_TIMEOUT);
    let Err(error) = wait_for("the frozen sandbox", wait, || Ok(None::<Infallible>)).await;
    error
}

/// Deletes the files that the catalogue no longer names, and the images of those `candidates` that it does not name.
///
/// What stays, for a failure or because a sandbox runs on it, is the reaper's.
pub async fn sweep(
    context: &Context,
    store: &Arc<Store>,
    candidates: impl IntoIterator<Item = SavedSnapshot>,
) {
    let Ok(catalogue) = store.catalogue() else { return };
    let is_dropped = |saved: &SavedSnapshot| catalogue.in_use().all(|held| held.id != saved.id);
    discard_from_engines(context, candidates.into_iter().filter(is_dropped).collect()).await;
    let store = store.clone();
    if let Err(error) = blocking(move || store.sweep()).await {
        tracing::debug!(%error, "the snapshots were not swept");
    }
}

/// The ids of those snapshots whose images are gone. An engine that does not answer is taken to have them.
pub async fn without_their_images(context: &Context, snapshots: &[SavedSnapshot]) -> Vec<String> {
    let (mut images, mut gone) = (BTreeMap::new(), Vec::new());
    for saved in snapshots {
        let Some(root) = &saved.root else { continue };
        let endpoint = &saved.record.endpoint;
        if !images.contains_key(endpoint) {
            images.insert(endpoint, images_on_engine_of(context, saved).await);
        }
        if images[endpoint].as_ref().is_some_and(|images| !images.contains(&root.image)) {
            gone.push(saved.id.clone());
        }
    }
    gone
}

/// The images of all the owner's snapshots on the engine that `saved` was taken on.
async fn images_on_engine_of(context: &Context, saved: &SavedSnapshot) -> Option<Vec<String>> {
    let engine = select::recorded_engine(context, &saved.record).await.ok()?;
    engine.roots()?.saved(&context.identity.owner_selector()).await.ok()
}

/// Removes what the engines have of these snapshots: the newest first, since its image may be built on an older one.
pub async fn discard_from_engines(context: &Context, dropped: Vec<SavedSnapshot>) {
    for saved in dropped.iter().rev() {
        if let Err(error) = discard_from_engine(context, saved).await {
            tracing::debug!(%error, "a snapshot's image or unpacked copy is left to the reaper");
        }
    }
}

async fn discard_from_engine(context: &Context, saved: &SavedSnapshot) -> Result<()> {
    let runtime = Some(saved.record.metadata.runtime);
    if saved.root.is_none() && !context.runtime_is(runtime, |traits| traits.has_no_daemon) {
        return Ok(());
    }
    let engine = select::recorded_engine(context, &saved.record).await?;
    if let (Some(root), Some(roots)) = (&saved.root, engine.roots()) {
        roots.discard(&root.image).await?;
    }
    if let Some(overlays) = engine.overlays() {
        overlays.discard(&saved.id).await?;
    }
    Ok(())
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
    let dir = store_of(context.host.state_dir(), task);
    let mut _unchanging = None;
    if context.host.identify(&dir)?.is_some() {
        // Whoever is changing it may be about to name this image.
        _unchanging = try_lock(context, &dir, Access::Read)?;
        if _unchanging.is_none()
            || catalogue_in(context, &dir)?.in_use().any(|saved| saved.id == id)
        {
            return Ok(false);
        }
    }
    Ok(dry_run || roots.discard(image).await?)
}
