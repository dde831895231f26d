//! What a server needs of a sandbox that it lends to a client. It is not a stable API.

use sandbox_domain::Result;
use sandbox_protocol::usage::Counters;
use sandbox_protocol::{Reply, Request, VERSION};

use super::exchange::expect_reply;
use super::sandbox::Sandbox;

#[doc(hidden)]
impl Sandbox {
    pub async fn is_connected(&self) -> bool {
        self.current().await.link.failure().is_none()
    }

    /// Whether this boot has a deadline or is paused.
    pub async fn is_leased(&self) -> Result<bool> {
        let mut exchange =
            self.exchange(Request::Hello { version: VERSION, owner: false }, &[]).await?;
        expect_reply!(exchange, Reply::Welcome(welcome) => welcome.is_leased)
    }

    /// Adds an account with a home, unless it is there. It is `unsupported` where there can be only one user.
    pub async fn add_user(&self, name: &str) -> Result<()> {
        self.ask_to(Request::AddUser { name: name.into() }).await
    }

    /// What it uses, by its own account.
    pub async fn counters(&self) -> Result<Counters> {
        let mut exchange = self.exchange(Request::Usage, &[]).await?;
        expect_reply!(exchange, Reply::Usage(counters) => counters)
    }
}
