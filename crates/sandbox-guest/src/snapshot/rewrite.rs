//! Making directories what a snapshot had. All that needs space is made first, under other names.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode};
use sandbox_fs::{ReadOnlyDirs, Walk};
use sandbox_protocol::Failure;
use sandbox_protocol::snapshots::{self, Entry, Node, RewriteStep, TreePath};

use super::content;
use super::sync::ChangedPaths;
use super::trees::{STAGING, Trees};
use crate::best_effort::best_effort;
use crate::files::attributes;

/// Each tree's directory for what is new. Dropping it removes them.
struct Staging<'a>(&'a Trees);

impl Staging<'_> {
    fn dir(&self, tree: u16) -> PathBuf {
        self.0.top(tree).join(STAGING)
    }

    /// Where the step with this number stages its file.
    fn path(&self, place: &TreePath, number: u64) -> PathBuf {
        self.dir(place.tree).join(number.to_string())
    }

    fn steps(&self) -> PathBuf {
        self.dir(0).join("steps")
    }

    fn clear(&self) {
        for top in &self.0.tops {
            best_effort(sandbox_fs::remove_all(&top.join(STAGING), ReadOnlyDirs::Unlock));
        }
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Stages the steps in `input`, tells the host that there is room, and carries them out once its input ends.
pub fn rewrite(
    trees: &Trees,
    input: &mut impl BufRead,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let staging = Staging(trees);
    staging.clear();
    for top in &trees.tops {
        let dir = top.join(STAGING);
        in_writable_dir(&dir, || DirBuilder::new().mode(0o700).create(&dir))
            .map_err(|error| Failure::io(top.display(), error))?;
    }
    stage(&staging, input)?;
    out.write_all(b"!").and_then(|()| out.flush()).map_err(broken)?;
    // Any end but the host's own is an error.
    input.read_to_end(&mut Vec::new()).map_err(broken)?;

    let mut steps = BufReader::new(File::open(staging.steps()).map_err(broken)?);
    let (mut dirs, mut number, mut changed) = (Vec::new(), 0, ChangedPaths::default());
    while let Some(step) = snapshots::read(&mut steps).map_err(broken)? {
        number += 1;
        let Some(place) = place_of(&step) else { break };
        let path = trees.path(place);
        apply(&staging, &step, number, &path)
            .map_err(|error| Failure::io(path.display(), error))?;
        changed.note(&step, &path);
        if let RewriteStep::Put(entry, attributes, _) | RewriteStep::Adjust(entry, attributes) =
            step
            && entry.node == Node::Directory
        {
            dirs.push((entry, attributes));
        }
    }
    staging.clear();
    // A directory's time and mode come last, since all else changes the one and may need the other.
    for (entry, attributes) in dirs.iter().rev() {
        let path = trees.path(&entry.place);
        let adjusted = attributes::adjust(&path, entry, attributes);
        // The top is the runtime's, which may not be this user's to change.
        if !entry.place.path.is_empty() {
            adjusted.map_err(|error| Failure::io(path.display(), error))?;
        }
    }
    changed.sync(trees).map_err(broken)
}

fn broken(error: io::Error) -> Failure {
    Failure::io("the snapshot", error)
}

fn place_of(step: &RewriteStep) -> Option<&TreePath> {
    match step {
        RewriteStep::Remove(place) | RewriteStep::Link(place, _) => Some(place),
        RewriteStep::Put(entry, ..) | RewriteStep::Adjust(entry, _) => Some(&entry.place),
        RewriteStep::Ready => None,
    }
}

fn stage(staging: &Staging<'_>, input: &mut impl BufRead) -> Result<(), Failure> {
    let mut steps = BufWriter::new(File::create_new(staging.steps()).map_err(broken)?);
    for number in 1.. {
        let step = snapshots::read(input)
            .and_then(|step| step.ok_or(io::ErrorKind::UnexpectedEof.into()))
            .map_err(broken)?;
        if step == RewriteStep::Ready {
            break;
        }
        if let RewriteStep::Put(entry, attributes, length) = &step {
            let path = staging.path(&entry.place, number);
            let failed = |error| Failure::io(staging.0.path(&entry.place).display(), error);
            make(&path, entry, input.take(*length)).map_err(failed)?;
            if entry.node != Node::Directory {
                attributes::adjust(&path, entry, attributes).map_err(failed)?;
            }
        }
        snapshots::write(&mut steps, &step).map_err(broken)?;
    }
    steps.flush().map_err(broken)
}

fn make(path: &Path, entry: &Entry, content: io::Take<impl Read>) -> io::Result<()> {
    match &entry.node {
        Node::Directory => fs::create_dir(path),
        Node::File { .. } => content::fill(&File::create_new(path)?, content),
        Node::Link(target) => symlink(std::ffi::OsStr::from_bytes(target), path),
        Node::Pipe => {
            Ok(rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?)
        }
        Node::Other | Node::Mount => Err(io::ErrorKind::InvalidData.into()),
    }
}

fn apply(staging: &Staging<'_>, step: &RewriteStep, number: u64, path: &Path) -> io::Result<()> {
    match step {
        RewriteStep::Remove(_) => remove(staging.0, path),
        RewriteStep::Put(entry, ..) => {
            in_writable_dir(path, || fs::rename(staging.path(&entry.place, number), path))
        }
        RewriteStep::Link(place, to) => {
            let first = staging.0.path(&TreePath { tree: place.tree, path: to.clone() });
            in_writable_dir(path, || fs::hard_link(&first, path))
        }
        RewriteStep::Adjust(entry, attributes) if entry.node != Node::Directory => {
            attributes::adjust(path, entry, attributes)
        }
        _ => Ok(()),
    }
}

/// Runs `change` on `path`. If that is refused, a guest that is not root makes the directory writable and tries again.
fn in_writable_dir(path: &Path, change: impl Fn() -> io::Result<()>) -> io::Result<()> {
    match (change(), path.parent()) {
        (Err(error), Some(dir)) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mode = fs::symlink_metadata(dir)?.mode();
            fs::set_permissions(dir, Permissions::from_mode(mode | 0o700))?;
            change()
        }
        (result, _) => result,
    }
}

/// Removes all at and beneath `path`, except mounts and the directories on the way to them.
fn remove(trees: &Trees, path: &Path) -> io::Result<()> {
    let mut walk = Walk::at(path);
    while let Some(step) = walk.step()? {
        let sandbox_fs::Step::Entry(entry) = step else { continue };
        let path = walk.path();
        if !trees.holds_a_mount_point(path) {
            in_writable_dir(path, || sandbox_fs::remove_all(path, ReadOnlyDirs::Unlock))?;
        } else if !trees.is_mount_point(path) {
            walk.enter(&entry)?;
        }
    }
    Ok(())
}
