//! Writes a tree stream entry by entry, for a caller that chooses what goes in it.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;

use super::Entry;
use sandbox_protocol::Text;
use sandbox_protocol::changes::write_line;

pub struct Writer<W>(pub W);

fn text(name: &OsStr) -> Text {
    Text(name.as_bytes().into())
}

impl<W: Write> Writer<W> {
    /// A directory may be begun again after its end, and then gets more entries.
    pub fn begin_dir(&mut self, name: &OsStr, mode: u32) -> io::Result<()> {
        write_line(&mut self.0, &Entry::Directory { name: text(name), mode })
    }

    pub fn end_dir(&mut self) -> io::Result<()> {
        write_line(&mut self.0, &Entry::End)
    }

    pub fn link(&mut self, name: &OsStr, target: &OsStr) -> io::Result<()> {
        write_line(&mut self.0, &Entry::Link { name: text(name), target: text(target) })
    }

    /// `content` must be able to give all of its limit.
    pub fn file(
        &mut self,
        name: &OsStr,
        mode: u32,
        modified: i64,
        mut content: io::Take<impl Read>,
    ) -> io::Result<()> {
        let size = content.limit();
        write_line(&mut self.0, &Entry::File { name: text(name), mode, size, modified })?;
        if io::copy(&mut content, &mut self.0)? != size {
            return Err(io::Error::other("it shrank while it was copied"));
        }
        Ok(())
    }
}
