//! The runtime's handle, and finding its sandboxes.

use std::path::PathBuf;
use std::sync::Arc;

use sandbox_domain::runtime::hardware::Platform;
use sandbox_domain::runtime::instance::Instance;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_images::Puller;

use crate::guest_file::{BUILT_IN, BuiltInGuest};
use crate::sandbox_dir::{SandboxDir, find_in};
use crate::{probe, unpacker};

/// The native runtime. One directory for each sandbox, below `root`, and the store of images, are all its state.
pub struct Native {
    pub(crate) root: PathBuf,
    pub puller: Puller,
}

impl Native {
    /// Keeps sandboxes in `root` and images in `images`, both closed to other users.
    pub fn new(
        root: PathBuf,
        images: PathBuf,
        platform: Option<Platform>,
        caller: Arc<Caller>,
        guest: BuiltInGuest,
    ) -> Self {
        BUILT_IN.get_or_init(|| guest);
        let store = unpacker::store_at(images);
        Self { root, puller: Puller { store, caller, platform, takes_names: false } }
    }

    /// Gives the runtime, with `prove` only once a trial launch has shown that namespaces work.
    pub async fn reach(self, prove: bool) -> Result<Self> {
        if prove {
            blocking(probe::try_namespaces).await?;
        }
        Ok(self)
    }

    pub(crate) fn find(&self, id: &str) -> Result<Option<SandboxDir>> {
        find_in(&self.root, id)
    }

    pub(crate) fn instance_named(&self, name: &str, labels: &Labels) -> Result<Option<Instance>> {
        let has_labels = |dir: &SandboxDir| {
            labels.iter().all(|(key, value)| dir.description.labels.get(key) == Some(value))
        };
        let dir = SandboxDir::open(&self.root.join(name))?.filter(has_labels);
        dir.map(|dir| dir.instance()).transpose()
    }
}

/// Runs `work` on a thread that may block. What it logs belongs to the caller's span.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let lost = |error| {
        let message = format!("the native runtime failed: {error}");
        Error::new(ErrorKind::EngineUnavailable, message, "try again")
    };
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work)).await.map_err(lost)?
}
