//! Packing a file or folder as an engine does: the first entry is the thing itself, and no link is followed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use tar::{EntryType, Header};

use super::{Form, OPAQUE};

/// It writes nothing at all if there is nothing at `top`.
pub fn pack(output: impl Write, top: &Path, form: Form) -> io::Result<()> {
    if top.symlink_metadata().is_err() {
        return Ok(());
    }
    let (mut builder, mut linked) = (tar::Builder::new(output), HashMap::new());
    let mut pending =
        vec![(top.to_owned(), PathBuf::from(top.file_name().unwrap_or(".".as_ref())))];
    while let Some((path, name)) = pending.pop() {
        let file = match path.symlink_metadata() {
            // An overlay lists a deleted name in a folder that only one layer has.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        let (kind, mut header) = (file.file_type(), Header::new_gnu());
        header.set_mode(file.mode() & 0o7777);
        header.set_uid(file.uid().into());
        header.set_gid(file.gid().into());
        header.set_mtime(file.mtime().try_into().unwrap_or(0));
        header.set_size(0);
        if kind.is_symlink() {
            header.set_entry_type(EntryType::Symlink);
            builder.append_link(&mut header, name, path.read_link()?)?;
        } else if let Some(first) = linked.get(&(file.dev(), file.ino())).filter(|_| kind.is_file())
        {
            header.set_entry_type(EntryType::Link);
            builder.append_link(&mut header, name, first)?;
        } else if kind.is_file() {
            linked.extend((file.nlink() > 1).then(|| ((file.dev(), file.ino()), name.clone())));
            header.set_size(file.len());
            builder.append_data(
                &mut header,
                name,
                File::open(&path)?.chain(io::repeat(0)).take(file.len()),
            )?;
        } else if kind.is_dir() {
            header.set_entry_type(EntryType::Directory);
            header.set_device_major((form == Form::Upper && is_opaque(&path)).into())?;
            builder.append_data(&mut header, &name, io::empty())?;
            for entry in path.read_dir()? {
                let entry = entry?;
                pending.push((entry.path(), name.join(entry.file_name())));
            }
        } else if kind.is_fifo() || kind.is_char_device() {
            header.set_entry_type(if kind.is_fifo() { EntryType::Fifo } else { EntryType::Char });
            builder.append_data(&mut header, name, io::empty())?;
        }
    }
    builder.into_inner()?.flush()
}

fn is_opaque(folder: &Path) -> bool {
    let mut value = [0u8; 1];
    rustix::fs::lgetxattr(folder, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
}
