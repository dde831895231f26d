//! A root that is an image: its layers, and over them a directory for the sandbox's own changes.
//!
//! In a user namespace, Linux lets no overlay rename a directory of a lower layer. One that was made or copied inside
//! can be renamed. `/etc/hosts`, `/etc/hostname` and `/etc/resolv.conf` are written anew at each start.

use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::MountFlags;
use serde::{Deserialize, Serialize};

use crate::setup::id_map::IdMap;
use crate::setup::script::Script;
use crate::setup::step::Step;

/// The overlay's directories in a sandbox's own. The kernel needs the second for itself.
pub const UPPER: &str = "upper";
pub const WORK: &str = "work";
/// No set-uid program and no device works on such a mount.
pub const SEALED: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
/// Where a new root is mounted. Any directory will do, since the host's root is left right afterwards.
pub const MOUNTED_AT: &str = "/dev";

/// The image that a sandbox's root is laid over.
#[derive(Clone, Serialize, Deserialize)]
pub struct ImageRoot {
    pub store: PathBuf,
    pub image: String,
    /// Its unpacked layers, the highest first.
    pub layers: Vec<PathBuf>,
    /// The caller's subordinate ids, with which those were unpacked.
    pub subordinate: Option<(u32, u32)>,
    /// Whether the sandbox is private. It then never starts again, so its end need not wait for the disk.
    pub is_throwaway: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MountMode {
    ReadOnly,
    Writable,
    /// Writable, and never to be mounted again.
    Volatile,
}

impl ImageRoot {
    /// Layers that no sandbox runs on, for a helper to work over.
    pub fn of_layers(layers: Vec<PathBuf>) -> Self {
        let subordinate = IdMap::for_images().subordinate;
        Self {
            store: PathBuf::new(),
            image: String::new(),
            layers,
            subordinate,
            is_throwaway: true,
        }
    }

    pub fn ids(&self) -> IdMap {
        IdMap::for_caller(None).with(self.subordinate)
    }

    /// Adds steps that open its directories, as the caller. Gives the step that mounts them, as the sandbox's root.
    pub fn mount_step(
        &self,
        sandbox: &Path,
        how: MountMode,
        flags: MountFlags,
        script: &mut Script,
    ) -> io::Result<Step> {
        let mut named = |dir: &Path| script.reopen(dir).map(|fd| format!("/proc/self/fd/{fd}"));
        let layers =
            self.layers.iter().map(|layer| named(layer)).collect::<io::Result<Vec<_>>>()?.join(":");
        let upper = named(&sandbox.join(UPPER))?;
        let options = if how == MountMode::ReadOnly {
            format!("userxattr,lowerdir={upper}:{layers}")
        } else {
            let work = named(&sandbox.join(WORK))?;
            let volatile = if how == MountMode::Volatile { ",volatile" } else { "" };
            format!("userxattr,lowerdir={layers},upperdir={upper},workdir={work}{volatile}")
        };
        Step::mount("overlay", MOUNTED_AT, flags, &options)
    }
}

/// What the mount's step is for. It has the remedy too, since the kernel says only "invalid argument".
pub const PURPOSE: &str = "lay the sandbox's root over its image, for which `state_dir` must be on a local disk, and not on another overlay";
