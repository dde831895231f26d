//! Unpacking an archive that may be hostile.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use sandbox_fs::archive::{Kind, Member, Reader};
use sandbox_fs::{ReadOnlyDirs, unless_absent};
use sandbox_protocol::builds::NEEDS_LOWER_LAYERS;

use super::access_lists;
use super::form::{ArchiveForm, OPAQUE};
use crate::files::{attributes, holes};

const MAX_BYTES: u64 = 32 << 30;
const MAX_ENTRIES: usize = 2_000_000;
/// Who owns a file whose own owner the sandbox does not have.
const NOBODY: u32 = 65_534;

pub fn unpack(archive: &mut Reader<impl Read>, top: &Path, form: ArchiveForm) -> io::Result<()> {
    unpack_placed(archive, top, form, |member| Ok(Some(member)))
}

/// As [`unpack`], but `place` first changes each member, or leaves it out.
pub fn unpack_placed(
    archive: &mut Reader<impl Read>,
    top: &Path,
    form: ArchiveForm,
    mut place: impl FnMut(Member) -> io::Result<Option<Member>>,
) -> io::Result<()> {
    let (mut dirs, mut bytes, mut count) = (Vec::new(), 0u64, 0);
    // Over the lower layers, a whiteout must spare what its own layer has brought.
    let mut own = HashSet::new();
    while let Some(member) = archive.next_member()? {
        let Some(member) = place(member)? else { continue };
        bytes = bytes.saturating_add(member.data_size());
        count += 1;
        // Every other form is packed from files that are on the disk already.
        if form.is_layer() && (bytes > MAX_BYTES || count > MAX_ENTRIES) {
            return Err(io::Error::other("it is over the limit of 32 GiB and two million files"));
        }
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("{:.200}: {error}", member.path.to_string_lossy()))
        };
        let path = beneath(top, &member.path).map_err(named)?;
        if form == ArchiveForm::LayerOverLower {
            if delete_lower(&path, &own).map_err(named)? {
                continue;
            }
            own.extend(path.ancestors().map(PathBuf::from));
        }
        if path != top && make(&member, archive, &path, top, form).map_err(named)? {
            set_metadata(&member, &path, form).map_err(named)?;
            if member.kind == Kind::Directory {
                dirs.push((path, member.modified));
            }
        }
    }
    // What went into them has changed their times. One may have been replaced since.
    dirs.iter().for_each(|(path, time)| _ = attributes::set_times(path, *time, *time));
    Ok(())
}

/// Deletes what the whiteout at `path` hides of the lower layers. False if it is no whiteout.
fn delete_lower(path: &Path, own: &HashSet<PathBuf>) -> io::Result<bool> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(false) };
    let mut hidden = match name.as_bytes().strip_prefix(b".wh.") {
        None => return Ok(false),
        Some(b"" | b"." | b"..") => return Err(io::Error::other("it deletes no file")),
        Some(b".wh..opq") => entries_of(parent)?,
        Some(deleted) => vec![parent.join(OsStr::from_bytes(deleted))],
    };
    while let Some(path) = hidden.pop() {
        if !own.contains(&path) {
            unless_absent(sandbox_fs::remove_all(&path, ReadOnlyDirs::Unlock))?;
        } else if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            hidden.extend(entries_of(&path)?);
        }
    }
    Ok(true)
}

fn entries_of(dir: &Path) -> io::Result<Vec<PathBuf>> {
    unless_absent(dir.read_dir())?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

/// The path of a member under `top`. A name with `..` is refused.
fn beneath(top: &Path, name: &Path) -> io::Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("a name in it has `..`"));
    }
    let names = name.components().filter(|part| matches!(part, Component::Normal(_)));
    Ok(top.components().chain(names).collect())
}

