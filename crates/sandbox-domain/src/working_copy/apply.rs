//! What may be written into the user's directory, and what the user is told of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::marker::{CopyMarker, mounts_inside};
use super::skip_reason::SkipReason;
use super::three_way::{Step, Verdict};
use super::{Change, InnerPath, links, listed};
use crate::mounts::directories::WORKSPACE;
use crate::mounts::layout::ProtectedPaths;
use crate::state::record::CreationMetadata;
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

/// The temporary name under which a file is written, before it is renamed.
pub const STAGING_NAME: &str = ".sandbox-apply.part";

/// A notice for each reason for which some of `steps` are left out.
pub fn left_out(steps: &[Step]) -> Vec<Notice> {
    use SkipReason::{Filtered, LfsPointer, OutwardLink, Protected};
    let notice = |reason: SkipReason| {
        let its = steps.iter().filter(|step| step.verdict == Verdict::LeaveOut(reason));
        reason.notice(&its.map(|step| &step.difference.path).collect::<Vec<_>>())
    };
    [Protected, OutwardLink, Filtered, LfsPointer].into_iter().filter_map(notice).collect()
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

/// Leaves out each link that would lead outside. That changes where others lead, so it repeats until nothing changes.
///
/// `targets` has the target of each link that `steps` write, and `link_at` gives those that the directory has.
pub fn leave_out_outward_links(
    steps: &mut [Step],
    targets: &BTreeMap<InnerPath, Vec<u8>>,
    link_at: links::LinkAt<'_>,
) {
    loop {
        let written = steps.iter().enumerate().filter(|(_, step)| step.write().is_some());
        let coming: BTreeMap<_, _> =
            written.map(|(at, step)| (&step.difference.path, at)).collect();
        let link_at = |path: &InnerPath| {
            if coming.contains_key(path) { targets.get(path).cloned() } else { link_at(path) }
        };
        let leads_out = |(path, target): (&InnerPath, &Vec<u8>)| {
            coming.get(path).filter(|_| !links::stays_inside(path, target, &link_at)).copied()
        };
        let outward: Vec<usize> = targets.iter().filter_map(leads_out).collect();
        if outward.is_empty() {
            return;
        }
        for at in outward {
            steps[at].verdict = Verdict::LeaveOut(SkipReason::OutwardLink);
        }
    }
}

/// The notice for those of `changes` that the user's tools run.
pub fn run_unasked(changes: &[Change]) -> Option<Notice> {
    let paths: Vec<_> = changes.iter().filter(|it| it.runs_unasked).map(|it| &it.path).collect();
    let message = || format!("your tools may run these without asking: {}", listed(&paths, ", "));
    (!paths.is_empty())
        .then(|| Notice::new(NoticeKind::RunsUnasked, message()).with_hint("read them"))
}

/// The error for a path that changed between the comparison and the write.
pub fn changed_meanwhile(path: &InnerPath) -> Error {
    let message =
        format!("{path} has just changed, or this disk takes another name for the same one");
    Error::new(ErrorKind::Conflict, message, "look at that file")
}

/// A notice of tracked files that were deleted, and that the ignore rules would hide if they had been renamed and edited.
pub fn may_have_moved(paths: &[&InnerPath]) -> Option<Notice> {
    let why = "these count as deleted, but if one was renamed, your rules may ignore its new name; then copy that file out";
    (!paths.is_empty()).then(|| Notice::skipped(format!("{why}: {}", listed(paths, ", "))))
}

/// A notice if an `apply` changes a `.gitignore`.
pub fn rules_changed(steps: &[Step]) -> Option<Notice> {
    let is_rules = |step: &Step| {
        step.write().is_some_and(|write| write.before.is_some())
            && step.difference.path.name() == b".gitignore"
    };
    let message = "this changes a .gitignore, and what the old one ignored is still left out";
    let hint = "look at the changes again afterwards";
    steps.iter().any(is_rules).then(|| Notice::skipped(message).with_hint(hint))
}

/// What a sandbox's copy has and the user's directory lacks, as a part of a sentence. `None` if there is nothing.
pub fn unapplied_work(changes: &[Change], left_out: &[InnerPath], commits: u64) -> Option<String> {
    let paths: Vec<_> = changes.iter().map(|change| &change.path).chain(left_out).collect();
    let files = (!paths.is_empty())
        .then(|| format!("changes that were not applied ({})", listed(&paths, ", ")));
    let commits = (commits > 0).then(|| {
        format!(
            "{} on other branches or in a stash that your repository lacks",
            count_of_commits(commits)
        )
    });
    let parts: Vec<String> = files.into_iter().chain(commits).collect();
    (!parts.is_empty()).then(|| parts.join(", and "))
}

pub fn count_of_commits(count: u64) -> String {
    if count == 1 { "1 commit".into() } else { format!("{count} commits") }
}
