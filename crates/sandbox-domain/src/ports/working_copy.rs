//! The port for copying the user's directory into a sandbox, and for bringing changes back. Every call blocks.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::repository::refs::RefName;
use crate::settings::caller::Caller;
use crate::working_copy::marker::CopyMarker;
use crate::working_copy::{Change, InnerPath, Selection};
use crate::{Notice, Result};

/// Opens what the host stores of working copies. A `store` is the directory with one copy's marker and baseline.
pub trait WorkingCopies<G: ?Sized>: Send + Sync {
    fn load_marker(&self, store: &Path) -> Result<Option<CopyMarker>>;
    /// Replaces the marker in one step that outlasts a power cut.
    fn save_marker(&self, store: &Path, marker: &CopyMarker) -> Result<()>;
    fn baseline(&self, which: WhichBaseline<'_>) -> Result<Box<dyn Baseline<G>>>;
    /// The names at the top of the sandbox's workspace.
    fn workspace_names(&self, guest: &G) -> Result<Vec<String>>;
    /// Deletes all in the workspace but its mounts.
    fn clear_workspace(&self, guest: &G) -> Result<()>;
    /// What has changed in `dir` from the earlier of two sandboxes to the later.
    fn compare_sandboxes(
        &self,
        sandboxes: [&G; 2],
        dir: &str,
        request: &ChangeRequest,
    ) -> Result<ChangeSet>;
}

/// Which baseline to open.
pub enum WhichBaseline<'a> {
    /// An empty one, in place of any in this store.
    New(&'a Path),
    /// An empty one that leaves nothing behind.
    Temporary,
    Stored(&'a Path),
    /// A snapshot's. What is changed in it lasts only as long as it is open.
    Borrowed(&'a Path),
}

/// What the user's directory and the sandbox last had in common. Each method first recovers from any call that was cut off.
pub trait Baseline<G: ?Sized>: Send {
    /// Copies `source` to the workspace, and into this empty baseline. Gives the notices, and the git directories not named `.git`.
    fn copy_in(
        &mut self,
        source: &CopySource<'_>,
        guest: &G,
    ) -> Result<(Vec<Notice>, Vec<InnerPath>)>;
    /// Brings the directory's later changes and commits into the workspace.
    fn sync(&mut self, source: &CopySource<'_>, markers: bool, guest: &G) -> Result<ChangeSet>;
    /// Finds what `apply` would do to the directory, and does it if that is the goal.
    fn changes(
        &mut self,
        source: &CopySource<'_>,
        request: &ChangeRequest,
        guest: &G,
    ) -> Result<ChangeSet>;
    /// Takes back the last `apply` that has not been taken back.
    fn undo(&mut self, source: &CopySource<'_>, dry_run: bool, guest: &G) -> Result<ChangeSet>;
    /// Gives the user's repository a new branch with the sandbox's commits, and one more for what it has not committed.
    fn branch(
        &mut self,
        source: &CopySource<'_>,
        name: &RefName,
        request: &ChangeRequest,
        guest: &G,
    ) -> Result<ChangeSet>;
    /// How many commits the sandbox has off its current branch that the user's repository lacks.
    fn stray_commits(&mut self, source: &CopySource<'_>, guest: &G) -> Result<u64>;
}

/// Which of a sandbox's changes a call is about, and what it does with them.
#[derive(Clone, Default)]
pub struct ChangeRequest {
    pub selection: Selection,
    /// Patterns of paths to leave out, written as in `.gitignore`.
    pub excluded: Vec<String>,
    pub goal: Goal,
    pub markers: bool,
    /// Whether a process ran in the sandbox when the call began. `None` for a call that the user does not see.
    pub is_busy: Option<bool>,
}

/// What is done with the changes that a comparison finds.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Goal {
    #[default]
    List,
    Patch,
    Apply {
        dry_run: bool,
    },
}

/// The changes that were found or written.
#[derive(Default)]
pub struct ChangeSet {
    pub changes: Vec<Change>,
    /// The files that the sandbox has changed, and that `apply` passes over unless they are named.
    pub left_out: Vec<InnerPath>,
    /// The patch, for [`Goal::Patch`].
    pub patch: Option<Box<dyn Read + Send>>,
    pub notices: Vec<Notice>,
}

/// What must be known of the host to run its git, and to read and write the user's files safely.
#[derive(Clone, Copy)]
pub struct HostAccess<'a> {
    pub caller: &'a Caller,
    pub ways: &'a dyn PathChecks,
}

/// Which directory a [`CopySource`] is.
#[derive(Clone, Copy, PartialEq)]
pub enum SourceKind {
    /// The one that was copied.
    Original,
    /// Another, to which changes are applied. The baseline does not move.
    Other,
    /// The one that was copied, which is no longer there.
    Gone,
}

/// The user's directory.
pub struct CopySource<'a> {
    /// It is absolute, and has no link in it.
    pub dir: &'a Path,
    pub kind: SourceKind,
    /// What is neither copied nor written, such as the settings file.
    pub protected: Vec<InnerPath>,
    /// The patterns of `copy_include`.
    pub included: Vec<String>,
    pub host: HostAccess<'a>,
}

impl CopySource<'_> {
    /// The host's path for one within the directory.
    pub fn path_of(&self, path: &InnerPath) -> PathBuf {
        self.dir.join(path.as_path())
    }

    /// The path within the directory for one of the host's. `None` for the directory itself, and for what is outside it.
    pub fn inner(&self, path: &Path) -> Option<InnerPath> {
        InnerPath::new(path.strip_prefix(self.dir).ok()?.as_os_str().as_bytes())
    }
}

/// Checks the paths that a copy meets against where sandboxes could write.
pub trait PathChecks: Sync {
    /// Resolves the links in `path`. It fails if a sandbox could have made one.
    fn resolve(&self, path: &Path) -> Result<PathBuf>;
    /// Whether a sandbox could have written `path`.
    fn could_be_written(&self, path: &Path) -> Result<bool>;
    /// Remembers that a sandbox's link is about to be made in `dir`.
    fn note_writable(&self, dir: &Path) -> Result<()>;
}
