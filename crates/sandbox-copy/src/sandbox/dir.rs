//! The requests to a guest about one directory of its sandbox's.

use std::io::{self, BufRead, Read, Write};

use sandbox_domain::working_copy::{FileVersion, InnerPath, VersionKind};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::blocking::{BlockingGuest, BlockingRequest};
use sandbox_protocol::copies::{NewFile, ScanHint, ScannedDir, Update};
use sandbox_protocol::snapshots::{
    self, Action, ContentReply, ReadReply, ReadRequest, RewriteStep, TreePath, WantedContent,
};
use sandbox_protocol::{FileAction, Metadata, Request};

use super::tree_writer::TreeWriter;
use crate::contents::Pool;
use crate::errors::{bad_reply, in_temporary_dir};

pub type Guest = dyn BlockingGuest;

const MAX_NAMES_SIZE: u64 = 64 << 20;
/// About twenty million paths.
const MAX_SCAN_SIZE: u64 = 1 << 30;
/// The most content that one call fetches.
pub const MAX_CONTENT: u64 = 4 << 30;

/// A file to fetch: its path, its kind, and a version whose content need not be sent.
pub type WantedFile<'a> = (&'a InnerPath, VersionKind, Option<FileVersion>);

/// A directory in a sandbox, and the guest to ask about it.
pub struct SandboxDir<'a> {
    pub guest: &'a Guest,
    pub dir: &'a str,
}

pub enum Scan {
    /// The guest has begun it.
    Begun(io::Take<Box<dyn BlockingRequest>>),
    InMemory(Vec<ScannedDir>),
}

impl Scan {
    pub fn read(self, mut visit: impl FnMut(ScannedDir) -> Result<()>) -> Result<()> {
        let mut reply = match self {
            Self::Begun(reply) => reply,
            Self::InMemory(dirs) => return dirs.into_iter().try_for_each(visit),
        };
        let mut has_top = false;
        while let Some(dir) = snapshots::read::<ScannedDir>(&mut reply).map_err(bad_reply)? {
            has_top |= dir.path.is_empty();
            visit(dir)?;
        }
        // A list that was cut short would read as deletions.
        if reply.limit() == 0 || !has_top {
            return Err(bad_reply(io::ErrorKind::InvalidData.into()));
        }
        Ok(())
    }
}

