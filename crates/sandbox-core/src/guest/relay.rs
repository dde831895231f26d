//! Sharing one warm link among short-lived processes.
//!
//! A relay passes packets on and decides nothing. Its clients check for drift and greet the guest
//! themselves, so whatever is wrong with a relay only sends them the usual way, through the engine.

use std::time::Duration;

use sandbox_domain::Result;
use sandbox_protocol::{Channel, Link, LinkError, Receiver, Request, Sender, Share};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::errors::lost;
use super::request::greet;
use crate::context::Context;
use crate::ports::SandboxAddress;
use crate::runtime::select;

/// How often the link is checked: longer than it ever goes without a ping. Checks are counted, so a host's sleep does not end it.
const CHECK_INTERVAL: Duration = Duration::from_secs(15);
const MAX_MISSED_CHECKS: u32 = 2;

/// A relay's link to its guest.
#[derive(Clone)]
pub struct RelayLink(Link);

impl RelayLink {
    pub(crate) async fn connect(context: &Context, address: &SandboxAddress) -> Result<Self> {
        let engine = select::recorded_engine(context, &address.record).await?;
        let link = Link::client(engine.connect(&address.id).await?.compat());
        if Some(greet(&link, false).await.map_err(lost)?.boot) != address.record.boot {
            return Err(lost(LinkError::Ended("it has been started again".into())));
        }
        Ok(Self(link))
    }

    /// Waits until the link ends or its pings go unanswered, since an engine may leave the stream open when the sandbox is gone.
    pub async fn ended(&self) {
        let mut missed = 0;
        while missed < MAX_MISSED_CHECKS && timeout(CHECK_INTERVAL, self.0.ended()).await.is_err() {
            missed = if self.0.silence() > CHECK_INTERVAL { missed + 1 } else { 0 };
        }
    }

    /// Serves one client until it leaves. Its commands end then, as they would on a link of its own.
    pub async fn serve(&self, client: impl AsyncRead + AsyncWrite + Send + 'static) {
        let (_link, mut incoming) = Link::server(client);
        while let Some(channel) = incoming.recv().await {
            tokio::spawn(forward_request(channel, self.0.clone()));
        }
    }
}

/// Passes one request of a client on to the guest. All clients share the link's channels, so it waits for one of its kind.
async fn forward_request(mut client: Channel, link: Link) {
    let Ok(request) = client.receiver.next().await else { return };
    let share = request.message::<Request>().map_or(Share::Operations, |request| request.share());
    let guest = tokio::select! {
        biased;
        guest = link.open(share) => guest,
        () = client.sender.interrupted() => return,
    };
    if guest.sender.packet(&request).await.is_ok() {
        drop(request);
        splice(client, guest).await;
    }
}

/// Copies packets in both directions, and a cancellation inward, until either side closes.
async fn splice(mut client: Channel, mut guest: Channel) {
    let cancel = async {
        client.sender.interrupted().await;
        guest.sender.interrupt();
        std::future::pending::<()>().await;
    };
    let inward = async {
        pass_on(&mut client.receiver, &guest.sender).await;
        // The guest may have closed with its last words still on their way out.
        while client.receiver.next().await.is_ok() {}
    };
    tokio::select! {
        biased;
        () = inward => {}
        () = pass_on(&mut guest.receiver, &client.sender) => {}
        () = cancel => {}
    }
}

async fn pass_on(from: &mut Receiver, to: &Sender) {
    while let Ok(packet) = from.next().await {
        if to.packet(&packet).await.is_err() {
            return;
        }
    }
}
