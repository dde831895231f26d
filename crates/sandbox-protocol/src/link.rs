//! Many channels over one byte stream, each with its own flow control.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::channel::Channel;
use crate::frame::{Frame, Kind, MAX_CONTROL, MAX_PAYLOAD};

/// What one end may send on a channel before the other has read any of it.
const WINDOW: usize = 1 << 20;
/// The same for a guest on a channel of its own. It may open many, and the gate must hold all that it sends.
const GUESTS_WINDOW: usize = 160 << 10;
/// The most that a guest's control message may hold, on a channel of its own.
const GUESTS_CONTROL: usize = 4 << 10;
/// A gate closes at once a channel beyond these. An honest guest stays well below.
const GUESTS_CHANNELS: usize = crate::gate::MAX_CONNECTIONS + 256;
/// Frames that close and repay wait for no credit, so only a guest that does not read lets this much pile up.
const UNREAD: usize = 4 << 20;
/// What may wait to be written, over all channels.
const BACKLOG: usize = 256 << 10;
/// An end breaks the link when the other opens more, so the [`Share`]s together are no more than this.
const MAX_CHANNELS: usize = 4096;
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Proxies cut a connection that has been idle, many of them after a minute.
const KEEPALIVE: Duration = Duration::from_secs(10);
/// Silence is counted in beats, not read off a clock, so that a host that slept blames nobody.
const MISSED_BEATS: u32 = 8;

/// A part of a link's channels, so that many operations of one kind cannot crowd out the others.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Share {
    Connections,
    Greetings,
    Operations,
}

impl Share {
    pub const fn size(self) -> usize {
        match self {
            Self::Connections => 3000,
            Self::Greetings => 96,
            Self::Operations => 1000,
        }
    }
}

/// A frame's price in credit. The fixed part bounds a flood of empty frames.
pub(crate) fn cost(payload: usize) -> usize {
    payload + 64
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("the other end closed the channel")]
    ChannelClosed,
    #[error("the stream ended{}", if .0.is_empty() { String::new() } else { format!(": {}", .0) })]
    Ended(String),
    #[error("the guest stopped answering")]
    Silent,
    #[error("the protocol was broken by {0}")]
    Violation(String),
    #[error("a control frame is over the limit of 32 MiB")]
    TooLarge,
}

/// One end's limits for a channel, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub sending: usize,
    pub receiving: usize,
    pub control: usize,
}

pub(crate) struct Slot {
    pub inbox: mpsc::UnboundedSender<(Kind, Vec<u8>)>,
    /// What the other end may still send.
    pub allowance: usize,
    pub credit: Arc<Semaphore>,
    pub interrupted: watch::Sender<bool>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.credit.close();
    }
}

pub(crate) struct State {
    pub slots: HashMap<u32, Slot>,
    outgoing: Vec<u8>,
    /// The part of [`BACKLOG`] that `outgoing` holds.
    pub reserved: usize,
    pong_due: bool,
    /// Hosts number their channels 1, 3, 5, and guests theirs 2, 4, 6.
    next_id: u32,
    heard: Instant,
}

pub(crate) struct Shared {
    state: Mutex<State>,
    pub is_client: bool,
    pub backlog: Semaphore,
    /// The free channels of each [`Share`].
    shares: [Arc<Semaphore>; 3],
    to_write: Notify,
    opened: Notify,
    failure: watch::Sender<Option<LinkError>>,
}

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn bounds(&self, channel: u32) -> Bounds {
        let usual = Bounds { sending: WINDOW, receiving: WINDOW, control: MAX_CONTROL };
        match (channel % 2, self.is_client) {
            (0, true) => Bounds { receiving: GUESTS_WINDOW, control: GUESTS_CONTROL, ..usual },
            (0, false) => Bounds { sending: GUESTS_WINDOW, ..usual },
            _ => usual,
        }
    }

    pub fn queue(&self, state: &mut State, kind: Kind, channel: u32, payload: &[u8]) {
        Frame { kind, channel, payload }.encode(&mut state.outgoing);
        self.to_write.notify_one();
    }

    pub fn failure(&self) -> Option<LinkError> {
        self.failure.borrow().clone()
    }

    fn fail(&self, error: LinkError) {
        self.failure
            .send_if_modified(|failure| failure.is_none() && failure.replace(error).is_none());
        self.backlog.close();
        self.shares.iter().for_each(|share| share.close());
        self.state().slots.clear();
    }

    async fn failed(&self) -> LinkError {
        let mut failure = self.failure.subscribe();
        let seen = failure.wait_for(Option::is_some).await.ok().and_then(|seen| seen.clone());
        seen.unwrap_or(LinkError::ChannelClosed)
    }
}

