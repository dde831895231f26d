//! A merge, a rebase or the like that is under way. The sandbox can finish the host's, but no command of its own comes back.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sandbox_domain::ports::HostAccess;
use sandbox_domain::repository::crossing::unfinished_operation;
use sandbox_domain::repository::pointers::{AUTOSTASHES, OPERATION_PARTS, holds_ids, is_only_data};
use sandbox_domain::repository::refs::{ObjectId, malformed};
use sandbox_domain::working_copy::{Contents, InnerPath, VersionKind};
use sandbox_domain::{Notice, Result};
use sandbox_fs::{NewMode, ReadOnlyDirs, TreeEditor, fingerprint, unless_absent};

use crate::contents::Pool;
use crate::errors::failed;
use crate::git::packs;
use crate::git::repository::Repository;
use crate::git::seed::Seeder;
use crate::sandbox::dir::SandboxDir;
use crate::small_file::read_small_file;

/// A fingerprint of the operation in `git_dir`, and the names of its parts.
pub fn on_host(git_dir: &Path) -> (u64, BTreeSet<String>) {
    let found = |part| {
        git_dir
            .join(part)
            .symlink_metadata()
            .ok()
            .map(|it| (part, it.ino(), it.ctime(), it.ctime_nsec()))
    };
    let found: Vec<_> = OPERATION_PARTS.into_iter().filter_map(found).collect();
    (fingerprint::of(&found), found.into_iter().map(|(part, ..)| part.into()).collect())
}

/// The commits in which the sandbox's operation has put work aside, if the host lacks them.
pub fn new_autostashes(repository: &Repository, sandbox: &SandboxDir<'_>) -> Result<Vec<ObjectId>> {
    let paths: Vec<_> = AUTOSTASHES.into_iter().filter_map(InnerPath::new).collect();
    let wanted: Vec<_> = paths.iter().map(|path| (path, VersionKind::File, None)).collect();
    let (pool, mut ids) = (Pool::default(), Vec::new());
    for version in sandbox.fetch(&wanted, &pool)?.into_iter().flatten() {
        ids.push(ObjectId::parse(pool.text(&version)?.unwrap_or_default().trim_ascii())?);
    }
    if !ids.is_empty() {
        let known = packs::types(&repository.git, &ids)?;
        ids.retain(|id| !known.contains_key(id));
    }
    Ok(ids)
}

/// Carries the operation from the side that has changed it since `seen`, and updates that. Gives a notice of one that cannot come out.
pub fn cross(
    host: HostAccess<'_>,
    repository: &Repository,
    sandbox: &SandboxDir<'_>,
    seen: &mut (u64, BTreeSet<String>),
) -> Result<Option<Notice>> {
    let (own, now) = (&repository.location.own, on_host(&repository.location.own));
    let parts: BTreeSet<_> =
        sandbox.names()?.into_iter().filter(|name| OPERATION_PARTS.contains(&&**name)).collect();
    if now.0 != seen.0 {
        sandbox.remove(parts.into_iter().map(String::into_bytes))?;
        sandbox.unpack(|writer| Seeder { host, repository, writer, at: "".into() }.operation())?;
        *seen = now;
        return Ok(None);
    }
    for ended in seen.1.difference(&parts).map(|part| own.join(part)) {
        let removed = unless_absent(sandbox_fs::remove_all(&ended, ReadOnlyDirs::Refuse));
        removed.map_err(|error| failed(&ended, error))?;
    }
    let data: Vec<_> = parts
        .iter()
        .filter(|part| is_only_data(part))
        .filter_map(|part| InnerPath::new(&**part))
        .collect();
    let (pool, wanted) = (Pool::default(), data.iter().map(|part| (part, VersionKind::File, None)));
    for (part, version) in data.iter().zip(sandbox.fetch(&wanted.collect::<Vec<_>>(), &pool)?) {
        let Some(text) = version.map(|version| pool.text(&version)).transpose()?.flatten() else {
            continue;
        };
        let place = own.join(part.as_path());
        if read_small_file(&place)?.as_ref() == Some(&text) {
            continue;
        }
        if holds_ids(&part.to_string()) {
            let ids =
                ObjectId::parse_lines(&text).map_err(|_| malformed(&part.to_string(), &text))?;
            let known = packs::types(&repository.git, &ids)?;
            if !ids.iter().all(|id| known.contains_key(id)) {
                continue;
            }
        }
        let written =
            TreeEditor(own).write(part.as_path(), NewMode::LessUmask(0o666), &text[..], &|_| 0o777);
        written.map_err(|error| failed(&place, error))?;
    }
    let has_begun = parts.difference(&seen.1).any(|part| !is_only_data(part));
    *seen = (on_host(own).0, parts);
    Ok(has_begun.then(unfinished_operation))
}
