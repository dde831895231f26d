//! Asking a guest about a directory of its sandbox's. All that it says is hostile.

use std::io::{self, Read};

use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::blocking::{BlockingGuest, BlockingRequest};
use sandbox_protocol::snapshots::Action;
use sandbox_protocol::{FileAction, Metadata, Request};

const MAX_NAMES_SIZE: u64 = 64 << 20;

/// A directory in a sandbox, and the guest to ask about it.
pub struct SandboxDir<'a> {
    pub guest: &'a dyn BlockingGuest,
    pub dir: &'a str,
}

impl SandboxDir<'_> {
    /// Begins a file operation on `path`, which is relative to the directory, as the default user.
    pub(crate) fn begin(
        &self,
        path: &str,
        action: FileAction,
    ) -> io::Result<Box<dyn BlockingRequest>> {
        let path = if path.is_empty() { self.dir.into() } else { format!("{}/{path}", self.dir) };
        self.guest.begin(Request::File { user: None, cwd: "/".into(), path, action })
    }

    pub(crate) fn begin_on_tree(&self, action: Action) -> io::Result<Box<dyn BlockingRequest>> {
        self.guest.begin(Request::Trees { trees: vec![self.dir.into()], action })
    }

    /// The names at the directory's top.
    pub fn names(&self) -> Result<Vec<String>> {
        let lines = self.begin("", FileAction::List).map_err(bad_reply)?.take(MAX_NAMES_SIZE);
        let entries = serde_json::Deserializer::from_reader(lines).into_iter::<Metadata>();
        entries.map(|entry| Ok(entry.map_err(|error| bad_reply(error.into()))?.name)).collect()
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let removal = self.begin(name, FileAction::Remove { recursive: true });
        removal.and_then(|mut removal| removal.finish()).map_err(bad_reply)
    }
}

/// The error for a reply that cannot be read, unless it holds an error of ours already.
pub(crate) fn bad_reply(error: io::Error) -> Error {
    Error::carried_by(error, |error| {
        Error::new(
            ErrorKind::EngineUnavailable,
            format!("the guest's list of changes cannot be read: {error}"),
            "try again; if it persists, {stop} restarts the sandbox",
        )
        .caused_by(error)
    })
}
