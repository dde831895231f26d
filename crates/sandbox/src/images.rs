//! The native runtime's images.

use runtime_native::{Native, StoredImage};
use sandbox_core::{Context, Task};
use sandbox_domain::{Error, ErrorKind, Result};

use crate::Manager;

/// A handle to the native runtime's image store. It does not manage an engine's or a cluster's images.
#[derive(Clone)]
pub struct Images(Task);

impl Manager {
    /// The images that the native runtime keeps.
    #[doc(hidden)]
    pub fn images(&self) -> Images {
        Images(self.task.clone())
    }
}

impl Images {
    fn native(&self) -> Native {
        let Context { host, call, choices, .. } = self.0.context();
        crate::engines::native(host.state_dir(), &call.caller, &choices.given)
    }

    /// Lists the images, by name.
    pub async fn list(&self) -> Result<Vec<StoredImage>> {
        self.native().puller.store.list()
    }

    /// Fetches or updates the image `name`, for the `platform` setting. Returns one entry for each name that it stored.
    ///
    /// It comes from a local engine if that has it, and else from its registry. A name that starts with `/` or `./` is the path of an archive.
    pub async fn pull(&self, name: &str) -> Result<Vec<StoredImage>> {
        let mut puller = self.native().reach(true).await?.puller;
        puller.takes_names = true;
        let names = puller.pull(name, self.0.context().call.progress.clone()).await?;
        let is_new =
            |image: &StoredImage| image.name.as_ref().is_some_and(|name| names.contains(name));
        Ok(puller.store.list()?.into_iter().filter(is_new).collect())
    }

    /// Removes an image by its name, or the start of its id. One that a sandbox or a snapshot has is a [`Conflict`](ErrorKind::Conflict).
    pub async fn remove(&self, name: &str) -> Result<()> {
        let puller = self.native().puller;
        let (stored, typed) = (puller.stored_name(name), name.to_owned());
        let removed =
            tokio::task::spawn_blocking(move || puller.store.remove(&stored, &typed)).await;
        removed
            .unwrap_or_else(|error| Err(Error::new(ErrorKind::Io, error.to_string(), "try again")))
    }
}

impl std::fmt::Debug for Images {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Images").finish_non_exhaustive()
    }
}
