//! The state that a link shares with its channels.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::Instant;

use super::frame::{Frame, Kind, MAX_CONTROL};

/// What one end may send on a channel before the other has read any of it.
const WINDOW: usize = 1 << 20;
/// The same for a guest on a channel of its own. It may open many, and the gate must hold all that it sends.
const GUEST_WINDOW: usize = 160 << 10;
/// The most that a guest's control message may hold, on a channel of its own.
const MAX_GUEST_CONTROL: usize = 4 << 10;
/// What may wait to be written, over all channels.
const MAX_BACKLOG: usize = 256 << 10;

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
    pub outgoing: Vec<u8>,
    /// The part of [`MAX_BACKLOG`] that `outgoing` holds.
    pub reserved: usize,
    pub pong_due: bool,
    /// Hosts number their channels 1, 3, 5, and guests theirs 2, 4, 6.
    pub next_id: u32,
    pub heard: Instant,
}

pub(crate) struct Shared {
    state: Mutex<State>,
    pub is_client: bool,
    pub backlog: Semaphore,
    /// The free channels of each [`Share`].
    pub shares: [Arc<Semaphore>; 3],
    pub to_write: Notify,
    pub opened: Notify,
    failure: watch::Sender<Option<LinkError>>,
}

impl Shared {
    pub fn new(is_client: bool) -> Self {
        let state = State {
            slots: HashMap::new(),
            outgoing: Vec::new(),
            reserved: 0,
            pong_due: false,
            next_id: if is_client { 1 } else { 2 },
            heard: Instant::now(),
        };
        Self {
            state: Mutex::new(state),
            is_client,
            backlog: Semaphore::new(MAX_BACKLOG),
            shares: [Share::Connections, Share::Greetings, Share::Operations]
                .map(|share| Arc::new(Semaphore::new(share.size()))),
            to_write: Notify::new(),
            opened: Notify::new(),
            failure: watch::Sender::new(None),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn bounds(&self, channel: u32) -> Bounds {
        let usual = Bounds { sending: WINDOW, receiving: WINDOW, control: MAX_CONTROL };
        match (channel % 2, self.is_client) {
            (0, true) => Bounds { receiving: GUEST_WINDOW, control: MAX_GUEST_CONTROL, ..usual },
            (0, false) => Bounds { sending: GUEST_WINDOW, ..usual },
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

    pub fn fail(&self, error: LinkError) {
        self.failure
            .send_if_modified(|failure| failure.is_none() && failure.replace(error).is_none());
        self.backlog.close();
        self.shares.iter().for_each(|share| share.close());
        self.state().slots.clear();
    }

    pub async fn failed(&self) -> LinkError {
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
