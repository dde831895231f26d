//! A file's owner, mode, time and extended attributes. No link is followed.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, XattrFlags};
use rustix::io::Errno;
use sandbox_protocol::snapshots::{Attributes, Entry, Node};

/// A sandbox has no right to set any other.
const KINDS: [&[u8]; 2] = [b"user.", b"system.posix_acl_"];

pub fn read(path: &Path) -> io::Result<Attributes> {
    let names = match whole(|buffer| rustix::fs::llistxattr(path, buffer)) {
        Err(Errno::NOTSUP) => Vec::new(),
        names => names?,
    };
    let mut attributes = Attributes::new();
    for name in names
        .split(|byte| *byte == 0)
        .filter(|name| KINDS.iter().any(|kind| name.starts_with(kind)))
    {
        attributes.push((
            name.into(),
            whole(|buffer| rustix::fs::lgetxattr(path, OsStr::from_bytes(name), buffer))?,
        ));
    }
    attributes.sort();
    Ok(attributes)
}

/// Nearly all fit in little room, and Linux has none over 64 KiB.
fn whole(call: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let within = |room: usize| {
        let mut bytes = vec![0; room];
        let length = call(&mut bytes)?;
        bytes.truncate(length);
        Ok(bytes)
    };
    within(256).or_else(|error| if error == Errno::RANGE { within(64 << 10) } else { Err(error) })
}

/// It changes only what differs, so that what is right already keeps its time of change.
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
        for (name, _) in &present_attributes {
            rustix::fs::lremovexattr(path, OsStr::from_bytes(name))?;
        }
        // An access list may take away the right to set the others, so it comes last.
        for (name, value) in attributes.iter().rev() {
            rustix::fs::lsetxattr(path, OsStr::from_bytes(name), value, XattrFlags::empty())?;
        }
        mode_is_due = true;
    }
    if mode_is_due && !present.is_symlink() && !matches!(wanted.node, Node::Link(_)) {
        fs::set_permissions(path, Permissions::from_mode(wanted.mode))?;
    }
    if (present.mtime(), present.mtime_nsec() as u32) != wanted.modified {
        let times = Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec {
                tv_sec: wanted.modified.0,
                tv_nsec: wanted.modified.1.into(),
            },
        };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}
