//! Describing all that is in some directories, without reading any file.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use sandbox_fs::{Step, Walk, fingerprint, mode_of, type_of, unless_absent};
use sandbox_protocol::snapshots::{self, Entry, MAX_PATH, Node, Time, TreePath};
use sandbox_protocol::{Failure, FailureKind};

use super::mappings;
use super::trees::Trees;

/// Says which files' times of change can be relied on.
struct CtimeFilter {
    now: i128,
    /// The mapped inodes, since a write through a mapping need not change any time. `None` if any file may be mapped.
    mapped: Option<HashSet<u64>>,
    is_in_memory: bool,
}

/// What to do with a directory that holds a path which is too long for a system call.
#[derive(Clone, Copy, PartialEq)]
pub enum TooDeep {
    Refuse,
    Replace,
}

pub fn scan(trees: &Trees, too_deep: TooDeep, out: &mut impl Write) -> Result<(), Failure> {
    let now = fingerprint::now();
    let mut filter = CtimeFilter { now, mapped: mappings::shared_inodes(), is_in_memory: false };
    for (tree, top) in (0..).zip(&trees.tops) {
        filter.is_in_memory = mappings::is_in_memory(top);
        let mut walk = Walk::at(top).sorted();
        while let Some(step) = walk.step().map_err(|error| Failure::io(top.display(), error))? {
            let Step::Entry(child) = step else { continue };
            if walk.depth() == 1 && trees.skips(tree, &child.name) {
                continue;
            }
            let path = walk.path().to_owned();
            let failed = |error| Failure::io(path.display(), error);
            let place = place_of(tree, path.strip_prefix(top).unwrap_or(&path));
            let described = describe(&walk, &child.name, place, &filter);
            let Some(mut entry) = unless_absent(described).map_err(failed)? else { continue };
            if walk.depth() > 0 && trees.is_mount_point(&path) {
                entry.node = Node::Mount;
            }
            if entry.node == Node::Directory {
                walk.enter(&child).map_err(failed)?;
                let room = MAX_PATH.saturating_sub(path.as_os_str().len() + 1);
                if walk.remaining().any(|inner| inner.name.len() >= room) {
                    if too_deep == TooDeep::Refuse {
                        return Err(nested_too_deep(&path));
                    }
                    walk.skip_remaining();
                    entry.node = Node::Other;
                }
            }
            snapshots::write(out, &entry).map_err(failed)?;
        }
    }
    Ok(())
}

fn nested_too_deep(dir: &Path) -> Failure {
    let start: PathBuf = dir.components().take(5).collect();
    let message = format!(
        "the directories in {} are nested too deep: a path there is over the limit of {} bytes",
        start.display(),
        MAX_PATH - 1
    );
    Failure::new(FailureKind::LimitExceeded, message)
}

fn place_of(tree: u16, path: &Path) -> TreePath {
    TreePath { tree, path: path.as_os_str().as_bytes().into() }
}

/// The entry for what the walk has come to.
fn describe(walk: &Walk, name: &OsStr, place: TreePath, filter: &CtimeFilter) -> io::Result<Entry> {
    let stat = walk.dir().stat(name)?.ok_or(io::ErrorKind::NotFound)?;
    let node = match type_of(&stat) {
        FileType::Directory => Node::Directory,
        FileType::RegularFile => {
            Node::File { size: stat.st_size as u64, links: stat.st_nlink as _ }
        }
        FileType::Symlink => Node::Link(walk.dir().link(name)?),
        FileType::Fifo => Node::Pipe,
        _ => Node::Other,
    };
    Ok(Entry {
        place,
        node,
        mode: mode_of(&stat),
        owner: (stat.st_uid, stat.st_gid),
        modified: (stat.st_mtime, stat.st_mtime_nsec as u32),
        inode: stat.st_ino,
        changed: filter.reliable_ctime(&stat),
    })
}

impl CtimeFilter {
    fn reliable_ctime(&self, stat: &Stat) -> Option<Time> {
        let is_recent = !fingerprint::is_settled(stat, self.now);
        let may_be_mapped = self.mapped.as_ref().is_none_or(|mapped| mapped.contains(&stat.st_ino));
        let may_hide = type_of(stat).is_file() && (self.is_in_memory || may_be_mapped);
        (!is_recent && !may_hide).then_some((stat.st_ctime, stat.st_ctime_nsec as u32))
    }
}
