//! Keeping a container's root as an image, by a commit or by flattening it.
//!
//! A sandbox that starts from a saved root is planned from the user's own image, its base. An engine does not
//! prune the parent of a commit, but a flattened image has no parent. So its base gets a tag of ours, as does
//! that of each later commit, until the saved root is discarded.

use std::path::Path;

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::snapshot::origin::SavedRoot;
use sandbox_domain::snapshot::root::RootStorage;
use serde_json::Value;

use crate::archives::Tar;
use crate::refusals::Answer;
use crate::{Dialect, flatten, refusals, responses};

/// The engine's calls that an adapter must provide for this module.
#[async_trait]
pub trait ImageCalls: Sync {
    async fn inspect_container(&self, id: &str) -> Result<Value>;

    async fn inspect_image(&self, name: &str) -> Result<Value>;

    /// Commits the container as `image`, without pausing it.
    async fn commit(&self, id: &str, image: &str) -> Result<()>;

    /// All the files of the container's root.
    async fn export_root(&self, id: &str) -> Result<Tar>;

    /// Takes an archive as `docker save` writes it.
    async fn load(&self, archive: Tar) -> Result<()>;

    async fn tag(&self, image: &str, name: &str) -> Result<()>;

    /// Removes an image's name.
    async fn remove_image(&self, name: &str) -> Result<Answer>;
}

pub async fn image_of(engine: &dyn ImageCalls, id: &str) -> Result<String> {
    responses::image_of(&engine.inspect_container(id).await?)
}

pub async fn root_storage(
    engine: &dyn ImageCalls,
    dialect: Dialect,
    id: &str,
) -> Result<RootStorage> {
    let (container, image) = inspect_both(engine, id).await?;
    Ok(responses::root_storage(&container, &image, dialect))
}

pub async fn save(
    engine: &dyn ImageCalls,
    id: &str,
    root: &SavedRoot,
    how: RootStorage,
    scratch: &Path,
) -> Result<()> {
    if how == RootStorage::Flatten {
        let (container, image) = inspect_both(engine, id).await?;
        let config = flatten::config(&container, &image);
        let files = engine.export_root(id).await?;
        engine.load(flatten::archive(&root.image, config, files, scratch).await?).await?;
    } else {
        engine.commit(id, &root.image).await?;
    }
    let (saved, base) =
        tokio::try_join!(engine.inspect_image(&root.image), engine.inspect_image(&root.base))?;
    if responses::layers(&saved).starts_with(&responses::layers(&base)) {
        return Ok(());
    }
    engine.tag(&root.base, &tag_of_base(&root.image)).await
}

/// Deletes a saved root. False if it is gone already, or a container has it.
pub async fn discard(engine: &dyn ImageCalls, image: &str) -> Result<bool> {
    let removed = engine.remove_image(image).await?;
    if removed.as_ref().err().is_none_or(|reason| refusals::is_missing_image(reason)) {
        // Most saved roots have no such tag.
        let _ = engine.remove_image(&tag_of_base(image)).await?;
    }
    Ok(removed.is_ok())
}

/// A container, and the image that it was made from.
async fn inspect_both(engine: &dyn ImageCalls, id: &str) -> Result<(Value, Value)> {
    let container = engine.inspect_container(id).await?;
    let image = engine.inspect_image(&responses::image_of(&container)?).await?;
    Ok((container, image))
}

/// The same tag as the saved root's, in a repository beside its own.
fn tag_of_base(image: &str) -> String {
    image.replacen(':', "-base:", 1)
}
