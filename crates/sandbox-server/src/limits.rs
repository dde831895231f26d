//! How many requests may be under way, and how much memory their bodies may take.
//!
//! Past a limit, a request gets a 429. That is also the answer past 32 watches in a sandbox, and for a listing of more
//! than about 100,000 files. An argument of a command over Linux's 128 KiB gets a 400.
//!
//! A client that does not read a command's output holds up only that command. A key may have 256 such streams, of about
//! 1 MiB each. A further one is broken off, and its command goes on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::refusal::{Refusal, Result};

/// The bytes of all large messages that are in memory together.
const MAX_BUFFERED: usize = 48 << 20;
/// A message up to this size does not count against that, so that others' large ones never keep it out.
const SMALL_MESSAGE: usize = 32 << 10;

/// Whose requests are counted together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Share {
    /// An owner's calls to the API.
    Api(String),
    /// The calls to one sandbox.
    Sandbox(String),
    /// The requests to its ports.
    Ports(String),
    /// An owner's streams that are not being read.
    Stalled(String),
    /// The searches for the sandbox that a signed URL is for.
    Searches,
}

type Counts = Arc<Mutex<HashMap<Share, usize>>>;

pub struct Limits {
    counts: Counts,
    buffered: Arc<Semaphore>,
}

/// Counts a request until it is dropped.
pub struct InFlight(Counts, Share);

/// The memory that one message is charged for, until this is dropped.
pub struct Charge {
    budget: Arc<Semaphore>,
    held: Vec<OwnedSemaphorePermit>,
    covered: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { counts: Counts::default(), buffered: Arc::new(Semaphore::new(MAX_BUFFERED)) }
    }
}

impl Limits {
    pub fn admit(&self, share: Share) -> Result<InFlight> {
        let (max, what) = match share {
            Share::Api(_) => (2048, "with this key"),
            Share::Sandbox(_) => (512, "to this sandbox"),
            Share::Ports(_) => (1024, "to this sandbox's ports"),
            Share::Stalled(_) => (256, "that are not being read"),
            Share::Searches => (16, "with a signed URL"),
        };
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let count = counts.entry(share.clone()).or_default();
        if *count >= max {
            let message = format!("{max} requests {what} are under way, which is the limit");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        *count += 1;
        Ok(InFlight(self.counts.clone(), share))
    }

    pub fn charge(&self) -> Charge {
        Charge { budget: self.buffered.clone(), held: Vec::new(), covered: SMALL_MESSAGE }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(count) = counts.remove(&self.1).filter(|count| *count > 1) {
            counts.insert(self.1.clone(), count - 1);
        }
    }
}

impl Charge {
    /// Covers a message that has grown to this many bytes.
    pub fn cover(&mut self, length: usize) -> Result<()> {
        if length <= self.covered {
            return Ok(());
        }
        let more = (length - self.covered).next_multiple_of(SMALL_MESSAGE);
        let permit = u32::try_from(more)
            .ok()
            .and_then(|more| self.budget.clone().try_acquire_many_owned(more).ok());
        let full = || {
            let message = format!(
                "large messages fill the server's {} MiB for them; try again",
                MAX_BUFFERED >> 20
            );
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, message)
        };
        self.held.push(permit.ok_or_else(full)?);
        self.covered += more;
        Ok(())
    }
}
