//! Which of the caller's files an engine can mount, and under what names.

use std::path::{Path, PathBuf};

use crate::settings::Runtime;
use crate::{Error, Result};

/// Which of the caller's paths an engine can see.
#[derive(Debug, Clone, PartialEq)]
pub enum EnginePaths {
    All,
    /// The engine is on another machine.
    Nothing,
    /// The caller is in a container and the engine is outside it. These are that container's mounts, if they are known.
    Through(Vec<ContainerMount>),
}

/// A mount of the container that the caller is in.
#[derive(Debug, Clone, PartialEq)]
pub struct ContainerMount {
    pub inside: PathBuf,
    /// Its path on the engine's host. `None` for a mount in memory.
    pub outside: Option<PathBuf>,
    pub read_only: bool,
}

impl EnginePaths {
    /// Translates the caller's `path`, which has no link in it, to the engine's. An error if the engine cannot mount it.
    pub fn name_of(&self, path: &Path, writable: bool, runtime: Runtime) -> Result<PathBuf> {
        let refuse = |why: &str, remedy: &str| {
            let hint = format!("{remedy}copy files in with {{put}}, or mount a named volume");
            Err(Error::unsupported(format!("cannot mount {}: {why}", path.display()), hint))
        };
        let mounts = match self {
            Self::All => return Ok(path.into()),
            Self::Nothing => {
                let why = format!("the {runtime} runtime's sandboxes run on another machine");
                return refuse(&why, "");
            }
            Self::Through(mounts) => mounts,
        };
        let holding =
            mounts.iter().filter_map(|mount| Some((mount, path.strip_prefix(&mount.inside).ok()?)));
        match holding.min_by_key(|(_, rest)| rest.as_os_str().len()) {
            Some((ContainerMount { read_only: true, .. }, _)) if writable => refuse(
                "it is read-only in the container that this program runs in",
                "mount it read-only, ",
            ),
            Some((ContainerMount { outside: Some(outside), .. }, rest)) => {
                Ok(outside.join(rest).components().collect())
            }
            _ => refuse(
                "this program runs in a container, and the engine, which is outside it, does not have that path",
                "mount the directory into this container from the engine's host, ",
            ),
        }
    }

    /// Whether caller and engine can both write `dir` under one path, so that links and records in it mean the same to both.
    pub fn shares_at_same_path(&self, dir: &Path) -> bool {
        self.name_of(dir, true, Runtime::Auto).is_ok_and(|name| name == dir)
    }
}
