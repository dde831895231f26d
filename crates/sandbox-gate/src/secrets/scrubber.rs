//! Replacing texts in a stream that comes in pieces, each by another of the same length.

use memchr::{memchr_iter, memmem};

/// So few bytes of a value give nothing away.
const HARMLESS: usize = 3;

#[derive(Clone, Default)]
pub struct Scrubber {
    /// What to look for and what to put there. Longer ones come later, and so win.
    needles: Vec<(Vec<u8>, Vec<u8>)>,
    /// The end of the stream so far, where that could be the start of a needle.
    tail: Vec<u8>,
    /// The part of the tail that has not been given out, with what has been replaced in it.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(mut needles: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        needles.retain(|(old, new)| old != new && old.len() == new.len());
        needles.sort_by_key(|(old, _)| old.len());
        Self { needles, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.needles.is_empty()
    }

    /// For a text that is no part of the stream.
    pub fn whole(&self, text: &[u8]) -> Vec<u8> {
        let mut scrubbed = text.to_vec();
        self.replace(text, &mut scrubbed);
        scrubbed
    }

    /// Gives all that is known to be safe by now. Only the start of a needle is held back.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let given_out = self.tail.len() - self.held.len();
        let mut scrubbed = [&self.tail[..given_out], &self.held, piece].concat();
        let text = [&self.tail, piece].concat();
        self.replace(&text, &mut scrubbed);
        let tail_starts = self
            .needles
            .iter()
            .filter_map(|(needle, _)| start_of_part(&text, needle))
            .min()
            .unwrap_or(text.len());
        self.tail = text[tail_starts..].to_vec();
        self.held = scrubbed.split_off(tail_starts.max(given_out));
        scrubbed.drain(..given_out);
        scrubbed
    }

    /// Whether [`release`](Self::release) may be called before the stream's end.
    pub fn holds_little(&self) -> bool {
        !self.held.is_empty() && self.tail.len() <= HARMLESS
    }

    /// Gives what is held back. If a needle does follow, the rest of it is still replaced.
    pub fn release(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    fn replace(&self, text: &[u8], scrubbed: &mut [u8]) {
        for (old, new) in &self.needles {
            let (finder, mut from) = (memmem::Finder::new(old), 0);
            while let Some(at) = finder.find(&text[from..]).map(|at| from + at) {
                scrubbed[at..at + new.len()].copy_from_slice(new);
                from = at + 1;
            }
        }
    }
}

/// Where the longest end of `text` starts that is a start of `needle`, and not all of it.
fn start_of_part(text: &[u8], needle: &[u8]) -> Option<usize> {
    let from = (text.len() + 1).saturating_sub(needle.len());
    memchr_iter(*needle.first()?, &text[from..])
        .map(|at| from + at)
        .find(|at| needle.starts_with(&text[*at..]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn scrubber() -> Scrubber {
        Scrubber::new(vec![(b"abcab".into(), b"VWXYZ".into()), (b"cc".into(), b"11".into())])
    }

    #[test]
    fn what_cannot_begin_a_value_is_not_held_up_and_a_little_that_can_may_be_let_go() {
        let mut scrubber = scrubber();
        assert_eq!(scrubber.push(b"data: 1\n\n"), b"data: 1\n\n");
        assert_eq!(scrubber.push(b"x ab"), b"x ");
        assert!(scrubber.holds_little());
        assert_eq!(scrubber.release(), b"ab");
        assert_eq!(scrubber.push(b"ca"), b"");
        assert!(!scrubber.holds_little());
        assert_eq!(scrubber.push(b"b."), b"XYZ.");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(15), failure_persistence: None, ..Default::default() })]
        #[test]
        fn a_stream_is_scrubbed_alike_however_it_is_cut(pieces in prop::collection::vec("(a|b|c|ab|cab|x){0,4}", 0..12)) {
            let mut scrubber = Scrubber::new(vec![(b"abcab".into(), b"VWXYZ".into())]);
            let mut streamed: Vec<u8> = pieces.iter().flat_map(|piece| scrubber.push(piece.as_bytes())).collect();
            streamed.extend(scrubber.release());
            prop_assert!(memmem::find(&streamed, b"abcab").is_none());
            prop_assert_eq!(streamed, scrubber.whole(pieces.concat().as_bytes()));
        }
    }
}
