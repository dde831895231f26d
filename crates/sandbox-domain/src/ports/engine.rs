//! The ports of a runtime: an engine, and its optional parts.

use std::borrow::Cow;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures_io::{AsyncRead, AsyncWrite};

use super::builder::Builder;
use super::collections::Collections;
use super::networks::Networks;
use super::progress::OnProgress;
use crate::mounts::mount::{Mount, MountSource};
use crate::plan::Plan;
use crate::runtime::capabilities::{
    Capabilities, EngineAddress, ImageFacts, RawFlags, RuntimeTraits,
};
use crate::runtime::hardware::Platform;
use crate::runtime::image_contents::{ImageContents, Seed};
use crate::runtime::instance::{Created, Diagnosis, HostMount, Instance, OrphanedVolume, Started};
use crate::runtime::rlimits::ResourceLimit;
use crate::settings::{Given, Runtime};
use crate::snapshot::origin::SavedRoot;
use crate::snapshot::overlay::Unpacking;
use crate::snapshot::root::RootStorage;
use crate::state::identity::Labels;
use crate::{Error, Result};

pub trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

/// A byte stream in both directions, as to a guest.
pub type Stream = Pin<Box<dyn Duplex>>;

/// What goes into the guest's directory.
pub struct GuestFiles {
    pub program: Cow<'static, [u8]>,
    /// The text of the boot file.
    pub boot: String,
}

/// What a start needs beside the sandbox.
#[derive(Default)]
pub struct StartOptions {
    /// The current guest, which replaces that of a stopped sandbox. It is empty when a paused one is resumed.
    pub guest: Cow<'static, [u8]>,
    /// The targets of the mounts to leave out, for a runtime that makes its mounts itself.
    pub without: Vec<String>,
}

/// Makes sandboxes and opens streams to them. It decides nothing.
///
/// An id names one incarnation: a call with the id of a sandbox that has been replaced must not
/// touch the replacement. The caller puts a deadline on every call but a pull and a copy.
#[async_trait]
pub trait Engine: Send + Sync {
    fn traits(&self) -> RuntimeTraits;

    /// Where this engine is, for a task's record.
    fn address(&self) -> EngineAddress;

    /// Asks the engine what it can do on its machine.
    async fn probe(&self) -> Result<Capabilities>;

    /// What `extra_args` does, for a runtime that takes them.
    fn read_flags(&self, _flags: &[String]) -> RawFlags {
        RawFlags::default()
    }

    /// Creates a sandbox, and does not start it. Of several calls with one plan's name, only one creates.
    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created>;

    /// Lists the sandboxes with these labels. An answer that cannot be read is an error, never an empty list.
    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>>;

    /// As `list`, but it may leave out all that has none of these names.
    async fn list_named(&self, labels: &Labels, _names: &[String]) -> Result<Vec<Instance>> {
        self.list(labels).await
    }

    /// One sandbox with all its times. `None` if it is gone.
    async fn inspect(&self, id: &str) -> Result<Option<Instance>>;

    /// The host's paths that a sandbox mounts, for one whose metadata is too old to say.
    async fn host_mounts(&self, _id: &str) -> Result<Vec<HostMount>> {
        Ok(Vec::new())
    }

    /// Starts or resumes a sandbox, unless it runs.
    async fn start(&self, instance: &Instance, options: &StartOptions) -> Result<Started>;

    /// Gives a sandbox that runs on trial its final name, which is free by now.
    async fn promote(&self, id: &str, name: &str, options: &StartOptions) -> Result<Started>;

    /// Opens a stream to a running sandbox's guest.
    async fn connect(&self, id: &str) -> Result<Stream>;

    /// Why a sandbox may not have answered. It may be slow, and it never fails.
    async fn diagnose(&self, id: &str) -> Diagnosis;

    /// Stops a sandbox, unless it is stopped or gone. Its processes get 10 s at most.
    async fn stop(&self, id: &str) -> Result<()>;

    /// Removes a sandbox and its anonymous volumes, unless it is gone. Without `force`, one that runs is left, and the answer is false.
    async fn remove(&self, id: &str, force: bool) -> Result<bool>;

    fn images(&self) -> Option<&dyn Images> {
        None
    }

    fn roots(&self) -> Option<&dyn Roots> {
        None
    }

    fn volumes(&self) -> Option<&dyn Volumes> {
        None
    }

    fn networks(&self) -> Option<&dyn Networks> {
        None
    }

    /// How it gets an image from a Dockerfile.
    fn builder(&self) -> Option<Builder<'_>> {
        None
    }

    /// Where records belong if not on the host.
    fn records(&self) -> Option<&dyn Records> {
        None
    }

    /// Where a server's documents belong if not on the host.
    fn collections(&self) -> Option<&dyn Collections> {
        None
    }

    fn processes(&self) -> Option<&dyn Processes> {
        None
    }

    fn overlays(&self) -> Option<&dyn Overlays> {
        None
    }
}

/// The part of an engine that keeps images, and can say what is in one.
#[async_trait]
pub trait Images: Send + Sync {
    /// Reads an image's configuration. One that is not there is `ImageUnavailable`.
    async fn describe(&self, name: &str) -> Result<ImageFacts>;

    /// Pulls an image. It may take as long as it makes progress.
    async fn pull(
        &self,
        name: &str,
        platform: Option<&Platform>,
        progress: OnProgress,
    ) -> Result<()>;

    /// Reads what an image has in the directories that a sandbox covers. `helper` is a container to make for that, and to remove again.
    async fn survey_image(&self, helper: &Plan, image: &ImageFacts) -> Result<ImageContents>;

