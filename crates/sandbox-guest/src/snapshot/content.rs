//! A file's content without its holes, in the form that [`sandbox_protocol::snapshots`] describes.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use sandbox_protocol::snapshots::{Extent, read_number};

use crate::files::holes;

/// Opens a file that a command may have replaced. It follows no link at the end, and waits for no pipe's writer.
pub fn open_entry(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path)
}

pub struct Content {
    file: File,
    size: u64,
    extents: Vec<Extent>,
}

impl Content {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = open_entry(path)?;
        let size = file.metadata()?.len();
        let extents = holes::extents(&file, size);
        Ok(Self { file, size, extents })
    }

    pub fn length(&self) -> u64 {
        8 + self.extents.iter().map(|(_, length)| 16 + length).sum::<u64>()
    }

    pub fn reader(&self) -> impl Read {
        let numbers = Cursor::new(self.size.to_le_bytes().to_vec());
        Reader { file: &self.file, numbers, current: (0, 0), ahead: &self.extents }
    }
}

struct Reader<'a> {
    file: &'a File,
    /// These come before what is left of `current`.
    numbers: Cursor<Vec<u8>>,
    current: Extent,
    ahead: &'a [Extent],
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let length @ 1.. = self.numbers.read(buffer)? {
            return Ok(length);
        }
        if let (offset, left @ 1..) = self.current {
            let length = left.min(buffer.len() as u64);
            self.file.read_exact_at(&mut buffer[..length as usize], offset)?;
            self.current = (offset + length, left - length);
            return Ok(length as usize);
        }
        let Some(&(offset, length)) = self.ahead.split_off_first() else { return Ok(0) };
        self.current = (offset, length);
        self.numbers = Cursor::new([offset, length].map(u64::to_le_bytes).concat());
        self.numbers.read(buffer)
    }
}

/// Gives the empty `file` all of `content`.
pub fn fill(mut file: &File, mut content: io::Take<impl Read>) -> io::Result<()> {
    let size = read_number(&mut content)?;
    let mut end = 0;
    while content.limit() > 0 {
        let (offset, length) = (read_number(&mut content)?, read_number(&mut content)?);
        if offset != end {
            file.seek(io::SeekFrom::Start(offset))?;
        }
        if io::copy(&mut (&mut content).take(length), &mut file)? != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        end = offset.saturating_add(length);
    }
    if end == size { Ok(()) } else { file.set_len(size) }
}
