//! Holding a sandbox's processes still, and giving it a deadline.

use std::time::Duration;

use sandbox_domain::Result;
use sandbox_protocol::{Reply, Request};

use super::exchange::expect_reply;
use super::sandbox::Sandbox;

/// What a sandbox does when its deadline comes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum AtDeadline {
    /// It stops, as an idle one does.
    Stop,
    /// It is [paused](Sandbox::pause).
    Pause,
}

#[doc(hidden)]
impl Sandbox {
    /// Holds the processes that run now still until [`resume`](Self::resume), and drops the deadline. They keep their memory.
    pub async fn pause(&self) -> Result<()> {
        self.ask_to(Request::Pause).await
    }

    /// Lets the processes go on that were paused.
    pub async fn resume(&self) -> Result<()> {
        self.ask_to(Request::Resume).await
    }

    /// Makes it stop or pause after this long, whether or not any caller lives. It replaces an earlier deadline, and ends with a stop.
    pub async fn set_deadline(&self, after: Duration, action: AtDeadline) -> Result<()> {
        let after_ms = after.as_millis().try_into().unwrap_or(u64::MAX);
        self.ask_to(Request::SetDeadline { after_ms, pauses: action == AtDeadline::Pause }).await
    }

    /// Sends a request whose only answer is that it is done.
    pub(super) async fn ask_to(&self, request: Request) -> Result<()> {
        let mut exchange = self.exchange(request, &[]).await?;
        expect_reply!(exchange, Reply::Done => ())
    }
}
