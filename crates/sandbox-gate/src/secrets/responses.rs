//! Taking secrets' values out of what a server sends, without holding a stream up.

use std::io::{self, Write};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Body as _, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue, TRANSFER_ENCODING};
use sandbox_domain::network::refusals::Refusal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::scrubber::Scrubber;
use crate::dialing::failed;

/// A message may end, by chance, as a value begins, and its sender wait for an answer.
const HOLDING: Duration = Duration::from_millis(500);
/// So much unpacks to 1 MiB at most.
const PACKED_PIECE: usize = 1 << 10;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// The request asked for no compression. What is compressed all the same is unpacked, or refused.
pub fn scrub_response(
    response: Response<Incoming>,
    scrubber: Scrubber,
) -> Result<Response<Body>, Refusal> {
    let (mut head, body) = response.into_parts();
    if !scrubber.is_empty() {
        scrub_headers(&mut head.headers, &scrubber);
        head.extensions.remove::<ReasonPhrase>();
    }
    if scrubber.is_empty() || body.is_end_stream() {
        return Ok(Response::from_parts(head, body.map_err(io::Error::other).boxed_unsync()));
    }
    let unpacker = Unpacker::for_body(&head.headers)?;
    if unpacker.is_some() {
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
    }
    let filter =
        Filter { body, unpacker, scrubber, packed: Bytes::new(), trailers: None, has_ended: false };
    let frames = futures_util::stream::try_unfold(filter, |mut filter| async {
        Ok(filter.next().await?.map(|frame| (frame, filter)))
    });
    Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
}

/// For what follows an upgrade.
pub async fn copy_scrubbed(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut scrubber: Scrubber,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let bytes = match unless_quiet(&scrubber, from.read(&mut buffer)).await.transpose()? {
            Some(0) => break,
            Some(length) => scrubber.push(&buffer[..length]),
            None => scrubber.release(),
        };
        to.write_all(&bytes).await?;
        to.flush().await?;
    }
    to.write_all(&scrubber.release()).await?;
    to.shutdown().await
}

/// `None` when it is time to let go of the little that `scrubber` holds.
async fn unless_quiet<T>(scrubber: &Scrubber, next: impl Future<Output = T>) -> Option<T> {
    if scrubber.holds_little() {
        tokio::time::timeout(HOLDING, next).await.ok()
    } else {
        Some(next.await)
    }
}

fn scrub_headers(headers: &mut HeaderMap, scrubber: &Scrubber) {
    for value in headers.values_mut() {
        *value = HeaderValue::from_bytes(&scrubber.whole(value.as_bytes()))
            .unwrap_or(HeaderValue::from_static(""));
    }
}

enum Unpacker {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

impl Unpacker {
    fn for_body(headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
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
            ("gzip" | "x-gzip", "") => Ok(Some(Self::Gzip(MultiGzDecoder::new(Vec::new())))),
            ("deflate", "") => Ok(Some(Self::Deflate(ZlibDecoder::new(Vec::new())))),
            _ => Err(failed(
                "its answer is compressed in a way that was not asked for, and cannot be searched for the secret",
            )),
        }
    }

    fn unpack(&mut self, packed: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(gzip) => gzip
                .write_all(packed)
                .and_then(|()| gzip.flush())
                .map(|()| std::mem::take(gzip.get_mut())),
            Self::Deflate(zlib) => zlib
                .write_all(packed)
                .and_then(|()| zlib.flush())
                .map(|()| std::mem::take(zlib.get_mut())),
        }
    }

    /// An error if the stream was cut short.
    fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Gzip(gzip) => gzip.try_finish(),
            Self::Deflate(zlib) => zlib.try_finish(),
        }
    }
}

struct Filter {
    body: Incoming,
    unpacker: Option<Unpacker>,
    scrubber: Scrubber,
    /// Received, and not yet unpacked.
    packed: Bytes,
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl Filter {
    async fn next(&mut self) -> io::Result<Option<Frame<Bytes>>> {
        while !self.has_ended {
            let bytes = self.advance().await?;
            if !bytes.is_empty() {
                return Ok(Some(Frame::data(bytes.into())));
            }
        }
        Ok(self.trailers.take().map(Frame::trailers))
    }

    async fn advance(&mut self) -> io::Result<Vec<u8>> {
        if let Some(unpacker) = self.unpacker.as_mut().filter(|_| !self.packed.is_empty()) {
            let piece = self.packed.split_to(self.packed.len().min(PACKED_PIECE));
            return Ok(self.scrubber.push(&unpacker.unpack(&piece)?));
        }
        let Some(frame) = unless_quiet(&self.scrubber, self.body.frame()).await else {
            return Ok(self.scrubber.release());
        };
        match frame.transpose().map_err(io::Error::other)?.map(Frame::into_data) {
            Some(Ok(bytes)) if self.unpacker.is_none() => return Ok(self.scrubber.push(&bytes)),
            Some(Ok(bytes)) => self.packed = bytes,
            Some(Err(frame)) => {
                self.trailers = frame.into_trailers().ok();
                self.trailers
                    .iter_mut()
                    .for_each(|trailers| scrub_headers(trailers, &self.scrubber));
            }
            None => {
                self.has_ended = true;
                self.unpacker.as_mut().map_or(Ok(()), Unpacker::finish)?;
                return Ok(self.scrubber.release());
            }
        }
        Ok(Vec::new())
    }
}
