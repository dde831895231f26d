//! Getting rewritten directories onto the disk before the host records that a rollback is done.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use sandbox_protocol::Boot;
use sandbox_protocol::snapshots::{Node, RewriteStep};

use super::trees::Trees;
use crate::storage::state_files;

/// With more paths, one call for the whole disk is quicker than one for each.
const MAX_SYNCED_SINGLY: usize = 64;

/// The first few files and directories that a rewrite has changed.
#[derive(Default)]
pub struct ChangedPaths(BTreeSet<PathBuf>);

impl ChangedPaths {
    pub fn note(&mut self, step: &RewriteStep, path: &Path) {
        if self.0.len() > MAX_SYNCED_SINGLY {
            return;
        }
        if let RewriteStep::Put(entry, ..) | RewriteStep::Adjust(entry, _) = step
            && matches!(entry.node, Node::File { .. })
        {
            self.0.insert(path.into());
        }
        if !matches!(step, RewriteStep::Adjust(..)) {
            self.0.extend(path.parent().map(PathBuf::from));
        }
    }

    /// Syncs what was changed. It does nothing in a private sandbox, which no power cut leaves behind.
    pub fn sync(self, trees: &Trees) -> io::Result<()> {
        let boot: Boot = serde_json::from_slice(&state_files::read(state_files::BOOT.as_ref())?)?;
        let sync_each = || self.0.iter().try_for_each(|path| File::open(path)?.sync_all());
        if boot.private || (self.0.len() <= MAX_SYNCED_SINGLY && sync_each().is_ok()) {
            return Ok(());
        }
        for top in &trees.tops {
            match sandbox_fs::sync_file_system(&File::open(top)?) {
                // An OCI runtime with a kernel of its own may lack the call.
                Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
                synced => synced?,
            }
        }
        Ok(())
    }
}
