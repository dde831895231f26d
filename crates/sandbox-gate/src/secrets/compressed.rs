//! Searching a compressed answer for secrets, without changing its bytes unless it has one.

use std::collections::VecDeque;
use std::io::{self, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{
    DeflateDecoder, DeflateEncoder, GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder,
};
use hyper::header::{CONTENT_ENCODING, HeaderMap, TRANSFER_ENCODING};
use sandbox_domain::network::refusals::Refusal;

use super::scrubber::Scrubber;
use crate::failure::failed;

/// The most that is decompressed at a time. It gives 1 MiB at most.
pub const MAX_PIECE: usize = 1 << 10;

#[derive(Clone, Copy)]
pub enum Format {
    Gzip,
    Zlib,
    /// What some servers send as `deflate`.
    Bare,
}

impl Format {
    /// The format that the headers declare, or `None` for a body that is not compressed. One that cannot be searched is refused.
    pub fn declared(headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        let listed = |name| {
            let values = headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase());
            let mut codings = values.collect::<Vec<_>>();
            codings.retain(|coding| !["", "identity", "chunked"].contains(&coding.trim()));
            codings.join(",")
        };
        match (listed(CONTENT_ENCODING).trim(), listed(TRANSFER_ENCODING).trim()) {
            ("", "") => Ok(None),
            ("gzip" | "x-gzip", "") => Ok(Some(Self::Gzip)),
            ("deflate", "") => Ok(Some(Self::Zlib)),
            _ => Err(failed(
                "its answer is compressed in a way that was not asked for, and cannot be searched for the secret",
            )),
        }
    }

    /// The format of a body that was declared as this one, and starts with `first`.
    fn starting_with(self, first: Option<&u8>) -> Self {
        const ZLIB_METHOD: u8 = 8;
        match self {
            Self::Zlib if first.is_some_and(|byte| byte & 15 != ZLIB_METHOD) => Self::Bare,
            declared => declared,
        }
    }

    fn decoder(self) -> Box<dyn Codec> {
        match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(Vec::new())),
            Self::Zlib => Box::new(ZlibDecoder::new(Vec::new())),
            Self::Bare => Box::new(DeflateDecoder::new(Vec::new())),
        }
    }

    fn encoder(self) -> Box<dyn Codec> {
        match self {
            Self::Gzip => Box::new(GzEncoder::new(Vec::new(), Compression::fast())),
            Self::Zlib => Box::new(ZlibEncoder::new(Vec::new(), Compression::fast())),
            Self::Bare => Box::new(DeflateEncoder::new(Vec::new(), Compression::fast())),
        }
    }
}

/// One of flate2's writers, which have no trait in common for this.
trait Codec: Write + Send {
    /// Takes what it has written.
    fn output(&mut self) -> Vec<u8>;
    fn end(&mut self) -> io::Result<()>;

    /// The output stays to be taken, also after an error.
    fn feed(&mut self, bytes: &[u8]) -> io::Result<()> {
        let written = self.write_all(bytes);
        written.and(self.flush())
    }
}

macro_rules! codecs {
    ($($writer:ident),+) => {$(
        impl Codec for $writer<Vec<u8>> {
            fn output(&mut self) -> Vec<u8> {
                std::mem::take(self.get_mut())
            }

            fn end(&mut self) -> io::Result<()> {
                self.try_finish()
            }
        }
    )+};
}
codecs!(MultiGzDecoder, ZlibDecoder, DeflateDecoder, GzEncoder, ZlibEncoder, DeflateEncoder);

/// A scrubber whose output is only counted.
struct Search {
    scrubber: Scrubber,
    pushed: usize,
    cleared: usize,
}

impl Search {
    fn push(&mut self, bytes: &[u8]) -> usize {
        self.cleared += self.scrubber.push(bytes).len();
        self.pushed += bytes.len();
        self.pushed
    }
}

