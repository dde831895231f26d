//! A channel: one operation's part of a link.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::frame::{Kind, MAX_CONTROL, MAX_PAYLOAD};
use super::state::{Bounds, Handle, LinkError, Shared, Slot, cost};

#[derive(Debug, Clone, PartialEq)]
pub enum Packet {
    /// One JSON message.
    Control(Vec<u8>),
    /// Stdin, stdout, or a file's or socket's bytes.
    Data(Vec<u8>),
    /// Stderr.
    Diagnostic(Vec<u8>),
}

impl Packet {
    /// Reads this packet as a control message.
    pub fn message<T: DeserializeOwned>(&self) -> Result<T, LinkError> {
        let Self::Control(json) = self else {
            return Err(LinkError::Violation("data where a message belongs".into()));
        };
        // serde's own text could quote a value, and values may be secret.
        serde_json::from_slice(json).map_err(|_| LinkError::Violation("a malformed message".into()))
    }
}

/// Both directions of one operation. It closes when its receiver and all its senders are dropped.
pub struct Channel {
    pub sender: Sender,
    pub receiver: Receiver,
}

struct Registration {
    handle: Arc<Handle>,
    id: u32,
    /// Its place in a [`Share`](crate::Share), which is given back only after the other end has been told of the close.
    _permit: Option<OwnedSemaphorePermit>,
}

impl Registration {
    fn shared(&self) -> &Shared {
        &self.handle.0
    }

    fn close(&self) {
        let mut state = self.shared().state();
        if state.slots.remove(&self.id).is_some() {
            self.shared().queue(&mut state, Kind::Close, self.id, &[]);
        }
    }

    fn closed(&self) -> LinkError {
        self.shared().failure().unwrap_or(LinkError::ChannelClosed)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.close();
    }
}

#[derive(Clone)]
pub struct Sender {
    registration: Arc<Registration>,
    credit: Arc<Semaphore>,
    interrupted: watch::Receiver<bool>,
}

pub struct Receiver {
    registration: Arc<Registration>,
    inbox: mpsc::UnboundedReceiver<(Kind, Vec<u8>)>,
    /// A frame that was taken from the inbox, and is to be delivered next.
    waiting: Option<(Kind, Vec<u8>)>,
    /// Data that `exactly` did not need. It comes before all else.
    surplus: Option<Vec<u8>>,
    partial: Vec<u8>,
    owed: usize,
    bounds: Bounds,
}

impl Channel {
    pub(crate) fn register(
        handle: Arc<Handle>,
        id: u32,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Self {
        let (inbox_sender, inbox) = mpsc::unbounded_channel();
        let (interrupt, interrupted) = watch::channel(false);
        let bounds = handle.0.bounds(id);
        let credit = Arc::new(Semaphore::new(bounds.sending));
        let slot = Slot {
            inbox: inbox_sender,
            allowance: bounds.receiving,
            credit: credit.clone(),
            interrupted: interrupt,
        };
        let mut state = handle.0.state();
        if handle.0.failure().is_none() {
            state.slots.insert(id, slot);
        }
        drop(state);
        let registration = Arc::new(Registration { handle, id, _permit: permit });
        Self {
            sender: Sender { registration: registration.clone(), credit, interrupted },
            receiver: Receiver {
                registration,
                inbox,
                waiting: None,
                surplus: None,
                partial: Vec::new(),
                owed: 0,
                bounds,
            },
        }
    }
}

impl Sender {
    pub async fn message(&self, message: &impl Serialize) -> Result<(), LinkError> {
        let json =
            serde_json::to_vec(message).map_err(|error| LinkError::Violation(error.to_string()))?;
        self.control(&json).await
    }

    pub async fn data(&self, bytes: &[u8]) -> Result<(), LinkError> {
        self.frames(Kind::Data, bytes).await
    }

    pub async fn diagnostic(&self, bytes: &[u8]) -> Result<(), LinkError> {
        self.frames(Kind::Diagnostic, bytes).await
    }

    pub async fn packet(&self, packet: &Packet) -> Result<(), LinkError> {
        match packet {
            Packet::Control(json) => self.control(json).await,
            Packet::Data(bytes) => self.data(bytes).await,
            Packet::Diagnostic(bytes) => self.diagnostic(bytes).await,
        }
    }

