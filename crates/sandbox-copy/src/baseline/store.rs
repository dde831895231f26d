//! The directory in which the host keeps what it knows of one copy.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sandbox_domain::state::versioned;
use sandbox_domain::working_copy::VersionKind;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::{AtomicFile, Directory, Durability, unless_absent};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::contents::{Appender, ContentFile};
use crate::errors::failed;

/// Files that are replaced whole and never changed, so that a snapshot can link to them.
pub struct Store {
    pub dir: PathBuf,
    /// What was written, if it is not to reach `dir`. `None` for a name is a file that was deleted.
    in_memory: Option<HashMap<&'static str, Option<Vec<u8>>>>,
    is_temporary: bool,
}

/// A list in a [`ContentFile`], as postcard encodes it.
#[derive(Debug, Clone, Hash, Serialize, Deserialize)]
pub struct Part {
    offset: u64,
    size: u64,
    digest: String,
}

impl Part {
    pub fn append(appender: &mut Appender<'_>, list: &impl Serialize) -> io::Result<Self> {
        let bytes = postcard::to_stdvec(list).map_err(io::Error::other)?;
        let stored = appender.add(VersionKind::File, &bytes[..])?;
        let digest = sandbox_fs::hex(stored.version.digest);
        Ok(Self { offset: stored.offset, size: stored.version.size, digest })
    }
}

impl Store {
    pub fn at(dir: &Path) -> Self {
        Self { dir: dir.into(), in_memory: None, is_temporary: false }
    }

    /// One that starts as `dir` is, and never changes its documents.
    pub fn borrowed(dir: &Path) -> Self {
        Self { in_memory: Some(HashMap::new()), ..Self::at(dir) }
    }

    /// An empty one that goes with this process.
    pub fn temporary() -> Self {
        Self { is_temporary: true, ..Self::borrowed(&std::env::temp_dir()) }
    }

    pub fn is_lasting(&self) -> bool {
        self.in_memory.is_none()
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self.in_memory.as_ref().and_then(|written| written.get(name)) {
            Some(written) => Ok(written.clone()),
            None if self.is_temporary => Ok(None),
            None => {
                unless_absent(fs::read(self.dir.join(name))).map_err(|error| self.failed(error))
            }
        }
    }

    pub fn write(
        &mut self,
        name: &'static str,
        bytes: Vec<u8>,
        durability: Durability,
    ) -> Result<()> {
        if let Some(written) = &mut self.in_memory {
            written.insert(name, Some(bytes));
            return Ok(());
        }
        let write = || {
            let dir = Directory::locate_trusted(&self.dir)?;
            let mut new = AtomicFile::create_as(&dir, ".new".as_ref(), 0o600)?;
            new.file.write_all(&bytes)?;
            new.commit(name.as_ref(), durability)
        };
        write().map_err(|error| self.failed(error))
    }

    pub fn delete(&mut self, name: &'static str) -> Result<()> {
        if let Some(written) = &mut self.in_memory {
            written.insert(name, None);
            return Ok(());
        }
        unless_absent(fs::remove_file(self.dir.join(name)))
            .map(drop)
            .map_err(|error| self.failed(error))
    }

    /// Reads a JSON document of at most this format.
    pub fn document<T: DeserializeOwned>(&self, name: &str, format: u32) -> Result<Option<T>> {
        let decode = |bytes: Vec<u8>| {
            versioned::decode(format, "the copy's baseline", &bytes)?.ok_or_else(|| self.damaged())
        };
        self.read(name)?.map(decode).transpose()
    }

    /// Opens a file of contents, and makes it if it is not there.
    pub fn contents(&self, name: &str) -> Result<ContentFile> {
        if self.is_temporary {
            return ContentFile::temporary();
        }
        let mut options = File::options();
        let file =
            options.read(true).write(true).create(self.is_lasting()).open(self.dir.join(name));
        Ok(ContentFile(file.map_err(|error| self.failed(error))?.into()))
    }

    /// Appends to `file`, and syncs it, so that a document may then point there.
    pub fn append<T>(
        &self,
        file: &ContentFile,
        add: impl FnOnce(&mut Appender<'_>) -> io::Result<T>,
    ) -> Result<T> {
        let sync =
            |added| if self.is_lasting() { file.0.sync_data().map(|()| added) } else { Ok(added) };
        file.append(add).and_then(sync).map_err(|error| self.failed(error))
    }

    pub fn list<T: DeserializeOwned>(&self, file: &ContentFile, part: &Part) -> Result<T> {
        let length = file.0.metadata().map_err(|error| self.failed(error))?.len();
        if part.offset.saturating_add(part.size) > length {
            return Err(self.damaged());
        }
        let bytes =
            file.part(part.offset, part.size).to_vec().map_err(|error| self.failed(error))?;
        postcard::from_bytes(&bytes).map_err(|_| self.damaged())
    }

    pub fn failed(&self, error: io::Error) -> Error {
        Error::carried_by(error, |error| failed(&self.dir, error).within("the copy's baseline"))
    }

    pub fn damaged(&self) -> Error {
        Error::new(
            ErrorKind::Corrupt,
            format!("the copy's baseline in {} is damaged", self.dir.display()),
            "copy the files that you want out of the sandbox, and then use {purge}",
        )
    }
}