    /// Copies an image's directories for a new sandbox. It may take as long as it makes progress. A copy that fails may be partly there.
    async fn copy(&self, copy: &ImageCopy<'_>, progress: OnProgress) -> Result<()>;
}

/// The part of an engine that can keep a sandbox's root as an image.
#[async_trait]
pub trait Roots: Send + Sync {
    /// The id of the image that the sandbox was made from.
    async fn image_of(&self, id: &str) -> Result<String>;

    /// The bytes that the sandbox has written to its root, if that can be measured.
    async fn size(&self, id: &str) -> Result<Option<u64>>;

    /// Whether the engine sees what the sandbox has at `path`. An OCI runtime may keep its writes to itself.
    async fn shows(&self, id: &str, path: &str) -> Result<bool>;

    /// How the sandbox's root is to be stored.
    async fn storing(&self, id: &str) -> Result<RootStorage>;

    /// Makes the image of `root`, which has the sandbox's labels and keeps its base from being pruned.
    ///
    /// Nothing is paused for it. `scratch` is a directory for temporary files, which may be as large as the root.
    async fn save(
        &self,
        id: &str,
        root: &SavedRoot,
        how: RootStorage,
        scratch: &Path,
    ) -> Result<()>;

    /// The names of the images with these labels.
    async fn saved(&self, labels: &Labels) -> Result<Vec<String>>;

    /// Removes a saved image. False if it is gone already, or a sandbox has it.
    async fn discard(&self, image: &str) -> Result<bool>;
}

/// Directories of an image's, on their way to a new sandbox.
pub struct ImageCopy<'a> {
    pub seeds: &'a [Seed],
    /// A helper container to read them from. It takes the place of any of its name.
    pub source: Plan,
    pub destination: CopyDestination<'a>,
}

/// Where an image's directories are copied to.
pub enum CopyDestination<'a> {
    /// A helper container like the source, which has each durable directory at [`seed_target`](crate::mounts::directories::seed_target).
    Durable(Box<Plan>),
    /// The root of the sandbox with this id and these mounts. It has not been started yet.
    Root(&'a str, &'a [Mount]),
}

/// The part of an engine that keeps volumes.
#[async_trait]
pub trait Volumes: Send + Sync {
    /// Whether the named or durable volume is there.
    async fn exists(&self, volume: &MountSource) -> Result<bool>;

    /// Makes a volume for a task's services, unless it is there. The first sandbox to mount it fills it from its image.
    async fn create(&self, name: &str, _labels: &Labels) -> Result<()> {
        Err(Error::unsupported(
            format!("the runtime cannot make the volume {name}"),
            "choose another runtime",
        ))
    }

    /// Deletes the durable volumes of the task whose long-lived sandbox has this name.
    async fn purge(&self, task: &str) -> Result<()>;

    /// The volumes with these labels that no sandbox uses.
    async fn orphans(&self, _labels: &Labels) -> Result<Vec<OrphanedVolume>> {
        Ok(Vec::new())
    }

    /// Removes one of those. False if it is gone already, or has come into use.
    async fn remove_orphan(&self, _name: &str) -> Result<bool> {
        Ok(false)
    }
}

/// The part of an engine whose sandboxes are processes of the host's, which no daemon looks after.
#[async_trait]
pub trait Processes: Send + Sync {
    /// Clears away what is left of a sandbox of this name that can no longer be listed. True if there was one.
    async fn remove_unlisted(&self, _name: &str) -> Result<bool> {
        Ok(false)
    }

    /// Looks everywhere for such leftovers, and clears away those that nobody can reach any more.
    async fn sweep(&self) -> Result<()> {
        Ok(())
    }

    /// Gives a running sandbox an interface for its gate, unless it has one. Without it, the gate takes ports of the loopback.
    async fn add_gate_interface(&self, _id: &str) -> Result<()> {
        Ok(())
    }

    /// The resource limits of a running sandbox, each beside this process's.
    fn resource_limits(&self, id: &str) -> Vec<ResourceLimit>;
}

/// The part of an engine that keeps snapshots unpacked, for private sandboxes to have beneath an overlay. Each goes by its snapshot's id.
#[async_trait]
pub trait Overlays: Send + Sync {
    async fn unpacking(&self, snapshot: &str) -> Result<Unpacking>;

    /// Takes the overlay's directories from the stopped helper with this id, and keeps them as the unpacked snapshot.
    async fn keep(&self, helper: &str, snapshot: &str) -> Result<()>;

    /// Whether nothing has changed in `dir`, which is an overlay in the sandbox with this id.
    fn is_untouched(&self, id: &str, dir: &str) -> Result<bool>;

    /// The snapshots that are unpacked.
    fn unpacked(&self) -> Result<Vec<String>>;

    /// Deletes an unpacked snapshot, at once or with the last sandbox that has it.
    async fn discard(&self, snapshot: &str) -> Result<()>;
}

/// Finds the engine of a runtime.
#[async_trait]
pub trait Engines: Send + Sync {
    /// The runtimes of this build, the preferred ones first.
    fn runtimes(&self) -> Vec<RuntimeTraits>;

    /// Finds an engine that answers. `endpoint` is where the task's sandbox was last seen.
    async fn reach(
        &self,
        runtime: Runtime,
        settings: &Given,
        endpoint: Option<&str>,
    ) -> Result<Arc<dyn Engine>>;

    /// The runtimes in which a sandbox of this user's could be, with no record to say so.
    fn present(&self, settings: &Given) -> Vec<Runtime>;
    /// Whether an engine is installed on this machine, or the caller names one.
    fn has_engine(&self, _settings: &Given) -> bool {
        true
    }
}

/// Small documents by name, each replaced in one step.
#[async_trait]
pub trait Records: Send + Sync {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>>;
    async fn save(&self, name: &str, record: &[u8]) -> Result<()>;
    async fn delete(&self, name: &str) -> Result<()>;
}
