//! Writing an archive in the PAX format.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tar::{EntryType, Header};

use super::pax::Records;
use super::{BLOCK, Kind, Member, cut_short, padding, sparse};

/// Writes members in the order given. The archive has no end until [`finish`](Self::finish).
pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> Self {
        Self(output)
    }

    /// Writes `member`, with [`Member::data_size`] bytes of `data`.
    pub fn append(&mut self, member: &Member, data: impl Read) -> io::Result<()> {
        let (mut header, mut records) = (Header::new_ustar(), Records::default());
        let (kind, link) = match &member.kind {
            Kind::File => (EntryType::Regular, None),
            Kind::Directory => (EntryType::Directory, None),
            Kind::Symlink(target) => (EntryType::Symlink, Some(target)),
            Kind::HardLink(target) => (EntryType::Link, Some(target)),
            Kind::Pipe => (EntryType::Fifo, None),
            Kind::CharacterDevice => (EntryType::Char, None),
            Kind::BlockDevice => (EntryType::Block, None),
        };
        header.set_entry_type(kind);
        set_path(&mut header.as_old_mut().name, "path", &member.path, &mut records);
        if let Some(link) = link {
            set_path(&mut header.as_old_mut().linkname, "linkpath", link, &mut records);
        }
        header.set_mode(member.mode);
        header.set_uid(member.owner.0);
        header.set_gid(member.owner.1);
        header.set_mtime(member.modified.0.try_into().unwrap_or(0));
        if !matches!(member.modified, (0.., 0)) {
            records.add_modified(member.modified);
        }
        for (name, value) in &member.attributes {
            records.add_attribute(name, value);
        }
        let map = match &member.extents {
            Some(extents) => sparse::encode(member.size, extents, &mut records),
            None => Vec::new(),
        };
        if !records.0.is_empty() {
            let (mut extension, records) = (Header::new_ustar(), records.encode());
            extension.set_entry_type(EntryType::XHeader);
            self.write(extension, records.len() as u64, &records[..])?;
        }
        self.write(header, map.len() as u64 + member.data_size(), map.chain(data))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.write_all(&[0; 2 * BLOCK as usize])?;
        self.0.flush()
    }

    fn write(&mut self, mut header: Header, size: u64, data: impl Read) -> io::Result<()> {
        header.set_size(size);
        header.set_cksum();
        self.0.write_all(header.as_bytes())?;
        if io::copy(&mut data.take(size), &mut self.0)? != size {
            return Err(cut_short());
        }
        self.0.write_all(&[0; BLOCK as usize][..padding(size) as usize])
    }
}

/// Puts a path into a header's `field`. One that is too long for it goes into the record `key`.
fn set_path(field: &mut [u8], key: &str, path: &Path, records: &mut Records) {
    let bytes = path.as_os_str().as_bytes();
    let length = bytes.len().min(field.len());
    field[..length].copy_from_slice(&bytes[..length]);
    if length < bytes.len() {
        records.add(key, bytes);
    }
}
