//! A file's content, or a link's target.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

/// Some bytes, in a file or in memory. Reading uses it up, so read a copy.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    /// A part of a larger file.
    Range {
        file: &'a File,
        offset: u64,
        size: u64,
    },
    Bytes(&'a [u8]),
}

impl Content<'_> {
    pub const NONE: Self = Self::Bytes(&[]);

    pub fn size(self) -> u64 {
        match self {
            Self::Range { size, .. } => size,
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }

    pub fn to_vec(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).map(|_| bytes)
    }
}

impl Read for Content<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Bytes(bytes) => bytes.read(buffer),
            Self::Range { file, offset, size } => {
                let length = (*size).min(buffer.len() as u64);
                file.read_exact_at(&mut buffer[..length as usize], *offset)?;
                *offset += length;
                *size -= length;
                Ok(length as usize)
            }
        }
    }
}
