//! A server's documents, as files in the state directory.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::ports::Collections;
use sandbox_fs::{
    AtomicFile, Directory, Durability, FileLock, LockMode, unless_absent, write_atomic,
};

use super::state_dir::{LocalHost, failed};

const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

impl LocalHost {
    /// A directory of the server's own, which is made if need be.
    pub fn serve_dir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.private_dir("serve-1")?.join(name);
        if !dir.exists() {
            let made = fs::create_dir_all(&dir).and_then(|()| sandbox_fs::sync_parents(&dir));
            made.map_err(|error| failed(&dir, error))?;
        }
        Ok(dir)
    }

    /// Does `work` on a collection's directory, on a thread that may block.
    async fn in_collection<T: Send + 'static>(
        &self,
        collection: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let dir = self.serve_dir(collection)?;
        let own = dir.clone();
        let done = tokio::task::spawn_blocking(move || work(&own)).await;
        done.unwrap_or_else(|error| Err(error.into())).map_err(|error| failed(&dir, error))
    }
}

fn file_name(name: &str) -> String {
    format!("{name}.json")
}

fn names_in(dir: &Path) -> io::Result<Vec<String>> {
    let files =
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    Ok(files.iter().filter_map(|file| Some(file.to_str()?.strip_suffix(".json")?.into())).collect())
}

/// Makes a file, unless it is there. It takes no lock, so that many can wait for the disk at once.
fn create(dir: &Path, file: &str, content: &[u8]) -> io::Result<bool> {
    let dir = Directory::locate_trusted(dir)?;
    let mut new = AtomicFile::create(&dir)?;
    io::Write::write_all(&mut new.file, content)?;
    match new.commit_new(file.as_ref(), Durability::Synced) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        committed => committed.map(|()| true),
    }
}

#[async_trait]
impl Collections for LocalHost {
    async fn read(&self, collection: &str, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.serve_dir(collection)?.join(file_name(name));
        unless_absent(fs::read(&path)).map_err(|error| failed(&path, error))
    }

    async fn names(&self, collection: &str) -> Result<Vec<String>> {
        self.in_collection(collection, names_in).await
    }

    async fn read_all(&self, collection: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let read_all = |dir: &Path| {
            let read = |name: String| {
                let bytes = unless_absent(fs::read(dir.join(file_name(&name)))).transpose()?;
                Some(bytes.map(|bytes| (name, bytes)))
            };
            names_in(dir)?.into_iter().filter_map(read).collect()
        };
        self.in_collection(collection, read_all).await
    }

    async fn swap(
        &self,
        collection: &str,
        name: &str,
        old: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool> {
        let (file, old, new) = (file_name(name), old.map(Vec::from), new.map(Vec::from));
        let swap = move |dir: &Path| {
            if let (None, Some(new)) = (&old, &new) {
                return create(dir, &file, new);
            }
            let path = dir.join(file);
            let Some(mut stored) = unless_absent(fs::File::open(&path))? else { return Ok(false) };
            let _lock = FileLock::acquire_open(&stored, LockMode::Exclusive, LOCK_TIMEOUT)?;
            let mut content = Vec::new();
            io::Read::read_to_end(&mut stored, &mut content)?;
            if !sandbox_fs::is_at(&stored, &path)? || Some(content) != old {
                return Ok(false);
            }
            match new {
                Some(new) => write_atomic(&path, &new, Durability::Synced).map(|()| true),
                None => fs::remove_file(&path).map(|()| true),
            }
        };
        self.in_collection(collection, swap).await
    }
}
