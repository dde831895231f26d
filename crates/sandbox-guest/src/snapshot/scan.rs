//! Describing all that is in some directories, without reading any file.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use sandbox_protocol::snapshots::{self, Entry, MAX_PATH, Node, Place, Time};
use sandbox_protocol::{Failure, FailureKind};

use super::mappings;
use super::trees::Trees;

/// A second change within one tick of the kernel's clock leaves the same time.
const TICK_NANOS: i128 = 20_000_000;
const COARSEST_TICK_NANOS: i128 = 2_000_000_000;

/// Says which files' times of change can be relied on.
struct Clock {
    now: i128,
    /// A write through a mapping need not change any time. `None` if any file may be mapped.
    mapped: Option<HashSet<u64>>,
    /// In memory, not even the first such write does.
    is_in_memory: bool,
}

/// What to do with a directory that holds a path which is too long for a system call.
#[derive(Clone, Copy, PartialEq)]
pub enum TooDeep {
    Refuse,
    Replace,
}

pub fn scan(trees: &Trees, too_deep: TooDeep, out: &mut impl Write) -> Result<(), Failure> {
    let now = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i128);
    let mut clock = Clock { now, mapped: mappings::shared_inodes(), is_in_memory: false };
    for (tree, top) in (0..).zip(&trees.tops) {
        clock.is_in_memory = rustix::fs::statfs(top)
            .is_ok_and(|disk| disk.f_type as i128 == libc::TMPFS_MAGIC as i128);
        let metadata =
            fs::symlink_metadata(top).map_err(|error| Failure::io(top.display(), error))?;
        // The last is next.
        let mut waiting = vec![(Place { tree, path: Vec::new() }, metadata)];
        while let Some((place, metadata)) = waiting.pop() {
            let path = trees.path(&place);
            let failed = |error| Failure::io(path.display(), error);
            let is_mount = !place.path.is_empty() && trees.is_mount_point(&path);
            let mut node =
                if is_mount { Node::Mount } else { node(&path, &metadata).map_err(failed)? };
            if node == Node::Directory {
                let children = children(trees, &place, &path).map_err(failed)?;
                let top_length = top.as_os_str().len() + 1;
                if children.iter().all(|(child, _)| top_length + child.path.len() < MAX_PATH) {
                    waiting.extend(children);
                } else if too_deep == TooDeep::Replace {
                    node = Node::Other;
                } else {
                    let start: PathBuf = path.components().take(5).collect();
                    let message = format!(
                        "the directories in {} are nested too deep: a path there is over the limit of {} bytes",
                        start.display(),
                        MAX_PATH - 1
                    );
                    return Err(Failure::new(FailureKind::LimitExceeded, message));
                }
            }
            let entry = Entry {
                place,
                node,
                mode: metadata.mode() & 0o7777,
                owner: (metadata.uid(), metadata.gid()),
                modified: (metadata.mtime(), metadata.mtime_nsec() as u32),
                inode: metadata.ino(),
                changed: clock.time_of_change(&metadata),
            };
            snapshots::write(out, &entry).map_err(failed)?;
        }
    }
    Ok(())
}

fn node(path: &Path, metadata: &Metadata) -> io::Result<Node> {
    Ok(match metadata.file_type() {
        kind if kind.is_dir() => Node::Directory,
        kind if kind.is_file() => Node::File { size: metadata.len(), links: metadata.nlink() },
        kind if kind.is_symlink() => Node::Link(fs::read_link(path)?.into_os_string().into_vec()),
        kind if kind.is_fifo() => Node::Pipe,
        _ => Node::Other,
    })
}

/// The last name first.
fn children(trees: &Trees, dir: &Place, path: &Path) -> io::Result<Vec<(Place, Metadata)>> {
    let mut children = Vec::new();
    for child in fs::read_dir(path)? {
        let child = child?;
        let name = child.file_name();
        let path = match &dir.path[..] {
            [] if trees.passes_over(dir.tree, &name) => continue,
            [] => name.into_vec(),
            above => [above, b"/", name.as_bytes()].concat(),
        };
        match child.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            metadata => children.push((Place { tree: dir.tree, path }, metadata?)),
        }
    }
    children.sort_unstable_by(|a, b| b.0.path.cmp(&a.0.path));
    Ok(children)
}

impl Clock {
    fn time_of_change(&self, metadata: &Metadata) -> Option<Time> {
        let (seconds, nanos) = (metadata.ctime(), metadata.ctime_nsec());
        let tick = if nanos == 0 { COARSEST_TICK_NANOS } else { TICK_NANOS };
        let is_recent = i128::from(seconds) * 1_000_000_000 + i128::from(nanos) + tick > self.now;
        let may_be_mapped =
            self.mapped.as_ref().is_none_or(|mapped| mapped.contains(&metadata.ino()));
        let may_hide = metadata.is_file() && (self.is_in_memory || may_be_mapped);
        (!is_recent && !may_hide).then_some((seconds, nanos as u32))
    }
}
