//! The extended attributes and holes of the files in the root, which an engine's image does not keep.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags};
use sandbox_fs::{Entry, Step, Walk};
use sandbox_protocol::Failure;
use sandbox_protocol::snapshots::{self, Extent, RootRecord, RootScan};

use super::copy_ups::CopyUps;
use super::trees::Trees;
use crate::files::{attributes, holes};

const ROOT: &str = "/";
/// So many holes fit into one message.
const HOLES_PER_RECORD: usize = 4096;

/// Writes the records that are needed to give the files in `scan` their attributes and holes again.
pub fn save(trees: &Trees, scan: RootScan, out: &mut impl Write) -> Result<(), Failure> {
    let mut walk = Walk::at(ROOT.as_ref());
    while let Some(step) = walk.step().map_err(|error| Failure::io("the root", error))? {
        if let Step::Entry(entry) = step
            && !entry.kind.is_symlink()
            && !trees.is_outside_root(walk.path())
        {
            let visited = visit(&mut walk, &entry, scan, out);
            ignore_inaccessible(walk.path(), visited)?;
        }
    }
    Ok(())
}

/// Ignores that a file is gone, and that a guest that is not root can neither read nor change another user's.
fn ignore_inaccessible(path: &Path, result: io::Result<()>) -> Result<(), Failure> {
    match result {
        Err(error)
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
        {
            Err(Failure::io(path.display(), error))
        }
        _ => Ok(()),
    }
}

fn visit(walk: &mut Walk, entry: &Entry, scan: RootScan, out: &mut impl Write) -> io::Result<()> {
    let path = walk.path();
    // This drops the times that the kernel has cached from before a FUSE overlay copied the file up.
    // If it fails for a reason that matters, so does the next call.
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
    let _ = rustix::fs::statx(CWD, path, flags, StatxFlags::CTIME);
    let metadata = fs::symlink_metadata(path)?;
    let is_changed =
        path == Path::new(ROOT) || scan.since.is_none_or(|since| metadata.ctime() >= since);
    if metadata.is_dir() && (is_changed || !scan.is_overlay) {
        walk.enter(entry)?;
    }
    if is_changed { describe(walk.path(), &metadata, scan, out) } else { Ok(()) }
}

fn describe(
    path: &Path,
    metadata: &Metadata,
    scan: RootScan,
    out: &mut impl Write,
) -> io::Result<()> {
    let attributes = attributes::read_where(path, attributes::is_layer_content)?;
    // An engine may not notice that only attributes have changed, and keep the lower layer's file with the old ones.
    let may_be_missed =
        scan.since.is_some_and(|since| metadata.is_dir() || metadata.mtime() < since);
    let name = path.as_os_str().as_bytes();
    if may_be_missed || !attributes.is_empty() {
        snapshots::write(out, &RootRecord::Attributes(name.into(), attributes))?;
    }
    if holes::may_have_holes(metadata) {
        for holes in holes::find(&File::open(path)?, metadata.len())?.chunks(HOLES_PER_RECORD) {
            snapshots::write(out, &RootRecord::Holes(name.into(), holes.into()))?;
        }
    }
    Ok(())
}

/// Carries out the records in `input`. They came from another sandbox, so no path may lead through a link or into a mount.
pub fn restore(trees: &Trees, input: &mut impl BufRead) -> Result<(), Failure> {
    let mut checked_parent = PathBuf::from(ROOT);
    let mut copy_ups = CopyUps::default();
    while let Some(record) =
        snapshots::read::<RootRecord>(input).map_err(|error| Failure::io("the snapshot", error))?
    {
        let (RootRecord::Attributes(path, _) | RootRecord::Holes(path, _)) = &record;
        let path = Path::new(OsStr::from_bytes(path));
        let parent = path.parent().unwrap_or(path);
        // A slash or a dot at its end would follow a link.
        let is_plain =
            parent.join(path.file_name().unwrap_or_default()).as_os_str() == path.as_os_str();
        let is_direct =
            parent == checked_parent || parent.canonicalize().is_ok_and(|real| real == parent);
        if !is_plain || !is_direct || path.ancestors().any(|path| trees.is_outside_root(path)) {
            continue;
        }
        checked_parent = parent.into();
        ignore_inaccessible(path, apply(path, &record, &mut copy_ups))?;
    }
    for (directory, time) in copy_ups.times {
        let set = File::open(&directory).and_then(|directory| directory.set_modified(time));
        if !set.as_ref().is_err_and(|error| error.kind() == ErrorKind::ReadOnlyFilesystem) {
            ignore_inaccessible(&directory, set)?;
        }
    }
    Ok(())
}

/// Carries out one record. It changes only what differs, since any change copies the file into the sandbox's own layer.
fn apply(path: &Path, record: &RootRecord, copy_ups: &mut CopyUps) -> io::Result<()> {
    let before = copy_ups.relink(path)?;
    match record {
        RootRecord::Attributes(_, wanted) if !before.is_symlink() => {
            let present = attributes::read_where(path, attributes::is_layer_content)?;
            if present == *wanted {
                return Ok(());
            }
            copy_ups.prepare(path, &before)?;
            attributes::with_write_permission(path, &before, || {
                attributes::replace(path, &present, wanted)
            })
        }
        RootRecord::Holes(_, holes) if before.is_file() => {
            copy_ups.prepare(path, &before)?;
            match attributes::with_write_permission(path, &before, || punch(path, &before, holes)) {
                // The root is read-only, or the image's entrypoint runs the file. Its content is right as it is.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EROFS | libc::ETXTBSY)) => {
                    Ok(())
                }
                punched => punched,
            }
        }
        _ => Ok(()),
    }
}

fn punch(path: &Path, before: &Metadata, holes: &[Extent]) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    holes.iter().try_for_each(|hole| holes::punch(&file, *hole))?;
    file.set_modified(before.modified()?)
}
