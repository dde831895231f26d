//! A binary file's new content, as git writes it: deflated, and in lines of base 85.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::read::ZlibEncoder;

use crate::contents::Content;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line starts with the letter for how many bytes it holds.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub fn write_literal(content: Option<Content>, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "literal {}", content.as_ref().map_or(0, Content::size))?;
    let content = content.map_or(Box::new(io::empty()) as Box<dyn Read>, |it| Box::new(it));
    let mut deflated = io::BufReader::new(ZlibEncoder::new(content, Compression::fast()));
    let mut bytes = Vec::new();
    while (&mut deflated).take(LENGTHS.len() as u64).read_to_end(&mut bytes)? > 0 {
        out.write_all(&[LENGTHS[bytes.len() - 1]])?;
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        for group in bytes.as_chunks().0 {
            let number = u32::from_be_bytes(*group);
            out.write_all(
                &[4, 3, 2, 1, 0].map(|place| DIGITS[(number / 85_u32.pow(place) % 85) as usize]),
            )?;
        }
        writeln!(out)?;
        bytes.clear();
    }
    writeln!(out)
}
