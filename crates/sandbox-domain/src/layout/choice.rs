//! Choosing the mounts: the user's first, then our own, and last those that protect.

use std::path::{Path, PathBuf};

use super::table::{Entry, Table};
use super::{protection, scratch};
use crate::binds::{Bind, Role};
use crate::capabilities::Capabilities;
use crate::folders::{DURABLE, WORKSPACE, task_folder};
use crate::host_paths::{HostFacts, PathKind, Trace, Use};
use crate::mounts::{Mount, Source};
use crate::settings::{CwdMount, Effective};
use crate::units::ByteSize;
use crate::volumes::{Origin, ReadOnly};
use crate::{Error, Notice, Result};

/// The host's paths that are no mounts, and that a sandbox must not be able to change.
#[derive(Debug, Clone, Default)]
pub struct Guarded {
    /// The settings and env files in use.
    pub files: Vec<PathBuf>,
    /// `state_dir` as it was written.
    pub state_dir: Option<PathBuf>,
}

pub struct Layout<'a> {
    pub settings: &'a Effective,
    /// The long-lived sandbox's name, which names the durable folders.
    pub task: &'a str,
    pub guarded: &'a Guarded,
    pub exec_in_run: bool,
    pub host: &'a HostFacts,
    pub runtime: &'a Capabilities,
}

/// The folders that a sandbox with these settings can write, as the user named them.
pub fn writable_sources(settings: &Effective) -> Vec<PathBuf> {
    let mut sources = Vec::new();
    for volume in settings.volumes.iter().filter(|volume| !volume.read_only) {
        if let Origin::Host(path) = &volume.source {
            sources.push(path.clone());
        }
    }
    if let CwdMount::At(folder) = &settings.mount_cwd {
        sources.push(folder.clone());
    }
    sources
}

/// The paths that [`Layout::mounts`] needs traces of.
pub fn paths_to_inspect(settings: &Effective, guarded: &Guarded) -> Vec<PathBuf> {
    let mut paths = files_in_use(settings, guarded);
    paths.extend(guarded.state_dir.clone());
    paths.extend(
        settings
            .credential_files
            .iter()
            .chain(&settings.readonly_dirs)
            .map(|mount| mount.source.clone()),
    );
    for volume in &settings.volumes {
        if let Origin::Host(path) = &volume.source {
            paths.push(path.clone());
        }
    }
    for source in writable_sources(settings) {
        paths.extend(protection::REPOSITORY_PARTS.map(|part| source.join(part)));
        paths.push(source);
    }
    paths
}

fn files_in_use(settings: &Effective, guarded: &Guarded) -> Vec<PathBuf> {
    let programs =
        settings.engine_binary.iter().chain(&settings.guest_path).filter(|path| path.is_absolute());
    guarded.files.iter().chain(programs).cloned().collect()
}

