//! Blocking requests to a guest, for work on a thread of its own. A link that fails is not reconnected.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::{Error, Result};
use sandbox_protocol::blocking::{BlockingGuest, BlockingRequest};
use sandbox_protocol::{Channel, Input, Link, LinkError, MAX_PAYLOAD, Packet, Reply, Request};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::errors::{guest_error, host_error, lost, unexpected_reply};
use super::meter::Meter;
use crate::context::Context;

/// How long a guest may be silent. It may read a very large file before it has anything to say.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);

/// Runs blocking work that makes requests to one guest. Dropping it makes that work fail at its next step.
pub struct BlockingRunner(GuestLink);

/// The blocking side of a link.
#[derive(Clone)]
struct GuestLink {
    link: Link,
    runtime: Handle,
    cancelled: CancellationToken,
    meter: Arc<Meter>,
}

impl BlockingRunner {
    /// Makes a runner that reports its progress as `activity`.
    pub fn new(context: &Context, link: &Link, activity: &str) -> Self {
        Self(GuestLink {
            link: link.clone(),
            runtime: Handle::current(),
            cancelled: CancellationToken::new(),
            meter: Meter::new(context, activity.into()).into(),
        })
    }

    /// The guest alone, for work that needs two sandboxes.
    pub fn guest(&self) -> impl BlockingGuest + Send + use<> {
        self.0.clone()
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&(dyn BlockingGuest + 'static)) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let guest = self.0.clone();
        blocking(move || work(&guest)).await
    }
}

impl Drop for BlockingRunner {
    fn drop(&mut self) {
        self.0.cancelled.cancel();
        self.0.meter.finish();
    }
}

/// Runs `work` on a thread where it may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| host_error("the copy", error.into()))?
}

/// Freezes the sandbox's processes until the result is dropped. With `drain`, running commands first get a moment to finish.
pub async fn freeze(link: &Link, drain: bool) -> Result<Channel> {
    let freeze = async {
        let mut channel = open(link, &Request::Freeze { drain }).await?;
        Ok((channel.receiver.message().await?, channel))
    };
    match timeout(SILENCE_TIMEOUT, freeze).await.unwrap_or(Err(LinkError::Silent)).map_err(lost)? {
        (Reply::Done, channel) => Ok(channel),
        (reply, _) => Err(refusal(reply)),
    }
}

async fn open(link: &Link, request: &Request) -> Result<Channel, LinkError> {
    let channel = link.open(request.share()).await;
    channel.sender.message(request).await.map(|()| channel)
}

fn refusal(reply: Reply) -> Error {
    match reply {
        Reply::Failed(failure) => guest_error(failure).within("in the sandbox"),
        _ => lost(unexpected_reply()),
    }
}

impl GuestLink {
    /// Blocks on `step` until it ends, times out or is cancelled. A failure wraps an [`Error`].
    fn wait<T>(&self, step: impl Future<Output = Result<T, LinkError>>) -> io::Result<T> {
        let step = async { timeout(SILENCE_TIMEOUT, step).await.unwrap_or(Err(LinkError::Silent)) };
        let result = self.runtime.block_on(self.cancelled.run_until_cancelled(step));
        result
            .unwrap_or(Err(LinkError::ChannelClosed))
            .map_err(|error| io::Error::other(lost(error)))
    }
}

impl BlockingGuest for GuestLink {
    fn begin(&self, request: Request) -> io::Result<Box<dyn BlockingRequest>> {
        let channel = self.wait(open(&self.link, &request))?;
        let (unsent, unread) = Default::default();
        Ok(Box::new(OpenRequest { guest: self.clone(), channel, unsent, unread, is_done: false }))
    }
}

/// A request in progress, as a blocking stream in both directions.
struct OpenRequest {
    guest: GuestLink,
    channel: Channel,
    unsent: Vec<u8>,
    unread: io::Cursor<Vec<u8>>,
    is_done: bool,
}

impl OpenRequest {
    /// Turns a failure to send into an error. A guest that has closed the channel has sent its reason, which is preferred.
    fn check(&mut self, sent: Result<(), LinkError>) -> io::Result<()> {
        let Err(error) = sent else { return Ok(()) };
        if error == LinkError::ChannelClosed {
            self.fill_buf()?;
        }
        Err(io::Error::other(lost(error)))
    }
}

impl BlockingRequest for OpenRequest {
    fn end_input(&mut self) -> io::Result<()> {
        self.flush()?;
        // Whatever became of it, reading will tell.
        self.guest.wait(async { Ok(self.channel.sender.message(&Input::End).await) }).map(drop)
    }
}

impl Write for OpenRequest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() >= MAX_PAYLOAD {
            self.flush()?;
        }
        let length = bytes.len().min(MAX_PAYLOAD - self.unsent.len());
        self.unsent.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        let sent = self.guest.wait(async { Ok(self.channel.sender.data(&self.unsent).await) })?;
        self.guest.meter.add(self.unsent.len());
        self.unsent.clear();
        self.check(sent)
    }
}

impl BufRead for OpenRequest {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while !self.is_done && self.unread.fill_buf()?.is_empty() {
            match self.guest.wait(self.channel.receiver.next())? {
                Packet::Data(bytes) => {
                    self.guest.meter.add(bytes.len());
                    self.unread = io::Cursor::new(bytes);
                }
                packet => match packet.message().map_err(|error| io::Error::other(lost(error)))? {
                    Reply::Done => self.is_done = true,
                    reply => return Err(io::Error::other(refusal(reply))),
                },
            }
        }
        self.unread.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.unread.consume(length);
    }
}

impl Read for OpenRequest {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.unread.read(buffer)
    }
}
