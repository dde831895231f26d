//! The port for documents that several servers share.

use async_trait::async_trait;

use crate::Result;

/// Collections of small documents. A collection's name and a document's are lower-case letters, digits and dashes.
#[async_trait]
pub trait Collections: Send + Sync {
    async fn read(&self, collection: &str, name: &str) -> Result<Option<Vec<u8>>>;

    async fn names(&self, collection: &str) -> Result<Vec<String>>;

    /// Each document, with its name.
    async fn read_all(&self, collection: &str) -> Result<Vec<(String, Vec<u8>)>>;

    /// Replaces a document in one step, if it still is `old`. `None` is no document. False if it was another.
    async fn swap(
        &self,
        collection: &str,
        name: &str,
        old: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool>;
}
