//! Undoing the side effects of a copy-up, by which an overlay moves a file into the sandbox's layer at its first change.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const NEW_LINK: &str = ".sandbox-link.part";

/// What was there before some files were changed.
#[derive(Default)]
pub struct CopyUps {
    /// The directories' times of modification, which a copy-up may change.
    pub times: HashMap<PathBuf, SystemTime>,
    /// The changed name of each file that has several, by its old inode. The others stay with the old file.
    linked: HashMap<(u64, u64), PathBuf>,
}

fn inode(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

impl CopyUps {
    /// Records how things are. Call it before a change to `path`.
    pub fn prepare(&mut self, path: &Path, before: &Metadata) -> io::Result<()> {
        if !before.is_dir() && before.nlink() > 1 {
            self.linked.entry(inode(before)).or_insert_with(|| path.into());
        }
        for directory in path.ancestors().skip(1) {
            if let Entry::Vacant(slot) = self.times.entry(directory.into()) {
                slot.insert(fs::symlink_metadata(directory)?.modified()?);
            }
        }
        Ok(())
    }

    /// If `path` was another name of a file that has been copied up, makes it so again. Gives its metadata.
    pub fn relink(&mut self, path: &Path) -> io::Result<Metadata> {
        let before = fs::symlink_metadata(path)?;
        let Some(first) = self.linked.get(&inode(&before)).cloned() else { return Ok(before) };
        if inode(&fs::symlink_metadata(&first)?) == inode(&before) {
            return Ok(before);
        }
        self.prepare(path, &before)?;
        let link = path.with_file_name(NEW_LINK);
        fs::hard_link(first, &link)?;
        // The first error is the one to report.
        fs::rename(&link, path).inspect_err(|_| _ = fs::remove_file(&link))?;
        fs::symlink_metadata(path)
    }
}
