//! Reading an archive that may be hostile, in bounded memory.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use tar::{EntryType, Header};

use super::pax::Records;
use super::sparse::{self, Map};
use super::{BLOCK, Kind, Member, cut_short, invalid, padding};

/// The limit on one long name or one set of PAX records. Docker has the same.
const MAX_EXTENSION_SIZE: u64 = 1 << 20;
/// The limit on the number of those before one member.
const MAX_EXTENSIONS: usize = 16;
/// The limit on what follows an archive's end, which is a few blocks of padding in any real one.
const MAX_TRAILER_SIZE: u64 = 16 << 20;

/// Gives an archive's members in order. Reading from it gives the data of the last one.
pub struct Reader<R> {
    input: R,
    /// The bytes of the last member's data that have not been read.
    unread: u64,
    padding: u64,
}

/// What the headers before a member's own have said of it.
#[derive(Default)]
struct Extensions {
    records: Records,
    long_name: Option<Vec<u8>>,
    long_link: Option<Vec<u8>>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, unread: 0, padding: 0 }
    }

    /// The next member, or `None` at the end. As for Docker, the input may end right after any member's data.
    pub fn next_member(&mut self) -> io::Result<Option<Member>> {
        let mut extensions = Extensions::default();
        for _ in 0..MAX_EXTENSIONS {
            let Some(header) = self.next_header()? else { return Ok(None) };
            match header.entry_type() {
                EntryType::XHeader => {
                    extensions.records = Records::parse(&self.extension(&header)?)?
                }
                EntryType::GNULongName => extensions.long_name = Some(self.long_text(&header)?),
                EntryType::GNULongLink => extensions.long_link = Some(self.long_text(&header)?),
                // Engines ignore it too.
                EntryType::XGlobalHeader => drop(self.extension(&header)?),
                _ => return self.member(&header, &extensions).map(Some),
            }
        }
        Err(invalid("the archive has too many headers for one file"))
    }

    /// The number of bytes from the input's present position to the next header.
    pub fn distance_to_next(&self) -> u64 {
        self.unread.saturating_add(self.padding)
    }

    /// Reads the input to its end, since only that shows that its source did not fail.
    pub fn finish(self) -> io::Result<()> {
        if io::copy(&mut self.input.take(MAX_TRAILER_SIZE + 1), &mut io::sink())? > MAX_TRAILER_SIZE
        {
            return Err(invalid("more than 16 MiB follow the end of the tar archive"));
        }
        Ok(())
    }

    fn next_header(&mut self) -> io::Result<Option<Header>> {
        io::copy(self, &mut io::sink())?;
        io::copy(&mut (&mut self.input).take(std::mem::take(&mut self.padding)), &mut io::sink())?;
        let mut header = Header::new_old();
        let mut block = &mut header.as_mut_bytes()[..];
        block.fill(0);
        let length = io::copy(&mut (&mut self.input).take(BLOCK), &mut block)?;
        if header.as_bytes().iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        if length < BLOCK || !has_right_checksum(&header) {
            return Err(invalid("it is cut short, damaged, or no tar archive"));
        }
        Ok(Some(header))
    }

    fn expect_data(&mut self, size: u64) {
        self.unread = size;
        self.padding = padding(size);
    }

    fn extension(&mut self, header: &Header) -> io::Result<Vec<u8>> {
        self.expect_data(header.entry_size()?);
        if self.unread > MAX_EXTENSION_SIZE {
            return Err(invalid("a file's name or attributes are over the limit of 1 MiB"));
        }
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).map(|_| bytes)
    }

    fn long_text(&mut self, header: &Header) -> io::Result<Vec<u8>> {
        let mut text = self.extension(header)?;
        text.truncate(text.iter().position(|byte| *byte == 0).unwrap_or(text.len()));
        Ok(text)
    }

    fn member(&mut self, header: &Header, extensions: &Extensions) -> io::Result<Member> {
        let Extensions { records, long_name, long_link } = extensions;
        let (own_name, own_link) = (header.path_bytes(), header.link_name_bytes());
        let name = records.get(sparse::NAME).or(long_name.as_deref()).or(records.get("path"));
        let name = name.unwrap_or(&own_name);
        let link = long_link.as_deref().or(records.get("linkpath")).or(own_link.as_deref());
        let kind = match header.entry_type() {
            EntryType::Directory => Kind::Directory,
            EntryType::Symlink => Kind::Symlink(path_of(link.unwrap_or_default())),
            EntryType::Link => Kind::HardLink(path_of(link.unwrap_or_default())),
            EntryType::Fifo => Kind::Pipe,
            EntryType::Char => Kind::CharacterDevice,
            EntryType::Block => Kind::BlockDevice,
            // The oldest archives have no type for a directory.
            _ if header.as_old().linkflag == [0] && name.ends_with(b"/") => Kind::Directory,
            _ => Kind::File,
        };
        // Some writers leave a field blank, which means 0.
        let mut member = Member::new(path_of(name), kind, header.mode().unwrap_or(0) & 0o7777);
        member.owner = (
            records.number("uid")?.or(header.uid().ok()).unwrap_or(0),
            records.number("gid")?.or(header.gid().ok()).unwrap_or(0),
        );
        let seconds = header.mtime().map_or(0, u64::cast_signed);
        member.modified = records.modified()?.unwrap_or((seconds, 0));
        member.attributes = records.attributes();
        // Only a file has data, whatever size another header gives.
        if member.kind != Kind::File {
            return Ok(member);
        }
        member.size = records.number("size")?.map_or_else(|| header.entry_size(), Ok)?;
        self.expect_data(member.size);
        let map = match header.as_gnu().filter(|_| header.entry_type().is_gnu_sparse()) {
            Some(header) => Some(Map::from_header(header, &mut self.input)?),
            None => Map::from_records(records, self)?,
        };
        if let Some(map) = map {
            map.check(self.unread)?;
            member.size = map.size;
            member.extents = Some(map.extents);
        }
        Ok(member)
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread == 0 || buffer.is_empty() {
            return Ok(0);
        }
        let length = (&mut self.input).take(self.unread).read(buffer)?;
        self.unread -= length as u64;
        if length == 0 { Err(cut_short()) } else { Ok(length) }
    }
}

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Whether the checksum fits the bytes, which some old writers summed as signed.
fn has_right_checksum(header: &Header) -> bool {
    let bytes = header.as_bytes();
    let summed = || bytes[..148].iter().chain(b"        ").chain(&bytes[156..]);
    let unsigned: i64 = summed().map(|byte| i64::from(*byte)).sum();
    let signed = || summed().map(|byte| i64::from(byte.cast_signed())).sum::<i64>();
    header.cksum().map(i64::from).is_ok_and(|stated| stated == unsigned || stated == signed())
}
