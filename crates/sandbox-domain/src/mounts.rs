//! What is mounted where.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::capabilities::Capabilities;
use crate::folders::{DURABLE, HOME, SHARED_MEMORY, WORKSPACE, task_folder};
use crate::host_paths::{HostFacts, PathKind};
use crate::settings::{CwdMount, Effective};
use crate::units::{ByteSize, GIB, MIB};
use crate::volumes::{Origin, ReadOnly, Relabel};
use crate::{Error, Notice, Result};

/// Target, size before shrinking, whether programs may run from it, and why it is there.
const SCRATCH: [(&str, u64, bool, &str); 7] = [
    ("/tmp", 512 * MIB, true, "temporary files, which build tools run"),
    ("/var/tmp", 256 * MIB, false, "temporary files"),
    ("/run", 64 * MIB, false, "sockets and pid files"),
    (SHARED_MEMORY, GIB, false, "shared memory, of which browsers and data loaders need much"),
    (WORKSPACE, 10 * GIB, true, "the workspace, in memory since the sandbox is not persistent"),
    (HOME, GIB, true, "the home, in memory since the sandbox is not persistent"),
    ("/home", GIB, true, "other homes, in memory since the sandbox is not persistent"),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// In memory, never set-uid, and gone at each stop.
    Scratch {
        size: ByteSize,
        exec: bool,
    },
    /// One of the task's durable folders, on the host.
    DurableFolder(PathBuf),
    /// One of the task's durable folders, where the runtime cannot reach the host's.
    DurableVolume {
        task: String,
        part: String,
    },
    Host {
        path: PathBuf,
        relabel: Option<Relabel>,
    },
    Volume(String),
    /// An empty folder that hides what is beneath it.
    Mask,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub target: String,
    pub source: Source,
    pub read_only: bool,
    pub reason: String,
}

impl Mount {
    pub fn is_scratch(&self) -> bool {
        matches!(self.source, Source::Scratch { .. })
    }

    /// Whether we made it, and so may change its owner and mode.
    pub fn is_ours(&self) -> bool {
        matches!(
            self.source,
            Source::Scratch { .. } | Source::DurableFolder(_) | Source::DurableVolume { .. }
        )
    }
}

pub struct Layout<'a> {
    pub settings: &'a Effective,
    /// The long-lived sandbox's name, which names the durable folders.
    pub task: &'a str,
    /// The settings and env files in use.
    pub guarded: &'a [PathBuf],
    pub exec_in_run: bool,
    pub host: &'a HostFacts,
    pub runtime: &'a Capabilities,
}

/// The paths that [`Layout::mounts`] needs facts about.
pub fn paths_to_inspect(settings: &Effective, guarded: &[PathBuf]) -> Vec<PathBuf> {
    let mut paths = guarded.to_vec();
    paths.extend(
        settings
            .credential_files
            .iter()
            .chain(&settings.readonly_dirs)
            .map(|mount| mount.source.clone()),
    );
    let volumes = settings.volumes.iter().filter_map(|volume| {
        if let Origin::Host(path) = &volume.source { Some(path) } else { None }
    });
    for source in volumes.chain(cwd_mount(settings)) {
        paths.extend([
            source.clone(),
            source.join(".git"),
            source.join(".git/hooks"),
            source.join(".git/config"),
        ]);
    }
    paths
}

fn cwd_mount(settings: &Effective) -> Option<&PathBuf> {
    if let CwdMount::At(folder) = &settings.mount_cwd { Some(folder) } else { None }
}

/// Mounts by target. In that order a parent comes before what is mounted inside it.
#[derive(Default)]
struct Table(BTreeMap<String, Mount>);

impl Table {
    /// Adds a mount unless its target is taken.
    fn offer(&mut self, target: &str, source: Source, read_only: bool, reason: &str) -> bool {
        let free = !self.0.contains_key(target);
        self.0.entry(target.into()).or_insert_with(|| Mount {
            target: target.into(),
            source,
            read_only,
            reason: reason.into(),
        });
        free
    }

    fn insist(
        &mut self,
        target: &str,
        source: Source,
        read_only: bool,
        reason: &str,
    ) -> Result<()> {
        match self.offer(target, source, read_only, reason) {
            true => Ok(()),
            false => Err(Error::invalid(
                format!("two mounts have the target {target}"),
                "remove one of them, or give it another path",
            )),
        }
    }

