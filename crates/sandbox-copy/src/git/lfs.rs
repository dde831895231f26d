//! Git LFS's store of contents, on both sides.

use std::path::{Path, PathBuf};

use sandbox_domain::repository::refs::malformed;
use sandbox_domain::working_copy::{Contents, FileVersion, InnerPath, VersionKind};
use sandbox_domain::{ErrorKind, Result};
use sandbox_fs::{NewMode, TreeEditor, scanned_path};
use sandbox_protocol::copies::ScannedKind;
use sandbox_protocol::lfs::{MAX_POINTER, Pointer, STORE};

use super::in_sandbox::SandboxGit;
use super::repository::Repository;
use crate::contents::Pool;
use crate::errors::failed;
use crate::sandbox::dir::SandboxDir;

pub fn pointer_to(version: &FileVersion) -> Pointer {
    Pointer { id: sandbox_fs::hex(version.digest), size: version.size }
}

/// The pointer that a version is, if it is one.
pub fn pointer_in(version: &FileVersion, pool: &Pool) -> Result<Option<Pointer>> {
    let text = if version.size <= MAX_POINTER { pool.text(version)? } else { None };
    Ok(text.and_then(|text| Pointer::parse(&text)))
}

/// Where a git directory stores this content.
pub fn path_of(version: &FileVersion) -> PathBuf {
    Path::new(STORE).join(pointer_to(version).path())
}

/// Adds a content to the host's store.
pub fn keep(repository: &Repository, version: &FileVersion, pool: &Pool) -> Result<()> {
    let (shared, path) = (&repository.location.shared, path_of(version));
    if shared.join(&path).exists() {
        return Ok(());
    }
    let write = || {
        TreeEditor(shared)
            .write(&path, NewMode::LessUmask(0o666), pool.content(version)?, &|_| 0o777)
    };
    write().map_err(|error| failed(&shared.join(&path), error))
}

/// Gives the host's store what the sandbox's has and it lacks.
pub fn receive(repository: &Repository, sandbox: &SandboxGit<'_>) -> Result<()> {
    let store = sandbox.git_dir.join(STORE);
    let store = SandboxDir { guest: sandbox.guest, dir: &store.to_string_lossy() };
    let mut lacking = Vec::new();
    let scanned = store.scan(&[], |dir| {
        for entry in
            dir.entries.iter().filter(|it| it.kind == ScannedKind::File && it.name.len() == 64)
        {
            let path = InnerPath::new(scanned_path(&dir.path, &entry.name));
            let is_lacking = |path: &InnerPath| {
                !repository.location.shared.join(STORE).join(path.as_path()).exists()
            };
            lacking.extend(path.filter(is_lacking));
        }
        Ok(())
    });
    match scanned {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        scanned => scanned?,
    }
    let pool = Pool::default();
    let wanted: Vec<_> = lacking.iter().map(|path| (path, VersionKind::File, None)).collect();
    let fetched = store.fetch(&wanted, &pool)?;
    for (path, version) in lacking.iter().zip(&fetched) {
        if version.is_some_and(|version| pointer_to(&version).path().as_bytes() != path.as_bytes())
        {
            return Err(malformed("content in its store of Git LFS", path.as_bytes()));
        }
    }
    fetched.iter().flatten().try_for_each(|version| keep(repository, version, &pool))
}
