//! Hiding from the sandbox the env files that a call reads its secrets from.
//!
//! The cover is a mount of `/dev/null`, so it ends if the host puts another file in that place. The next command does
//! not run until the cover is back. A sandbox that replaces this one hides the same files.

use std::path::{Path, PathBuf};

use super::table::{MountEntry, MountTable};
use crate::mounts::binds::{Bind, BindRole};
use crate::mounts::host_facts::HostFacts;
use crate::mounts::host_paths::PathKind;
use crate::state::record::CreationMetadata;
use crate::{Error, ErrorKind, Notice, NoticeKind};

/// Covers each of `files` wherever a mount shows it.
pub(super) fn hide(
    table: &mut MountTable,
    files: &[PathBuf],
    host: &HostFacts,
    notices: &mut Vec<Notice>,
) {
    for file in host.regular_files(files) {
        for (target, writable) in table.targets_of(file) {
            let is_own_mount = table.has(&target);
            let reason = "hides an env file that is in use";
            table.replace(MountEntry::cover(
                &target,
                file,
                PathKind::File,
                BindRole::Guard,
                reason,
            ));
            if writable && !is_own_mount {
                table.pin_parents(&target, file, BindRole::Guard);
            }
            let message = format!(
                "{} is an env file in use, so {target} is /dev/null inside",
                file.display()
            );
            notices.push(Notice::new(NoticeKind::Protected, message));
        }
    }
}

/// An env file that an existing sandbox can read.
#[derive(Debug, PartialEq)]
pub struct Exposure<'a> {
    file: &'a Path,
    place: PathBuf,
    /// Whether the sandbox was made, by an older release, with this file in use and only read-only.
    pub was_in_use: bool,
}

/// Finds the first of `files` that the sandbox's mounts show. Their paths must have no link in them.
pub fn exposed<'a>(metadata: &CreationMetadata, files: &'a [PathBuf]) -> Option<Exposure<'a>> {
    let binds = metadata.binds.as_deref().unwrap_or_default();
    let shows = |bind: &Bind, file: &'a PathBuf| {
        let rest = file.strip_prefix(&bind.real).ok()?;
        let place: PathBuf = Path::new(&bind.target).join(rest).components().collect();
        let above = binds.iter().filter(|other| place.starts_with(&other.target));
        let innermost = above.max_by_key(|other| other.target.len())?;
        let was_in_use = bind.role == BindRole::Guard && bind.real == *file;
        (innermost == bind && !bind.hidden).then_some(Exposure { file, place, was_in_use })
    };
    files.iter().find_map(|file| binds.iter().find_map(|bind| shows(bind, file)))
}

impl Exposure<'_> {
    fn message(&self) -> String {
        let (file, place) = (self.file.display(), self.place.display());
        format!("the task's sandbox can read the env file {file}, as {place}")
    }

    pub fn refusal(&self) -> Error {
        let hint =
            "use {recreate} for a sandbox in which it is hidden, or move it out of the mount";
        Error::new(ErrorKind::Drift, self.message(), hint)
    }

    pub fn warning(&self) -> Notice {
        Notice::new(NoticeKind::Exposed, self.message())
            .with_hint("{recreate} makes one in which it is hidden")
    }
}
