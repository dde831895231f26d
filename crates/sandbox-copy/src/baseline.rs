//! The directory as it was copied, with all that has been applied since.
//!
//! It is two files that only grow. `objects` has the contents, end to end. `journal` has a line of
//! JSON for each [`JournalLine`]; a line with no end, or with the zeros that a power cut leaves, was cut off. It
//! and all after it do not count.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sandbox_domain::state::versioned;
use sandbox_domain::working_copy::{FileVersion, InnerPath, VersionKind};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::copy_and_digest;
use sandbox_fs::write_line;
use sandbox_protocol::Text;
use serde::{Deserialize, Serialize};

use crate::content::Content;
use crate::host_path::failed;

const FORMAT: u32 = 1;

/// A version of a file, and where `objects` has its content.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    #[serde(flatten)]
    pub version: FileVersion,
    offset: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum JournalLine {
    /// The format's version, in the first line.
    Format(u32),
    /// What a path holds from now on.
    Is(Text, Option<StoredFile>),
    /// What an `apply` is about to write. The directory shows whether it got that far.
    MayBe(Text, Option<StoredFile>),
    /// No earlier `MayBe` is open.
    Settled,
}

/// What each of some paths holds, where `None` is nothing.
pub type Entries = Vec<(InnerPath, Option<StoredFile>)>;

pub struct Baseline {
    dir: PathBuf,
    objects: File,
    journal: File,
    journal_length: u64,
    /// Its files are another's, and must not be changed.
    is_borrowed: bool,
    /// Its files go with this process, so they are never synced.
    is_temporary: bool,
    pub(crate) files: BTreeMap<InnerPath, StoredFile>,
    pub(crate) pending: Entries,
}

impl Baseline {
    /// Creates an empty baseline, in place of any that `dir` has.
    pub fn create(dir: &Path) -> Result<Self> {
        // A snapshot may have a link to the old files.
        let replace = |name: &str| {
            // If one stays, creating the new file says so.
            let _ = std::fs::remove_file(dir.join(name));
            File::options().read(true).write(true).create_new(true).open(dir.join(name))
        };
        Self::of(dir, replace)?.with_header()
    }

    /// Creates an empty baseline whose files have no name, and go with this process.
    pub fn temporary() -> Result<Self> {
        let files = Self::of(&std::env::temp_dir(), |_| tempfile::tempfile())?;
        Self { is_temporary: true, ..files }.with_header()
    }

    pub fn open(dir: &Path) -> Result<Self> {
        Self::read(dir, true)
    }

    fn read(dir: &Path, is_own: bool) -> Result<Self> {
        let open = |name: &str| File::options().read(true).write(is_own).open(dir.join(name));
        let mut baseline = Self::of(dir, open)?;
        let journal = baseline.journal.try_clone().map_err(|error| baseline.failed(error))?;
        let (mut journal, mut line) = (BufReader::new(journal), Vec::new());
        loop {
            line.clear();
            journal.read_until(b'\n', &mut line).map_err(|error| baseline.failed(error))?;
            if !line.ends_with(b"\n") || line.contains(&0) {
                return Ok(baseline);
            }
            baseline.journal_length += line.len() as u64;
            let line = serde_json::from_slice(&line).map_err(|_| baseline.damaged())?;
            baseline.replay(line)?;
        }
    }

    /// As `open`, but a change is made to a temporary copy.
    pub fn borrow(dir: &Path) -> Result<Self> {
        Ok(Self { is_borrowed: true, ..Self::read(dir, false)? })
    }

    /// Copies a borrowed baseline's files, so that it can be changed. Call it before any change.
    pub(crate) fn make_writable(&mut self) -> Result<()> {
        let copy = |mut file: &File| {
            let mut own = tempfile::tempfile()?;
            file.rewind()?;
            io::copy(&mut file, &mut own).map(|_| own)
        };
        if self.is_borrowed {
            let own = copy(&self.journal).and_then(|journal| Ok((journal, copy(&self.objects)?)));
            (self.journal, self.objects) = own.map_err(|error| self.failed(error))?;
            (self.is_borrowed, self.is_temporary) = (false, true);
        }
        Ok(())
    }

    fn of(dir: &Path, open: impl Fn(&str) -> io::Result<File>) -> Result<Self> {
        let open = |name| open(name).map_err(|error| failed(&dir.join(name), error));
        Ok(Self {
            dir: dir.into(),
            journal: open("journal")?,
            objects: open("objects")?,
            journal_length: 0,
            is_borrowed: false,
            is_temporary: false,
            files: BTreeMap::new(),
            pending: Vec::new(),
        })
    }

