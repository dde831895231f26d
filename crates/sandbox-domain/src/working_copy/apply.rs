//! What `apply` may write. It compares three ways: the baseline, the sandbox, and the user's directory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::marker::{CopyMarker, mounts_inside};
use super::{Difference, FileVersion, InnerPath, links};
use crate::mounts::directories::WORKSPACE;
use crate::mounts::layout::ProtectedPaths;
use crate::state::record::CreationMetadata;
use crate::{Error, ErrorKind, Notice, Result};

/// The temporary name under which a file is written, before it is renamed.
pub const STAGING_NAME: &str = ".sandbox-apply.part";
const MAX_NAMED: usize = 40;

/// What the user's directory has at a path. No link was followed to see it.
#[derive(Debug, Clone, PartialEq)]
pub enum UsersFile {
    Nothing,
    Is(FileVersion),
    /// A directory, with the path of all that is in it but directories, at any depth.
    Directory(Vec<InnerPath>),
    /// The path cannot exist, since this parent of it is not a directory.
    Behind(InnerPath),
    /// The disk takes the path for this one, as where letter case is ignored.
    SpelledOtherwise(InnerPath),
    /// A socket, a pipe or a device.
    Special,
}

impl UsersFile {
    /// Whether it is what an `apply` that was to write `version` leaves.
    pub fn shows(&self, version: Option<&FileVersion>) -> bool {
        match self {
            Self::Is(present) => Some(present) == version,
            _ => version.is_none(),
        }
    }
}

/// Read access to the user's directory, for [`judge`].
pub trait UsersDirectory {
    fn present(&self, path: &InnerPath) -> Result<UsersFile>;
    fn link_at(&self, path: &InnerPath) -> Option<Vec<u8>>;
}

/// What `apply` does about one difference.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ApplyVerdict {
    /// Write it, or delete it.
    Write,
    /// The directory agrees with the sandbox, so only the baseline changes.
    AlreadyThere,
    Conflict,
    LeaveOut(SkipReason),
}

/// Why `apply` leaves a change out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SkipReason {
    Protected,
    OutwardLink,
}

impl SkipReason {
    pub const ALL: [Self; 2] = [Self::Protected, Self::OutwardLink];

    pub fn notice(self, paths: &[&InnerPath]) -> Option<Notice> {
        let why = match self {
            Self::Protected => "git's own files or sandbox's settings",
            Self::OutwardLink => "links that may lead out of the directory, or into .git",
        };
        let message =
            || format!("these are left out, since they are {why}: {}", listed(paths, ", "));
        (!paths.is_empty()).then(|| Notice::skipped(message()))
    }
}

/// Gives one verdict for each difference. Nothing at or beneath a `protected` path is ever written.
pub fn judge(
    differences: &[Difference],
    protected: &[InnerPath],
    dir: &dyn UsersDirectory,
) -> Result<Vec<ApplyVerdict>> {
    let mut verdicts = vec![ApplyVerdict::Conflict; differences.len()];
    let mut deleted = BTreeSet::new();
    // Deletions come first, since they make room: a file may become a directory, or the reverse.
    for is_deletion in [true, false] {
        for (difference, verdict) in differences.iter().zip(&mut verdicts) {
            if difference.new.is_none() != is_deletion {
                continue;
            }
            *verdict = if is_protected(&difference.path, protected) {
                ApplyVerdict::LeaveOut(SkipReason::Protected)
            } else {
                compare(difference, &dir.present(&difference.path)?, &deleted)
            };
            if is_deletion && *verdict == ApplyVerdict::Write {
                deleted.insert(&difference.path);
            }
        }
    }
    leave_out_outward_links(differences, &mut verdicts, dir);
    Ok(verdicts)
}

/// The paths in the user's `dir` that are neither copied nor written: our own settings and state, git
/// directories under other names, and what is mounted in the workspace. `real` resolves a path's links.
pub fn protected_paths(
    dir: &Path,
    metadata: &CreationMetadata,
    marker: &CopyMarker,
    ours: &ProtectedPaths,
    state_dir: &Path,
    real: impl Fn(&Path) -> Result<PathBuf>,
) -> Result<Vec<InnerPath>> {
    let mut protected = mounts_inside(&metadata.effective(), WORKSPACE);
    protected.extend(marker.git_dirs.iter().cloned().filter_map(InnerPath::new));
    let settings = ours.files.iter().chain(&ours.env_files).chain(&metadata.choices.file);
    for path in settings.map(PathBuf::as_path).chain([state_dir]) {
        if let Ok(inner) = real(path)?.strip_prefix(dir) {
            protected.extend(InnerPath::new(inner.as_os_str().as_encoded_bytes()));
        }
    }
    Ok(protected)
}

