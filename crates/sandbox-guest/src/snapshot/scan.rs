//! Describing all that is in some directories, without reading any file.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::{FileType, Stat};
use rustix::io::Errno;
use sandbox_fs::{Directory, Step, Walk, mode_of, type_of, unless_absent};
use sandbox_protocol::snapshots::{self, Entry, MAX_PATH, Node, Time, TreePath};
use sandbox_protocol::{Failure, FailureKind};

use super::mappings;
use super::trees::Trees;

/// One tick of the kernel's clock. A second change within it leaves the same time.
const TICK_NANOS: i128 = 20_000_000;
const COARSEST_TICK_NANOS: i128 = 2_000_000_000;

/// Says which files' times of change can be relied on.
struct CtimeFilter {
    now: i128,
    /// The mapped inodes, since a write through a mapping need not change any time. `None` if any file may be mapped.
    mapped: Option<HashSet<u64>>,
    /// Whether the tree is on tmpfs, where not even the first write through a mapping changes a time.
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
    let mut filter = CtimeFilter { now, mapped: mappings::shared_inodes(), is_in_memory: false };
    for (tree, top) in (0..).zip(&trees.tops) {
        filter.is_in_memory = rustix::fs::statfs(top)
            .is_ok_and(|disk| disk.f_type as i128 == libc::TMPFS_MAGIC as i128);
        let mut walk = Walk::at(top).sorted();
        while let Some(step) = walk.step().map_err(|error| Failure::io(top.display(), error))? {
            let Step::Entry(child) = step else { continue };
            if walk.depth() == 1 && trees.skips(tree, &child.name) {
                continue;
            }
            let path = walk.path().to_owned();
            let failed = |error| Failure::io(path.display(), error);
            let place = place_of(tree, path.strip_prefix(top).unwrap_or(&path));
            let described = describe(&walk, &child.name, place, Some(&filter));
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

/// Writes the entries that [`Action::ScanForDiff`](snapshots::Action::ScanForDiff) describes. Processes run meanwhile.
pub fn scan_for_diff(trees: &Trees, out: &mut impl Write) -> Result<(), Failure> {
    for (tree, top) in (0..).zip(&trees.tops) {
        list_files(tree, top, out).map_err(|error| Failure::io(top.display(), error))?;
    }
    Ok(())
}

fn list_files(tree: u16, top: &Path, out: &mut impl Write) -> io::Result<()> {
    let mut walk = Walk::new(Directory::open(top)?)?.sorted();
    while let Some(step) = walk.step()? {
        let Step::Entry(child) = step else { continue };
        if child.name == ".git" {
            continue;
        }
        let mut path = walk.path().to_owned();
        let error = match unless_absent(describe(&walk, &child.name, place_of(tree, &path), None)) {
            Ok(Some(entry)) if entry.node != Node::Directory => {
                snapshots::write(out, &entry)?;
                continue;
            }
            Ok(None) => continue,
            Ok(_) if top.join(&path).as_os_str().len() >= MAX_PATH => Errno::NAMETOOLONG.into(),
            Ok(_) => match unless_absent(walk.enter(&child)) {
                Ok(_) => continue,
                Err(error) => error,
            },
            Err(error) if walk.depth() == 0 => return Err(error),
            // Its directory can be listed, but not searched.
            Err(error) => {
                path.pop();
                walk.skip_remaining();
                error
            }
        };
        let place = place_of(tree, &path);
        snapshots::write(out, &Entry { place, node: Node::Directory, ..Entry::default() })?;
        snapshots::write(out, &error.to_string())?;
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
fn describe(
    walk: &Walk,
    name: &OsStr,
    place: TreePath,
    filter: Option<&CtimeFilter>,
) -> io::Result<Entry> {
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
        changed: filter.and_then(|filter| filter.reliable_ctime(&stat)),
    })
}

impl CtimeFilter {
    fn reliable_ctime(&self, stat: &Stat) -> Option<Time> {
        let (seconds, nanos) = (stat.st_ctime, stat.st_ctime_nsec);
        let tick = if nanos == 0 { COARSEST_TICK_NANOS } else { TICK_NANOS };
        let is_recent = i128::from(seconds) * 1_000_000_000 + i128::from(nanos) + tick > self.now;
        let may_be_mapped = self.mapped.as_ref().is_none_or(|mapped| mapped.contains(&stat.st_ino));
        let may_hide = type_of(stat).is_file() && (self.is_in_memory || may_be_mapped);
        (!is_recent && !may_hide).then_some((seconds, nanos as u32))
    }
}
