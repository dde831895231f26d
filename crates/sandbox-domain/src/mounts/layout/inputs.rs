//! The inputs from which mounts are chosen, and how a host path becomes a mount.

use std::path::{Path, PathBuf};

use super::table::MountEntry;
use crate::mounts::binds::BindRole;
use crate::mounts::engine_paths::EnginePaths;
use crate::mounts::host_facts::HostFacts;
use crate::mounts::host_paths::{PathKind, PathUse};
use crate::plan::users::RunAs;
use crate::runtime::capabilities::{Capabilities, ImageFacts};
use crate::settings::Effective;
use crate::snapshot::origin::Overlay;
use crate::state::record::CreationMetadata;
use crate::{Error, Result};

/// The host paths that a call uses beside its mounts: those to protect from the sandbox, and those to create.
#[derive(Debug, Clone, Default)]
pub struct ProtectedPaths {
    /// The settings files in use, which a sandbox must not be able to change.
    pub files: Vec<PathBuf>,
    /// The env files in use, which it must not be able to read either. They have no link in them.
    pub env_files: Vec<PathBuf>,
    /// `state_dir` as it was written.
    pub state_dir: Option<PathBuf>,
    /// The volumes' sources that are made if they are missing, as Hermes Agent has them made.
    pub made_if_missing: Vec<PathBuf>,
    /// Whether `mount_cwd` in the home directory gets only a warning, as Hermes Agent allows it.
    pub may_mount_home: bool,
}

impl ProtectedPaths {
    /// Adds the files that `predecessor` protected, so that a call need not name them again.
    pub fn including_those_of(mut self, predecessor: Option<&CreationMetadata>) -> Self {
        let binds = predecessor.into_iter().flat_map(|metadata| metadata.binds.iter().flatten());
        for bind in
            binds.filter(|bind| bind.role == BindRole::Guard && bind.kind == Some(PathKind::File))
        {
            let files = if bind.hidden { &mut self.env_files } else { &mut self.files };
            if !files.contains(&bind.real) {
                files.push(bind.real.clone());
            }
        }
        self
    }
}

/// All that a sandbox's mounts are chosen from. [`arrange`](Self::arrange) chooses them.
pub struct Layout<'a> {
    pub settings: &'a Effective,
    /// The long-lived sandbox's name, which names the durable directories.
    pub task: &'a str,
    /// The name of the private sandbox whose git directories it has. With `None`, it has the task's.
    pub private_git: Option<&'a str>,
    pub guarded: &'a ProtectedPaths,
    /// Whether programs may run from `/run`, as an s6 init needs.
    pub exec_in_run: bool,
    /// What the named volumes of its Compose file are named for.
    pub group: Option<&'a str>,
    pub host: &'a HostFacts,
    pub runtime: &'a Capabilities,
    pub image: &'a ImageFacts,
    pub run_as: RunAs,
    pub read_only_root: bool,
    /// The user asked for `tmp_size`, so `/tmp` is in memory even if that hides the image's files.
    pub is_tmp_size_explicit: bool,
    /// The root comes from a snapshot, and `/home` is a part of it.
    pub root_has_homes: bool,
    pub overlay: Option<&'a Overlay>,
}

impl Layout<'_> {
    pub(super) fn name_for_engine(&self, path: &Path, writable: bool) -> Result<PathBuf> {
        self.runtime.sharing.name_of(path, writable, self.runtime.traits.runtime)
    }

    /// The mount of a path that the user named, if that exists.
    pub(super) fn host_entry(
        &self,
        named: &Path,
        target: &str,
        role: BindRole,
        reason: &str,
    ) -> Result<Option<MountEntry>> {
        let Some(trace) = self.host.paths.get(named) else { return Ok(None) };
        let safe = trace.safe_path(PathUse::Mount, &self.host.state_dir)?;
        let Some(kind) = trace.kind() else { return Ok(None) };
        Ok(Some(MountEntry::host(target, safe.as_path(), kind, role, reason).named(named)))
    }

    /// As `host_entry`, but a missing path is an error.
    pub(super) fn required_entry(
        &self,
        named: &Path,
        target: &str,
        role: BindRole,
        reason: &str,
    ) -> Result<MountEntry> {
        if self.runtime.sharing == EnginePaths::Nothing {
            self.name_for_engine(named, false)?;
        }
        self.host_entry(named, target, role, reason)?.ok_or_else(|| {
            let hint = "create it first, or correct the path";
            Error::invalid(format!("cannot mount {}: it does not exist", named.display()), hint)
        })
    }
}
