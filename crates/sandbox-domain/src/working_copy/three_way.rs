//! Bringing one side's changes since the baseline to the other side. `apply` and `sync` both do that.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::merge::{OnClash, merge};
use super::skip_reason::SkipReason;
use super::{Contents, Difference, FileVersion, InnerPath, VersionKind, listed};
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

/// Where changes go.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    ToHost,
    ToSandbox,
}

/// What the destination has at a path. No link was followed to see it.
#[derive(Debug, Clone, PartialEq)]
pub enum Present {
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

impl Present {
    /// The file or link that is there.
    pub fn version(&self) -> Option<FileVersion> {
        if let Self::Is(version) = self { Some(*version) } else { None }
    }

    /// Whether a file can be made there, once the `deleted` paths have gone.
    pub fn is_free(&self, deleted: &BTreeSet<&InnerPath>) -> bool {
        match self {
            Self::Nothing => true,
            Self::Is(_) | Self::Special => false,
            Self::Directory(content) => content.iter().all(|path| deleted.contains(path)),
            Self::Behind(other) | Self::SpelledOtherwise(other) => deleted.contains(other),
        }
    }
}

/// Read access to the side that changes go to.
pub trait Destination {
    /// What is at `path`. A file's content is then among the [`Contents`].
    fn present(&self, path: &InnerPath) -> Result<Present>;
}

/// What is done about one difference.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Write(Write),
    /// The destination has the change, so only the baseline moves.
    AlreadyThere,
    Conflict,
    LeaveOut(SkipReason),
}

/// A change to the destination's file. `None` is no file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Write {
    pub before: Option<FileVersion>,
    pub after: Option<FileVersion>,
    pub has_markers: bool,
}

/// A difference, and what is done about it.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub difference: Difference,
    pub verdict: Verdict,
}

impl Step {
    pub fn write(&self) -> Option<Write> {
        if let Verdict::Write(write) = self.verdict { Some(write) } else { None }
    }

    /// Notes it if the file to be written still has the conflict markers that a sync put there.
    pub fn note_markers_of_sync(&mut self, contents: &dyn Contents) -> Result<()> {
        if let Verdict::Write(Write { before: Some(_), after: Some(after), has_markers }) =
            &mut self.verdict
        {
            let text = contents.text(after)?.unwrap_or_default();
            let mut lines = text.split(|byte| *byte == b'\n');
            *has_markers |= lines.any(|line| line.trim_ascii_end() == b"<<<<<<< sandbox");
        }
        Ok(())
    }

    /// Whether the baseline takes the difference's new version.
    pub fn moves_the_baseline(&self) -> bool {
        matches!(self.verdict, Verdict::Write(_) | Verdict::AlreadyThere)
    }
}

/// Gives each difference the verdict that the destination's present state calls for.
pub struct Judge<'a> {
    pub direction: Direction,
    /// Whether lines that clash are written between conflict markers.
    pub markers: bool,
    pub destination: &'a dyn Destination,
    pub contents: &'a dyn Contents,
}

impl Judge<'_> {
    /// The steps, in the order of their paths. `amend` has the last word on each, before any later one relies on it.
    pub fn steps(
        &self,
        mut differences: Vec<Difference>,
        mut amend: impl FnMut(Step) -> Result<Step>,
    ) -> Result<Vec<Step>> {
        // Deletions come first, since they make room: a file may become a directory, or the reverse.
        let others: Vec<_> = differences.extract_if(.., |one| one.new.is_some()).collect();
        let mut step = |difference: Difference, deleted: &BTreeSet<&InnerPath>| {
            amend(Step { verdict: self.verdict(&difference, deleted)?, difference })
        };
        let mut steps = Vec::new();
        for deletion in differences {
            steps.push(step(deletion, &BTreeSet::new())?);
        }
        let deleted = steps.iter().filter(|step| step.write().is_some());
        let deleted = deleted.map(|step| &step.difference.path).collect();
        let others: Result<Vec<_>> = others.into_iter().map(|one| step(one, &deleted)).collect();
        steps.extend(others?);
        steps.sort_by(|a, b| a.difference.path.cmp(&b.difference.path));
        Ok(steps)
    }

    fn verdict(&self, difference: &Difference, deleted: &BTreeSet<&InnerPath>) -> Result<Verdict> {
        let Difference { path, old, new } = difference;
        let present = self.destination.present(path)?;
        let before = present.version();
        let write = Verdict::Write(Write { before, after: *new, has_markers: false });
        Ok(match (&present, new) {
            (Present::Special, _) | (Present::Directory(_), None) => Verdict::Conflict,
            _ if before == *new => Verdict::AlreadyThere,
            (Present::Is(_), _) if before == *old => write,
            (Present::Is(ours), Some(theirs)) => self.merged(*old, *ours, *theirs)?,
            _ if old.is_none() && present.is_free(deleted) => write,
            _ => Verdict::Conflict,
        })
    }

    fn merged(
        &self,
        base: Option<FileVersion>,
        ours: FileVersion,
        theirs: FileVersion,
    ) -> Result<Verdict> {
        let labels = match self.direction {
            Direction::ToHost => ["host", "sandbox"],
            Direction::ToSandbox => ["sandbox", "host"],
        };
        let merged = merge_files(base, ours, theirs, OnClash::Mark(labels), self.contents)?;
        Ok(match merged {
            Some((after, _)) if after == ours => Verdict::AlreadyThere,
            Some((after, has_markers)) if self.markers || !has_markers => {
                Verdict::Write(Write { before: Some(ours), after: Some(after), has_markers })
            }
            _ => Verdict::Conflict,
        })
    }
}

