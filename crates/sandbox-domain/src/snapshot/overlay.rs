//! Which of a snapshot's directories a private sandbox gets as an overlay of one unpacked copy, so that its start writes no file.
//!
//! Only `native` started by root does that, since an ordinary user's overlay could not rename a directory. For such a
//! user, on an engine, and with `tmp_size`, each private sandbox gets a copy in memory. A fork that is a task always
//! gets a copy. The unpacked copy is deleted with its snapshot.

use std::path::Path;

use super::catalogue::SavedSnapshot;
use super::contents::without_mounts;
use super::origin::Overlay;
use crate::mounts::directories::{HOME, WORKSPACE};
use crate::mounts::mount::Mount;
use crate::plan::Plan;
use crate::settings::Choices;
use crate::state::record::CreationMetadata;

/// How far a runtime is with the unpacked copy of a snapshot.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Unpacking {
    Done,
    Due,
    /// An overlay would not behave here as a plain directory does, so each sandbox gets the files themselves.
    Unsupported,
}

impl Overlay {
    /// The overlay for a private sandbox from `saved`. `None` if that has no such directory, or the sandbox is to write to no disk.
    pub fn of(saved: &SavedSnapshot, choices: &Choices) -> Option<Self> {
        let is_own = |tree: &&String| [HOME, WORKSPACE].contains(&tree.as_str());
        let dirs: Vec<String> = saved.trees.iter().filter(is_own).cloned().collect();
        let settings = saved.record.metadata.effective_with(choices.given.clone());
        let is_wanted = !dirs.is_empty()
            && settings.tmp_size.0 == 0
            && settings.runtime == saved.record.metadata.effective().runtime;
        is_wanted.then(|| Self { dirs, lower: Some(saved.id.clone()) })
    }

    /// The overlay and the settings of the helper that unpacks the snapshot.
    pub fn for_unpacking(&self, choices: &Choices) -> (Self, Choices) {
        let given = without_mounts().or(choices.given.clone());
        (Self { lower: None, ..self.clone() }, Choices { given, ..choices.clone() })
    }

    /// Whether a helper with this plan gets every file of the directories into them, with no mount in the way.
    pub fn is_whole_in(&self, plan: &Plan) -> bool {
        self.dirs.iter().all(|dir| {
            let mut within = plan.mounts.iter().filter(|it| Path::new(&it.target).starts_with(dir));
            within.next().is_some_and(Mount::is_overlay) && within.next().is_none()
        })
    }
}

/// The directories that the sandbox has from its unpacked snapshot, and that need no file put back.
pub fn unpacked_dirs(metadata: &CreationMetadata) -> &[String] {
    let overlay = metadata.origin.as_ref().and_then(|origin| origin.overlay.as_ref());
    overlay.filter(|overlay| overlay.lower.is_some()).map_or(&[], |overlay| &overlay.dirs)
}

/// Whether the sandbox's files in `dir` are those of the unpacked `saved` until they are changed.
/// They are then told from the changed ones by another such sandbox, and not by the snapshot's list.
pub fn shares_files(metadata: &CreationMetadata, saved: &SavedSnapshot, dir: &str) -> bool {
    metadata.origin.as_ref().is_some_and(|origin| origin.snapshot.as_ref() == Some(&saved.id))
        && unpacked_dirs(metadata).iter().any(|outer| Path::new(dir).starts_with(outer))
}
