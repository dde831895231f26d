//! Bounds the memory of answers that their clients are slow to read.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::app::App;
use crate::limits::{Charge, InFlight, Share};
use crate::refusal::Result;

/// A stream counts as stalled once its next piece has waited this long. It then holds a whole window of its sandbox's link.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// An answer that is in memory whole is charged for, and one that streams is treated as by [`streamed`]. Its request counts until it has been sent.
pub fn bounded(
    app: &Arc<App>,
    owner: &str,
    response: Response,
    in_flight: InFlight,
) -> Result<Response> {
    let Some(size) = response.body().size_hint().exact() else {
        return Ok(response.map(|body| streamed(app.clone(), owner.into(), body, in_flight)));
    };
    let mut charge = app.limits.charge();
    charge.cover(size.try_into().unwrap_or(usize::MAX))?;
    // The connection keeps the bytes after it is done with the body.
    let held = Arc::new((in_flight, charge));
    let hold = move |frame: Frame<Bytes>| {
        frame.map_data(|bytes| Bytes::from_owner(Held { bytes, _held: held.clone() }))
    };
    Ok(response.map(|body| Body::new(body.map_frame(hold))))
}

struct Held {
    bytes: Bytes,
    _held: Arc<(InFlight, Charge)>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Passes a stream on, and breaks it off if it stalls while too many of `owner`'s do. `held` is dropped at its end.
pub fn streamed(app: Arc<App>, owner: String, mut body: Body, held: impl Send + 'static) -> Body {
    let (sender, mut receiver) = mpsc::channel(2);
    tokio::spawn(async move {
        let _held = held;
        loop {
            let frame = tokio::select! {
                frame = body.frame() => frame,
                () = sender.closed() => return,
            };
            let Some(frame) = frame else { return };
            if timeout(STALL_TIMEOUT, sender.reserve()).await.is_err() {
                match app.limits.admit(Share::Stalled(owner.clone())) {
                    Ok(_stalled) => drop(sender.reserve().await),
                    Err(refusal) => {
                        drop((body, frame));
                        // Unless the client has gone, the error breaks its connection.
                        return drop(sender.send(Err(axum::Error::new(refusal))).await);
                    }
                }
            }
            if sender.send(frame).await.is_err() {
                return;
            }
        }
    });
    Body::new(StreamBody::new(stream::poll_fn(move |context| receiver.poll_recv(context))))
}
