//! Building a script: the list of steps that a new process runs before its exec.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use rustix::fs::ResolveFlags;
use rustix::mount::{MountAttrFlags, MountFlags};

use super::id_map::IdMap;
use super::step::{Step, c_string, clone_tree};

const SEALED: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// What the sandbox may do with a path of the host's.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Read it as any user of the host could.
    System,
    Device,
    /// Read it as the caller could.
    ReadOnly,
    /// Write it as the caller could.
    Writable,
    /// Write a directory that we made, and left open to any uid.
    Ours,
    /// Only read such a directory.
    OursReadOnly,
}

impl Access {
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Ours | Self::OursReadOnly)
    }
}

/// A detached mount, by its index in [`Script::trees`].
#[derive(Clone, Copy)]
pub struct DetachedMount {
    slot: usize,
    is_dir: bool,
}

/// A mount that root has cloned for the sandbox, to be mapped to its users once they exist.
pub struct IdMappedMount {
    pub tree: OwnedFd,
    pub path: PathBuf,
    pub access: Access,
}

/// The steps that a new process runs, and the descriptors that they need.
#[derive(Default)]
pub struct Script {
    /// Each step with what it is for, which an error names.
    pub steps: Vec<(String, Step)>,
    pub trees: Vec<RawFd>,
    pub shifted: Vec<IdMappedMount>,
    reserved_fds: Vec<OwnedFd>,
    shifts: bool,
    dirs: BTreeSet<PathBuf>,
}

impl Script {
    /// An empty script. With `shifts`, the caller's own paths are cloned at once, to be id-mapped.
    pub fn new(shifts: bool) -> Self {
        Self { shifts, ..Self::default() }
    }

    pub fn then(&mut self, purpose: impl Into<String>, step: Step) {
        self.steps.push((purpose.into(), step));
    }

    /// Makes a detached copy of the mounts at the host's `path`, which can be attached once the host's root is out of reach.
    pub fn clone_tree(&mut self, path: &Path, access: Access) -> io::Result<DetachedMount> {
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot mount {}: {error}", path.display()))
        };
        let tree = DetachedMount {
            slot: self.trees.len(),
            is_dir: path.metadata().map_err(named)?.is_dir(),
        };
        let attributes = match access {
            Access::System | Access::ReadOnly | Access::OursReadOnly => {
                SEALED | MountAttrFlags::MOUNT_ATTR_RDONLY
            }
            Access::Device => MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_RDONLY,
            Access::Writable | Access::Ours => SEALED,
        };
        let users = matches!(access, Access::ReadOnly | Access::Writable);
        // It had no link in it when it was planned, and a command may have put one there since.
        let resolve = if users { ResolveFlags::NO_SYMLINKS } else { ResolveFlags::empty() };
        if self.shifts && (users || access.is_ours()) {
            let held = clone_tree(&c_string(path)?, attributes, resolve)
                .map_err(|error| named(error.into()))?;
            self.trees.push(held.as_raw_fd());
            self.shifted.push(IdMappedMount { tree: held, path: path.into(), access });
        } else {
            self.trees.push(-1);
            let step =
                Step::CloneTree { source: c_string(path)?, slot: tree.slot, attributes, resolve };
            self.then(format!("open the mounts at {}", path.display()), step);
        }
        Ok(tree)
    }

    /// Adds a step that attaches a mount of the caller's at a path of the host's, in the new process's view alone.
    pub fn attach_on_host(&mut self, mount: OwnedFd, path: &str) -> io::Result<()> {
        let step = Step::Attach { slot: self.trees.len(), target: c_string(path)? };
        self.trees.push(mount.as_raw_fd());
        self.reserved_fds.push(mount);
        self.then(format!("mount {path} for a moment"), step);
        Ok(())
    }

    /// As [`clone_tree`](Self::clone_tree), for a writable directory in what an earlier step has attached.
    pub fn clone_attached(&mut self, path: &str) -> io::Result<DetachedMount> {
        let (source, slot) = (c_string(path)?, self.trees.len());
        self.trees.push(-1);
        let resolve = ResolveFlags::NO_SYMLINKS;
        let step = Step::CloneTree { source, slot, attributes: SEALED, resolve };
        self.then(format!("open the mounts at {path}"), step);
        Ok(DetachedMount { slot, is_dir: true })
    }

    /// Adds a step that opens `dir`, and gives the descriptor that it will have. The sandbox's user could not open it later.
    pub fn reopen(&mut self, dir: &Path) -> io::Result<RawFd> {
        let named = |error| io::Error::other(format!("cannot open {}: {error}", dir.display()));
        let open = OwnedFd::from(std::fs::File::open(dir).map_err(named)?);
        let fd = open.as_raw_fd();
        self.reserved_fds.push(open);
        self.then(format!("open {}", dir.display()), Step::Reopen { path: c_string(dir)?, fd });
        Ok(fd)
    }

    /// Adds the step after which the process is the first of `ids`.
    pub fn become_user(&mut self, ids: IdMap) {
        self.then(
            "become the sandbox's user",
            Step::SetIds { ids: ids.inside, drop_groups: ids.shifted },
        );
    }

    pub fn new_proc(&mut self) -> DetachedMount {
        let slot = self.trees.len();
        self.trees.push(-1);
        self.then("make a /proc of the sandbox's own processes", Step::NewProc { slot });
        DetachedMount { slot, is_dir: true }
    }

    /// Adds the steps that make the directories above `path`.
    pub fn parents(&mut self, path: &str) -> io::Result<&mut Self> {
        Path::new(path).parent().map_or(Ok(()), |parent| self.dir(parent))?;
        Ok(self)
    }

    fn dir(&mut self, path: &Path) -> io::Result<()> {
        if let Some(parent) = path.parent()
            && self.dirs.insert(path.into())
        {
            self.dir(parent)?;
            self.then(
                format!("make the directory {}", path.display()),
                Step::Mkdir(c_string(path)?),
            );
        }
        Ok(())
    }

    /// Adds a step that mounts at `target`, and forgets the directories that this hides.
    fn cover(&mut self, target: &str, step: Step) {
        self.dirs.retain(|dir| dir == target || !dir.starts_with(target));
        self.then(format!("mount {target}"), step);
    }

    pub fn attach(&mut self, tree: DetachedMount, target: &str) -> io::Result<()> {
        if tree.is_dir {
            self.dir(target.as_ref())?;
        } else {
            let step = Step::EmptyFile(c_string(target)?);
            self.parents(target)?.then(format!("make the file {target}"), step);
        }
        self.cover(target, Step::Attach { slot: tree.slot, target: c_string(target)? });
        Ok(())
    }

    pub fn mount(
        &mut self,
        kind: &str,
        target: &str,
        flags: MountFlags,
        options: &str,
    ) -> io::Result<()> {
        self.dir(target.as_ref())?;
        self.cover(target, Step::mount(kind, target, flags, options)?);
        Ok(())
    }
}
