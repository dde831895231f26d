//! Taking secrets' values out of what a server sends, without holding a stream up.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Body as _, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderValue};
use sandbox_domain::network::refusals::Refusal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::compressed::{Format, Inspector, MAX_PIECE, Rewriter};
use super::scrubber::Scrubber;
use crate::failure::failed;

/// How long a few bytes are held back. A message may end, by chance, as a value begins, and its sender await an answer.
const HOLD_TIMEOUT: Duration = Duration::from_millis(500);
/// A compressed body is read this far, and for this long, before its headers are passed on.
const MAX_READ_AHEAD: usize = 1 << 20;
const READ_AHEAD_TIMEOUT: Duration = Duration::from_secs(1);

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Replaces the secrets in an answer's headers, body and trailers.
///
/// The request asked for no compression. A body that is compressed all the same keeps its bytes if
/// it has no secret. If it has one near its start, it is compressed anew. A later one cannot be
/// replaced, so the body is cut off before it, and `refusals` is told.
pub async fn scrub_response(
    response: Response<Incoming>,
    scrubber: Scrubber,
    refusals: mpsc::Sender<Refusal>,
) -> Result<Response<Body>, Refusal> {
    let (mut head, body) = response.into_parts();
    if !scrubber.is_empty() {
        scrub_headers(&mut head.headers, &scrubber);
        head.extensions.remove::<ReasonPhrase>();
    }
    if scrubber.is_empty() || body.is_end_stream() {
        return Ok(Response::from_parts(head, body.map_err(io::Error::other).boxed_unsync()));
    }
    let mut source = BodyReader { body, unread: VecDeque::new(), trailers: None, has_ended: false };
    let stage = match Format::declared(&head.headers)? {
        None => Stage::Plain(scrubber.clone()),
        Some(format) => read_ahead(&mut source, format, &scrubber).await.map_err(failed)?,
    };
    if matches!(stage, Stage::Rewriting(_)) {
        head.headers.remove(CONTENT_LENGTH);
    }
    let filter = Filter { source, stage, scrubber, refusals, has_ended: false };
    let frames = futures_util::stream::try_unfold(filter, |mut filter| async {
        Ok(filter.next().await?.map(|frame| (frame, filter)))
    });
    Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
}

/// Copies what a server sends after an upgrade, and replaces the secrets in it.
pub async fn copy_scrubbed(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut scrubber: Scrubber,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let read = unless_quiet(scrubber.holds_little(), from.read(&mut buffer)).await;
        let bytes = match read.transpose()? {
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

/// Awaits `next`, or gives `None` when it is time to release the little that is held.
async fn unless_quiet<T>(holds_little: bool, next: impl Future<Output = T>) -> Option<T> {
    if holds_little { timeout(HOLD_TIMEOUT, next).await.ok() } else { Some(next.await) }
}

/// Replaces the secrets in headers' values. A header with a secret in its name is left out.
fn scrub_headers(headers: &mut HeaderMap, scrubber: &Scrubber) {
    for value in headers.values_mut() {
        *value = HeaderValue::from_bytes(&scrubber.whole(value.as_bytes()))
            .unwrap_or(HeaderValue::from_static(""));
    }
    let has_secret = |name: &[u8]| scrubber.whole(name) != name;
    let names: Vec<_> = headers.keys().filter(|name| has_secret(name.as_ref())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// Decides by the start of a compressed body whether it can keep its bytes.
async fn read_ahead(
    source: &mut BodyReader,
    format: Format,
    scrubber: &Scrubber,
) -> io::Result<Stage> {
    let mut inspector = Inspector::new(format, scrubber);
    let read = async {
        while !inspector.has_found()
            && inspector.waiting_bytes() < MAX_READ_AHEAD
            && let Some(piece) = source.next(MAX_PIECE).await?
        {
            inspector.push(piece);
        }
        io::Result::Ok(())
    };
    timeout(READ_AHEAD_TIMEOUT, read).await.unwrap_or(Ok(()))?;
    if !inspector.has_found() {
        return Ok(Stage::Inspecting(Box::new(inspector)));
    }
    let (rewriter, mut pieces) = inspector.into_rewriter(scrubber.clone());
    pieces.append(&mut source.unread);
    source.unread = pieces;
    Ok(Stage::Rewriting(rewriter))
}

/// A body, in pieces of a chosen size.
struct BodyReader {
    body: Incoming,
    unread: VecDeque<Bytes>,
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl BodyReader {
    /// From 1 to `max` bytes, or `None` at the end. Giving up on it loses nothing.
    async fn next(&mut self, max: usize) -> io::Result<Option<Bytes>> {
        // A piece may decompress to a thousand times its size, and other connections must get to run.
        tokio::task::consume_budget().await;
        loop {
            while self.unread.pop_front_if(|bytes| bytes.is_empty()).is_some() {}
            match self.unread.front_mut() {
                Some(bytes) => return Ok(Some(bytes.split_to(bytes.len().min(max)))),
                None if self.has_ended => return Ok(None),
                None => {}
            }
            let frame = self.body.frame().await.transpose().map_err(io::Error::other)?;
            match frame.map(Frame::into_data) {
                Some(Ok(bytes)) => self.unread.push_back(bytes),
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None => self.has_ended = true,
            }
        }
    }
}

/// What is done with a body's bytes.
enum Stage {
    Plain(Scrubber),
    Inspecting(Box<Inspector>),
    Rewriting(Rewriter),
}

struct Filter {
    source: BodyReader,
    stage: Stage,
    /// For the trailers.
    scrubber: Scrubber,
    refusals: mpsc::Sender<Refusal>,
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
        let Some(mut trailers) = self.source.trailers.take() else { return Ok(None) };
        scrub_headers(&mut trailers, &self.scrubber);
        Ok(Some(Frame::trailers(trailers)))
    }

    async fn advance(&mut self) -> io::Result<Vec<u8>> {
        // What was read ahead waits for nothing more.
        if let Stage::Inspecting(inspector) = &mut self.stage {
            let cleared = inspector.take_cleared();
            if !cleared.is_empty() {
                return Ok(cleared);
            }
        }
        let (holds_little, max) = match &self.stage {
            Stage::Plain(scrubber) => (scrubber.holds_little(), usize::MAX),
            Stage::Inspecting(inspector) => (inspector.holds_little(), MAX_PIECE),
            Stage::Rewriting(rewriter) => (rewriter.holds_little(), MAX_PIECE),
        };
        let next = unless_quiet(holds_little, self.source.next(max)).await.transpose()?;
        self.has_ended = next == Some(None);
        match (&mut self.stage, next.flatten()) {
            (Stage::Plain(scrubber), Some(piece)) => Ok(scrubber.push(&piece)),
            (Stage::Plain(scrubber), None) => Ok(scrubber.release()),
            (Stage::Rewriting(rewriter), Some(piece)) => rewriter.push(&piece),
            (Stage::Rewriting(rewriter), None) => rewriter.release(self.has_ended),
            (Stage::Inspecting(inspector), None) => {
                inspector.release(self.has_ended);
                Ok(inspector.take_cleared())
            }
            (Stage::Inspecting(inspector), Some(piece)) => {
                inspector.push(piece);
                if !inspector.has_found() && inspector.waiting_bytes() <= 2 * MAX_READ_AHEAD {
                    return Ok(inspector.take_cleared());
                }
                let why = "its compressed answer holds the secret, and was cut off before that";
                // If the queue is full, another refusal is already ending the connection.
                let _ = self.refusals.try_send(failed(why));
                std::future::pending().await
            }
        }
    }
}