    /// Asks the other end to cancel. It overtakes any data that waits for credit.
    pub fn interrupt(&self) {
        let shared = self.registration.shared();
        shared.queue(&mut shared.state(), Kind::Interrupt, self.registration.id, &[]);
    }

    /// Waits until the other end cancels, closes the channel or is gone, however much is unread.
    pub async fn interrupted(&self) {
        // An error means that the channel is closed, which also ends the wait.
        let _ = self.interrupted.clone().wait_for(|interrupted| *interrupted).await;
    }

    async fn control(&self, json: &[u8]) -> Result<(), LinkError> {
        if json.len() > MAX_CONTROL {
            return Err(LinkError::TooLarge);
        }
        let (parts, last) = json.split_at(json.len().saturating_sub(MAX_PAYLOAD));
        self.frames(Kind::ControlPart, parts).await?;
        self.frames(Kind::Control, last).await
    }

    async fn frames(&self, kind: Kind, bytes: &[u8]) -> Result<(), LinkError> {
        let shared = self.registration.shared();
        for payload in bytes.chunks(MAX_PAYLOAD) {
            let price = cost(payload.len());
            let closed = |_| self.registration.closed();
            let credit = self.credit.acquire_many(price as u32).await.map_err(closed)?;
            shared.backlog.acquire_many(price as u32).await.map_err(closed)?.forget();
            credit.forget();
            let mut state = shared.state();
            state.reserved += price;
            shared.queue(&mut state, kind, self.registration.id, payload);
        }
        Ok(())
    }
}

impl Receiver {
    /// The next packet. All that was sent before a close is delivered first. Safe to cancel.
    pub async fn next(&mut self) -> Result<Packet, LinkError> {
        if let Some(bytes) = self.surplus.take() {
            return Ok(Packet::Data(bytes));
        }
        loop {
            let (kind, payload) = match self.waiting.take() {
                Some(frame) => frame,
                None => self.inbox.recv().await.ok_or_else(|| self.registration.closed())?,
            };
            self.repay(cost(payload.len()));
            match kind {
                Kind::Data => return Ok(Packet::Data(self.gather(payload))),
                Kind::Diagnostic => return Ok(Packet::Diagnostic(payload)),
                _ if self.partial.len() + payload.len() > self.bounds.control => {
                    return Err(LinkError::TooLarge);
                }
                _ => self.partial.extend_from_slice(&payload),
            }
            if kind == Kind::Control {
                return Ok(Packet::Control(std::mem::take(&mut self.partial)));
            }
        }
    }

    /// The next packet, which must be a control message.
    pub async fn message<T: DeserializeOwned>(&mut self) -> Result<T, LinkError> {
        self.next().await?.message()
    }

    /// The next `length` bytes, which must be data. What follows them is left for the next read.
    pub async fn exactly(&mut self, length: usize) -> Result<Vec<u8>, LinkError> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let Packet::Data(more) = self.next().await? else {
                return Err(LinkError::Violation("a message where data belongs".into()));
            };
            bytes.extend_from_slice(&more);
        }
        if bytes.len() > length {
            self.surplus = Some(bytes.split_off(length));
        }
        Ok(bytes)
    }

    /// Adds the data that has already arrived behind `bytes`. Programs write a few KiB at a time, and
    /// each packet costs its reader a system call or a change of thread.
    fn gather(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        while bytes.len() < self.bounds.receiving / 4 {
            match self.inbox.try_recv().ok() {
                Some((Kind::Data, more)) => {
                    self.repay(cost(more.len()));
                    bytes.extend_from_slice(&more);
                }
                other => {
                    self.waiting = other;
                    break;
                }
            }
        }
        bytes
    }

    /// Closes the channel although senders remain.
    pub fn close(&self) {
        self.registration.close();
    }

    fn repay(&mut self, price: usize) {
        self.owed += price;
        if self.owed >= self.bounds.receiving / 4 {
            let (shared, id) = (self.registration.shared(), self.registration.id);
            let owed = std::mem::take(&mut self.owed);
            let mut state = shared.state();
            if let Some(slot) = state.slots.get_mut(&id) {
                slot.allowance += owed;
                shared.queue(&mut state, Kind::Credit, id, &(owed as u32).to_be_bytes());
            }
        }
    }
}
