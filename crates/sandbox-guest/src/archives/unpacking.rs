//! Unpacking an archive that may be hostile.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use sandbox_protocol::disk::{self, Locked};
use tar::{Entry, EntryType};

use super::{Form, OPAQUE};

const MOST_BYTES: u64 = 32 << 30;
const MOST_ENTRIES: usize = 2_000_000;
/// Who owns a file whose own owner the sandbox does not have.
const NOBODY: u32 = 65_534;

pub fn unpack(input: impl Read, top: &Path, form: Form) -> io::Result<()> {
    let (mut archive, mut folders, mut bytes) = (tar::Archive::new(input), Vec::new(), 0u64);
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        bytes = bytes.saturating_add(entry.size());
        if bytes > MOST_BYTES || count >= MOST_ENTRIES {
            return Err(io::Error::other("it is over the limit of 32 GiB and two million files"));
        }
        let name = entry.path()?.into_owned();
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("{:.200}: {error}", name.to_string_lossy()))
        };
        let path = beneath(top, &name).map_err(named)?;
        let time = entry.header().mtime().unwrap_or(0);
        if path != top && make(&mut entry, &path, top, form).map_err(named)? {
            set_time(&path, time).map_err(named)?;
            folders.extend(entry.header().entry_type().is_dir().then_some((path, time)));
        }
    }
    // What went into them has changed their times. One may have been replaced since.
    folders.iter().for_each(|(path, time)| _ = set_time(path, *time));
    io::copy(&mut archive.into_inner().take(MOST_BYTES), &mut io::sink()).map(drop)
}

fn beneath(top: &Path, name: &Path) -> io::Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("a name in it has `..`"));
    }
    Ok(top
        .components()
        .chain(name.components().filter(|part| matches!(part, Component::Normal(_))))
        .collect())
}

/// False if there is no file of its own at `path` now.
fn make(entry: &mut Entry<'_, impl Read>, path: &Path, top: &Path, form: Form) -> io::Result<bool> {
    let (kind, parent) = (entry.header().entry_type(), path.parent().unwrap_or(top));
    let name = path.file_name().unwrap_or_default().as_bytes();
    if !parent.is_dir() {
        fs::create_dir_all(parent)?;
    }
    match (form, name.strip_prefix(b".wh."), kind) {
        (Form::Layer, Some(b".wh..opq"), _) => return make_opaque(parent).map(|()| false),
        (Form::Layer, Some(b"" | b"." | b".."), _) => {
            return Err(io::Error::other("it deletes no file"));
        }
        (Form::Layer, Some(deleted), _) => {
            return white_out(&parent.join(OsStr::from_bytes(deleted))).map(|()| false);
        }
        (Form::Upper, _, EntryType::Char) => return white_out(path).map(|()| false),
        // A sandbox has the few devices that it needs, and gets no other.
        (_, _, EntryType::Char | EntryType::Block | EntryType::XGlobalHeader) => return Ok(false),
        _ => {}
    }
    let found = path.symlink_metadata().ok().map(|found| found.file_type());
    let stays = kind.is_dir() && found.is_some_and(|found| found.is_dir());
    if found.is_some() && !stays {
        disk::remove_all(path, Locked::Unlock)?;
    }
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    match kind {
        EntryType::Directory if stays => {}
        EntryType::Directory => fs::create_dir(path)?,
        EntryType::Symlink => symlink(target, path)?,
        EntryType::Link => return fs::hard_link(beneath(top, &target)?, path).map(|()| false),
        EntryType::Fifo => rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?,
        _ => {
            if io::copy(entry, &mut File::create_new(path)?)? != entry.size() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
    let header = entry.header();
    let is_marked = form == Form::Upper && matches!(header.device_major(), Ok(Some(1)));
    if kind.is_dir() && (is_marked || found.is_some_and(|found| found.is_char_device())) {
        make_opaque(path)?;
    }
    let [uid, gid] = [header.uid(), header.gid()]
        .map(|id| id.ok().and_then(|id| u16::try_from(id).ok()).map_or(NOBODY, u32::from));
    // Where the sandbox has one user, all is that one's.
    if let Err(error) = lchown(path, Some(uid), Some(gid))
        && error.kind() != io::ErrorKind::InvalidInput
    {
        return Err(error);
    }
    if !kind.is_symlink() {
        fs::set_permissions(path, fs::Permissions::from_mode(header.mode()? & 0o7777))?;
    }
    Ok(true)
}

/// What the same layer has at that name stays, and hides what is beneath it.
fn white_out(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => make_opaque(path),
        Ok(_) => Ok(()),
        Err(_) => Ok(rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?),
    }
}

fn make_opaque(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::setxattr(folder, OPAQUE, b"y", XattrFlags::empty())?)
}

fn set_time(path: &Path, seconds: u64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds.try_into().unwrap_or(0), tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
