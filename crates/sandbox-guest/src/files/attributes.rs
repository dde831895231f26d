//! A file's owner, mode, time and extended attributes. No link is followed.

use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, XattrFlags};
use rustix::io::Errno;
use sandbox_protocol::snapshots::{Attributes, Entry, Node, Time};

/// The start of the names of the attributes that hold a file's access list and a directory's default one.
pub const ACCESS_LISTS: &[u8] = b"system.posix_acl_";

/// Whether a sandbox has the right to set the attribute `name`.
fn is_settable(name: &[u8]) -> bool {
    name.starts_with(b"user.") || name.starts_with(ACCESS_LISTS)
}

/// As [`is_settable`], but for the attributes in which an overlay keeps its own state.
pub fn is_layer_content(name: &[u8]) -> bool {
    let overlays: [&[u8]; 3] = [b"user.overlay.", b"user.fuseoverlayfs.", b"user.containers."];
    is_settable(name) && !overlays.iter().any(|prefix| name.starts_with(prefix))
}

pub fn read(path: &Path) -> io::Result<Attributes> {
    read_where(path, is_settable)
}

/// The attributes whose names are wanted, in order.
pub fn read_where(path: &Path, is_wanted: impl Fn(&[u8]) -> bool) -> io::Result<Attributes> {
    let names = match read_sized(|buffer| rustix::fs::llistxattr(path, buffer)) {
        Err(Errno::NOTSUP) => Vec::new(),
        names => names?,
    };
    let mut attributes = Attributes::new();
    for name in names.split(|byte| *byte == 0).filter(|name| is_wanted(name)) {
        let value =
            read_sized(|buffer| rustix::fs::lgetxattr(path, OsStr::from_bytes(name), buffer))?;
        attributes.push((name.into(), value));
    }
    attributes.sort();
    Ok(attributes)
}

/// Removes the `present` attributes, and sets the `wanted` ones, which are in order. It may change the mode.
pub fn replace(path: &Path, present: &Attributes, wanted: &Attributes) -> io::Result<()> {
    for (name, _) in present {
        match rustix::fs::lremovexattr(path, OsStr::from_bytes(name)) {
            Err(Errno::NODATA) => {}
            removed => removed?,
        }
    }
    // An access list may take away the right to set the others, so it comes last.
    for (name, value) in wanted.iter().rev() {
        rustix::fs::lsetxattr(path, OsStr::from_bytes(name), value, XattrFlags::empty())?;
    }
    Ok(())
}

/// Runs `change` while the file's owner may read and write it, and then gives it the mode of `before` again.
pub fn with_write_permission(
    path: &Path,
    before: &Metadata,
    change: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(before.mode() | 0o600))?;
    let changed = change();
    set_mode(path, before.mode() & 0o7777, before.gid()).and(changed)
}

/// Sets the mode of a file of the group `gid`. The kernel keeps a set-group-id bit only for a member of that group.
fn set_mode(path: &Path, mode: u32, gid: u32) -> io::Result<()> {
    let set = || fs::set_permissions(path, Permissions::from_mode(mode));
    if mode & libc::S_ISGID == 0 {
        return set();
    }
    // SAFETY: it changes only this thread's group for file access, and does nothing if that is not allowed.
    let own = unsafe { libc::setfsgid(gid) };
    let result = set();
    // SAFETY: as above.
    unsafe { libc::setfsgid(own.cast_unsigned()) };
    result
}

/// Calls `call` with a buffer that is large enough. Nearly all attributes are small, and Linux has none over 64 KiB.
fn read_sized(call: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let within = |room: usize| {
        let mut bytes = vec![0; room];
        let length = call(&mut bytes)?;
        bytes.truncate(length);
        Ok(bytes)
    };
    within(256).or_else(|error| if error == Errno::RANGE { within(64 << 10) } else { Err(error) })
}

/// Gives a file the owner, mode, time and attributes that are wanted. What is right already is left, so that it keeps its ctime.
pub fn adjust(path: &Path, wanted: &Entry, attributes: &Attributes) -> io::Result<()> {
    let (present, present_attributes) = (fs::symlink_metadata(path)?, read(path)?);
    let mut mode_is_due = present.mode() & 0o7777 != wanted.mode;
    // Only root has files of others.
    if (present.uid(), present.gid()) != wanted.owner && rustix::process::geteuid().is_root() {
        lchown(path, Some(wanted.owner.0), Some(wanted.owner.1))?;
        mode_is_due = true;
    }
    if present_attributes != *attributes && !present.is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
        replace(path, &present_attributes, attributes)?;
        mode_is_due = true;
    }
    if mode_is_due && !present.is_symlink() && !matches!(wanted.node, Node::Link(_)) {
        set_mode(path, wanted.mode, wanted.owner.1)?;
    }
    if (present.mtime(), present.mtime_nsec() as u32) != wanted.modified {
        set_times(path, (0, UTIME_OMIT as u32), wanted.modified)?;
    }
    Ok(())
}

pub fn set_times(path: &Path, accessed: Time, modified: Time) -> io::Result<()> {
    let time = |(tv_sec, nanos): Time| Timespec { tv_sec, tv_nsec: nanos.into() };
    let times = Timestamps { last_access: time(accessed), last_modification: time(modified) };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
