//! A root that is an image: its layers, and over them a directory for the sandbox's own changes.

use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::MountFlags;
use serde::{Deserialize, Serialize};

use crate::setup::id_map::IdMap;
use crate::setup::script::Script;
use crate::setup::step::Step;

/// In a sandbox's directory. The kernel needs the second for itself.
pub const UPPER: &str = "upper";
pub const WORK: &str = "work";
/// Any directory will do to mount on, since the host's root is left right afterwards.
pub const MOUNTED_AT: &str = "/dev";

#[derive(Clone, Serialize, Deserialize)]
pub struct ImageRoot {
    pub store: PathBuf,
    pub image: String,
    /// The highest comes first.
    pub layers: Vec<PathBuf>,
    /// The caller's subordinate ids, with which those were unpacked.
    pub subordinate: Option<(u32, u32)>,
    /// A private sandbox never starts again, so its end need not wait for the disk.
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
    pub fn ids(&self) -> IdMap {
        IdMap::for_caller(None).with(self.subordinate)
    }

    /// Opens its directories now, as the caller. The step that it gives mounts them, as the sandbox's root.
    pub fn mount_step(
        &self,
        sandbox: &Path,
        how: MountMode,
        script: &mut Script,
    ) -> io::Result<Step> {
        let mut named = |dir: &Path| script.reopen(dir).map(|fd| format!("/proc/self/fd/{fd}"));
        let layers =
            self.layers.iter().map(|layer| named(layer)).collect::<io::Result<Vec<_>>>()?.join(":");
        let upper = named(&sandbox.join(UPPER))?;
        let options = match how {
            MountMode::ReadOnly => format!("userxattr,lowerdir={upper}:{layers}"),
            _ => format!(
                "userxattr,lowerdir={layers},upperdir={upper},workdir={}",
                named(&sandbox.join(WORK))?
            ),
        };
        let volatile = if how == MountMode::Volatile { ",volatile" } else { "" };
        Step::mount(
            "overlay",
            MOUNTED_AT,
            MountFlags::NOSUID | MountFlags::NODEV,
            &(options + volatile),
        )
    }
}

/// What the mount's step is for. It has the remedy too, since the kernel says only "invalid argument".
pub const PURPOSE: &str = "lay the sandbox's root over its image, for which `state_dir` must be on a local disk, and not on another overlay";
