//! Keeping a workspace's baseline with its snapshot.
//!
//! A baseline's files only grow, so a hard link to one also has all that is applied later. If the
//! directory is copied anew, they are replaced, and the snapshot keeps those that fit its workspace.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::working_copy::marker::MARKER;
use sandbox_fs::ReadOnlyDirs;

use crate::store::Store;

/// A baseline's files, in steps that are each synced before the next. In this order, a copy has an object for each
/// line of its journal, and a marker only if it is whole.
const STEPS: [&[&str]; 2] = [&["journal", "objects"], &[MARKER]];

impl Store {
    pub fn baseline_of(&self, id: &str) -> PathBuf {
        self.dir.join(format!("{id}.copy"))
    }

    /// Keeps the task's baseline, which is in `from`, with the snapshot `id`.
    pub fn save_baseline(&self, id: &str, from: &Path) -> Result<()> {
        self.transfer(from, &self.baseline_of(id), |from, to| fs::hard_link(from, to))
    }

    /// Puts the snapshot's baseline at `to`. The snapshot's own task gets hard links, and any other gets copies.
    pub fn restore_baseline(&self, id: &str, to: &Path) -> Result<()> {
        let is_own = to.parent() == self.dir.parent();
        self.transfer(&self.baseline_of(id), to, |from, to| {
            if is_own { fs::hard_link(from, to) } else { fs::copy(from, to).map(drop) }
        })
    }

    fn transfer(
        &self,
        from: &Path,
        to: &Path,
        make: impl Fn(&Path, &Path) -> io::Result<()>,
    ) -> Result<()> {
        let transfer = |name: &str| {
            let [from, to] = [from, to].map(|dir| dir.join(name));
            let inode = fs::metadata(&from)?.ino();
            if !fs::metadata(&to).is_ok_and(|there| there.ino() == inode) {
                sandbox_fs::unless_absent(fs::remove_file(&to))?;
                make(&from, &to)?;
            }
            File::open(to)?.sync_data()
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
