//! Listing and reading the files of a sandbox's directory, by the guest's scan and read. All that it says is hostile.

use std::fs::File;
use std::io::{self, BufWriter, Read};

use sandbox_domain::working_copy::{InnerPath, VersionKind};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::copy_and_digest;
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_protocol::snapshots::{
    self, Action, ContentReply, Digest, Entry, Node, ReadReply, ReadRequest, TreePath,
    WantedContent,
};
use serde::de::DeserializeOwned;

use crate::baseline::StoredFile;
use crate::host_path::failed;
use crate::sandbox_dir::{SandboxDir, bad_reply};

/// About ten million paths.
const MAX_SCAN_SIZE: u64 = 1 << 30;

/// A file or a link, as the guest listed it.
pub struct ListedFile {
    pub kind: VersionKind,
    pub size: u64,
    pub target: Option<Vec<u8>>,
}

/// What a scan says of a path.
pub enum Listed {
    File(ListedFile),
    /// A directory that was not looked into, with the error to give if anything in it matters.
    Unreadable(Error),
}

/// What has become of a file that was asked for.
pub enum Fetched {
    Same,
    /// It was deleted after the scan.
    Gone,
    /// Its content is at this offset in the file of fetched contents.
    Content {
        offset: u64,
        size: u64,
        digest: String,
    },
}

/// Gives `each` every file, link and unreadable directory at any depth, except those in a `.git`.
pub fn scan(
    dir: &SandboxDir<'_>,
    mut each: impl FnMut(InnerPath, Listed) -> Result<()>,
) -> Result<()> {
    let mut entries =
        dir.begin_on_tree(Action::ScanForDiff).map_err(bad_reply)?.take(MAX_SCAN_SIZE);
    while let Some(Entry { place, node, mode, .. }) =
        snapshots::read(&mut entries).map_err(bad_reply)?
    {
        let file = |kind, size, target| Listed::File(ListedFile { kind, size, target });
        let listed = match node {
            Node::File { size, .. } => file(VersionKind::of_file(mode), size, None),
            Node::Link(target) => file(VersionKind::Link, 0, Some(target)),
            Node::Directory => {
                let reason: String = next(&mut entries).map_err(bad_reply)?;
                Listed::Unreadable(unreadable(&place, &reason))
            }
            Node::Pipe | Node::Other | Node::Mount => continue,
        };
        each(inner(place.path)?, listed)?;
    }
    // A list that was cut short would read as deletions.
    if entries.limit() == 0 {
        return Err(bad_reply(io::ErrorKind::FileTooLarge.into()));
    }
    Ok(())
}

/// Reads these files into one temporary file of at most `max_size` bytes. One that still has the given content is not sent.
pub fn fetch(
    dir: &SandboxDir<'_>,
    files: &[(&InnerPath, Option<&StoredFile>)],
    max_size: u64,
) -> Result<(File, Vec<Fetched>)> {
    let fetch = || {
        let mut answers = dir.begin_on_tree(Action::ReadForDiff)?;
        for (path, stored) in files {
            let place = TreePath { tree: 0, path: path.as_bytes().into() };
            let content = WantedContent::Content { unless: stored.map(digest_of) };
            snapshots::write(&mut answers, &ReadRequest { place, content })?;
        }
        answers.end_input()?;
        let mut spool = Spool { file: BufWriter::new(tempfile::tempfile()?), size: 0, max_size };
        let mut fetched = Vec::new();
        for (_, stored) in files {
            fetched.push(match next::<ReadReply>(&mut answers)?.content {
                ContentReply::Gone => Fetched::Gone,
                ContentReply::Digest(digest) if Some(digest) == stored.map(digest_of) => {
                    Fetched::Same
                }
                ContentReply::Follows(size) => spool.append(&mut answers, size)?,
                _ => return Err(malformed(io::ErrorKind::InvalidData)),
            });
        }
        // A failure of the last file shows only in the guest's reply.
        if !answers.fill_buf()?.is_empty() {
            return Err(malformed(io::ErrorKind::InvalidData));
        }
        Ok((spool.file.into_inner()?, fetched))
    };
    fetch().map_err(|error| failed(&std::env::temp_dir(), error))
}

/// A stored file's digest, as bytes.
fn digest_of(stored: &StoredFile) -> Digest {
    let byte =
        |at: usize| u8::from_str_radix(stored.version.digest.get(2 * at..2 * at + 2)?, 16).ok();
    std::array::from_fn(|at| byte(at).unwrap_or(0))
}

/// The fetched contents, end to end.
struct Spool {
    file: BufWriter<File>,
    size: u64,
    max_size: u64,
}

impl Spool {
    fn append(&mut self, content: impl Read, expected_size: u64) -> io::Result<Fetched> {
        let offset = self.size;
        let (size, digest) = copy_and_digest(
            content.take(expected_size.min(self.max_size - offset)),
            &mut self.file,
        )?;
        self.size += size;
        if self.size == self.max_size || expected_size != size {
            return Err(malformed(io::ErrorKind::UnexpectedEof));
        }
        Ok(Fetched::Content { offset, size, digest })
    }
}

/// The next message, which must be there.
fn next<T: DeserializeOwned>(input: &mut impl io::BufRead) -> io::Result<T> {
    let message = snapshots::read(input).map_err(|error| io::Error::other(bad_reply(error)))?;
    message.ok_or_else(|| malformed(io::ErrorKind::UnexpectedEof))
}

fn malformed(kind: io::ErrorKind) -> io::Error {
    io::Error::other(bad_reply(kind.into()))
}

fn unreadable(dir: &TreePath, reason: &str) -> Error {
    Error::new(
        ErrorKind::PermissionDenied,
        format!("cannot look for changes in {}: {reason}", String::from_utf8_lossy(&dir.path)),
        "make it readable in the sandbox, or name the other paths",
    )
}

fn inner(path: Vec<u8>) -> Result<InnerPath> {
    let start = path[..path.len().min(200)].to_vec();
    InnerPath::new(path).filter(|path| path.names().count() <= MAX_DEPTH).ok_or_else(|| {
        let start = String::from_utf8_lossy(&start);
        Error::new(
            ErrorKind::LimitExceeded,
            format!("the sandbox has a path that is malformed, or over the limit of {MAX_DEPTH} names or 4 KiB: {start}"),
            "delete it in the sandbox",
        )
    })
}
