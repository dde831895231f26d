//! Sharing one warm link among short-lived processes.
//!
//! A relay passes packets on and decides nothing. Its clients check for drift and greet the guest
//! themselves, so whatever is wrong with a relay only sends them the usual way, through the engine.

use std::time::Duration;

use async_trait::async_trait;
use sandbox_domain::drift::Verdict;
use sandbox_domain::ports::Stream;
use sandbox_domain::record::Record;
use sandbox_protocol::{Channel, Link, Receiver, Sender};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use crate::attach::{Attachment, greet};
use crate::task::Task;

/// After this, asking the engine is the better bet: the sandbox may be paused.
pub(crate) const QUICK_ANSWER: Duration = Duration::from_millis(750);

/// What a relay's link leads to. It comes from the engine, never from the guest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Destination {
    pub id: String,
    pub record: Record,
}

#[async_trait]
pub trait Shortcut: Send + Sync {
    /// A stream to the task's relay, if one runs.
    async fn connect(&self) -> Option<(Destination, Stream)>;

    /// Says that a relay to `destination` would help the next process.
    fn offer(&self, destination: Destination);
}

/// A relay's link to its guest.
#[derive(Clone)]
pub struct Upstream(Link);

impl Task {
    pub(crate) async fn through_relay(&self) -> Option<Attachment> {
        let attach = async {
            let (Destination { id, record }, stream) = self.shortcut.as_ref()?.connect().await?;
            (self.wish(self.call.recreate).judge(&record.stamp) == Ok(Verdict::Keep(None)))
                .then_some(())?;
            let link = Link::client(stream.compat());
            let welcome = greet(&link, false).await.ok()?;
            (Some(welcome.boot) == record.boot).then_some(Attachment {
                link,
                engine: None,
                id,
                record,
                features: welcome.features,
            })
        };
        tokio::time::timeout(QUICK_ANSWER, attach).await.ok()?
    }

    /// Connects to that very boot of that sandbox. It never creates or wakes one.
    pub async fn upstream(&self, destination: &Destination) -> Option<Upstream> {
        let engine = self.reach_recorded(&destination.record).await.ok()?;
        let link = Link::client(engine.connect(&destination.id).await.ok()?.compat());
        (Some(greet(&link, false).await.ok()?.boot) == destination.record.boot)
            .then_some(Upstream(link))
    }
}

impl Upstream {
    pub async fn ended(&self) {
        self.0.ended().await;
    }

    /// Serves one client until it leaves. Its commands end then, as they would on a link of its own.
    pub async fn serve(&self, client: impl AsyncRead + AsyncWrite + Send + 'static) {
        let (_link, mut incoming) = Link::server(client);
        while let Some(channel) = incoming.recv().await {
            tokio::spawn(splice(channel, self.0.open()));
        }
    }
}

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
