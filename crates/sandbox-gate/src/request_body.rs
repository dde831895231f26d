//! A request's body on its way to the server.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use memchr::memmem;

/// A body that can be held back, is searched for placeholders, and can go with a second request if the first read none of it.
pub struct RequestBody(Arc<Mutex<State>>);

struct State {
    body: Incoming,
    is_read: bool,
    /// Nothing is read before this is over.
    hold: Option<BoxFuture<'static, ()>>,
    /// The names of secrets, each with the text by which its placeholders are known.
    marks: Vec<(String, String)>,
    /// The end of the last piece, in which a mark may begin.
    tail: Vec<u8>,
    found: Arc<OnceLock<String>>,
}

impl RequestBody {
    /// Also gives a cell that gets the name of the first secret whose mark passes.
    pub fn new(
        body: Incoming,
        hold: Option<BoxFuture<'static, ()>>,
        marks: Vec<(String, String)>,
    ) -> (Self, Arc<OnceLock<String>>) {
        let found = Arc::<OnceLock<String>>::default();
        let state =
            State { body, is_read: false, hold, marks, tail: Vec::new(), found: found.clone() };
        (Self(Arc::new(state.into())), found)
    }

    /// Another handle to the same body.
    pub fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub fn is_unread(&self) -> bool {
        !self.state().is_read
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn search(&mut self, piece: &[u8]) {
        let Some(longest) = self.marks.iter().map(|(_, mark)| mark.len()).max() else { return };
        self.tail.extend_from_slice(&piece[..longest.min(piece.len())]);
        let has = |mark: &String| {
            [&self.tail, piece].iter().any(|text| memmem::find(text, mark.as_bytes()).is_some())
        };
        if let Some((name, _)) = self.marks.iter().find(|(_, mark)| has(mark)) {
            self.found.get_or_init(|| name.clone());
        }
        let last = if piece.len() > longest { piece } else { &self.tail };
        self.tail = last[last.len().saturating_sub(longest)..].into();
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut state = self.state();
        if let Some(hold) = &mut state.hold {
            ready!(hold.as_mut().poll(context));
            state.hold = None;
        }
        state.is_read = true;
        let frame = ready!(Pin::new(&mut state.body).poll_frame(context));
        if let Some(piece) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            state.search(piece);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.state().body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.state().body.size_hint()
    }
}
