//! Many channels over one byte stream, each with its own flow control.

mod channel;
mod frame;
mod state;

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout};

pub use channel::{Channel, Packet, Receiver, Sender};
use frame::{Frame, Kind};
pub use frame::{MAX_CONTROL, MAX_PAYLOAD};
use state::{Handle, Shared, cost};
pub use state::{LinkError, Share};

/// The most channels that a guest may open. A gate closes further ones at once, and an honest guest stays well below.
const MAX_GUEST_CHANNELS: usize = crate::gate::MAX_CONNECTIONS + 256;
/// The most that may wait for a guest to read. Only frames that close or give credit, which need none, can pile up so.
const MAX_UNREAD: usize = 4 << 20;
/// The most open channels. An end breaks the link when the other opens more, so the [`Share`]s together are no more.
const MAX_CHANNELS: usize = 4096;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// How often an idle link is pinged. Proxies cut an idle connection, many of them after a minute.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// So many unanswered pings end the link. They are counted, not timed, so that a host that slept blames nobody.
const MAX_MISSED_BEATS: u32 = 8;

/// One end of a multiplexed stream.
#[derive(Clone)]
pub struct Link(Arc<Handle>);

/// The channels that the other end opens. It yields `None` once the link has ended.
pub type Incoming = mpsc::UnboundedReceiver<Channel>;

impl Link {
    /// The end that opens channels. While one is open, it checks that the other end lives.
    pub fn client(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self::start(stream, true, None)
    }

