//! Asking a guest about a directory of its sandbox's. All that it says is hostile.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_protocol::changes::{Fetched, Listed, Wanted, read_line, write_line};
use sandbox_protocol::talk::{Guest, Talk};
use sandbox_protocol::{FileAction, Request, Text};

use crate::source::failed;

/// About ten million paths.
const MAX_LISTING: u64 = 1 << 30;

pub struct Inside<'a> {
    pub guest: &'a dyn Guest,
    pub dir: &'a str,
}

impl Inside<'_> {
    pub(crate) fn begin(&self, action: FileAction) -> Result<Box<dyn Talk>> {
        let request = Request::File { user: None, cwd: "/".into(), path: self.dir.into(), action };
        self.guest.begin(request).map_err(nonsense)
    }

    /// The names at the directory's top.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut lines = self.begin(FileAction::List)?.take(64 << 20);
        let entries =
            std::iter::from_fn(|| read_line::<sandbox_protocol::Metadata>(&mut lines).transpose());
        entries.map(|entry| Ok(entry.map_err(nonsense)?.name)).collect()
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let inner = Inside { guest: self.guest, dir: &format!("{}/{name}", self.dir) };
        inner.begin(FileAction::Remove { recursive: true })?.finish().map_err(nonsense)
    }

    pub(crate) fn walk(&self, mut each: impl FnMut(Listed) -> Result<()>) -> Result<()> {
        let mut lines = self.begin(FileAction::Walk)?.take(MAX_LISTING);
        while let Some(listed) = read_line(&mut lines).map_err(nonsense)? {
            each(listed)?;
        }
        // A listing that was cut short would read as deletions.
        if lines.limit() == 0 { Err(nonsense(io::ErrorKind::FileTooLarge.into())) } else { Ok(()) }
    }

    /// A file with an answer for each path, which is not sent if it has the digest that is given.
    pub(crate) fn fetch<'p>(
        &self,
        files: impl Iterator<Item = (&'p InnerPath, Option<String>)>,
        most: u64,
    ) -> Result<BufReader<File>> {
        let mut talk = self.begin(FileAction::Fetch)?;
        for (path, unless) in files {
            write_line(&mut talk, &Wanted { path: Text(path.as_bytes().into()), unless })
                .map_err(nonsense)?;
        }
        let mut keep = || {
            talk.end_input()?;
            let mut answers = tempfile::tempfile()?;
            io::copy(&mut (&mut talk).take(most), &mut answers)?;
            answers.rewind().map(|()| BufReader::new(answers))
        };
        keep().map_err(|error| failed(&std::env::temp_dir(), error))
    }
}

pub(crate) fn next_answer(answers: &mut impl BufRead) -> Result<Fetched> {
    read_line(answers)
        .map_err(nonsense)?
        .ok_or_else(|| nonsense(io::ErrorKind::UnexpectedEof.into()))
}

pub(crate) fn inner(path: Text) -> Result<InnerPath> {
    let start = path.0[..path.0.len().min(200)].to_vec();
    InnerPath::new(path.0).filter(|path| path.names().count() <= MAX_DEPTH).ok_or_else(|| {
        let start = String::from_utf8_lossy(&start);
        Error::new(
            ErrorKind::LimitExceeded,
            format!("the sandbox has a path that is malformed, or over the limit of {MAX_DEPTH} names or 4 KiB: {start}"),
            "delete it in the sandbox",
        )
    })
}

pub(crate) fn nonsense(error: io::Error) -> Error {
    Error::carried_by(error, |error| {
        Error::new(
            ErrorKind::EngineUnavailable,
            format!("the guest's account of the changes cannot be read: {error}"),
            "try again; if it persists, {stop} restarts the sandbox",
        )
        .caused_by(error)
    })
}
