//! Which of the host's paths may be used. This is the one place that decides it.
//!
//! A sandbox can leave a link anywhere beneath a directory that it can write, and the link stays after the
//! sandbox is gone. So the host remembers every such directory, and follows a link beneath one only if it
//! had followed that very link before any sandbox could have made it.
//!
//! A volume or `mount_cwd` through any other link is `permission_denied`, at every start and for every task. That
//! includes a `cd` through the link, as `PWD` shows it. An entry of `readonly_dirs` or `credential_files` is only left
//! out. `get` replaces a link that has the very name of a file that it writes.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

/// A file's identity, which tells it from any other that has had its path.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// Its birth time in nanoseconds, or 0 if that is not known. It is needed since inode numbers are reused.
    pub born: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PathKind {
    File,
    #[serde(rename = "folder")]
    Directory,
    Other,
}

/// What a path leads to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PathLookup {
    Nothing,
    /// The caller may not look.
    Closed,
    Some(PathKind, FileId),
}

/// A symbolic link that was followed in resolving a path.
#[derive(Debug, Clone, PartialEq)]
pub struct Symlink {
    /// Its own path, which has no other link in it.
    pub at: PathBuf,
    pub target: PathBuf,
    /// The innermost directory above it that a sandbox can write, or could.
    pub writable: Option<PathBuf>,
    /// Whether the host followed it, with this target, before any sandbox could have made it.
    pub trusted: bool,
}

/// How a path resolves: each link, and what is at the end. Only [`safe_path`](Self::safe_path) gives a path that may be used.
#[derive(Debug, Clone, PartialEq)]
pub struct PathTrace {
    pub named: PathBuf,
    /// With every link resolved, as far as the path exists.
    pub real: PathBuf,
    pub found: PathLookup,
    pub links: Vec<Symlink>,
}

/// What a host path is wanted for, which decides whether a link that a sandbox could have made is followed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PathUse {
    /// To mount it. No sandbox's link is followed: even within its directory, one could bypass a read-only mount.
    Mount,
    /// To read or write a file once. A sandbox's link is followed to what that sandbox has anyway.
    Copy,
}

/// A path with no link in it, to which no sandbox has steered the host. Whoever opens it must follow no link.
#[derive(Debug, Clone, PartialEq)]
pub struct SafePath(PathBuf);

impl SafePath {
    pub fn as_path(&self) -> &Path {
        &self.0
    }
}

impl PathTrace {
    pub fn kind(&self) -> Option<PathKind> {
        if let PathLookup::Some(kind, _) = self.found { Some(kind) } else { None }
    }

    pub fn file(&self) -> Option<FileId> {
        if let PathLookup::Some(_, file) = self.found { Some(file) } else { None }
    }

    /// Takes into account that a sandbox can write `dir` too.
    pub fn also_writable(&mut self, dir: &Path) {
        for link in &mut self.links {
            let is_beneath = link.at.parent().is_some_and(|parent| parent.starts_with(dir));
            if is_beneath && link.writable.as_ref().is_none_or(|outer| dir.starts_with(outer)) {
                link.writable = Some(dir.into());
            }
        }
    }

    /// Gives the resolved path, or refuses it if it leads through a link that a sandbox could have made.
    pub fn safe_path(&self, purpose: PathUse, state_dir: &Path) -> Result<SafePath> {
        for link in self.links.iter().filter(|link| !link.trusted) {
            let Some(dir) = &link.writable else { continue };
            if purpose == PathUse::Copy && self.stays_within(dir, state_dir) {
                continue;
            }
            let message = format!(
                "{} leads through the link {} -> {}, which a sandbox could have made, since one could write {}",
                self.named.display(),
                link.at.display(),
                link.target.display(),
                dir.display()
            );
            let hint = "if the link is not yours, delete it; if it is, name its target instead";
            return Err(Error::new(ErrorKind::PermissionDenied, message, hint));
        }
        Ok(SafePath(self.real.clone()))
    }

    /// Whether the path ends in a part of `dir` that a sandbox has anyway. `.git` and the state directory may be closed to it.
    fn stays_within(&self, dir: &Path, state_dir: &Path) -> bool {
        let Ok(rest) = self.real.strip_prefix(dir) else { return false };
        let enters_state = self.real.starts_with(state_dir) && !dir.starts_with(state_dir);
        !enters_state && !rest.iter().any(|name| name.eq_ignore_ascii_case(".git"))
    }
}