    /// As [`client`](Self::client), but it also accepts a bounded number of the guest's channels.
    pub fn gate(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> (Self, Incoming) {
        let (accept, incoming) = mpsc::unbounded_channel();
        (Self::start(stream, true, Some(accept)), incoming)
    }

    /// The end that accepts channels.
    pub fn server(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> (Self, Incoming) {
        let (accept, incoming) = mpsc::unbounded_channel();
        (Self::start(stream, false, Some(accept)), incoming)
    }

    fn start(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        is_client: bool,
        accept: Option<mpsc::UnboundedSender<Channel>>,
    ) -> Self {
        let shared = Arc::new(Shared::new(is_client));
        let handle = Arc::new(Handle(shared.clone()));
        let weak = Arc::downgrade(&handle);
        // Also ends the link if the task is dropped, as when its runtime shuts down.
        let guard = Handle(shared.clone());
        tokio::spawn(async move {
            let (reader, mut writer) = tokio::io::split(stream);
            let room = Arc::new(Semaphore::new(MAX_GUEST_CHANNELS));
            let open = move |id: u32| {
                let (Some(accept), Some(handle)) = (&accept, weak.upgrade()) else { return false };
                if !is_client {
                    return accept.send(Channel::register(handle, id, None)).is_ok();
                }
                if !id.is_multiple_of(2) {
                    return false;
                }
                // The permit lasts as long as the channel is held, however soon the guest closes it.
                match room.clone().try_acquire_owned() {
                    Ok(permit) => drop(accept.send(Channel::register(handle, id, Some(permit)))),
                    Err(_) => handle.0.queue(&mut handle.0.state(), Kind::Close, id, &[]),
                }
                true
            };
            let error = tokio::select! {
                biased;
                error = shared.failed() => error,
                error = write_frames(&shared, &mut writer) => error,
                error = read_frames(&shared, reader, open) => error,
                error = heartbeat(&shared), if shared.is_client => error,
            };
            shared.fail(error);
            drop(guard);
            // Some transports send no end-of-file when merely dropped.
            let _ = timeout(Duration::from_secs(1), writer.shutdown()).await;
        });
        Self(handle)
    }

    /// Opens a channel once `share` has one free. If the link has ended, the channel's first use says so.
    pub async fn open(&self, share: Share) -> Channel {
        let permit = self.0.0.shares[share as usize].clone().acquire_owned().await.ok();
        let shared = &self.0.0;
        let id = {
            let mut state = shared.state();
            let mut id = state.next_id;
            while state.slots.contains_key(&id) {
                id = id.wrapping_add(2);
            }
            state.next_id = id.wrapping_add(2);
            id
        };
        let channel = Channel::register(self.0.clone(), id, permit);
        shared.queue(&mut shared.state(), Kind::Open, id, &[]);
        shared.opened.notify_one();
        channel
    }

    /// Why the link ended, if it has.
    pub fn failure(&self) -> Option<LinkError> {
        self.0.0.failure()
    }

    /// Waits for the link to end.
    pub async fn ended(&self) -> LinkError {
        self.0.0.failed().await
    }

    /// Ends the link and all its channels. What is still unwritten is lost.
    pub fn close(&self) {
        self.0.0.fail(LinkError::Ended(String::new()));
    }

    /// How long ago the other end last sent anything.
    pub fn silence(&self) -> Duration {
        self.0.0.state().heard.elapsed()
    }
}

async fn write_frames(shared: &Shared, writer: &mut (impl AsyncWrite + Unpin)) -> LinkError {
    let mut batch = Vec::new();
    loop {
        shared.to_write.notified().await;
        let reserved = {
            let mut state = shared.state();
            if std::mem::take(&mut state.pong_due) {
                Frame { kind: Kind::Pong, channel: 0, payload: &[] }.encode(&mut state.outgoing);
            }
            std::mem::swap(&mut batch, &mut state.outgoing);
            std::mem::take(&mut state.reserved)
        };
        if writer.write_all(&batch).await.is_err() || writer.flush().await.is_err() {
            // The reader may still have the other end's last frames, or the reason.
            sleep(Duration::from_secs(1)).await;
            return LinkError::Ended(String::new());
        }
        batch.clear();
        shared.backlog.add_permits(reserved);
    }
}

/// The buffer for reading starts small, since a short call would spend longer on touching its pages than on its messages.
const MIN_READ: usize = 4 << 10;
/// It grows to this while reads fill it. That holds any frame.
const MAX_READ: usize = 4 * MAX_PAYLOAD;

async fn read_frames(
    shared: &Shared,
    mut reader: impl AsyncRead + Unpin,
    open: impl Fn(u32) -> bool,
) -> LinkError {
    let (mut buffer, mut filled) = (vec![0; MIN_READ], 0);
    loop {
        match reader.read(&mut buffer[filled..]).await {
            Ok(0) => return LinkError::Ended(String::new()),
            Ok(length) => {
                filled += length;
                shared.state().heard = Instant::now();
            }
            Err(error) => return LinkError::Ended(error.to_string()),
        }
        let mut used = 0;
        loop {
            let step = Frame::decode(&buffer[used..filled]).and_then(|frame| match frame {
                Some(frame) => dispatch(shared, &frame, &open).map(|()| frame.encoded_len()),
                None => Ok(0),
            });
            match step {
                Ok(0) => break,
                Ok(length) => used += length,
                Err(what) => return LinkError::Violation(what),
            }
        }
        let is_too_small = filled == buffer.len() && filled < MAX_READ;
        buffer.copy_within(used..filled, 0);
        filled -= used;
        if is_too_small {
            buffer.resize(2 * buffer.len(), 0);
        }
        // A transport that is always ready must not starve the deadlines.
        tokio::task::coop::consume_budget().await;
    }
}

fn dispatch(shared: &Shared, frame: &Frame<'_>, open: impl Fn(u32) -> bool) -> Result<(), String> {
    let mut state = shared.state();
    if shared.is_client && state.outgoing.len() > MAX_UNREAD {
        return Err("a guest that sends and does not read".into());
    }
    match frame.kind {
        Kind::Pong => {}
        Kind::Ping => {
            state.pong_due = true;
            shared.to_write.notify_one();
        }
        Kind::Open => {
            let allowed =
                state.slots.len() < MAX_CHANNELS && !state.slots.contains_key(&frame.channel);
            drop(state);
            if !(allowed && open(frame.channel)) {
                return Err("a channel that may not be opened".into());
            }
        }
        Kind::Close => drop(state.slots.remove(&frame.channel)),
        kind => {
            // Frames may cross our own Close on the wire.
            let Some(slot) = state.slots.get_mut(&frame.channel) else { return Ok(()) };
            match kind {
                Kind::Interrupt => drop(slot.interrupted.send_replace(true)),
                Kind::Credit => {
                    let amount =
                        <[u8; 4]>::try_from(frame.payload).map_err(|_| "a malformed credit")?;
                    let amount = u32::from_be_bytes(amount) as usize;
                    let window = shared.bounds(frame.channel).sending;
                    if amount > window.saturating_sub(slot.credit.available_permits()) {
                        return Err("more credit than was used".into());
                    }
                    slot.credit.add_permits(amount);
                }
                _ => {
                    slot.allowance = slot
                        .allowance
                        .checked_sub(cost(frame.payload.len()))
                        .ok_or("a flood of data")?;
                    // Nobody reads a channel whose receiver was dropped.
                    let _ = slot.inbox.send((kind, frame.payload.to_vec()));
                }
            }
        }
    }
    Ok(())
}

async fn heartbeat(shared: &Shared) -> LinkError {
    let mut missed = 0;
    loop {
        let before = shared.state().heard;
        sleep(HEARTBEAT_INTERVAL).await;
        if shared.state().slots.is_empty() {
            missed = 0;
            while timeout(KEEPALIVE_INTERVAL, shared.opened.notified()).await.is_err() {
                // Not into a paused sandbox for ever: a write that is stuck keeps the next one waiting.
                let mut state = shared.state();
                if state.outgoing.is_empty() {
                    shared.queue(&mut state, Kind::Ping, 0, &[]);
                }
            }
            continue;
        }
        let mut state = shared.state();
        missed = if state.heard == before { missed + 1 } else { 0 };
        match missed {
            0 => {}
            MAX_MISSED_BEATS => return LinkError::Silent,
            _ => shared.queue(&mut state, Kind::Ping, 0, &[]),
        }
    }
}