    /// Where in the sandbox the host's `path` can be written.
    fn writable_at(&self, path: &Path) -> Vec<String> {
        let inside = |mount: &Mount| match &mount.source {
            Source::Host { path: root, .. } | Source::DurableFolder(root) if !mount.read_only => {
                let rest = path.strip_prefix(root).ok()?.to_str()?;
                Some(if rest.is_empty() {
                    mount.target.clone()
                } else {
                    format!("{}/{rest}", mount.target)
                })
            }
            _ => None,
        };
        self.0.values().filter_map(inside).collect()
    }

    /// Makes each folder on the way to `target` a mount point, which cannot be renamed or replaced.
    fn pin_parents(&mut self, target: &str, path: &Path) {
        for (target, path) in Path::new(target).ancestors().zip(path.ancestors()).skip(1) {
            if !self.offer(
                &target.to_string_lossy(),
                host(path),
                false,
                "pinned, so that what it holds cannot be swapped",
            ) {
                break;
            }
        }
    }
}

fn host(path: &Path) -> Source {
    Source::Host { path: path.into(), relabel: None }
}

impl Layout<'_> {
    pub fn mounts(&self, notices: &mut Vec<Notice>) -> Result<Vec<Mount>> {
        let mut table = Table::default();
        let workspace = self.add_volumes(&mut table, notices)?;
        self.add_read_only(&mut table, notices)?;
        let persistent = self.settings.persistent;
        for (part, target) in DURABLE.into_iter().filter(|_| persistent) {
            let source = match self.runtime.host_paths {
                true => {
                    Source::DurableFolder(task_folder(&self.host.state_dir, self.task).join(part))
                }
                false => Source::DurableVolume { task: self.task.into(), part: part.into() },
            };
            table.offer(target, source, false, &format!("the task's durable {part}"));
        }
        for (target, size, exec, reason) in
            SCRATCH.into_iter().filter(|(target, ..)| !(persistent && *target == "/home"))
        {
            table.offer(
                target,
                Source::Scratch {
                    size: ByteSize(size),
                    exec: exec || (target == "/run" && self.exec_in_run),
                },
                false,
                reason,
            );
        }
        if let (Some(workspace), true) = (workspace, self.settings.protect_git) {
            self.protect_git(workspace, &mut table, notices);
        }
        self.protect_own_files(&mut table, notices)?;
        let mut mounts: Vec<Mount> = table.0.into_values().collect();
        if let Some(memory) = Some(self.settings.memory).filter(|memory| memory.0 > 0) {
            shrink_scratch(&mut mounts, memory.0 / 4 * 3);
        }
        Ok(mounts)
    }

    /// The real path of a mount's source, if it exists.
    fn locate(&self, path: &Path) -> Result<Option<(&Path, PathKind)>> {
        if !self.runtime.host_paths {
            let message = format!(
                "cannot mount {}: the {} runtime's sandboxes run on another machine",
                path.display(),
                self.runtime.traits.runtime
            );
            return Err(Error::unsupported(
                message,
                "copy files in with {put}, or mount a named volume",
            ));
        }
        Ok(self
            .host
            .paths
            .get(path)
            .filter(|fact| fact.kind != PathKind::Dangling)
            .map(|fact| (fact.real.as_path(), fact.kind)))
    }

    /// Returns the host folder that is the workspace, if a writable one is.
    fn add_volumes(&self, table: &mut Table, notices: &mut Vec<Notice>) -> Result<Option<&Path>> {
        let existing = |path: &Path| {
            let missing = || {
                Error::invalid(
                    format!("cannot mount {}: it does not exist", path.display()),
                    "create it first, or correct the path",
                )
            };
            Ok(self.locate(path)?.ok_or_else(missing)?.0.to_owned())
        };
        let mut workspace = None;
        for volume in self.settings.volumes.iter() {
            let source = match &volume.source {
                Origin::Host(path) => {
                    workspace = workspace
                        .or((volume.target.as_str() == WORKSPACE && !volume.read_only)
                            .then_some(path.as_path()));
                    Source::Host { path: existing(path)?, relabel: volume.relabel }
                }
                Origin::Named(name) => Source::Volume(name.clone()),
            };
            table.insist(volume.target.as_str(), source, volume.read_only, "from `volumes`")?;
        }
        if let Some(folder) = cwd_mount(self.settings) {
            match table.offer(
                WORKSPACE,
                host(&existing(folder)?),
                false,
                "the current folder, from `mount_cwd`",
            ) {
                true => workspace = Some(folder),
                false => notices.push(Notice::skipped(
                    "the current folder is not mounted, since a volume is at /workspace",
                )),
            }
        }
        Ok(workspace)
    }

    fn add_read_only(&self, table: &mut Table, notices: &mut Vec<Notice>) -> Result<()> {
        let kinds = [
            (&self.settings.credential_files, PathKind::File, "credential_files", "file"),
            (&self.settings.readonly_dirs, PathKind::Folder, "readonly_dirs", "folder"),
        ];
        for (mounts, kind, key, noun) in kinds {
            for ReadOnly { source, target, implied } in mounts.iter() {
                if *implied && !(self.runtime.host_paths && self.host.paths.contains_key(source)) {
                    continue;
                }
                match self.locate(source) {
                    Ok(Some((real, found))) if found == kind => {
                        table.insist(target.as_str(), host(real), true, &format!("from `{key}`"))?
                    }
                    Ok(_) => notices.push(Notice::skipped(format!(
                        "{key}: {} is missing or not a {noun}, and is not mounted",
                        source.display()
                    ))),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// The host's git would run whatever a command put in `.git/hooks` or named in `.git/config`.
    fn protect_git(&self, workspace: &Path, table: &mut Table, notices: &mut Vec<Notice>) {
        for part in [".git", ".git/config", ".git/hooks"] {
            let target = format!("{WORKSPACE}/{part}");
            match (self.host.paths.get(&workspace.join(part)), part) {
                // Mounting a link would bring in whatever it points to on the host.
                (Some(fact), _) if fact.is_link => {
                    notices.push(Notice::skipped(format!(
                        "protect_git: {part} is a link, and is not protected"
                    )));
                    if part == ".git" {
                        return;
                    }
                }
                (Some(fact), ".git") if fact.kind == PathKind::Folder => {
                    table.offer(
                        &target,
                        host(&fact.real),
                        false,
                        "pinned by `protect_git`, so that it cannot be swapped",
                    );
                }
                (Some(fact), _) => {
                    table.offer(
                        &target,
                        host(&fact.real),
                        true,
                        "read-only by `protect_git`: the host's git would run what is put there",
                    );
                    if part == ".git" {
                        return;
                    }
                }
                (None, ".git") => return,
                (None, ".git/hooks") => {
                    _ = table.offer(&target, Source::Mask, true, "kept empty by `protect_git`")
                }
                (None, _) => {}
            }
        }
    }

    /// A command that could write our settings or records could choose the next sandbox's mounts.
    fn protect_own_files(&self, table: &mut Table, notices: &mut Vec<Notice>) -> Result<()> {
        let state_dir = &self.host.state_dir;
        let exposed = table.writable_at(state_dir);
        let files: Vec<_> = self
            .guarded
            .iter()
            .filter_map(|file| self.host.paths.get(file))
            .filter(|fact| fact.kind == PathKind::File)
            .map(|fact| (&fact.real, table.writable_at(&fact.real)))
            .collect();
        for target in &exposed {
            if !table.offer(
                target,
                Source::Mask,
                true,
                "hides `state_dir`, with its records and other tasks' folders",
            ) {
                let message =
                    format!("cannot mount {}: it is the state folder", state_dir.display());
                return Err(Error::invalid(
                    message,
                    "mount another folder, or set `state_dir` to one outside it",
                ));
            }
            table.pin_parents(target, state_dir);
        }
        for (file, targets) in files {
            for target in targets
                .into_iter()
                .filter(|target| !exposed.iter().any(|mask| Path::new(target).starts_with(mask)))
            {
                let reason = "read-only: a settings or env file in use".into();
                if table
                    .0
                    .insert(
                        target.clone(),
                        Mount {
                            target: target.clone(),
                            source: host(file),
                            read_only: true,
                            reason,
                        },
                    )
                    .is_none()
                {
                    table.pin_parents(&target, file);
                }
                let advice = "is in use and lies in a writable mount, so it is read-only inside; move it out of the mount";
                notices.push(Notice::skipped(format!("{} {advice}", file.display())));
            }
        }
        Ok(())
    }
}

/// Lowers the largest sizes to one common ceiling, until all of them fit in `budget`.
fn shrink_scratch(mounts: &mut [Mount], mut budget: u64) {
    const PAGE: u64 = 4096;
    let mut sizes: Vec<&mut ByteSize> = mounts
        .iter_mut()
        .filter_map(|mount| {
            if let Source::Scratch { size, .. } = &mut mount.source { Some(size) } else { None }
        })
        .collect();
    sizes.sort();
    let count = sizes.len();
    for (index, size) in sizes.into_iter().enumerate() {
        let share = budget / (count - index) as u64;
        let grain = if share >= MIB { MIB } else { PAGE };
        // A size of 0 would mean no limit.
        size.0 = size.0.min(share / grain * grain).max(PAGE);
        budget = budget.saturating_sub(size.0);
    }
}