/// Lets a compressed body through unchanged, as far as it is known to have no secret.
pub struct Inspector {
    format: Format,
    /// `None` once the body has proved not to be what it says. No client can decompress the rest either.
    decoder: Option<Box<dyn Codec>>,
    /// In the bytes as they came, which may hold a file's name, and in what they decompress to.
    searches: [Search; 2],
    /// Each piece that has not been given out, with how far each search must be cleared for it.
    waiting: VecDeque<(Bytes, [usize; 2])>,
    waiting_bytes: usize,
}

impl Inspector {
    pub fn new(format: Format, scrubber: &Scrubber) -> Self {
        let search = || Search { scrubber: scrubber.clone(), pushed: 0, cleared: 0 };
        let searches = [search(), search()];
        Self { format, decoder: None, searches, waiting: VecDeque::new(), waiting_bytes: 0 }
    }

    /// Searches the next `piece`, which has 1 to [`MAX_PIECE`] bytes.
    pub fn push(&mut self, piece: Bytes) {
        let [raw, decompressed] = &mut self.searches;
        if raw.pushed == 0 {
            self.format = self.format.starting_with(piece.first());
            self.decoder = Some(self.format.decoder());
        }
        let mut plain = Vec::new();
        if let Some(mut decoder) = self.decoder.take() {
            let fed = decoder.feed(&piece);
            plain = decoder.output();
            self.decoder = fed.is_ok().then_some(decoder);
        }
        let ends = [raw.push(&piece), decompressed.push(&plain)];
        self.waiting_bytes += piece.len();
        self.waiting.push_back((piece, ends));
    }

    pub fn has_found(&self) -> bool {
        self.searches.iter().any(|search| search.scrubber.has_found())
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub fn holds_little(&self) -> bool {
        self.searches.iter().any(|search| search.scrubber.holds_little())
    }

    /// Clears what is held back: all at the body's end, and otherwise only what gives nothing away.
    pub fn release(&mut self, has_ended: bool) {
        for search in &mut self.searches {
            if has_ended || search.scrubber.holds_little() {
                search.cleared += search.scrubber.release().len();
            }
        }
    }

    /// Takes the pieces that have been cleared. It must not be called once a secret has been found.
    pub fn take_cleared(&mut self) -> Vec<u8> {
        let is_cleared = |(_, ends): &mut (Bytes, [usize; 2])| {
            ends.iter().zip(&self.searches).all(|(end, search)| *end <= search.cleared)
        };
        let mut cleared = Vec::new();
        while let Some((piece, _)) = self.waiting.pop_front_if(is_cleared) {
            cleared.extend_from_slice(&piece);
        }
        self.waiting_bytes -= cleared.len();
        cleared
    }

    /// Switches to rewriting a body of which nothing has been taken. Also gives its pieces so far, to be read again.
    pub fn into_rewriter(self, scrubber: Scrubber) -> (Rewriter, VecDeque<Bytes>) {
        let (decoder, encoder) = (self.format.decoder(), self.format.encoder());
        let pieces = self.waiting.into_iter().map(|(piece, _)| piece).collect();
        (Rewriter { decoder, scrubber, encoder }, pieces)
    }
}

/// Decompresses a body, replaces the secrets, and compresses it again in the same format.
pub struct Rewriter {
    decoder: Box<dyn Codec>,
    scrubber: Scrubber,
    encoder: Box<dyn Codec>,
}

impl Rewriter {
    /// Rewrites the next `piece`, which has at most [`MAX_PIECE`] bytes.
    pub fn push(&mut self, piece: &[u8]) -> io::Result<Vec<u8>> {
        self.decoder.feed(piece)?;
        self.encoder.feed(&self.scrubber.push(&self.decoder.output()))?;
        Ok(self.encoder.output())
    }

    pub fn holds_little(&self) -> bool {
        self.scrubber.holds_little()
    }

    /// Gives what is held back. At the body's end, it is an error if the body was cut short.
    pub fn release(&mut self, has_ended: bool) -> io::Result<Vec<u8>> {
        self.encoder.feed(&self.scrubber.release())?;
        if has_ended {
            self.decoder.end()?;
            self.encoder.end()?;
        }
        Ok(self.encoder.output())
    }
}
