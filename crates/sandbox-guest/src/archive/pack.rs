//! Packing a file or directory as an engine does: the first entry is the thing itself, and no link is followed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use sandbox_fs::archive::{Kind, Member, Writer};
use sandbox_fs::{Step, Walk, unless_absent};

use super::form::{ArchiveForm, OPAQUE};
use crate::files::{attributes, holes};

/// Writes `top` as a tar archive, or nothing at all if it does not exist.
pub fn pack(output: impl Write, top: &Path, form: ArchiveForm) -> io::Result<()> {
    if top.symlink_metadata().is_err() {
        return Ok(());
    }
    let mut archive = Writer::new(output);
    append_tree(&mut archive, top, top.file_name().unwrap_or(".".as_ref()).as_ref(), form)?;
    archive.finish()
}

/// Adds `top` and all in it, under the name `top_name`.
pub fn append_tree(
    archive: &mut Writer<impl Write>,
    top: &Path,
    top_name: &Path,
    form: ArchiveForm,
) -> io::Result<()> {
    let mut linked = HashMap::<_, PathBuf>::new();
    let is_kept =
        |name: &[u8]| form.keeps(name) || (form == ArchiveForm::Upper && name == OPAQUE.as_bytes());
    let mut walk = Walk::at(top);
    while let Some(step) = walk.step()? {
        let Step::Entry(entry) = step else { continue };
        let path = walk.path();
        // An overlay lists a deleted name in a directory that only one layer has.
        let Some(file) = unless_absent(path.symlink_metadata())? else { continue };
        let name: PathBuf = top_name.iter().chain(path.strip_prefix(top).unwrap_or(path)).collect();
        let inode = (file.dev(), file.ino());
        let kind = match file.file_type() {
            kind if kind.is_file() => {
                linked.get(&inode).cloned().map_or(Kind::File, Kind::HardLink)
            }
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_symlink() => Kind::Symlink(path.read_link()?),
            kind if kind.is_fifo() => Kind::Pipe,
            kind if kind.is_char_device() => Kind::CharacterDevice,
            _ => continue,
        };
        let mut member = Member::new(name, kind, file.mode() & 0o7777);
        member.owner = (file.uid().into(), file.gid().into());
        member.modified = (file.mtime(), file.mtime_nsec() as u32);
        if matches!(member.kind, Kind::File | Kind::Directory | Kind::Pipe) {
            member.attributes = attributes::read_where(path, is_kept)?;
        }
        if member.kind == Kind::File {
            if file.nlink() > 1 {
                linked.insert(inode, member.path.clone());
            }
            append_file(archive, member, path, file.len())?;
            continue;
        }
        archive.append(&member, io::empty())?;
        if member.kind == Kind::Directory {
            walk.enter(&entry)?;
        }
    }
    Ok(())
}

fn append_file(
    archive: &mut Writer<impl Write>,
    mut member: Member,
    path: &Path,
    size: u64,
) -> io::Result<()> {
    let file = File::open(path)?;
    let extents = holes::extents(&file, size);
    member.size = size;
    member.extents = holes::is_sparse(&extents, size).then(|| extents.clone());
    archive.append(&member, holes::Data::new(&file, &extents))
}
