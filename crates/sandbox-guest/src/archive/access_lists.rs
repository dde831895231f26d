//! Setting an archive's extended attributes as far as the sandbox's users and the disk allow.
//!
//! An access list cannot just be left out: the group's bits of the mode are its mask, which the group would gain.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::XattrFlags;
use rustix::io::Errno;

use super::form::CAPABILITY;
use crate::files::attributes::ACCESS_LISTS;

const ACCESS_LIST: &[u8] = b"system.posix_acl_access";
/// The value of an access list is a version, and then entries of a tag, permissions and an id.
const HEADER_SIZE: usize = 4;
const ENTRY_SIZE: usize = 8;
/// The tags of an entry for a named user and a named group.
const NAMED: [u16; 2] = [0x02, 0x08];
const OWNING_GROUP: u16 = 0x04;
/// A sandbox has all 65,536 ids, or root alone.
const HIGHEST_IDS: [u32; 2] = [65_535, 0];

/// Sets one attribute of a file that is to have `mode`. Gives the mode that it must then get.
pub fn set(path: &Path, name: &[u8], value: &[u8], mode: u32) -> io::Result<u32> {
    let set = |value: &[u8]| {
        rustix::fs::lsetxattr(path, OsStr::from_bytes(name), value, XattrFlags::empty())
    };
    let mut result = set(value);
    for highest_id in HIGHEST_IDS {
        // The kernel refuses a list with an id that the sandbox lacks.
        if result == Err(Errno::INVAL) && name.starts_with(ACCESS_LISTS) {
            result = set(&without_ids_above(value, highest_id));
        }
    }
    match result {
        Err(Errno::NOTSUP) if name == ACCESS_LIST => Ok(mode & (!0o070 | group_rights(value) << 3)),
        // Engines also do without what the disk cannot have, or this kind of file.
        Ok(()) | Err(Errno::NOTSUP | Errno::PERM) if name != ACCESS_LIST => Ok(mode),
        // It is for the root of another user namespace, and so would have no effect.
        Err(Errno::INVAL) if name == CAPABILITY => Ok(mode),
        result => Ok(result.map(|()| mode)?),
    }
}

fn entries(list: &[u8]) -> impl Iterator<Item = &[u8; ENTRY_SIZE]> {
    list.get(HEADER_SIZE..).unwrap_or_default().as_chunks().0.iter()
}

fn tag(entry: &[u8; ENTRY_SIZE]) -> u16 {
    u16::from_le_bytes([entry[0], entry[1]])
}

fn group_rights(list: &[u8]) -> u32 {
    entries(list).find(|entry| tag(entry) == OWNING_GROUP).map_or(0, |entry| entry[2].into())
}

fn without_ids_above(list: &[u8], highest_id: u32) -> Vec<u8> {
    let is_kept = |entry: &&[u8; ENTRY_SIZE]| {
        let [.., a, b, c, d] = **entry;
        !NAMED.contains(&tag(entry)) || u32::from_le_bytes([a, b, c, d]) <= highest_id
    };
    list.iter().take(HEADER_SIZE).chain(entries(list).filter(is_kept).flatten()).copied().collect()
}
