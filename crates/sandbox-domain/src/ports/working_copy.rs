//! The port for copying the user's directory into a sandbox, and for bringing changes back. Every call blocks.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::settings::caller::Caller;
use crate::working_copy::marker::CopyMarker;
use crate::working_copy::{Difference, InnerPath, Selection};
use crate::{Notice, Result};

/// Opens what the host stores of working copies. A `store` is the directory with one copy's marker and baseline.
pub trait WorkingCopies<G: ?Sized>: Send + Sync {
    fn load_marker(&self, store: &Path) -> Result<Option<CopyMarker>>;
    /// Replaces the marker in one step that outlasts a power cut.
    fn save_marker(&self, store: &Path, marker: &CopyMarker) -> Result<()>;
    fn baseline(&self, which: WhichBaseline<'_>) -> Result<Box<dyn Baseline<G>>>;
    /// The names at the top of the sandbox's workspace.
    fn workspace_names(&self, guest: &G) -> Result<Vec<String>>;
    /// Deletes one of those, with all in it.
    fn delete_in_workspace(&self, guest: &G, name: &str) -> Result<()>;
    /// What has changed in `dir` from the earlier of two sandboxes to the later.
    fn compare_sandboxes(
        &self,
        sandboxes: [&G; 2],
        dir: &str,
        selection: &Selection,
        goal: Goal,
    ) -> Result<ChangeSet>;
}

/// Which baseline to open.
pub enum WhichBaseline<'a> {
    /// An empty one, in place of any in this store.
    New(&'a Path),
    /// An empty one that leaves nothing behind.
    Temporary,
    Stored(&'a Path),
    /// A snapshot's, which is copied before it is changed.
    Borrowed(&'a Path),
}

/// What the user's directory held when it was copied, with all that has been applied since.
pub trait Baseline<G: ?Sized>: Send {
    /// Copies `source` to the workspace, and into this empty baseline. Gives the notices, and the git directories not named `.git`.
    fn copy_in(
        &mut self,
        source: &CopySource<'_>,
        include: &[String],
        guest: &G,
    ) -> Result<(Vec<Notice>, Vec<InnerPath>)>;
    /// Compares the workspace with this baseline, after recovering from any apply that was cut off.
    fn changes(
        &mut self,
        source: &CopySource<'_>,
        selection: &Selection,
        goal: Goal,
        guest: &G,
    ) -> Result<ChangeSet>;
}

/// What is done with the changes that a comparison finds.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    List,
    Patch,
    Apply { dry_run: bool },
}

/// The changes that were found or, for [`Goal::Apply`], written.
#[derive(Default)]
pub struct ChangeSet {
    /// Each with the lines added and removed, unless it is binary.
    pub changes: Vec<(Difference, Option<(u64, u64)>)>,
    /// The patch, for [`Goal::Patch`].
    pub patch: Option<Box<dyn Read + Send>>,
    pub notices: Vec<Notice>,
}

/// The user's directory, and what must be known of the host to read and write it safely.
pub struct CopySource<'a> {
    /// It is absolute, and has no link in it.
    pub dir: &'a Path,
    /// What is neither copied nor written, such as the settings file.
    pub protected: Vec<InnerPath>,
    pub caller: &'a Caller,
    pub ways: &'a dyn PathChecks,
}

impl CopySource<'_> {
    /// The host's path for one within the directory.
    pub fn path_of(&self, path: &InnerPath) -> PathBuf {
        self.dir.join(std::ffi::OsStr::from_bytes(path.as_bytes()))
    }

    /// The path within the directory for one of the host's. `None` for the directory itself, and for what is outside it.
    pub fn inner(&self, path: &Path) -> Option<InnerPath> {
        InnerPath::new(path.strip_prefix(self.dir).ok()?.as_os_str().as_bytes())
    }
}

/// Checks the paths that a copy meets against where sandboxes could write.
pub trait PathChecks {
    /// Resolves the links in `path`. It fails if a sandbox could have made one.
    fn resolve(&self, path: &Path) -> Result<PathBuf>;
    /// Whether a sandbox could have written `path`.
    fn could_be_written(&self, path: &Path) -> Result<bool>;
    /// Remembers that a sandbox's link is about to be made in `dir`.
    fn note_writable(&self, dir: &Path) -> Result<()>;
}
