//! The file that tells a guest how to behave, written once when its sandbox is created.

use serde::{Deserialize, Serialize};

pub const BOOT_FORMAT: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Boot {
    pub format: u32,
    /// The sandbox's identity, which stays the same across stops. Saved state of any other incarnation is discarded.
    pub incarnation: String,
    /// The sandbox ends with its owner's stream.
    pub private: bool,
    /// No command can have written its profiles yet, so the first login is good for fresh commands.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pristine: bool,
    /// Its network is off, so the guest answers lookups from the start, to say which were refused.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub offline: bool,
    pub idle_timeout_ms: Option<u64>,
    /// It stops this long after each start, whatever runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lifetime_ms: Option<u64>,
    /// Who runs commands by default, as an image's `USER` spells it.
    pub user: Option<String>,
    pub home: String,
    /// Whether the home is ours, so that the guest may chown and chmod it, unlike one that the user mounted.
    pub own_home: bool,
    /// The workspace, if it is ours in the same way.
    pub own_workspace: Option<String>,
    /// Whether the guest is to make `/tmp`, on disk, and open it to every user.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub own_tmp: bool,
    /// Its root is to become a layer of an image, so the gate's authority stays out of the system's bundle.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_build_step: bool,
    /// Resource limits by Docker's names, each with its soft and hard value. `None` is no limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ulimits: Vec<(String, Option<u64>, Option<u64>)>,
    /// In-memory directories, checked for space when a command fails.
    pub scratch: Vec<String>,
    /// Variables for every command, unless the guest's own environment has them.
    pub env: Vec<(String, String)>,
    /// Names in the guest's environment that were meant for the entrypoint alone.
    pub entrypoint_env: Vec<String>,
    /// The home and the locale are as the image has them, and `home` is not used.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub image_layout: bool,
    /// Where a request with an empty `cwd` starts. With none, it is the directory that the guest starts in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<String>,
    /// The directories that hold mount points and are to be the default user's. Parents come first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mount_parents: Vec<String>,
}
