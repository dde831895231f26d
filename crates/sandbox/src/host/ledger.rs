//! The host's memory of where sandboxes could write, and of the links that are the user's own.
//!
//! Each entry is a link in `state_dir/paths-1`, named for a hash of what it records, and leading to
//! the path so that a person can tell. None is ever removed: a planted link outlives every sandbox.

use std::fs;
use std::io::ErrorKind::{AlreadyExists, NotADirectory, NotFound};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::mounts::host_paths::{FileId, PathTrace, Symlink};
use sandbox_domain::ports::PathLedger;
use sandbox_domain::state::identity::digest;

use super::state_dir::{LocalHost, failed};
use super::trace::file_id;

/// The ledger's directory, whose name has the version of its format.
const LEDGER: &str = "paths-1";

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

fn trusted_entry(link: &Symlink) -> String {
    format!("trusted-{}", digest(&[bytes(&link.at), bytes(&link.target)]))
}

/// The entries that mark `dir` as writable: one for its path, and one for its inode, since the user may move it.
fn writable_entries(dir: &Path) -> Vec<String> {
    let dir: PathBuf = dir.components().collect();
    let mut entries = vec![format!("writable-{}", digest(&[bytes(&dir)]))];
    let file =
        fs::symlink_metadata(&dir).ok().filter(|file| file.is_dir()).map(|file| file_id(&file));
    if let Some(FileId { inode, born: born @ 1.., .. }) = file {
        entries.push(format!("writable-{}", digest(&[&inode.to_be_bytes(), &born.to_be_bytes()])));
    }
    entries
}

impl LocalHost {
    fn has_entry(&self, entry: &str) -> Result<bool> {
        let path = self.state_dir.join(LEDGER).join(entry);
        match fs::symlink_metadata(&path) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(false),
            Err(error) => Err(failed(&path, error)),
        }
    }

    fn add_entry(&self, entry: &str, path: &Path) -> Result<()> {
        if self.has_entry(entry)? {
            return Ok(());
        }
        let entry = self.private_dir(LEDGER)?.join(entry);
        match symlink(path, &entry) {
            Err(error) if error.kind() != AlreadyExists => Err(failed(&entry, error)),
            _ => Ok(()),
        }
    }

    /// The directories above `path` that a sandbox could write, innermost first.
    pub(super) fn writable_above<'p>(&self, path: &'p Path) -> Result<Vec<&'p Path>> {
        let mut found = Vec::new();
        for dir in path.ancestors().skip(1) {
            // A task's durable directories and a native sandbox's own are two below `tasks` and `native`.
            let mut is_writable = dir.ancestors().nth(3) == Some(&self.state_dir);
            for entry in writable_entries(dir) {
                is_writable |= self.has_entry(&entry)?;
            }
            if is_writable {
                found.push(dir);
            }
        }
        Ok(found)
    }

    /// Marks each link of `trace` with whether a sandbox could have made it, and whether it is the user's own.
    pub fn classify_links(&self, mut trace: PathTrace) -> Result<PathTrace> {
        for link in &mut trace.links {
            link.writable = self.writable_above(&link.at)?.first().map(PathBuf::from);
            link.trusted = self.has_entry(&trusted_entry(link))?;
        }
        Ok(trace)
    }
}

impl PathLedger for LocalHost {
    fn note_writable(&self, dir: &Path) -> Result<()> {
        // Those need no entry, and a purge that mounts one must work on a full disk.
        if dir.starts_with(self.state_dir.join("tasks")) {
            return Ok(());
        }
        writable_entries(dir).iter().try_for_each(|entry| self.add_entry(entry, dir))
    }

    fn note_trusted(&self, link: &Symlink) -> Result<()> {
        self.add_entry(&trusted_entry(link), &link.at)
    }
}