/// Whether `apply` must never write `path`: git's own files, the staging file, and what overlaps a `protected` path.
pub fn is_protected(path: &InnerPath, protected: &[InnerPath]) -> bool {
    path.enters_git()
        || path.names().any(|name| name.eq_ignore_ascii_case(STAGING_NAME.as_bytes()))
        || protected.iter().any(|kept| path.may_be_within(kept) || kept.may_be_within(path))
}

/// The verdict for one path. `deleted` are the paths that will have gone by the time that this one is written.
pub fn compare(
    difference: &Difference,
    present: &UsersFile,
    deleted: &BTreeSet<&InnerPath>,
) -> ApplyVerdict {
    let (old, new) = (difference.old.as_ref(), difference.new.as_ref());
    let is_free = match present {
        UsersFile::Is(version) if Some(version) == new => return ApplyVerdict::AlreadyThere,
        UsersFile::Is(version) if Some(version) == old => return ApplyVerdict::Write,
        UsersFile::Is(_) | UsersFile::Special => false,
        UsersFile::Directory(_) if new.is_none() => false,
        _ if new.is_none() => return ApplyVerdict::AlreadyThere,
        UsersFile::Nothing => true,
        UsersFile::Directory(content) => content.iter().all(|path| deleted.contains(path)),
        UsersFile::Behind(other) | UsersFile::SpelledOtherwise(other) => deleted.contains(other),
    };
    if is_free && old.is_none() { ApplyVerdict::Write } else { ApplyVerdict::Conflict }
}

/// Leaves out each link that would lead outside. That changes where others lead, so it repeats until nothing changes.
fn leave_out_outward_links(
    differences: &[Difference],
    verdicts: &mut [ApplyVerdict],
    dir: &dyn UsersDirectory,
) {
    loop {
        let carried = || {
            differences.iter().enumerate().filter(|(at, _)| verdicts[*at] == ApplyVerdict::Write)
        };
        let coming: BTreeMap<_, _> = carried().map(|(_, one)| (&one.path, &one.target)).collect();
        let link_at = |path: &InnerPath| match coming.get(path) {
            Some(target) => (*target).clone(),
            None => dir.link_at(path),
        };
        let leads_out = |one: &Difference| {
            one.target.as_ref().is_some_and(|to| !links::stays_inside(&one.path, to, &link_at))
        };
        let outward: Vec<usize> =
            carried().filter(|(_, one)| leads_out(one)).map(|(at, _)| at).collect();
        if outward.is_empty() {
            return;
        }
        for at in outward {
            verdicts[at] = ApplyVerdict::LeaveOut(SkipReason::OutwardLink);
        }
    }
}

/// Joins the first few paths, for a message.
pub fn listed(paths: &[&InnerPath], separator: &str) -> String {
    let mut names: Vec<String> = paths.iter().take(MAX_NAMED).map(ToString::to_string).collect();
    if paths.len() > MAX_NAMED {
        names.push(format!("and {} more", paths.len() - MAX_NAMED));
    }
    names.join(separator)
}

pub fn conflict(dir: &Path, paths: &[&InnerPath]) -> Error {
    let (dir, paths) = (dir.display(), listed(paths, "\n  "));
    Error::new(
        ErrorKind::Conflict,
        format!(
            "nothing was applied, since these have changed both in the sandbox and in {dir}:\n  {paths}"
        ),
        "apply the other paths by name; for these, merge by hand and {put} the result",
    )
}

/// The error for a path that changed between the comparison and the write.
pub fn changed_meanwhile(path: &InnerPath) -> Error {
    let message =
        format!("{path} has just changed, or this disk takes another name for the same one");
    Error::new(ErrorKind::Conflict, message, "look at that file")
}

/// Rewords an error that came when some files may have been written. It is never `InvalidInput`.
pub fn cut_off(error: Error) -> Error {
    let hint = format!("{}; then apply again to write the rest", error.remedy());
    error.after_a_change().within("only some changes were applied").with_hint(hint)
}

/// A notice of tracked files that were deleted, and that the ignore rules would hide if they had only been renamed.
pub fn may_have_moved(paths: &[&InnerPath]) -> Option<Notice> {
    let why = "these count as deleted, but if one was renamed, your rules may ignore its new name; then copy that file out";
    (!paths.is_empty()).then(|| Notice::skipped(format!("{why}: {}", listed(paths, ", "))))
}

/// A notice if an `apply` changes a `.gitignore`.
pub fn rules_changed(carried: &[&Difference]) -> Option<Notice> {
    let is_rules =
        |one: &&Difference| one.old.is_some() && one.path.names().last() == Some(b".gitignore");
    let message = "this changes a .gitignore, and what the old one ignored is still left out";
    let hint = "look at the changes again afterwards";
    carried.iter().any(is_rules).then(|| Notice::skipped(message).with_hint(hint))
}