    fn with_header(mut self) -> Result<Self> {
        self.append(vec![JournalLine::Format(FORMAT)]).map(|()| self)
    }

    fn replay(&mut self, line: JournalLine) -> Result<()> {
        let path_of = |path: Text| InnerPath::new(path.0).ok_or_else(|| self.damaged());
        match line {
            JournalLine::Format(FORMAT) => {}
            JournalLine::Format(format) => {
                return Err(versioned::newer("the copy's baseline", &format.to_string()));
            }
            JournalLine::Is(path, Some(stored)) => drop(self.files.insert(path_of(path)?, stored)),
            JournalLine::Is(path, None) => drop(self.files.remove(&path_of(path)?)),
            JournalLine::MayBe(path, stored) => self.pending.push((path_of(path)?, stored)),
            JournalLine::Settled => self.pending.clear(),
        }
        Ok(())
    }

    fn append(&mut self, lines: Vec<JournalLine>) -> Result<()> {
        let write = || {
            let mut journal = &self.journal;
            journal.set_len(self.journal_length)?;
            journal.seek(SeekFrom::End(0))?;
            let mut out = BufWriter::new(journal);
            lines.iter().try_for_each(|line| write_line(&mut out, line))?;
            out.flush()?;
            journal.stream_position()
        };
        self.journal_length = write().map_err(|error| self.failed(error))?;
        lines.into_iter().try_for_each(|line| self.replay(line))
    }

    /// Adds a content, which no path has yet.
    pub(crate) fn store(&self, kind: VersionKind, content: impl Read) -> io::Result<StoredFile> {
        let mut objects = &self.objects;
        let offset = objects.seek(SeekFrom::End(0))?;
        let (size, digest) = copy_and_digest(content, &mut objects)?;
        Ok(StoredFile { version: FileVersion { kind, size, digest }, offset })
    }

    pub(crate) fn content(&self, stored: &StoredFile) -> Content<'_> {
        Content::Range { file: &self.objects, offset: stored.offset, size: stored.version.size }
    }

    pub(crate) fn content_at(&self, path: &InnerPath) -> Content<'_> {
        self.files.get(path).map_or(Content::NONE, |stored| self.content(stored))
    }

    /// Records that these are about to be written to the user's directory.
    pub(crate) fn record_pending(&mut self, entries: &Entries) -> Result<()> {
        self.sync(&self.objects, File::sync_data)?;
        let line = |(path, stored): &(InnerPath, Option<StoredFile>)| {
            JournalLine::MayBe(Text(path.as_bytes().into()), stored.clone())
        };
        self.append(entries.iter().map(line).collect())?;
        self.sync(&self.journal, File::sync_data)
    }

    /// Ends an `apply`, whose files are synced: these join the baseline, and nothing stays pending.
    pub(crate) fn commit_apply(&mut self, entries: Entries) -> Result<()> {
        self.commit(entries)?;
        self.sync(&self.journal, File::sync_data)
    }

    /// Ends the first copy. A workspace on the baseline's disk is synced too, since a file that a power cut
    /// had emptied there would pass for a change, and be applied.
    pub(crate) fn commit_copy(&mut self, entries: Entries) -> Result<()> {
        self.commit(entries)?;
        self.sync(&self.journal, sandbox_fs::sync_file_system)
    }

    fn sync(&self, file: &File, sync: fn(&File) -> io::Result<()>) -> Result<()> {
        if self.is_temporary { Ok(()) } else { sync(file).map_err(|error| self.failed(error)) }
    }

    /// Adds these to the baseline, and clears what was pending. Nothing is synced.
    pub(crate) fn commit(&mut self, entries: Entries) -> Result<()> {
        let line =
            |(path, stored): (InnerPath, _)| JournalLine::Is(Text(path.as_bytes().into()), stored);
        self.append(entries.into_iter().map(line).chain([JournalLine::Settled]).collect())
    }

    pub(crate) fn failed(&self, error: io::Error) -> Error {
        failed(&self.dir, error).within("the copy's baseline")
    }

    fn damaged(&self) -> Error {
        Error::new(
            ErrorKind::Corrupt,
            format!("the copy's baseline in {} is damaged", self.dir.display()),
            "copy the files that you want out of the sandbox, and then use {purge}",
        )
    }
}
