//! GNU tar's four ways to say where a sparse file has data: its own header, and the PAX formats 0.0, 0.1 and 1.0.

use std::io::{self, Read};

use tar::{GnuExtSparseHeader, GnuHeader, GnuSparseHeader};

use super::pax::{self, Records};
use super::{BLOCK, MAX_EXTENTS, invalid, padding};
use sandbox_protocol::snapshots::Extent;

pub const NAME: &str = "GNU.sparse.name";
const MAJOR: &str = "GNU.sparse.major";
const MINOR: &str = "GNU.sparse.minor";
const REAL_SIZE: &str = "GNU.sparse.realsize";
/// The length of the largest number in decimal.
const MAX_DIGITS: usize = 20;

/// A sparse file's length and extents, as an archive claims them.
pub struct Map {
    pub size: u64,
    pub extents: Vec<Extent>,
}

fn malformed() -> io::Error {
    invalid("the map of a sparse file is malformed")
}

fn too_long() -> io::Error {
    invalid("a sparse file is over the limit of four million extents")
}

impl Map {
    /// Reads the map in a header of the old GNU kind, and in the blocks that continue it.
    pub fn from_header(header: &GnuHeader, input: &mut impl Read) -> io::Result<Self> {
        let mut extents = Vec::new();
        let mut add = |slots: &[GnuSparseHeader]| {
            for slot in slots.iter().filter(|slot| !slot.is_empty()) {
                extents.push((slot.offset()?, slot.length()?));
            }
            if extents.len() > MAX_EXTENTS { Err(too_long()) } else { Ok(()) }
        };
        add(&header.sparse)?;
        let mut is_continued = header.is_extended();
        while is_continued {
            let mut block = GnuExtSparseHeader::new();
            input.read_exact(block.as_mut_bytes())?;
            if block.sparse[0].is_empty() && block.is_extended() {
                return Err(malformed());
            }
            add(&block.sparse)?;
            is_continued = block.is_extended();
        }
        Ok(Self { size: header.real_size()?, extents })
    }

    /// Reads a PAX map, or gives `None` for a file that is not sparse. Format 1.0 has its map at the start of `data`.
    pub fn from_records(records: &Records, data: &mut impl Read) -> io::Result<Option<Self>> {
        let Some(size) = records.number("GNU.sparse.size")?.or(records.number(REAL_SIZE)?) else {
            return Ok(None);
        };
        let numbers = match (records.number(MAJOR)?, records.get("GNU.sparse.map")) {
            (Some(1), _) => numbers_in_data(data)?,
            (Some(2..), _) => return Err(invalid("a sparse file has an unknown format")),
            (_, Some(map)) => {
                map.split(|byte| *byte == b',').map(pax::number).collect::<io::Result<_>>()?
            }
            (_, None) => records
                .0
                .iter()
                .filter(|(key, _)| key == b"GNU.sparse.offset" || key == b"GNU.sparse.numbytes")
                .map(|(_, value)| pax::number(value))
                .collect::<io::Result<_>>()?,
        };
        let (pairs, []) = numbers.as_chunks() else { return Err(malformed()) };
        let extents = pairs.iter().map(|[offset, length]| (*offset, *length)).collect();
        Ok(Some(Self { size, extents }))
    }

    /// Checks that the extents are in order, lie within the file, and add up to the data that is there.
    pub fn check(&self, data_size: u64) -> io::Result<()> {
        let (mut end, mut total) = (0, 0);
        for (offset, length) in &self.extents {
            let next = offset.checked_add(*length);
            end = next.filter(|next| *offset >= end && *next <= self.size).ok_or_else(malformed)?;
            total += length;
        }
        if total == data_size { Ok(()) } else { Err(malformed()) }
    }
}

/// Reads whole blocks of lines: the number of extents, and then each one's offset and length.
fn numbers_in_data(data: &mut impl Read) -> io::Result<Vec<u64>> {
    let (mut numbers, mut line) = (Vec::<u64>::new(), Vec::new());
    loop {
        let mut block = [0; BLOCK as usize];
        data.read_exact(&mut block)?;
        for byte in block {
            if byte != b'\n' {
                line.push(byte);
                if line.len() > MAX_DIGITS {
                    return Err(malformed());
                }
                continue;
            }
            numbers.push(pax::number(&line)?);
            line.clear();
            if numbers[0] > MAX_EXTENTS as u64 {
                return Err(too_long());
            }
            if numbers.len() as u64 > 2 * numbers[0] {
                return Ok(numbers.split_off(1));
            }
        }
    }
}

/// Marks a member as sparse in format 1.0, and gives the blocks that must come before its data.
pub fn encode(size: u64, extents: &[Extent], records: &mut Records) -> Vec<u8> {
    records.add(MAJOR, "1");
    records.add(MINOR, "0");
    records.add(REAL_SIZE, size.to_string());
    let mut map = format!("{}\n", extents.len()).into_bytes();
    for (offset, length) in extents {
        map.extend(format!("{offset}\n{length}\n").bytes());
    }
    map.resize(map.len() + padding(map.len() as u64) as usize, 0);
    map
}
