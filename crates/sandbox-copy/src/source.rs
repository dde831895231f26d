//! The user's directory, and what must be known of the host to read it safely.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_domain::settings::caller::Caller;
use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::{Error, ErrorKind, Result};

/// The host's memory of where sandboxes could write.
pub trait Ways {
    /// `path` with no link in it, unless a sandbox could have steered it.
    fn resolve(&self, path: &Path) -> Result<PathBuf>;
    fn could_be_written(&self, path: &Path) -> Result<bool>;
    /// Is told before a sandbox's link is made in `dir`.
    fn note_writable(&self, dir: &Path) -> Result<()>;
}

pub struct Source<'a> {
    /// It is absolute, and has no link in it.
    pub dir: &'a Path,
    /// What is neither copied nor written, such as the settings file.
    pub protected: Vec<InnerPath>,
    pub caller: &'a Caller,
    pub ways: &'a dyn Ways,
}

impl Source<'_> {
    pub(crate) fn path_of(&self, path: &InnerPath) -> PathBuf {
        self.dir.join(as_path(path))
    }

    /// `None` for the directory itself, and for what is outside it.
    pub fn inner(&self, path: &Path) -> Option<InnerPath> {
        InnerPath::new(path.strip_prefix(self.dir).ok()?.as_os_str().as_bytes())
    }
}

pub(crate) fn as_path(path: &InnerPath) -> &Path {
    std::ffi::OsStr::from_bytes(path.as_bytes()).as_ref()
}

pub(crate) fn failed(path: &Path, error: io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
        _ => ErrorKind::InvalidInput,
    };
    let hint = "check the path on the host, and its permissions";
    Error::carried_by(error, |error| {
        Error::new(kind, format!("{}: {error}", path.display()), hint).caused_by(error)
    })
}
