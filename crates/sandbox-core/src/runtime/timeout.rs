//! A timeout and a log entry for every call to an engine.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use sandbox_domain::compose::topology::Membership;
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{
    Addresses, Builder, Collections, Engine, GuestFiles, ImageCopy, Images, Member, Networks,
    OnProgress, Overlays, Processes, Records, Roots, StartOptions, Stream, Volumes,
};
use sandbox_domain::runtime::capabilities::{
    Capabilities, EngineAddress, ImageFacts, RawFlags, RuntimeTraits,
};
use sandbox_domain::runtime::hardware::Platform;
use sandbox_domain::runtime::image_contents::ImageContents;
use sandbox_domain::runtime::instance::{
    Created, Diagnosis, HostMount, Instance, OrphanedVolume, Started,
};
use sandbox_domain::snapshot::origin::SavedRoot;
use sandbox_domain::snapshot::root::RootStorage;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout};

/// For a call that only reads.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// For a call that changes something. A stop's grace period is part of it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// A last resort for `start`, which has deadlines of its own but may include a cluster's pull.
const START_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// For saving a root, during which an engine says nothing, however large the root is.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// An engine whose calls are logged, and fail if they take too long.
pub struct TimedEngine(pub Arc<dyn Engine>);

/// Makes one call to the engine, and fails it after `limit`.
async fn within<T>(
    limit: Duration,
    what: &str,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let timed_out = |_| {
        let message = format!("the engine did not answer `{what}` in {} s", limit.as_secs());
        let hint = "check its load and its log, and try again";
        Err(Error::new(ErrorKind::EngineUnavailable, message, hint))
    };
    timed(what, timeout(limit, call).map(|answer| answer.unwrap_or_else(timed_out))).await
}

/// Logs a call to the engine when it begins, and when it ends with its time and result.
pub fn timed<T>(
    call: &str,
    work: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    let started = Instant::now();
    tracing::debug!(call, "engine call");
    work.inspect(move |result| {
        let ms = started.elapsed().as_millis();
        match result {
            Ok(_) => tracing::debug!(call, ms, "engine answered"),
            Err(error) => tracing::debug!(call, ms, error = ?error.kind(), "engine failed"),
        }
    })
}

/// Unwraps an optional part of the engine. Its calls are only reached through the accessor that has found it.
fn part<T>(part: Option<T>) -> Result<T> {
    part.ok_or_else(|| Error::unsupported("the runtime cannot do that", "choose another runtime"))
}

impl TimedEngine {
    fn start_timeout(&self) -> Duration {
        if self.traits().inspects_images { WRITE_TIMEOUT } else { START_TIMEOUT }
    }
}

#[async_trait]
impl Engine for TimedEngine {
    fn traits(&self) -> RuntimeTraits {
        self.0.traits()
    }

    fn address(&self) -> EngineAddress {
        self.0.address()
    }

    async fn probe(&self) -> Result<Capabilities> {
        within(READ_TIMEOUT, "probe", self.0.probe()).await
    }

    fn read_flags(&self, flags: &[String]) -> RawFlags {
        self.0.read_flags(flags)
    }

    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        within(2 * WRITE_TIMEOUT, "create", self.0.create(plan, guest)).await
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        within(READ_TIMEOUT, "list", self.0.list(labels)).await
    }

    async fn list_named(&self, labels: &Labels, names: &[String]) -> Result<Vec<Instance>> {
        within(READ_TIMEOUT, "list", self.0.list_named(labels, names)).await
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        within(READ_TIMEOUT, "inspect", self.0.inspect(id)).await
    }

    async fn host_mounts(&self, id: &str) -> Result<Vec<HostMount>> {
        within(READ_TIMEOUT, "inspect", self.0.host_mounts(id)).await
    }

    async fn start(&self, instance: &Instance, options: &StartOptions) -> Result<Started> {
        within(self.start_timeout(), "start", self.0.start(instance, options)).await
    }

    async fn promote(&self, id: &str, name: &str, options: &StartOptions) -> Result<Started> {
        within(self.start_timeout(), "rename", self.0.promote(id, name, options)).await
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        within(READ_TIMEOUT, "connect", self.0.connect(id)).await
    }

    async fn diagnose(&self, id: &str) -> Diagnosis {
        within(READ_TIMEOUT / 2, "diagnose", async { Ok(self.0.diagnose(id).await) })
            .await
            .unwrap_or_default()
    }

    async fn stop(&self, id: &str) -> Result<()> {
        within(WRITE_TIMEOUT, "stop", self.0.stop(id)).await
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        within(WRITE_TIMEOUT, "remove", self.0.remove(id, force)).await
    }

    fn images(&self) -> Option<&dyn Images> {
        self.0.images().and(Some(self))
    }

    fn roots(&self) -> Option<&dyn Roots> {
        self.0.roots().and(Some(self))
    }

    fn volumes(&self) -> Option<&dyn Volumes> {
        self.0.volumes().and(Some(self))
    }

    fn records(&self) -> Option<&dyn Records> {
        self.0.records().and(Some(self))
    }

    fn collections(&self) -> Option<&dyn Collections> {
        self.0.collections().and(Some(self))
    }

    fn networks(&self) -> Option<&dyn Networks> {
        self.0.networks().and(Some(self))
    }

    /// Not timed, since a step takes as long as it takes.
    fn builder(&self) -> Option<Builder<'_>> {
        self.0.builder()
    }

    /// Not timed, since these calls wait on no daemon and have deadlines of their own.
    fn processes(&self) -> Option<&dyn Processes> {
        self.0.processes()
    }

    fn overlays(&self) -> Option<&dyn Overlays> {
        self.0.overlays()
    }
}

