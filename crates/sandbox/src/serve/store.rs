//! The server's documents, on the cluster if that is the runtime, and otherwise in the state directory.

use std::sync::Arc;

use sandbox_domain::ports::{Collections, Engine};
use sandbox_domain::serve::{Document, is_an_id};
use sandbox_domain::{Error, ErrorKind, Result};

use crate::host::LocalHost;

/// How often a change is tried while other servers change the same document.
const MAX_ATTEMPTS: usize = 50;

pub struct Store {
    pub engine: Arc<dyn Engine>,
    pub host: LocalHost,
    /// Keeps the documents of one profile and label namespace apart from another's.
    pub scope: String,
    /// Whoever reads a whole collection holds this, so that many listings at once take the memory of one.
    pub reading_all: tokio::sync::Mutex<()>,
}

impl Store {
    /// Whether servers on other machines may use it too.
    pub fn is_shared(&self) -> bool {
        self.engine.collections().is_some()
    }

    fn place<D: Document>(&self) -> (&dyn Collections, String) {
        (self.engine.collections().unwrap_or(&self.host), format!("{}-{}", D::KIND, self.scope))
    }

    pub async fn get<D: Document>(&self, id: &str) -> Result<Option<D>> {
        if !is_an_id(id) {
            return Ok(None);
        }
        let (place, collection) = self.place::<D>();
        place.read(&collection, id).await?.map(|bytes| D::decode(id, &bytes)).transpose()
    }

    pub async fn ids<D: Document>(&self) -> Result<Vec<String>> {
        let (place, collection) = self.place::<D>();
        place.names(&collection).await
    }

    /// Every document that can be read. One that cannot is left alone, and fails only the calls that name it.
    pub async fn all<D: Document>(&self) -> Result<Vec<D>> {
        let (place, collection) = self.place::<D>();
        let _turn = self.reading_all.lock().await;
        let read = |(id, bytes): (String, Vec<u8>)| {
            D::decode(&id, &bytes).inspect_err(|error| tracing::debug!(%error, "skipped")).ok()
        };
        Ok(place.read_all(&collection).await?.into_iter().filter_map(read).collect())
    }

    /// Stores a new document. False if its id is taken.
    pub async fn create<D: Document>(&self, id: &str, document: &D) -> Result<bool> {
        let (place, collection) = self.place::<D>();
        place.swap(&collection, id, None, Some(&document.encode())).await
    }

    /// Lets `edit` change, make or delete a document, and again if another caller's change came between.
    pub async fn change<D: Document, T>(
        &self,
        id: &str,
        edit: impl Fn(&mut Option<D>) -> Result<T>,
    ) -> Result<T> {
        let (place, collection) = self.place::<D>();
        for _ in 0..MAX_ATTEMPTS {
            let old = place.read(&collection, id).await?;
            let mut document = old.as_ref().map(|bytes| D::decode(id, bytes)).transpose()?;
            let outcome = edit(&mut document)?;
            let new = document.map(|document| document.encode());
            if new == old || place.swap(&collection, id, old.as_deref(), new.as_deref()).await? {
                return Ok(outcome);
            }
        }
        Err(Error::new(ErrorKind::Busy, format!("the record {id} keeps changing"), "try again"))
    }
}
