//! Keeping a workspace's baseline with its snapshot.
//!
//! A baseline's contents only grow, and its other files are replaced and never changed. So hard links to them keep
//! it as it was, whatever is applied or synced later. Forks share the contents.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::working_copy::marker::{BASELINE, JOURNAL, MARKER, OBJECTS};
use sandbox_fs::{ReadOnlyDirs, unless_absent};

use crate::store::Store;

/// A baseline's files, in steps that are each synced before the next. In this order, it has all the contents that
/// it names, and a marker only if it is whole. It has either a journal or a document.
const STEPS: [&[&str]; 2] = [&[OBJECTS, JOURNAL, BASELINE], &[MARKER]];

impl Store {
    pub fn baseline_of(&self, id: &str) -> PathBuf {
        self.dir.join(format!("{id}.copy"))
    }

    /// Keeps the task's baseline, which is in `from`, with the snapshot `id`.
    pub fn save_baseline(&self, id: &str, from: &Path) -> Result<()> {
        self.transfer(from, &self.baseline_of(id))
    }

    /// Puts the snapshot's baseline at `to`.
    pub fn restore_baseline(&self, id: &str, to: &Path) -> Result<()> {
        self.transfer(&self.baseline_of(id), to)
    }

    fn transfer(&self, from: &Path, to: &Path) -> Result<()> {
        let transfer = |name: &str| {
            let [from, to] = [from, to].map(|dir| dir.join(name));
            let inode =
                |path: &Path| unless_absent(fs::metadata(path)).map(|file| file.map(|it| it.ino()));
            let wanted = inode(&from)?;
            if inode(&to)? != wanted {
                unless_absent(fs::remove_file(&to))?;
                unless_absent(fs::hard_link(&from, &to))?;
            }
            wanted.map_or(Ok(()), |_| File::open(to)?.sync_data())
        };
        let all = || {
            if from.join(MARKER).exists() {
                DirBuilder::new().recursive(true).mode(0o700).create(to)?;
                for step in STEPS {
                    step.iter().try_for_each(|name| transfer(name))?;
                    sandbox_fs::sync_directory(to)?;
                }
            } else if to.exists() {
                // The marker that is there would claim a workspace that is no longer that copy.
                sandbox_fs::remove_all(to, ReadOnlyDirs::Unlock)?;
            } else {
                return Ok(());
            }
            to.parent().map_or(Ok(()), sandbox_fs::sync_directory)
        };
        all().map_err(|error| self.failed(error))
    }
}
