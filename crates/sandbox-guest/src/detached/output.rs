//! A detached command's output, which several hosts can read at their own speeds.
//!
//! The command waits for its quickest reader, and for nobody while it has none.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use sandbox_protocol::{Finished, Packet};
use tokio::sync::Notify;

/// How far the command may be ahead of its quickest reader.
const MAX_AHEAD: u64 = 128 << 10;
/// How much is kept for slower readers, and for the next one while there is none.
const MAX_KEPT: u64 = 1 << 20;
/// What a piece counts for beyond its bytes, which bounds the memory of many small ones.
const PIECE_COST: u64 = 64;

#[derive(Default)]
pub struct Output {
    state: RefCell<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// The pieces that are kept, each with its offset.
    pieces: VecDeque<(u64, Rc<Packet>)>,
    end: u64,
    /// The offset that the quickest reader has reached.
    delivered: u64,
    readers: Vec<Weak<RefCell<u64>>>,
    finished: Option<Finished>,
}

pub struct Reader<'a> {
    output: &'a Output,
    offset: Rc<RefCell<u64>>,
}

pub enum Next {
    Piece(Rc<Packet>),
    Finished(Finished),
    /// Another reader has gone so far ahead that this one's next piece is no longer kept.
    LeftBehind,
}

impl State {
    fn start(&self) -> u64 {
        self.pieces.front().map_or(self.end, |(offset, _)| *offset)
    }

    fn trim(&mut self) {
        self.readers.retain(|reader| reader.strong_count() > 0);
        let offsets = self.readers.iter().filter_map(Weak::upgrade).map(|offset| *offset.borrow());
        let needed = offsets.min().unwrap_or(self.delivered).max(self.end.saturating_sub(MAX_KEPT));
        while self.start() < needed {
            self.pieces.pop_front();
        }
    }
}

impl Output {
    pub async fn push(&self, piece: Packet) {
        let (Packet::Data(bytes) | Packet::Diagnostic(bytes) | Packet::Control(bytes)) = &piece;
        let cost = bytes.len() as u64 + PIECE_COST;
        self.wait_for(|state| {
            state.trim();
            (state.readers.is_empty() || state.end - state.delivered <= MAX_AHEAD).then_some(())
        })
        .await;
        let mut state = self.state.borrow_mut();
        let offset = state.end;
        state.pieces.push_back((offset, Rc::new(piece)));
        state.end += cost;
        self.changed.notify_waiters();
    }

    pub fn finish(&self, finished: Finished) {
        self.state.borrow_mut().finished = Some(finished);
        self.changed.notify_waiters();
    }

    pub fn is_finished(&self) -> bool {
        self.state.borrow().finished.is_some()
    }

    /// A reader that starts at the first piece that nobody has been given.
    pub fn reader(&self) -> Reader<'_> {
        let mut state = self.state.borrow_mut();
        state.delivered = state.delivered.max(state.start());
        let offset = Rc::new(RefCell::new(state.delivered));
        state.readers.push(Rc::downgrade(&offset));
        Reader { output: self, offset }
    }

    async fn wait_for<T>(&self, check: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check(&mut self.state.borrow_mut()) {
                return found;
            }
            changed.await;
        }
    }
}

impl Reader<'_> {
    pub async fn next(&self) -> Next {
        let next = self.output.wait_for(|state| {
            let offset = *self.offset.borrow();
            if offset < state.start() {
                return Some(Next::LeftBehind);
            }
            let index = state.pieces.partition_point(|(at, _)| *at < offset);
            let Some((_, piece)) = state.pieces.get(index).cloned() else {
                return state.finished.clone().map(Next::Finished);
            };
            let following = state.pieces.get(index + 1).map_or(state.end, |(at, _)| *at);
            self.offset.replace(following);
            state.delivered = state.delivered.max(following);
            state.trim();
            Some(Next::Piece(piece))
        });
        let next = next.await;
        self.output.changed.notify_waiters();
        next
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.output.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(byte: u8) -> Packet {
        Packet::Data(vec![byte; 64 << 10])
    }

    async fn first_byte(reader: &Reader<'_>) -> Option<u8> {
        let Next::Piece(piece) = reader.next().await else { return None };
        let Packet::Data(bytes) = &*piece else { return None };
        bytes.first().copied()
    }

    #[tokio::test]
    async fn a_reader_misses_nothing_and_a_stalled_one_holds_up_nobody() {
        let output = Output::default();
        let (quick, stalled) = (output.reader(), output.reader());
        let write = async {
            for byte in 0..100 {
                output.push(piece(byte)).await;
            }
        };
        let read = async {
            for byte in 0..100 {
                assert_eq!(first_byte(&quick).await, Some(byte));
            }
        };
        tokio::join!(write, read);
        assert!(matches!(stalled.next().await, Next::LeftBehind));
    }

    #[tokio::test]
    async fn with_no_reader_the_latest_output_waits_for_the_next() {
        let output = Output::default();
        output.push(piece(0)).await;
        assert_eq!(first_byte(&output.reader()).await, Some(0));
        output.push(piece(1)).await;
        assert_eq!(first_byte(&output.reader()).await, Some(1));
        for byte in 2..100 {
            output.push(piece(byte)).await;
        }
        assert_eq!(first_byte(&output.reader()).await, Some(84));
    }
}
