//! Choosing the mounts: the user's first, then our own, and last those that protect.
//!
//! A disk that is mounted beneath a read-only directory is read-only too, or absent.

use std::path::PathBuf;

use super::inputs::{Layout, ProtectedPaths};
use super::table::{MountEntry, MountTable};
use super::{env_files, own_directories, protection, scratch};
use crate::compose::service::Tmpfs;
use crate::compose::topology::volume_name;
use crate::mounts::binds::{Bind, BindRole};
use crate::mounts::directories::WORKSPACE;
use crate::mounts::host_paths::{PathKind, PathLookup, PathTrace, PathUse};
use crate::mounts::mount::{Mount, MountSource};
use crate::mounts::volumes::{MountTarget, ReadOnlyMount, VolumeSource};
use crate::repository::mounted::MountedRepository;
use crate::runtime::image_contents::Seed;
use crate::settings::{CwdMount, Effective};
use crate::working_copy::{incoming, marker};
use crate::{Error, Notice, NoticeKind, Result};

/// The result of a layout. Each field becomes the plan's field of that name, but `binds` and `repositories`, which go into its metadata.
pub struct Arrangement {
    pub mounts: Vec<Mount>,
    pub binds: Vec<Bind>,
    pub repositories: Vec<MountedRepository>,
    pub seeds: Vec<Seed>,
    pub uncovered: Vec<&'static str>,
    pub mount_parents: Vec<String>,
    pub is_sealed: bool,
}

/// The host's paths that these settings mount, as the user named them, each with whether it is writable.
pub fn mounted_sources(settings: &Effective) -> Vec<(PathBuf, bool)> {
    let volumes =
        settings.volumes.iter().filter_map(|it| Some((it.source.host_path()?, !it.read_only)));
    let read_only = settings.readonly_dirs.iter().map(|mount| (mount.source.as_path(), false));
    let all = volumes.chain(settings.mount_cwd.dir().map(|dir| (dir, true))).chain(read_only);
    all.map(|(path, is_writable)| (path.into(), is_writable)).collect()
}

/// Those of them that are writable.
pub fn writable_sources(settings: &Effective) -> Vec<PathBuf> {
    mounted_sources(settings)
        .into_iter()
        .filter_map(|(path, is_writable)| is_writable.then_some(path))
        .collect()
}

/// The paths that [`Layout::arrange`] needs traces of.
pub fn paths_to_inspect(settings: &Effective, guarded: &ProtectedPaths) -> Vec<PathBuf> {
    let mut paths = files_in_use(settings, guarded);
    let dirs = guarded.state_dir.iter().chain(&settings.image_dir);
    paths.extend(guarded.env_files.iter().chain(dirs).cloned());
    let optional = settings.credential_files.iter().chain(&settings.readonly_dirs);
    paths.extend(optional.map(|mount| mount.source.clone()));
    let volumes = settings.volumes.iter().filter_map(|volume| volume.source.host_path());
    paths.extend(volumes.map(PathBuf::from));
    paths.extend(
        settings.mount_cwd.dir().into_iter().chain(settings.copy_cwd.dir()).map(PathBuf::from),
    );
    paths
}

/// The settings files and programs that the host reads or runs.
fn files_in_use(settings: &Effective, guarded: &ProtectedPaths) -> Vec<PathBuf> {
    let programs =
        settings.engine_binary.iter().chain(&settings.guest_path).filter(|path| path.is_absolute());
    guarded.files.iter().chain(programs).cloned().collect()
}