/// Creates one member at `path`. False if that leaves no new file whose metadata must be set.
fn make(
    member: &Member,
    data: &mut impl Read,
    path: &Path,
    top: &Path,
    form: ArchiveForm,
) -> io::Result<bool> {
    let (kind, parent) = (&member.kind, path.parent().unwrap_or(top));
    let name = path.file_name().unwrap_or_default().as_bytes();
    if form == ArchiveForm::LoneLayer {
        let lacks =
            |target: &Path| beneath(top, target).is_ok_and(|it| it.symlink_metadata().is_err());
        if !parent.is_dir() || matches!(kind, Kind::HardLink(target) if lacks(target)) {
            return Err(io::Error::other(NEEDS_LOWER_LAYERS));
        }
    }
    if !parent.is_dir() {
        fs::create_dir_all(parent)?;
    }
    let form = if form == ArchiveForm::LoneLayer { ArchiveForm::Layer } else { form };
    match (form, name.strip_prefix(b".wh."), kind) {
        (ArchiveForm::Layer, Some(b".wh..opq"), _) => return make_opaque(parent).map(|()| false),
        (ArchiveForm::Layer, Some(b"" | b"." | b".."), _) => {
            return Err(io::Error::other("it deletes no file"));
        }
        (ArchiveForm::Layer, Some(deleted), _) => {
            return white_out(&parent.join(OsStr::from_bytes(deleted))).map(|()| false);
        }
        (ArchiveForm::Upper, _, Kind::CharacterDevice) => return white_out(path).map(|()| false),
        (ArchiveForm::Replay, _, Kind::CharacterDevice) => {
            return sandbox_fs::remove_all(path, ReadOnlyDirs::Unlock).map(|()| false);
        }
        // A sandbox has the few devices that it needs, and gets no other.
        (_, _, Kind::CharacterDevice | Kind::BlockDevice) => return Ok(false),
        _ => {}
    }
    let is_opaque = matches!(form, ArchiveForm::Upper | ArchiveForm::Replay)
        && member.attributes.iter().any(|(name, value)| name == OPAQUE.as_bytes() && value == b"y");
    let found = path.symlink_metadata().ok().map(|found| found.file_type());
    let stays = *kind == Kind::Directory && !is_opaque && found.is_some_and(|found| found.is_dir());
    if found.is_some() && !stays {
        sandbox_fs::remove_all(path, ReadOnlyDirs::Unlock)?;
    }
    match kind {
        Kind::Directory if stays => {}
        Kind::Directory => {
            fs::create_dir(path)?;
            // A mounted overlay marks it by itself.
            if form != ArchiveForm::Replay
                && (is_opaque || found.is_some_and(|found| found.is_char_device()))
            {
                make_opaque(path)?;
            }
        }
        Kind::Symlink(target) => symlink(target, path)?,
        Kind::HardLink(target) => {
            return fs::hard_link(beneath(top, target)?, path).map(|()| false);
        }
        Kind::Pipe => rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?,
        _ => {
            let mut file = File::create_new(path)?;
            match &member.extents {
                Some(extents) => holes::fill(&file, member.size, extents, data)?,
                None => drop(io::copy(data, &mut file)?),
            }
        }
    }
    Ok(true)
}

/// Sets the owner, attributes, mode and time. The owner comes first, since a change of owner clears set-id bits and capabilities.
fn set_metadata(member: &Member, path: &Path, form: ArchiveForm) -> io::Result<()> {
    let [uid, gid] = [member.owner.0, member.owner.1]
        .map(|id| i32::try_from(id).map_or(NOBODY, i32::unsigned_abs));
    set_owner(path, uid, gid)?;
    if !matches!(member.kind, Kind::Symlink(_)) {
        let mode = set_attributes(member, path, form)?;
        fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    }
    attributes::set_times(path, member.modified, member.modified)
}

/// Gives a file its owner. An id that the sandbox does not have becomes nobody's, and where it has one user, all is that one's.
pub fn set_owner(path: &Path, uid: u32, gid: u32) -> io::Result<()> {
    let within_range = |id: u32| if id > u16::MAX.into() { NOBODY } else { id };
    for (uid, gid) in [(uid, gid), (within_range(uid), within_range(gid))] {
        match lchown(path, Some(uid), Some(gid)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            changed => return changed,
        }
    }
    Ok(())
}

/// Sets the extended attributes, and gives the mode that the file must then get.
fn set_attributes(member: &Member, path: &Path, form: ArchiveForm) -> io::Result<u32> {
    // A new file may have inherited an access list from its directory.
    let present = attributes::read_where(path, |name| form.keeps(name))?;
    attributes::replace(path, &present, &Vec::new())?;
    let mut mode = member.mode;
    for (name, value) in member.attributes.iter().filter(|(name, _)| form.keeps(name)) {
        mode = access_lists::set(path, name, value, mode).map_err(|error| {
            let name = String::from_utf8_lossy(name);
            io::Error::new(error.kind(), format!("its attribute {name:.100}: {error}"))
        })?;
    }
    Ok(mode)
}

/// Hides the lower layers' file at `path`. What the same layer has at that name stays, and hides what is beneath it.
fn white_out(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => make_opaque(path),
        Ok(_) => Ok(()),
        Err(_) => Ok(rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?),
    }
}

fn make_opaque(dir: &Path) -> io::Result<()> {
    Ok(rustix::fs::setxattr(dir, OPAQUE, b"y", XattrFlags::empty())?)
}
