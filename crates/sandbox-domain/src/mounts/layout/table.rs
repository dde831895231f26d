//! The mounts of a plan, while they are being chosen.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::mounts::binds::{Bind, BindRole};
use crate::mounts::host_paths::PathKind;
use crate::mounts::mount::{Mount, MountSource};
use crate::{Error, Result};

/// A mount, and the host's path behind it if it has one.
pub struct MountEntry {
    pub mount: Mount,
    pub bind: Option<Bind>,
}

impl MountEntry {
    pub fn new(target: &str, source: MountSource, read_only: bool, reason: &str) -> Self {
        let mount = Mount { target: target.into(), source, read_only, reason: reason.into() };
        Self { mount, bind: None }
    }

    /// Mounts a path that has no link in it.
    pub fn host(target: &str, path: &Path, kind: PathKind, role: BindRole, reason: &str) -> Self {
        let source = match role {
            BindRole::Durable => MountSource::DurableDirectory(path.into()),
            _ => MountSource::Host { path: path.into(), relabel: None },
        };
        let read_only = !matches!(role, BindRole::Writable | BindRole::Durable);
        let bind = Bind {
            target: target.into(),
            role,
            named: path.into(),
            real: path.into(),
            kind: Some(kind),
            hidden: false,
        };
        Self { bind: Some(bind), ..Self::new(target, source, read_only, reason) }
    }

    /// Mounts a directory on itself. It stays writable, but can no longer be renamed or replaced.
    pub fn pin(target: &str, dir: &Path, role: BindRole, reason: &str) -> Self {
        let mut entry = Self::host(target, dir, PathKind::Directory, role, reason);
        entry.mount.read_only = false;
        entry
    }

    /// Covers a directory with an empty one, or a file with the null device. Unlike an empty file, git never commits that.
    pub fn cover(target: &str, path: &Path, kind: PathKind, role: BindRole, reason: &str) -> Self {
        let empty = if kind == PathKind::Directory {
            MountSource::Mask
        } else {
            MountSource::null_device()
        };
        Self::host(target, path, kind, role, reason).covered_by(empty)
    }

    fn covered_by(self, source: MountSource) -> Self {
        let bind = self.bind.map(|bind| Bind { hidden: true, ..bind });
        Self { mount: Mount { source, read_only: true, ..self.mount }, bind }
    }

    /// Keeps the path as the user wrote it, so that a change in where it leads is noticed.
    pub fn named(self, named: &Path) -> Self {
        Self { bind: self.bind.map(|bind| Bind { named: named.into(), ..bind }), ..self }
    }

    fn source_path(&self) -> Option<&PathBuf> {
        self.bind.as_ref().filter(|bind| !bind.hidden).map(|bind| &bind.real)
    }
}

/// The mounts by target. In that order a parent comes before what is mounted inside it.
#[derive(Default)]
pub struct MountTable(BTreeMap<String, MountEntry>);

impl MountTable {
    /// Adds a mount, or returns false if its target is taken.
    pub fn try_add(&mut self, entry: MountEntry) -> bool {
        let free = !self.0.contains_key(&entry.mount.target);
        self.0.entry(entry.mount.target.clone()).or_insert(entry);
        free
    }

    /// Adds a mount. A target that is taken is an error.
    pub fn add(&mut self, entry: MountEntry) -> Result<()> {
        let message = format!("two mounts have the target {}", entry.mount.target);
        if self.try_add(entry) {
            Ok(())
        } else {
            Err(Error::invalid(message, "remove one of them, or give it another path"))
        }
    }

    /// Adds a mount, in place of any at its target.
    pub fn replace(&mut self, entry: MountEntry) {
        self.0.insert(entry.mount.target.clone(), entry);
    }

    pub fn has(&self, target: &str) -> bool {
        self.0.contains_key(target)
    }

    pub fn has_any_beneath(&self, target: &str) -> bool {
        self.0.keys().any(|other| other != target && Path::new(other).starts_with(target))
    }

    pub fn binds(&self) -> impl Iterator<Item = &Bind> {
        self.0.values().filter_map(|entry| entry.bind.as_ref())
    }

    /// Where in the sandbox the host's `path` can be seen, and whether it is writable there.
    pub fn targets_of(&self, path: &Path) -> Vec<(String, bool)> {
        let place = |entry: &MountEntry| {
            let rest = path.strip_prefix(entry.source_path()?).ok()?;
            let place: PathBuf = Path::new(&entry.mount.target).join(rest).components().collect();
            let innermost = place.ancestors().find_map(|above| self.0.get(above.to_str()?))?;
            (innermost.mount.target == entry.mount.target)
                .then_some((place.to_str()?.to_owned(), !entry.mount.read_only))
        };
        self.0.values().filter_map(place).collect()
    }

    pub fn writable_targets_of(&self, path: &Path) -> Vec<String> {
        let targets = self.targets_of(path).into_iter();
        targets.filter_map(|(target, writable)| writable.then_some(target)).collect()
    }

    /// Pins each parent of `path`, which is at `target`, up to the mount that it is in.
    pub fn pin_parents(&mut self, target: &str, path: &Path, role: BindRole) {
        let reason = "pinned, so that what it holds cannot be swapped";
        for (target, dir) in Path::new(target).ancestors().zip(path.ancestors()).skip(1) {
            if !self.try_add(MountEntry::pin(&target.to_string_lossy(), dir, role, reason)) {
                break;
            }
        }
    }

    pub fn finish(self) -> (Vec<Mount>, Vec<Bind>) {
        let binds = self.binds().cloned().collect();
        (self.0.into_values().map(|entry| entry.mount).collect(), binds)
    }
}
