//! Sparse files: finding their data, reading and writing only that, and making their holes again.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;
use sandbox_fs::archive::MAX_EXTENTS;
use sandbox_protocol::snapshots::Extent;

/// The most that is read at once.
const CHUNK_SIZE: u64 = 1 << 20;
/// The smallest hole that is looked for by content.
const BLOCK_SIZE: usize = 4096;

/// Where the first `size` bytes of `file` have data. Past [`MAX_EXTENTS`], all the rest counts as data.
pub fn extents(file: &File, size: u64) -> Vec<Extent> {
    let (mut extents, mut end) = (Vec::new(), 0);
    while end < size {
        let start = match seek(file, SeekFrom::Data(end)) {
            Ok(start) if start < size => start,
            Ok(_) | Err(Errno::NXIO) => break,
            // The file system has no holes.
            Err(_) => end,
        };
        end = seek(file, SeekFrom::Hole(start))
            .ok()
            .filter(|hole| *hole > start && extents.len() + 1 < MAX_EXTENTS)
            .map_or(size, |hole| hole.min(size));
        extents.push((start, end - start));
    }
    extents
}

pub fn is_sparse(extents: &[Extent], size: u64) -> bool {
    extents.iter().map(|(_, length)| length).sum::<u64>() < size
}

/// Whether the file takes less room than its length, which needs no more than its metadata.
pub fn may_have_holes(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.blocks() * 512 < metadata.len()
}

/// The holes of a file that [may have some](may_have_holes).
pub fn find(file: &File, size: u64) -> io::Result<Vec<Extent>> {
    let (mut holes, mut end) = (Vec::new(), 0);
    for (offset, length) in extents(file, size).into_iter().chain([(size, 0)]) {
        if offset > end {
            holes.push((end, offset - end));
        }
        end = offset + length;
    }
    // A FUSE overlay has holes, but does not say where.
    if holes.is_empty() { zeros_within(file, (0, size)) } else { Ok(holes) }
}

/// The runs of blocks in this part of the file that have only zeros.
fn zeros_within(file: &File, (mut offset, length): Extent) -> io::Result<Vec<Extent>> {
    let end = offset.saturating_add(length).min(file.metadata()?.len());
    let (mut runs, mut chunk) = (Vec::<Extent>::new(), vec![0; length.min(CHUNK_SIZE) as usize]);
    while offset < end {
        let chunk = &mut chunk[..(end - offset).min(CHUNK_SIZE) as usize];
        file.read_exact_at(chunk, offset)?;
        for block in chunk.chunks(BLOCK_SIZE) {
            if *block == [0; BLOCK_SIZE][..block.len()] {
                match runs.last_mut() {
                    Some((start, length)) if *start + *length == offset => {
                        *length += block.len() as u64
                    }
                    _ => runs.push((offset, block.len() as u64)),
                }
            }
            offset += block.len() as u64;
        }
    }
    Ok(runs)
}

/// Reads a file's extents, one after the other. Where the file has shrunk since, it gives zeros.
pub struct Data<'a> {
    file: &'a File,
    current: Extent,
    ahead: &'a [Extent],
}

impl<'a> Data<'a> {
    pub fn new(file: &'a File, extents: &'a [Extent]) -> Self {
        Self { file, current: (0, 0), ahead: extents }
    }
}

impl Read for Data<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.1 == 0 {
            let Some(next) = self.ahead.split_off_first() else { return Ok(0) };
            self.current = *next;
        }
        let (offset, left) = self.current;
        let wanted = left.min(buffer.len() as u64) as usize;
        let mut length = self.file.read_at(&mut buffer[..wanted], offset)?;
        if length == 0 {
            buffer[..wanted].fill(0);
            length = wanted;
        }
        self.current = (offset + length as u64, left - length as u64);
        Ok(length)
    }
}

/// Gives the empty `file` its `size`, and `data` in its `extents`.
pub fn fill(
    mut file: &File,
    size: u64,
    extents: &[Extent],
    data: &mut impl Read,
) -> io::Result<()> {
    file.set_len(size)?;
    for (offset, length) in extents {
        file.seek(io::SeekFrom::Start(*offset))?;
        io::copy(&mut data.take(*length), &mut file)?;
    }
    Ok(())
}

/// Frees those blocks of `hole` that have only zeros, so it never changes the content.
pub fn punch(file: &File, hole: Extent) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    for (offset, length) in zeros_within(file, hole)? {
        match fallocate(file, flags, offset, length) {
            // The file system has no holes.
            Err(Errno::OPNOTSUPP) => break,
            punched => punched?,
        }
    }
    Ok(())
}
