//! The native runtime's images.

use runtime_native::{Native, StoredImage};
use sandbox_core::Task;
use sandbox_domain::{Error, ErrorKind, Result};

use crate::Manager;

/// The images that the native runtime keeps. An engine's or a cluster's are their own.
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
        let context = self.0.context();
        crate::engines::native(
            context.host.state_dir(),
            &context.call.caller,
            &context.choices.given,
        )
    }

    /// All of them, by name.
    pub async fn list(&self) -> Result<Vec<StoredImage>> {
        self.native().puller.store.list()
    }

    /// Gets an image for the `platform` setting, or a newer one of that name. Gives it under each of its names.
    ///
    /// It comes from a local engine if that has it, and else from its registry. A name that starts with `/` or `./` is an archive's.
    pub async fn pull(&self, name: &str) -> Result<Vec<StoredImage>> {
        let (context, mut puller) = (self.0.context(), self.native().reach(true).await?.puller);
        puller.takes_names = true;
        let names = puller
            .pull(name, context.choices.given.platform.as_ref(), context.call.progress.clone())
            .await?;
        let ids =
            names.iter().map(|name| Ok(puller.store.find(name)?.id)).collect::<Result<Vec<_>>>()?;
        Ok(puller.store.list()?.into_iter().filter(|image| ids.contains(&image.id)).collect())
    }

    /// Takes a name or an id. An image that a sandbox or a snapshot has is a [`Conflict`](ErrorKind::Conflict).
    pub async fn remove(&self, name: &str) -> Result<()> {
        let puller = self.native().puller;
        let name = puller.stored_name(name);
        let removed = tokio::task::spawn_blocking(move || puller.store.remove(&name)).await;
        removed
            .unwrap_or_else(|error| Err(Error::new(ErrorKind::Io, error.to_string(), "try again")))
    }
}

impl std::fmt::Debug for Images {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Images").finish_non_exhaustive()
    }
}
