//! The directories that a request is about, and what in them is no part of a snapshot.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use sandbox_protocol::Failure;
use sandbox_protocol::snapshots::TreePath;

use crate::storage::state_files::STATE;

/// The staging directory in a tree's top, while it is rewritten.
pub const STAGING: &str = ".sandbox-restore.part";

pub struct Trees {
    pub tops: Vec<PathBuf>,
    mount_points: HashSet<PathBuf>,
}

impl Trees {
    pub fn new(tops: Vec<PathBuf>) -> Result<Self, Failure> {
        for top in &tops {
            // A root that was saved may have a link there, which could lead into a mount.
            sandbox_fs::Directory::create_all(top)
                .map_err(|error| Failure::io(top.display(), error))?;
        }
        let table = fs::read("/proc/self/mountinfo")
            .map_err(|error| Failure::io("the table of mounts", error))?;
        let points = table
            .split(|byte| *byte == b'\n')
            .filter_map(|line| line.split(|byte| *byte == b' ').nth(4));
        Ok(Self { tops, mount_points: points.map(unescaped).collect() })
    }

    /// The directories of a diff, which must exist, and may be named through links. Mounts are nothing special to it.
    pub fn for_diff(tops: Vec<PathBuf>) -> Result<Self, Failure> {
        let real = |top: &PathBuf| {
            top.join(".").canonicalize().map_err(|error| Failure::io(top.display(), error))
        };
        Ok(Self {
            tops: tops.iter().map(real).collect::<Result<_, _>>()?,
            mount_points: HashSet::new(),
        })
    }

    pub fn top(&self, tree: u16) -> &Path {
        self.tops.get(usize::from(tree)).map_or("/nowhere".as_ref(), PathBuf::as_path)
    }

    pub fn path(&self, place: &TreePath) -> PathBuf {
        let top = self.top(place.tree);
        if place.path.is_empty() { top.into() } else { top.join(OsStr::from_bytes(&place.path)) }
    }

    pub fn mount_points(&self) -> impl Iterator<Item = &Path> {
        self.mount_points.iter().map(PathBuf::as_path)
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        self.mount_points.contains(path)
    }

    /// Whether a walk of the root stops at `path`: it is a mount, or the guest's own files, which each sandbox gets anew.
    pub fn is_outside_root(&self, path: &Path) -> bool {
        path == Path::new("/.sandbox") || (path != Path::new("/") && self.is_mount_point(path))
    }

    pub fn holds_a_mount_point(&self, path: &Path) -> bool {
        self.mount_points.iter().any(|point| point.starts_with(path))
    }

    /// Whether a snapshot leaves out this name in a tree's top. Jobs end with their sandbox, and their logs go too.
    pub fn skips(&self, tree: u16, name: &OsStr) -> bool {
        name == STAGING
            || (self.top(tree).starts_with(STATE) && name.as_bytes().starts_with(b"job-"))
    }
}

/// Decodes a path in the table of mounts, which writes a space, and a few others, as a backslash and three octal digits.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
