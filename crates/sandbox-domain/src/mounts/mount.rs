//! What can be mounted in a sandbox.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::volumes::Relabel;
use crate::settings::units::ByteSize;

/// What is mounted at a target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MountSource {
    /// In memory, never set-uid, and gone at each stop.
    Scratch {
        size: ByteSize,
        exec: bool,
    },
    /// On disk, and gone with the sandbox. It starts as this directory of the unpacked snapshot with the id `lower`, or else empty.
    Overlay {
        lower: Option<String>,
    },
    /// One of the task's durable directories, on the host.
    #[serde(rename = "durable_folder")]
    DurableDirectory(PathBuf),
    /// One of the task's durable directories, where the runtime cannot reach the host's.
    DurableVolume {
        task: String,
        part: String,
    },
    Host {
        path: PathBuf,
        relabel: Option<Relabel>,
    },
    Volume(String),
    /// An empty directory that hides what is beneath it.
    Mask,
}

impl MountSource {
    /// What hides a file. Every machine has it at the same path.
    pub fn null_device() -> Self {
        Self::Host { path: "/dev/null".into(), relabel: None }
    }

    /// What a container engine calls it, if it is a volume.
    pub fn volume_name(&self) -> Option<String> {
        match self {
            Self::DurableVolume { task, part } => Some(format!("{task}-{part}")),
            Self::Volume(name) => Some(name.clone()),
            _ => None,
        }
    }
}

/// One mount of a plan. `reason` says why it is there, for `sandbox plan`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub target: String,
    pub source: MountSource,
    pub read_only: bool,
    pub reason: String,
}

impl Mount {
    pub fn is_scratch(&self) -> bool {
        matches!(self.source, MountSource::Scratch { .. })
    }

    pub fn is_overlay(&self) -> bool {
        matches!(self.source, MountSource::Overlay { .. })
    }

    /// Whether its files go with the sandbox, at the latest.
    pub fn is_temporary(&self) -> bool {
        self.is_scratch() || self.is_overlay()
    }

    pub fn is_durable(&self) -> bool {
        matches!(self.source, MountSource::DurableDirectory(_) | MountSource::DurableVolume { .. })
    }

    /// Whether we made it, and so may change its owner and mode.
    pub fn is_ours(&self) -> bool {
        self.is_temporary() || self.is_durable()
    }
}
