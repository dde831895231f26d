//! The ports through which a Dockerfile becomes an image.

use async_trait::async_trait;

use super::progress::OnProgress;
use crate::Result;
use crate::build::Build;
use crate::build::steps::{CopyStep, ImageDraft, Layer};

pub enum Builder<'a> {
    /// The engine reads the Dockerfile itself.
    Whole(&'a dyn EngineBuilder),
    /// The core carries out each step.
    ByStep(&'a dyn LayerStore),
}

#[async_trait]
pub trait EngineBuilder: Send + Sync {
    /// Builds an image, and gives it these names. It may take as long as its steps do.
    async fn build(&self, build: &Build, names: &[String], progress: OnProgress) -> Result<()>;
}

/// What a `COPY` takes its files from.
#[derive(Clone, Copy)]
pub enum CopyFrom<'a> {
    Context(&'a Build),
    Image(&'a ImageDraft),
}

/// Keeps layers, and remembers which step made each.
#[async_trait]
pub trait LayerStore: Send + Sync {
    /// Until the result is dropped, no layer is deleted. All other calls need that.
    async fn hold(&self) -> Result<Box<dyn Send + Sync>>;

    /// A stored image, to build on. `scratch` is one with no file.
    async fn base(&self, name: &str) -> Result<ImageDraft>;

    /// What the step with this key made, if that is still there. The inner `None` is a step that changed no file.
    fn cached(&self, key: &str) -> Result<Option<Option<Layer>>>;

    fn remember(&self, key: &str, layer: Option<&Layer>) -> Result<()>;

    /// A digest of the names, modes and contents that `copy` takes from the context.
    async fn digest(&self, build: &Build, copy: &CopyStep) -> Result<String>;

    /// Makes the layer of a `COPY` over `below`. From a context, it also gives the digest of what it did copy.
    async fn copy(
        &self,
        below: &ImageDraft,
        from: CopyFrom<'_>,
        copy: &CopyStep,
    ) -> Result<(Option<Layer>, String)>;

    /// Ends a sandbox, and makes a layer of what it wrote. It cannot start again.
    async fn commit(&self, id: &str) -> Result<Option<Layer>>;

    /// Stores an image under these names, and gives its id. With no name, it lasts only while the store is held or a sandbox has it.
    fn store(&self, image: &ImageDraft, names: &[String]) -> Result<String>;
}