impl Layout<'_> {
    /// Parents come first.
    pub fn mounts(&self, notices: &mut Vec<Notice>) -> Result<(Vec<Mount>, Vec<Bind>)> {
        let (mut table, host) = (Table::default(), self.host);
        self.add_volumes(&mut table, notices)?;
        self.add_optional(&mut table, notices)?;
        self.add_own_folders(&mut table);
        self.tell_of_nested_mounts(&table, notices);
        if let Some(way) = self.guarded.state_dir.as_ref().and_then(|named| host.paths.get(named)) {
            protection::way_to_state_folder(&table, way)?;
        }
        protection::state_folder(&mut table, &host.state_dir)?;
        if self.settings.protect_git {
            protection::repositories(&mut table, host, notices)?;
        }
        protection::own_files(
            &mut table,
            &files_in_use(self.settings, self.guarded),
            host,
            notices,
        );
        let (mut mounts, binds) = table.finish();
        if self.settings.memory.0 > 0 {
            scratch::shrink(&mut mounts, self.settings.memory.0 / 4 * 3);
        }
        Ok((mounts, binds))
    }

    fn require_host_paths(&self, path: &Path) -> Result<()> {
        if self.runtime.host_paths {
            return Ok(());
        }
        let runtime = self.runtime.traits.runtime;
        let message = format!(
            "cannot mount {}: the {runtime} runtime's sandboxes run on another machine",
            path.display()
        );
        Err(Error::unsupported(message, "copy files in with {put}, or mount a named volume"))
    }

    /// The mount of a path that the user named, if that exists.
    fn host_entry(
        &self,
        named: &Path,
        target: &str,
        role: Role,
        reason: &str,
    ) -> Result<Option<Entry>> {
        let Some(trace) = self.host.paths.get(named) else { return Ok(None) };
        let safe = trace.vet(Use::Mount, &self.host.state_dir)?;
        Ok(trace
            .kind()
            .map(|kind| Entry::host(target, safe.as_path(), kind, role, reason).named(named)))
    }

    fn required_entry(
        &self,
        named: &Path,
        target: &str,
        role: Role,
        reason: &str,
    ) -> Result<Entry> {
        self.require_host_paths(named)?;
        self.host_entry(named, target, role, reason)?.ok_or_else(|| {
            Error::invalid(
                format!("cannot mount {}: it does not exist", named.display()),
                "create it first, or correct the path",
            )
        })
    }

    fn add_volumes(&self, table: &mut Table, notices: &mut Vec<Notice>) -> Result<()> {
        for volume in &self.settings.volumes {
            let (target, reason) = (volume.target.as_str(), "from `volumes`");
            let role = if volume.read_only { Role::ReadOnly } else { Role::Writable };
            let mut entry = match &volume.source {
                Origin::Host(path) => self.required_entry(path, target, role, reason)?,
                Origin::Named(name) => {
                    Entry::new(target, Source::Volume(name.clone()), volume.read_only, reason)
                }
            };
            if let Source::Host { relabel, .. } = &mut entry.mount.source {
                *relabel = volume.relabel;
            }
            if volume.relabel.is_some()
                && let Some(nested) = self.nested_mount(entry.bind.as_ref())
            {
                let message = format!(
                    "cannot mount {volume}: {} is mounted inside it, and would be writable",
                    nested.display()
                );
                return Err(Error::unsupported(message, "leave out the z or Z option"));
            }
            table.insist(entry)?;
        }
        if let CwdMount::At(folder) = &self.settings.mount_cwd {
            let entry = self.required_entry(
                folder,
                WORKSPACE,
                Role::Writable,
                "the current folder, from `mount_cwd`",
            )?;
            if !table.offer(entry) {
                notices.push(Notice::skipped(
                    "the current folder is not mounted, since a volume is at /workspace",
                ));
            }
        }
        Ok(())
    }

    fn add_optional(&self, table: &mut Table, notices: &mut Vec<Notice>) -> Result<()> {
        let kinds = [
            (&self.settings.credential_files, PathKind::File, "credential_files", "file"),
            (&self.settings.readonly_dirs, PathKind::Folder, "readonly_dirs", "folder"),
        ];
        for (mounts, kind, key, noun) in kinds {
            for ReadOnly { source, target, implied } in mounts {
                let found = self.host.paths.get(source).and_then(Trace::kind);
                if *implied && (!self.runtime.host_paths || found.is_none()) {
                    continue;
                }
                self.require_host_paths(source)?;
                match self.host_entry(
                    source,
                    target.as_str(),
                    Role::Optional,
                    &format!("from `{key}`"),
                ) {
                    Ok(Some(entry)) if found == Some(kind) => table.insist(entry)?,
                    Ok(_) => notices.push(Notice::skipped(format!(
                        "{key}: {} is missing or not a {noun}, and is not mounted",
                        source.display()
                    ))),
                    Err(unsafe_link) => notices.push(Notice::skipped(format!(
                        "{key}: {unsafe_link}, so it is not mounted"
                    ))),
                }
            }
        }
        Ok(())
    }

    fn add_own_folders(&self, table: &mut Table) {
        let persistent = self.settings.persistent;
        for (part, target) in DURABLE.into_iter().filter(|_| persistent) {
            let reason = format!("the task's durable {part}");
            table.offer(if self.runtime.host_paths {
                let folder = task_folder(&self.host.state_dir, self.task).join(part);
                Entry::host(target, &folder, PathKind::Folder, Role::Durable, &reason)
            } else {
                Entry::new(
                    target,
                    Source::DurableVolume { task: self.task.into(), part: part.into() },
                    false,
                    &reason,
                )
            });
        }
        for (target, size, exec, reason) in scratch::FOLDERS {
            if !(persistent && target == "/home") {
                let exec = exec || (target == "/run" && self.exec_in_run);
                table.offer(Entry::new(
                    target,
                    Source::Scratch { size: ByteSize(size), exec },
                    false,
                    reason,
                ));
            }
        }
    }

    /// A mount of the host's inside a read-only bind, on a runtime that cannot make that read-only too.
    fn nested_mount(&self, bind: Option<&Bind>) -> Option<&PathBuf> {
        let bind = bind.filter(|bind| {
            matches!(bind.role, Role::ReadOnly | Role::Optional) && !self.runtime.traits.direct
        })?;
        self.host
            .mount_points
            .iter()
            .find(|point| point.starts_with(&bind.real) && **point != bind.real)
    }

    fn tell_of_nested_mounts(&self, table: &Table, notices: &mut Vec<Notice>) {
        for bind in table.binds() {
            if let Some(nested) = self.nested_mount(Some(bind)) {
                notices.push(Notice::skipped(format!(
                    "{} lacks what the host has mounted inside it, such as {}, since the engine would leave that writable; mount it by itself",
                    bind.target,
                    nested.display()
                )));
            }
        }
    }
}
