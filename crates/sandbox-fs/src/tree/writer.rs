//! Writes a tree stream entry by entry, for a caller that chooses what goes in it.

use std::ffi::OsStr;
use std::io::{self, Read, Write};

use super::{Entry, text};
use crate::sparse_writer::is_hole;

pub struct Writer<W>(pub W);

impl<W: Write> Writer<W> {
    /// Begins a directory. One may be begun again after its end, and then gets more entries.
    pub fn begin_dir(&mut self, name: &OsStr, mode: u32) -> io::Result<()> {
        Entry::Directory { name: text(name), mode, is_draft: false }.write_to(&mut self.0)
    }

    /// Begins a root that stands for the destination itself. Of a draft that is cut off, a new file may be left short.
    pub fn begin_top(&mut self, is_draft: bool) -> io::Result<()> {
        Entry::Directory { name: text(".".as_ref()), mode: 0o755, is_draft }.write_to(&mut self.0)
    }

    pub fn end_dir(&mut self) -> io::Result<()> {
        Entry::End.write_to(&mut self.0)
    }

    pub fn link(&mut self, name: &OsStr, target: &OsStr) -> io::Result<()> {
        Entry::Link { name: text(name), target: text(target) }.write_to(&mut self.0)
    }

    /// As [`file`](Self::file), but long runs of zeros are not sent, and become holes.
    pub fn sparse_file(
        &mut self,
        name: &OsStr,
        mode: u32,
        modified: i64,
        mut content: io::Take<impl Read>,
    ) -> io::Result<()> {
        let size = content.limit();
        Entry::Pieces { name: text(name), mode, modified }.write_to(&mut self.0)?;
        let mut buffer = vec![0; 64 << 10];
        while content.limit() > 0 {
            let (offset, length) = (size - content.limit(), content.limit().min(64 << 10));
            let piece = &mut buffer[..length as usize];
            content.read_exact(piece)?;
            if !is_hole(piece) {
                Entry::Piece { offset, length }.write_to(&mut self.0)?;
                self.0.write_all(piece)?;
            }
        }
        Entry::Size { size }.write_to(&mut self.0)
    }

    /// Writes a file whose size is the limit of `content`, which must be able to give that much.
    pub fn file(
        &mut self,
        name: &OsStr,
        mode: u32,
        modified: i64,
        mut content: io::Take<impl Read>,
    ) -> io::Result<()> {
        let size = content.limit();
        Entry::File { name: text(name), mode, size, modified }.write_to(&mut self.0)?;
        if io::copy(&mut content, &mut self.0)? != size {
            return Err(io::Error::other("it shrank while it was copied"));
        }
        Ok(())
    }
}