#[async_trait]
impl Images for TimedEngine {
    async fn describe(&self, name: &str) -> Result<ImageFacts> {
        within(READ_TIMEOUT, "image", part(self.0.images())?.describe(name)).await
    }

    async fn pull(
        &self,
        name: &str,
        platform: Option<&Platform>,
        progress: OnProgress,
    ) -> Result<()> {
        timed("pull", part(self.0.images())?.pull(name, platform, progress)).await
    }

    async fn survey_image(&self, helper: &Plan, image: &ImageFacts) -> Result<ImageContents> {
        within(2 * WRITE_TIMEOUT, "read image", part(self.0.images())?.survey_image(helper, image))
            .await
    }

    async fn copy(&self, copy: &ImageCopy<'_>, progress: OnProgress) -> Result<()> {
        timed("copy image files", part(self.0.images())?.copy(copy, progress)).await
    }
}

#[async_trait]
impl Networks for TimedEngine {
    async fn create(&self, network: &Membership, labels: &Labels) -> Result<()> {
        within(WRITE_TIMEOUT, "network create", part(self.0.networks())?.create(network, labels))
            .await
    }

    async fn join(&self, members: &[Member]) -> Result<Vec<Addresses>> {
        within(2 * WRITE_TIMEOUT, "network connect", part(self.0.networks())?.join(members)).await
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<(String, Labels)>> {
        within(READ_TIMEOUT, "network ls", part(self.0.networks())?.list(labels)).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        within(WRITE_TIMEOUT, "network rm", part(self.0.networks())?.remove(name)).await
    }
}

#[async_trait]
impl Roots for TimedEngine {
    async fn image_of(&self, id: &str) -> Result<String> {
        within(READ_TIMEOUT, "inspect", part(self.0.roots())?.image_of(id)).await
    }

    async fn size(&self, id: &str) -> Result<Option<u64>> {
        within(READ_TIMEOUT, "inspect", part(self.0.roots())?.size(id)).await
    }

    async fn shows(&self, id: &str, path: &str) -> Result<bool> {
        within(WRITE_TIMEOUT, "cp", part(self.0.roots())?.shows(id, path)).await
    }

    async fn storing(&self, id: &str) -> Result<RootStorage> {
        within(READ_TIMEOUT, "inspect", part(self.0.roots())?.storing(id)).await
    }

    async fn save(
        &self,
        id: &str,
        root: &SavedRoot,
        how: RootStorage,
        scratch: &Path,
    ) -> Result<()> {
        within(COMMIT_TIMEOUT, "commit", part(self.0.roots())?.save(id, root, how, scratch)).await
    }

    async fn saved(&self, labels: &Labels) -> Result<Vec<String>> {
        within(READ_TIMEOUT, "list images", part(self.0.roots())?.saved(labels)).await
    }

    async fn discard(&self, image: &str) -> Result<bool> {
        within(2 * WRITE_TIMEOUT, "remove image", part(self.0.roots())?.discard(image)).await
    }
}

#[async_trait]
impl Volumes for TimedEngine {
    async fn exists(&self, volume: &MountSource) -> Result<bool> {
        within(READ_TIMEOUT, "inspect volume", part(self.0.volumes())?.exists(volume)).await
    }

    async fn create(&self, name: &str, labels: &Labels) -> Result<()> {
        within(WRITE_TIMEOUT, "volume create", part(self.0.volumes())?.create(name, labels)).await
    }

    async fn purge(&self, task: &str) -> Result<()> {
        within(2 * WRITE_TIMEOUT, "purge", part(self.0.volumes())?.purge(task)).await
    }

    async fn orphans(&self, labels: &Labels) -> Result<Vec<OrphanedVolume>> {
        within(READ_TIMEOUT, "list volumes", part(self.0.volumes())?.orphans(labels)).await
    }

    async fn remove_orphan(&self, name: &str) -> Result<bool> {
        within(WRITE_TIMEOUT, "remove volume", part(self.0.volumes())?.remove_orphan(name)).await
    }
}

#[async_trait]
impl Collections for TimedEngine {
    async fn read(&self, collection: &str, name: &str) -> Result<Option<Vec<u8>>> {
        within(READ_TIMEOUT, "read document", part(self.0.collections())?.read(collection, name))
            .await
    }

    async fn names(&self, collection: &str) -> Result<Vec<String>> {
        within(READ_TIMEOUT, "list documents", part(self.0.collections())?.names(collection)).await
    }

    async fn read_all(&self, collection: &str) -> Result<Vec<(String, Vec<u8>)>> {
        within(READ_TIMEOUT, "read documents", part(self.0.collections())?.read_all(collection))
            .await
    }

    async fn swap(
        &self,
        collection: &str,
        name: &str,
        old: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool> {
        let swap = part(self.0.collections())?.swap(collection, name, old, new);
        within(READ_TIMEOUT, "save document", swap).await
    }
}

#[async_trait]
impl Records for TimedEngine {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        within(READ_TIMEOUT, "load record", part(self.0.records())?.load(name)).await
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        within(READ_TIMEOUT, "save record", part(self.0.records())?.save(name, record)).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        within(READ_TIMEOUT, "delete record", part(self.0.records())?.delete(name)).await
    }
}