impl SandboxDir<'_> {
    /// Begins a file operation on `path`, which is relative to the directory, as the default user.
    fn begin(&self, path: &str, action: FileAction) -> io::Result<Box<dyn BlockingRequest>> {
        let path = if path.is_empty() { self.dir.into() } else { format!("{}/{path}", self.dir) };
        self.guest.begin(Request::File {
            user: None,
            cwd: "/".into(),
            path,
            action,
            privileged: false,
        })
    }

    fn begin_on_tree(&self, action: Action) -> io::Result<Box<dyn BlockingRequest>> {
        self.guest.begin(Request::Trees { trees: vec![self.dir.into()], action })
    }

    /// The names at the directory's top.
    pub fn names(&self) -> Result<Vec<String>> {
        let lines = self.begin("", FileAction::List).map_err(bad_reply)?.take(MAX_NAMES_SIZE);
        let entries = serde_json::Deserializer::from_reader(lines).into_iter::<Metadata>();
        entries.map(|entry| Ok(entry.map_err(|error| bad_reply(error.into()))?.name)).collect()
    }

    /// Removes each of these names with all in it, but for mounts.
    pub fn remove(&self, names: impl IntoIterator<Item = Vec<u8>>) -> Result<()> {
        let remove = || {
            let mut steps = self.begin_on_tree(Action::Rewrite)?;
            for path in names {
                snapshots::write(&mut steps, &RewriteStep::Remove(TreePath { tree: 0, path }))?;
            }
            snapshots::write(&mut steps, &RewriteStep::Ready)?;
            steps.flush()?;
            steps.read_exact(&mut [0])?;
            steps.finish()
        };
        remove().map_err(bad_reply)
    }

    /// Writes the tree that `write` describes into the directory.
    pub fn unpack<T>(
        &self,
        write: impl FnOnce(&mut TreeWriter<Box<dyn BlockingRequest>>) -> Result<T>,
    ) -> Result<T> {
        self.send_tree(false, write)
    }

    /// As [`unpack`](Self::unpack), and quicker, for a tree that is thrown away if this is cut off.
    pub fn unpack_draft<T>(
        &self,
        write: impl FnOnce(&mut TreeWriter<Box<dyn BlockingRequest>>) -> Result<T>,
    ) -> Result<T> {
        self.send_tree(true, write)
    }

    fn send_tree<T>(
        &self,
        is_draft: bool,
        write: impl FnOnce(&mut TreeWriter<Box<dyn BlockingRequest>>) -> Result<T>,
    ) -> Result<T> {
        let request = self.begin("", FileAction::Unpack);
        let mut writer =
            request.and_then(|out| TreeWriter::begin(out, is_draft)).map_err(bad_reply)?;
        let written = write(&mut writer)?;
        writer.end().and_then(|mut request| request.finish()).map_err(bad_reply).map(|()| written)
    }

    /// Has the guest begin to list all but what is in the directories `skipped`, and the files of those whose digests are `known`.
    pub fn begin_scan(
        &self,
        skipped: &[InnerPath],
        known: impl Iterator<Item = u64>,
    ) -> Result<Scan> {
        let begin = || {
            let mut request = self.begin_on_tree(Action::ScanForDiff)?;
            let skipped = skipped.iter().map(|dir| ScanHint::Skip(dir.as_bytes().into()));
            let mut hints = skipped.chain(known.map(ScanHint::Known));
            hints.try_for_each(|hint| snapshots::write(&mut request, &hint))?;
            request.end_input().map(|()| Scan::Begun(request.take(MAX_SCAN_SIZE)))
        };
        begin().map_err(bad_reply)
    }

    pub fn scan(
        &self,
        skipped: &[InnerPath],
        visit: impl FnMut(ScannedDir) -> Result<()>,
    ) -> Result<()> {
        self.begin_scan(skipped, [].into_iter())?.read(visit)
    }

    /// Reads these files into `pool`, and gives their versions. `None` is one that is not there.
    pub fn fetch(&self, files: &[WantedFile<'_>], pool: &Pool) -> Result<Vec<Option<FileVersion>>> {
        let malformed = |kind: io::ErrorKind| io::Error::other(bad_reply(kind.into()));
        let fetch = || {
            let mut answers = self.begin_on_tree(Action::ReadForDiff)?;
            for (path, _, known) in files {
                let place = TreePath { tree: 0, path: path.as_bytes().into() };
                let content = WantedContent::Content { unless: known.map(|known| known.digest) };
                snapshots::write(&mut answers, &ReadRequest { place, content })?;
            }
            answers.end_input()?;
            let (mut fetched, mut left) = (Vec::new(), MAX_CONTENT);
            for &(path, kind, known) in files {
                let answer = snapshots::read::<ReadReply>(&mut answers)
                    .map_err(|it| io::Error::other(bad_reply(it)))?;
                fetched.push(match (answer.map(|answer| answer.content), known) {
                    (Some(ContentReply::Gone), _) => None,
                    (Some(ContentReply::Digest(digest)), Some(known)) if digest == known.digest => {
                        Some(FileVersion { kind, ..known })
                    }
                    (Some(ContentReply::Follows(size)), _) => {
                        left = left
                            .checked_sub(size)
                            .ok_or_else(|| io::Error::other(over_limit("4 GiB", path)))?;
                        let version = pool.add(kind, (&mut answers).take(size))?;
                        Some(
                            (version.size == size)
                                .then_some(version)
                                .ok_or_else(|| malformed(io::ErrorKind::UnexpectedEof))?,
                        )
                    }
                    _ => return Err(malformed(io::ErrorKind::InvalidData)),
                });
            }
            // A failure of the last file shows only in the guest's reply.
            if answers.fill_buf()?.is_empty() {
                Ok(fetched)
            } else {
                Err(malformed(io::ErrorKind::InvalidData))
            }
        };
        if files.is_empty() { Ok(Vec::new()) } else { fetch().map_err(in_temporary_dir) }
    }

    /// Carries out each update, whose new content is its version's.
    pub fn update(&self, updates: &[FileUpdate], pool: &Pool) -> Result<()> {
        let update = || {
            let mut request = self.begin_on_tree(Action::Update)?;
            for FileUpdate { path, replaces, new } in updates {
                let file = |(version, mode): (FileVersion, u32)| NewFile {
                    is_link: version.kind == VersionKind::Link,
                    mode,
                    size: version.size,
                };
                let update = Update {
                    path: path.as_bytes().into(),
                    replaces: *replaces,
                    new: new.map(file),
                };
                snapshots::write(&mut request, &update)?;
                if let Some((version, _)) = new {
                    io::copy(&mut pool.content(version)?, &mut request)?;
                }
            }
            request.finish()
        };
        if updates.is_empty() { Ok(()) } else { update().map_err(bad_reply) }
    }
}

pub struct FileUpdate {
    pub path: InnerPath,
    /// The fingerprint of the file that is there.
    pub replaces: Option<u64>,
    /// The new version and its mode.
    pub new: Option<(FileVersion, u32)>,
}

pub fn over_limit(limit: &str, example: &InnerPath) -> Error {
    Error::new(
        ErrorKind::LimitExceeded,
        format!("the changes are over the limit of {limit}; one is {example}"),
        "name the paths that you want, or add the others to the directory's .gitignore",
    )
}