/// Merges two files' contents and modes, and says whether lines clashed. `None` if they have no lines to merge.
pub fn merge_files(
    base: Option<FileVersion>,
    ours: FileVersion,
    theirs: FileVersion,
    on_clash: OnClash,
    contents: &dyn Contents,
) -> Result<Option<(FileVersion, bool)>> {
    if [base, Some(ours), Some(theirs)].iter().flatten().any(|it| it.kind == VersionKind::Link) {
        return Ok(None);
    }
    let base_kind = base.map_or(VersionKind::File, |base| base.kind);
    let kind = if ours.kind == base_kind { theirs.kind } else { ours.kind };
    let is_as_base = |side: FileVersion| base.is_some_and(|base| base.digest == side.digest);
    if ours.digest == theirs.digest || is_as_base(theirs) {
        return Ok(Some((FileVersion { kind, ..ours }, false)));
    }
    if is_as_base(ours) {
        return Ok(Some((FileVersion { kind, ..theirs }, false)));
    }
    let base = base.map_or(Ok(Some(Vec::new())), |base| contents.text(&base))?;
    let (Some(base), Some(ours), Some(theirs)) =
        (base, contents.text(&ours)?, contents.text(&theirs)?)
    else {
        return Ok(None);
    };
    let Some(merged) = merge(&base, &ours, &theirs, on_clash) else { return Ok(None) };
    Ok(Some((contents.keep(kind, &merged.text)?, merged.has_clash)))
}

fn paths_of(steps: &[Step], is_wanted: impl Fn(&Verdict) -> bool) -> Vec<&InnerPath> {
    let wanted = steps.iter().filter(|step| is_wanted(&step.verdict));
    wanted.map(|step| &step.difference.path).collect()
}

impl Direction {
    /// Refuses steps that have a conflict. With `markers`, those are only the ones that have no lines to mark, and are left.
    pub fn check(self, steps: &[Step], markers: bool, dir: &Path) -> Result<()> {
        let paths = paths_of(steps, |verdict| *verdict == Verdict::Conflict);
        if markers || paths.is_empty() {
            return Ok(());
        }
        let (done, hint) = match self {
            Self::ToHost => (
                "applied",
                "{apply markers} writes both versions for you to merge, and with {apply branch} git merges, also through a rename; or apply the other paths by name",
            ),
            Self::ToSandbox => (
                "synced",
                "{sync markers} writes both versions into the sandbox's files; a call without {set copy_cwd} uses the copy as it is",
            ),
        };
        let message = format!(
            "nothing was {done}, since the changes to these clash between the sandbox and {}:\n  {}",
            dir.display(),
            listed(&paths, "\n  ")
        );
        Err(conflict(message, hint, &paths))
    }

    /// Rewords an error that came when some files may have been written. It is never `InvalidInput`.
    pub fn cut_off(self, error: Error) -> Error {
        let verb = if self == Self::ToHost { "apply" } else { "sync" };
        let hint = format!("{}; then {verb} again to write the rest", error.remedy());
        error.after_a_change().within("only some changes were written").with_hint(hint)
    }
}

/// A `Conflict` error about these paths.
pub fn conflict(message: String, hint: &str, paths: &[&InnerPath]) -> Error {
    let paths = paths.iter().map(|path| path.as_path().into());
    Error::new(ErrorKind::Conflict, message, hint).with_paths(paths.collect())
}

/// The notices of what steps that were carried out have left for the user to merge.
pub fn unmerged(steps: &[Step]) -> Vec<Notice> {
    let marked = paths_of(steps, |it| matches!(it, Verdict::Write(write) if write.has_markers));
    let left = paths_of(steps, |verdict| *verdict == Verdict::Conflict);
    let mut notices = Vec::new();
    if !marked.is_empty() {
        let message = format!("these have conflict markers: {}", listed(&marked, ", "));
        notices.push(Notice::new(NoticeKind::Unmerged, message));
    }
    if !left.is_empty() {
        let left = listed(&left, ", ");
        let message = format!("these clash, have no lines to mark, and stay as they are: {left}");
        let hint =
            "make both sides the same, with {put} or {get}, or let git merge after {apply branch}";
        notices.push(Notice::new(NoticeKind::Unmerged, message).with_hint(hint));
    }
    notices
}
