//! Writing a file so that long runs of zeros take no space.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

/// The shortest run of zeros that becomes a hole.
const MIN_HOLE: usize = 4096;

/// Writes past a file's end, and leaves a hole for each write of only zeros. A flush gives the file its size.
pub struct SparseWriter<'a> {
    file: &'a File,
    offset: u64,
    ends_in_a_hole: bool,
}

impl<'a> SparseWriter<'a> {
    /// Writes from `offset`, which is the file's size.
    pub fn new(file: &'a File, offset: u64) -> Self {
        Self { file, offset, ends_in_a_hole: false }
    }
}

/// Whether these bytes are worth a hole.
pub(crate) fn is_hole(bytes: &[u8]) -> bool {
    bytes.len() >= MIN_HOLE && bytes.chunks(MIN_HOLE).all(|it| *it == [0; MIN_HOLE][..it.len()])
}

impl Write for SparseWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.ends_in_a_hole = is_hole(bytes);
        if !self.ends_in_a_hole {
            self.file.write_all_at(bytes, self.offset)?;
        }
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.ends_in_a_hole { self.file.set_len(self.offset) } else { Ok(()) }
    }
}