impl Layout<'_> {
    /// Chooses every mount, or refuses settings that cannot be mounted safely.
    pub fn arrange(&self, notices: &mut Vec<Notice>) -> Result<Arrangement> {
        marker::check_settings(self.settings)?;
        let (mut table, host) = (MountTable::default(), self.host);
        self.add_volumes(&mut table, notices)?;
        self.add_service_mounts(&mut table)?;
        self.check_not_home(notices)?;
        self.warn_of_worktree(notices)?;
        if !self.settings.protect_git {
            self.add_repository_of_worktree(&mut table, BindRole::Writable)?;
        }
        self.add_optional(&mut table, notices)?;
        let uncovered = self.add_own_dirs(&mut table, notices);
        self.add_tools(&mut table, notices);
        self.warn_of_nested_mounts(&table, notices);
        let trace_of = |named: &Option<PathBuf>| host.paths.get(named.as_ref()?);
        if let Some(trace) = trace_of(&self.guarded.state_dir) {
            protection::check_path_to_state_dir(&table, trace)?;
        }
        protection::hide_state_dir(&mut table, &host.state_dir)?;
        if let Some(store) = trace_of(&self.settings.image_dir) {
            protection::check_image_dir(&table, store, &host.state_dir)?;
        }
        let repositories = self.protect_repositories(&mut table, notices)?;
        self.hide_named_files(&mut table);
        self.warn_of_root_ownership(notices);
        env_files::hide(&mut table, &self.guarded.env_files, host, notices);
        let own_files = files_in_use(self.settings, self.guarded);
        protection::protect_own_files(&mut table, &own_files, host, notices);
        let (mut mounts, binds) = table.finish();
        if self.settings.memory.0 > 0 {
            scratch::shrink(&mut mounts, self.settings.memory.0 / 4 * 3);
        }
        for mount in mounts.iter_mut().filter(|mount| mount.source != MountSource::null_device()) {
            if let MountSource::Host { path, .. } = &mut mount.source {
                *path = self.name_for_engine(path, !mount.read_only)?;
            }
        }
        let has_read_only = mounts
            .iter()
            .any(|mount| mount.read_only && matches!(mount.source, MountSource::Host { .. }));
        let is_sealed =
            self.read_only_root || (has_read_only && !self.runtime.copies_past_read_only);
        Ok(Arrangement {
            seeds: self.seeds(&mounts, &uncovered, is_sealed, notices),
            mount_parents: own_directories::mount_parents(&mounts, &uncovered),
            mounts,
            binds,
            repositories,
            uncovered,
            is_sealed,
        })
    }

    fn check_not_home(&self, notices: &mut Vec<Notice>) -> Result<()> {
        for (key, setting) in
            [("copy_cwd", &self.settings.copy_cwd), ("mount_cwd", &self.settings.mount_cwd)]
        {
            let Some(dir) = setting.dir().and_then(|dir| self.host.paths.get(dir)) else {
                continue;
            };
            match incoming::check_not_home(key, &dir.real, self.host.home.as_deref()) {
                Err(refusal) if key == "mount_cwd" && self.guarded.may_mount_home => {
                    notices.push(Notice::new(NoticeKind::Exposed, refusal.message()));
                }
                checked => checked?,
            }
        }
        Ok(())
    }

    /// The resolved path of a volume's source, if that is missing and is to be created.
    fn source_to_make(&self, named: &PathBuf) -> Result<Option<PathBuf>> {
        match self.host.paths.get(named) {
            Some(trace)
                if trace.found == PathLookup::Nothing
                    && self.guarded.made_if_missing.contains(named) =>
            {
                Ok(Some(trace.safe_path(PathUse::Mount, &self.host.state_dir)?.as_path().into()))
            }
            _ => Ok(None),
        }
    }

    fn add_volumes(&self, table: &mut MountTable, notices: &mut Vec<Notice>) -> Result<()> {
        for volume in &self.settings.volumes {
            let (target, reason) = (volume.target.as_str(), "from `volumes`");
            let role = if volume.read_only { BindRole::ReadOnly } else { BindRole::Writable };
            let mut entry = match &volume.source {
                VolumeSource::Host(path) => match self.source_to_make(path)? {
                    Some(real) => {
                        let message = format!(
                            "{} did not exist, so {target} is a new, empty directory there",
                            path.display()
                        );
                        notices.push(not_mounted(message));
                        MountEntry::host(target, &real, PathKind::Directory, role, reason)
                            .named(path)
                    }
                    None => self.required_entry(path, target, role, reason)?,
                },
                VolumeSource::Named(name) => {
                    let source = MountSource::Volume(name.clone());
                    MountEntry::new(target, source, volume.read_only, reason)
                }
            };
            if let MountSource::Host { relabel, .. } = &mut entry.mount.source {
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
            table.add(entry)?;
        }
        if let CwdMount::At(dir) = &self.settings.mount_cwd {
            let reason = "the current directory, from `mount_cwd`";
            let entry = self.required_entry(dir, WORKSPACE, BindRole::Writable, reason)?;
            if !table.try_add(entry) {
                let message =
                    "the current directory is not mounted, since a volume is at /workspace";
                notices.push(not_mounted(message));
            }
        }
        Ok(())
    }

    /// Adds the named volumes and the directories in memory that its service has.
    fn add_service_mounts(&self, table: &mut MountTable) -> Result<()> {
        let (Some(service), Some(group)) = (self.settings.service(), self.group) else {
            return Ok(());
        };
        let reason = "from the Compose file";
        for volume in &service.volumes {
            let source = MountSource::Volume(volume_name(group, &volume.name));
            table.add(MountEntry::new(volume.target.as_str(), source, volume.read_only, reason))?;
        }
        for Tmpfs { target, size, exec } in &service.tmpfs {
            let source = MountSource::Scratch { size: *size, exec: *exec };
            table.add(MountEntry::new(target.as_str(), source, false, reason))?;
        }
        Ok(())
    }

    /// Adds `credential_files` and `readonly_dirs`. One that is missing or unsafe is left out, with a notice.
    fn add_optional(&self, table: &mut MountTable, notices: &mut Vec<Notice>) -> Result<()> {
        let kinds = [
            (&self.settings.credential_files, PathKind::File, "credential_files", "file"),
            (&self.settings.readonly_dirs, PathKind::Directory, "readonly_dirs", "directory"),
        ];
        for (mounts, kind, key, noun) in kinds {
            for ReadOnlyMount { source, target, implied } in mounts {
                let trace = self.host.paths.get(source);
                let found = trace.and_then(PathTrace::kind);
                match self.name_for_engine(trace.map_or(source, |trace| &trace.real), false) {
                    _ if *implied && found.is_none() => continue,
                    Err(error) if *implied => {
                        notices.push(not_mounted(error.message()));
                        continue;
                    }
                    name => drop(name?),
                }
                let reason = format!("from `{key}`");
                match self.host_entry(source, target.as_str(), BindRole::Optional, &reason) {
                    Ok(Some(entry)) if found == Some(kind) => table.add(entry)?,
                    Ok(_) => notices.push(not_mounted(format!(
                        "{key}: {} is missing or not a {noun}, and is not mounted",
                        source.display()
                    ))),
                    Err(unsafe_link) => notices
                        .push(not_mounted(format!("{key}: {unsafe_link}, so it is not mounted"))),
                }
            }
        }
        Ok(())
    }

    /// Adds the host's programs and toolchains, where the engine can see them and the user has mounted nothing else.
    fn add_tools(&self, table: &mut MountTable, notices: &mut Vec<Notice>) {
        let (tools, has_image) = (&self.host.tools, self.settings.image.is_some());
        if self.settings.host_tools && has_image {
            let message = "`host_tools` has no effect with an image, which has its own";
            notices.push(Notice::new(NoticeKind::SettingIgnored, message));
        }
        for (path, target) in tools.mounts(has_image) {
            let reason = "a program or a toolchain of the host's";
            if let Ok(target) = target.to_string_lossy().parse::<MountTarget>()
                && let Ok(Some(entry)) =
                    self.host_entry(path, target.as_str(), BindRole::Tool, reason)
                && entry
                    .bind
                    .as_ref()
                    .is_some_and(|it| self.name_for_engine(&it.real, false).is_ok())
            {
                table.try_add(entry);
            }
        }
        for path in &tools.hidden {
            for (target, _) in table.targets_of(path) {
                let reason = "empty, since it may hold credentials";
                table.replace(MountEntry::cover(
                    &target,
                    path,
                    PathKind::File,
                    BindRole::Hidden,
                    reason,
                ));
            }
        }
    }

    /// Finds a mount of the host's inside a read-only bind, on a runtime that cannot make that read-only too.
    fn nested_mount(&self, bind: Option<&Bind>) -> Option<&PathBuf> {
        let bind = bind.filter(|bind| {
            matches!(bind.role, BindRole::ReadOnly | BindRole::Optional | BindRole::Tool)
                && !self.runtime.traits.mounts_open_files
        })?;
        let is_inside = |point: &&PathBuf| point.starts_with(&bind.real) && **point != bind.real;
        self.host.mount_points.iter().find(is_inside)
    }

    fn warn_of_nested_mounts(&self, table: &MountTable, notices: &mut Vec<Notice>) {
        for bind in table.binds() {
            if let Some(nested) = self.nested_mount(Some(bind)) {
                let (target, nested) = (&bind.target, nested.display());
                let message = format!(
                    "{target} lacks what the host has mounted inside it, such as {nested}, since the engine would leave that writable"
                );
                notices.push(not_mounted(message).with_hint("mount it by itself"));
            }
        }
    }
}

fn not_mounted(message: impl AsRef<str>) -> Notice {
    Notice::new(NoticeKind::NotMounted, message)
}
