//! Listing and reading the files of a sandbox's directory, by the guest's scan and read. All that it says is hostile.
//!
//! A guest of version 2 does both as for a snapshot: with its own rights, into `.git`, and not into mounts. Its scan is recognised
//! by the entry for the top. The host then prunes the list itself, and reads each changed file as the default user.

use std::fs::File;
use std::io::{self, BufWriter, Read};

use sandbox_domain::working_copy::{InnerPath, VersionKind};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_protocol::FileAction;
use sandbox_protocol::changes::{copy_and_digest, copy_and_hash};
use sandbox_protocol::snapshots::{
    self, Action, Answer, Ask, Digest, Entry, Node, Place, Question, Told,
};
use serde::de::DeserializeOwned;

use crate::baseline::{Baseline, StoredFile};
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

/// A directory that has been scanned, and whose files can now be fetched.
pub struct Scanned<'a> {
    dir: &'a SandboxDir<'a>,
    is_version_2: bool,
}

/// Gives `each` every file, link and unreadable directory at any depth, except those in a `.git`.
pub fn scan<'a>(
    dir: &'a SandboxDir<'a>,
    mut each: impl FnMut(InnerPath, Listed) -> Result<()>,
) -> Result<Scanned<'a>> {
    // A guest of version 2 would make a directory that is missing.
    drain(dir, ".", FileAction::Stat)?;
    let mut entries =
        dir.begin_on_tree(Action::ScanForDiff).map_err(bad_reply)?.take(MAX_SCAN_SIZE);
    let mut is_version_2 = false;
    let mut pruned: Option<Place> = None;
    while let Some(Entry { place, node, mode, .. }) =
        snapshots::read(&mut entries).map_err(bad_reply)?
    {
        if pruned.as_ref().is_some_and(|pruned| place.is_within(pruned)) {
            continue;
        }
        let file = |kind, size, target| Listed::File(ListedFile { kind, size, target });
        let listed = match node {
            _ if place.path == b".git" || place.path.ends_with(b"/.git") => {
                pruned = Some(place);
                continue;
            }
            Node::File { size, .. } => file(VersionKind::of_file(mode), size, None),
            Node::Link(target) => file(VersionKind::Link, 0, Some(target)),
            Node::Directory if place.path.is_empty() => {
                is_version_2 = true;
                continue;
            }
            Node::Directory if !is_version_2 => {
                let reason: String = next(&mut entries).map_err(bad_reply)?;
                Listed::Unreadable(unreadable(&place, &reason))
            }
            // Only the guest can tell whether the default user may read a directory that is not open to all.
            Node::Directory if mode & 0o555 != 0o555 => {
                let Err(error) =
                    as_text(&place.path).and_then(|path| drain(dir, path, FileAction::List))
                else {
                    continue;
                };
                pruned = Some(place.clone());
                Listed::Unreadable(error.within("cannot look for changes"))
            }
            Node::Mount => Listed::Unreadable(needs_newer_guest(&place.path, "is a mount")),
            Node::Directory | Node::Pipe | Node::Other => continue,
        };
        each(inner(place.path)?, listed)?;
    }
    // A list that was cut short would read as deletions.
    if entries.limit() == 0 {
        return Err(bad_reply(io::ErrorKind::FileTooLarge.into()));
    }
    Ok(Scanned { dir, is_version_2 })
}