/// Ends the link when the last [`Link`] and [`Channel`] are gone.
pub(crate) struct Handle(pub Arc<Shared>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.fail(LinkError::Ended(String::new()));
    }
}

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
        let state = State {
            slots: HashMap::new(),
            outgoing: Vec::new(),
            reserved: 0,
            pong_due: false,
            next_id: if is_client { 1 } else { 2 },
            heard: Instant::now(),
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            is_client,
            backlog: Semaphore::new(BACKLOG),
            shares: [Share::Connections, Share::Greetings, Share::Operations]
                .map(|share| Arc::new(Semaphore::new(share.size()))),
            to_write: Notify::new(),
            opened: Notify::new(),
            failure: watch::Sender::new(None),
        });
        let handle = Arc::new(Handle(shared.clone()));
        let weak = Arc::downgrade(&handle);
        // Also ends the link if the task is dropped, as when its runtime shuts down.
        let guard = Handle(shared.clone());
        tokio::spawn(async move {
            let (reader, mut writer) = tokio::io::split(stream);
            let room = Arc::new(Semaphore::new(GUESTS_CHANNELS));
            let open = move |id: u32| {
                let (Some(accept), Some(handle)) = (&accept, weak.upgrade()) else { return false };
                if !is_client {
                    return accept.send(Channel::register(handle, id, None)).is_ok();
                }
                if !id.is_multiple_of(2) {
                    return false;
                }
                // The turn lasts as long as the channel is held, however soon the guest closes it.
                match room.clone().try_acquire_owned() {
                    Ok(turn) => drop(accept.send(Channel::register(handle, id, Some(turn)))),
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
        let turn = self.0.0.shares[share as usize].clone().acquire_owned().await.ok();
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
        let channel = Channel::register(self.0.clone(), id, turn);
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
            // The reader may still have the other end's last words, or the reason.
            sleep(Duration::from_secs(1)).await;
            return LinkError::Ended(String::new());
        }
        batch.clear();
        shared.backlog.add_permits(reserved);
    }
}

async fn read_frames(
    shared: &Shared,
    mut reader: impl AsyncRead + Unpin,
    open: impl Fn(u32) -> bool,
) -> LinkError {
    let mut buffer = Vec::with_capacity(4 * MAX_PAYLOAD);
    loop {
        match reader.read_buf(&mut buffer).await {
            Ok(0) => return LinkError::Ended(String::new()),
            Ok(_) => shared.state().heard = Instant::now(),
            Err(error) => return LinkError::Ended(error.to_string()),
        }
        let mut used = 0;
        loop {
            let step = Frame::decode(&buffer[used..]).and_then(|frame| match frame {
                Some(frame) => dispatch(shared, &frame, &open).map(|()| frame.encoded_len()),
                None => Ok(0),
            });
            match step {
                Ok(0) => break,
                Ok(length) => used += length,
                Err(what) => return LinkError::Violation(what),
            }
        }
        buffer.drain(..used);
        // A transport that is always ready must not starve the deadlines.
        tokio::task::coop::consume_budget().await;
    }
}

fn dispatch(shared: &Shared, frame: &Frame<'_>, open: impl Fn(u32) -> bool) -> Result<(), String> {
    let mut state = shared.state();
    if shared.is_client && state.outgoing.len() > UNREAD {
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
        sleep(HEARTBEAT).await;
        if shared.state().slots.is_empty() {
            missed = 0;
            while timeout(KEEPALIVE, shared.opened.notified()).await.is_err() {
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
            MISSED_BEATS => return LinkError::Silent,
            _ => shared.queue(&mut state, Kind::Ping, 0, &[]),
        }
    }
}
