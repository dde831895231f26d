//! What an image has in the directories that a sandbox would cover with its own.
//!
//! Without `persistent`, the image's own `/root`, `/workspace` or `/home` stays in use if it has anything in it. That
//! costs no time or memory, and the directory outlasts a stop. For an image with a `USER`, that user's home is merged
//! into `/root`. With `host_user`, up to 4 MiB of the image's files become that user's.
//!
//! The findings are cached in `~/.cache/sandbox`, which may be deleted at any time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::mounts::directories::{HOME, WORKSPACE};
use crate::state::identity::digest;
use crate::state::versioned;
use crate::{Notice, NoticeKind};

/// The directories that are looked into, beside the home of the image's user.
pub const SURVEYED: [&str; 5] = [HOME, WORKSPACE, "/home", "/tmp", "/var/tmp"];
const FORMAT: u32 = 1;
/// The most bytes that are always worth copying, and may be held in memory meanwhile.
const MAX_LITTLE: u64 = 4 << 20;
/// What a distribution puts into every home.
const SKELETON: [&str; 7] =
    [".bash_logout", ".bash_profile", ".bashrc", ".cshrc", ".profile", ".ssh", ".tcshrc"];

/// Roughly how much a directory holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    #[default]
    Nothing,
    /// Only what a distribution puts into every home.
    Skeleton,
    Little,
    Much,
}

/// Judges a directory by its entries. Once that is [`Amount::Much`], the others need not be read.
#[derive(Default)]
pub struct SizeTally {
    pub amount: Amount,
    bytes: u64,
}

impl SizeTally {
    /// Counts one entry. `name` is relative to the directory.
    pub fn add(&mut self, name: &str, size: u64) {
        self.bytes = self.bytes.saturating_add(size).saturating_add(4096);
        self.amount = if self.bytes > MAX_LITTLE {
            Amount::Much
        } else if self.amount <= Amount::Skeleton && SKELETON.contains(&name) {
            Amount::Skeleton
        } else {
            Amount::Little
        };
    }
}

/// A directory of an image's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ImageDirectory {
    /// Its path, with any link resolved.
    pub path: String,
    pub amount: Amount,
    /// Whether the image's user may enter it, as far as can be told.
    pub is_open: bool,
}

/// What was found in an image's directories. It is cached, since looking takes a container.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageContents {
    /// Those of [`SURVEYED`] that have something in them.
    #[serde(rename = "folders")]
    pub dirs: BTreeMap<String, ImageDirectory>,
    /// The home of the image's user, if that is another directory than /root and has something in it.
    pub home: Option<ImageDirectory>,
}

/// Whether the directory that an image names as its user's home is one, and not a daemon's `/bin`.
pub fn is_a_home(path: &str) -> bool {
    const SHARED: [&str; 12] = [
        "/",
        "/bin",
        "/dev",
        "/etc",
        "/run",
        "/sbin",
        "/tmp",
        "/usr",
        "/usr/bin",
        "/usr/sbin",
        "/var",
        WORKSPACE,
    ];
    path.starts_with('/') && !SHARED.contains(&path)
}

/// A directory of the image's that is copied into a new sandbox's home or workspace.
#[derive(Debug, Clone, PartialEq)]
pub struct Seed {
    pub from: ImageDirectory,
    pub to: &'static str,
    /// The uid and gid that all its files get. With none, each keeps its owner.
    pub owner: Option<(u32, u32)>,
}

/// A cache key for an image, as one user sees it.
pub struct ImageKey(String);

impl ImageKey {
    pub fn new(id: &str, user: Option<&str>) -> Self {
        Self(digest(&[id.as_bytes(), user.unwrap_or_default().as_bytes()]))
    }
}

/// What a durable directory is called until its copy is whole. A try with another image does not build on it.
pub fn draft_name(part: &str, image: &ImageKey) -> String {
    format!("{part}.unfinished-{}", &image.0[..12])
}

/// The notice for a seed whose durable directory was there already.
pub fn not_copied_again(seed: &Seed) -> Option<Notice> {
    let Seed { from: ImageDirectory { path, amount, .. }, to, .. } = seed;
    let message =
        format!("the task already has its own {to}, so the image's {path} is not copied there now");
    let notice = Notice::new(NoticeKind::ImageIgnored, message);
    (*amount > Amount::Skeleton).then(|| notice.with_hint("after {purge} it would be"))
}

#[derive(Serialize, Deserialize)]
struct CacheEntry {
    key: String,
    contents: ImageContents,
}

impl ImageContents {
    /// The name of the file that may cache the contents of `image`. Images share 4,096 names, so the cache stays small.
    pub fn cache_file(image: &ImageKey) -> String {
        format!("images-{FORMAT}/{}.json", &image.0[..3])
    }

    pub fn encode(&self, image: &ImageKey) -> Vec<u8> {
        versioned::encode(FORMAT, &CacheEntry { key: image.0.clone(), contents: self.clone() })
    }

    /// Reads a cache file. `None` if it is of another image, or cannot be read.
    pub fn decode(bytes: &[u8], image: &ImageKey) -> Option<Self> {
        let entry: CacheEntry = versioned::decode(FORMAT, "", bytes).ok()??;
        let Self { dirs, home } = &entry.contents;
        let is_sound = dirs.values().chain(home).all(|dir| dir.path.starts_with('/'));
        (is_sound && entry.key == image.0).then_some(entry.contents)
    }
}