impl Scanned<'_> {
    /// Reads these files into one temporary file of at most `max_size` bytes. One that still has the given content is not sent.
    pub fn fetch(
        &self,
        files: &[(&InnerPath, Option<&StoredFile>)],
        baseline: &Baseline,
        max_size: u64,
    ) -> Result<(File, Vec<Fetched>)> {
        let fetch = || {
            let mut answers = self.dir.begin_on_tree(Action::ReadForDiff)?;
            let known = files.iter().map(|(_, stored)| {
                stored.map(|stored| self.digest_of(baseline, stored)).transpose()
            });
            let known = known.collect::<io::Result<Vec<_>>>()?;
            for ((path, _), &unless) in files.iter().zip(&known) {
                let content = if self.is_version_2 {
                    unless.map_or(Ask::Nothing, |_| Ask::Digest)
                } else {
                    Ask::Content { unless }
                };
                let place = Place { tree: 0, path: path.as_bytes().into() };
                snapshots::write(&mut answers, &Question { place, content })?;
            }
            answers.end_input()?;
            let mut spool =
                Spool { file: BufWriter::new(tempfile::tempfile()?), size: 0, max_size };
            let mut fetched = Vec::new();
            for ((path, _), known) in files.iter().zip(known) {
                fetched.push(match next::<Answer>(&mut answers)?.content {
                    Told::Gone => Fetched::Gone,
                    Told::Digest(digest) if Some(digest) == known => Fetched::Same,
                    Told::Digest(_) | Told::Nothing if self.is_version_2 => {
                        self.read_as_user(path, &mut spool)?
                    }
                    Told::Follows(size) => spool.append((&mut answers).take(size), Some(size))?,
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

    /// The digest that the guest gives for a file with this content.
    fn digest_of(&self, baseline: &Baseline, stored: &StoredFile) -> io::Result<Digest> {
        if !self.is_version_2 {
            let byte = |at: usize| {
                u8::from_str_radix(stored.version.digest.get(2 * at..2 * at + 2)?, 16).ok()
            };
            return Ok(std::array::from_fn(|at| byte(at).unwrap_or(0)));
        }
        // A snapshot's form of a file without holes: its size, and one extent unless it is empty.
        let size = stored.version.size;
        let header = [size, 0, size].map(u64::to_le_bytes).concat();
        let header = if size == 0 { &header[..8] } else { &header };
        Ok(copy_and_hash(header.chain(baseline.content(stored)), &mut io::sink())?.1)
    }

    fn read_as_user(&self, path: &InnerPath, spool: &mut Spool) -> io::Result<Fetched> {
        let path = as_text(path.as_bytes()).map_err(io::Error::other)?;
        let content = self.dir.begin(path, FileAction::Read { offset: 0, length: None })?;
        spool.append(content, None).or_else(|error| match error.downcast::<Error>()? {
            error if error.kind() == ErrorKind::NotFound => Ok(Fetched::Gone),
            error => Err(io::Error::other(error)),
        })
    }
}

/// The fetched contents, end to end.
struct Spool {
    file: BufWriter<File>,
    size: u64,
    max_size: u64,
}

impl Spool {
    fn append(&mut self, content: impl Read, expected_size: Option<u64>) -> io::Result<Fetched> {
        let offset = self.size;
        let (size, digest) = copy_and_digest(content.take(self.max_size - offset), &mut self.file)?;
        self.size += size;
        if self.size == self.max_size || expected_size.is_some_and(|expected| expected != size) {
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

/// Does a file operation only to see whether it succeeds.
fn drain(dir: &SandboxDir<'_>, path: &str, action: FileAction) -> Result<()> {
    let output = dir.begin(path, action).map_err(bad_reply)?;
    io::copy(&mut output.take(MAX_SCAN_SIZE), &mut io::sink()).map(drop).map_err(bad_reply)
}

/// A file operation can name only a path that is UTF-8.
fn as_text(path: &[u8]) -> Result<&str> {
    str::from_utf8(path).map_err(|_| needs_newer_guest(path, "is not UTF-8"))
}

fn needs_newer_guest(path: &[u8], why: &str) -> Error {
    let path = String::from_utf8_lossy(path);
    let message = format!("this sandbox's guest is too old to compare {path:.200}, which {why}");
    Error::unsupported(message, "use {stop}, and the next call starts the current guest")
}

fn unreadable(dir: &Place, reason: &str) -> Error {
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
