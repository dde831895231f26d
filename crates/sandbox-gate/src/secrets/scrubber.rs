//! Replacing secrets in a stream that comes in pieces. The stream keeps its length.
//!
//! The text is searched as it is, and again after each level of escapes has been undone.

use std::sync::Arc;

use super::escapes::{Decoded, respell};
use super::needles::{GRAM, Needles, Part, Secret};

/// How deep escapes may nest, as in a URL inside JSON inside a page.
const MAX_ESCAPE_LEVELS: usize = 3;

/// Replaces secrets' values with their placeholders in one stream.
#[derive(Clone, Default)]
pub struct Scrubber {
    needles: Arc<Needles>,
    /// The end of the stream so far, as it came, which is searched again with the next piece.
    tail: Vec<u8>,
    /// The part of the tail that has not been given out, with what has been replaced in it.
    held: Vec<u8>,
    /// Whether what is held would give away the start of a value.
    is_revealing: bool,
    has_found: bool,
}

/// The result of searching one text.
struct Scan {
    scrubbed: Vec<u8>,
    /// From here on the text could be the start of a secret.
    hold_from: usize,
    /// From here on it is needed to recognise one.
    keep_from: usize,
    is_revealing: bool,
    has_found: bool,
}

impl Scrubber {
    pub fn new(secrets: &[Secret]) -> Self {
        Self { needles: Arc::new(Needles::new(secrets)), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.needles.is_empty()
    }

    /// Scrubs a text that is no part of the stream.
    pub fn whole(&self, text: &[u8]) -> Vec<u8> {
        self.scan(text).scrubbed
    }

    /// Gives all that is known to be safe by now. Only what may be the start of a secret is held back.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        if self.is_empty() {
            return piece.into();
        }
        let given_out = self.tail.len() - self.held.len();
        let text = [&self.tail, piece].concat();
        let Scan { mut scrubbed, hold_from, keep_from, is_revealing, has_found } = self.scan(&text);
        self.tail = text[keep_from..].to_vec();
        self.held = scrubbed.split_off(hold_from.max(given_out));
        self.is_revealing = is_revealing;
        self.has_found |= has_found;
        scrubbed.drain(..given_out);
        scrubbed
    }

    /// Whether the stream has had a secret in it.
    pub fn has_found(&self) -> bool {
        self.has_found
    }

    /// Whether [`release`](Self::release) may be called before the stream's end.
    pub fn holds_little(&self) -> bool {
        !self.held.is_empty() && !self.is_revealing
    }

    /// Gives what is held back. If a secret does follow, the rest of it is still replaced.
    pub fn release(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    fn scan(&self, text: &[u8]) -> Scan {
        let levels = levels(text);
        let in_text = |depth: usize, at: usize| {
            levels[..depth].iter().rev().fold(at, |at, level| level.source_of(at))
        };
        let (mut hold_from, mut keep_from, mut is_revealing) = (text.len(), text.len(), false);
        let mut found: Vec<(usize, Part<'_>)> = Vec::new();
        let decoded =
            levels.iter().map(|level| (&level.bytes[..], level.settled, level.had_escapes()));
        for (depth, (bytes, settled, is_new)) in
            [(text, text.len(), true)].into_iter().chain(decoded).enumerate()
        {
            if is_new {
                found.extend(self.needles.find(bytes).into_iter().map(|part| (depth, part)));
            }
            let unfinished = self.needles.unfinished(&bytes[..settled]);
            is_revealing |= unfinished.as_ref().is_some_and(|part| part.is_revealing(bytes));
            let start = unfinished.map_or(settled, |part| part.in_text.start);
            hold_from = hold_from.min(in_text(depth, start));
            keep_from = keep_from.min(in_text(depth, start.min(settled.saturating_sub(GRAM - 1))));
        }

        // Where parts overlap, the longest is written last.
        found.sort_by_key(|(depth, part)| (part.in_text.len(), *depth));
        let mut scrubbed = text.to_vec();
        for (depth, Part { needle, in_text: range, offset }) in &found {
            for (at, offset) in range.clone().zip(*offset..) {
                let spelling = in_text(*depth, at)..in_text(*depth, at + 1);
                scrubbed[spelling.clone()].copy_from_slice(&text[spelling.clone()]);
                if needle.new[offset] != needle.old[offset] {
                    respell(&mut scrubbed[spelling], needle.new[offset]);
                }
            }
        }
        // A part that reaches into what is kept must be found again, whole.
        let reaching =
            found.iter().filter(|(depth, part)| in_text(*depth, part.in_text.end) > keep_from);
        let earliest = reaching.map(|(depth, part)| in_text(*depth, part.in_text.start)).min();
        let keep_from = keep_from.min(earliest.unwrap_or(keep_from));
        Scan { scrubbed, hold_from, keep_from, is_revealing, has_found: !found.is_empty() }
    }
}

/// `text` with one level of escapes undone, then two, and so on until none is left.
fn levels(text: &[u8]) -> Vec<Decoded> {
    let mut levels = vec![Decoded::of(text, text.len())];
    while let Some(last) = levels.last()
        && last.had_escapes()
        && levels.len() < MAX_ESCAPE_LEVELS
    {
        levels.push(Decoded::of(&last.bytes, last.settled));
    }
    levels
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::{STANDARD, URL_SAFE};
    use proptest::prelude::*;
    use sandbox_domain::network::placeholders::{placeholder, public_length};

    use super::*;

    const VALUE: &str = "ghp_k3/Qz+9w=Lm&x7<Rt\"5v Yb\\2nJ8";

    fn scrubber(value: &str) -> Scrubber {
        let placeholder = placeholder("seed", "TOKEN", value).into();
        Scrubber::new(&[Secret { value: value.into(), placeholder, public: public_length(value) }])
    }

    /// Cuts `text` into pieces of these sizes, in turn.
    fn streamed(value: &str, mut text: &[u8], sizes: &[usize]) -> Vec<u8> {
        let (mut scrubber, mut sizes, mut all) =
            (scrubber(value), sizes.iter().cycle(), Vec::new());
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.len().min(*sizes.next().unwrap()));
            all.extend(scrubber.push(piece));
            text = rest;
        }
        all.extend(scrubber.release());
        all
    }

    /// Each byte in the spelling that `styles` picks for it. What would begin an escape is always escaped.
    fn escaped(text: &[u8], styles: &[u8]) -> Vec<u8> {
        let spell = |(&byte, style): (&u8, &u8)| match (style % 16, byte) {
            (0, _) => format!("%{byte:02x}"),
            (1, _) => format!("\\u{byte:04X}"),
            (2, _) => format!("&#{byte:03};"),
            (3, _) => format!("&#x{byte:x};"),
            (4, _) => format!("\\x{byte:02x}"),
            (5..10, b'/' | b'"' | b'\\') => format!("\\{}", char::from(byte)),
            (5..10, b'&') => "&amp;".into(),
            (5..10, b'<') => "&lt;".into(),
            (_, b'%' | b'&' | b'\\') => format!("%{byte:02X}"),
            _ => char::from(byte).into(),
        };
        text.iter().zip(styles.iter().cycle()).map(spell).collect::<String>().into()
    }

    fn shares(length: usize, one: &[u8], other: &[u8]) -> bool {
        one.windows(length).any(|part| other.windows(length).any(|other| other == part))
    }

    #[test]
    fn what_cannot_begin_a_value_is_not_held_up_and_a_little_that_can_may_be_let_go() {
        let mut scrubber = scrubber("abcabdefghij");
        assert_eq!(scrubber.push(b"data: 1\n\n"), b"data: 1\n\n");
        assert_eq!(scrubber.push(b"x ab"), b"x ");
        assert!(scrubber.holds_little());
        assert_eq!(scrubber.release(), b"ab");
        assert_eq!(scrubber.push(b"c%61"), b"");
        assert!(!scrubber.holds_little());
        assert!(!shares(3, &scrubber.push(b"bdefghij."), b"bdefghij"));
    }

    #[test]
    fn a_value_in_a_url_or_a_header_becomes_the_placeholder_in_the_same_spelling() {
        let (scrubber, expected) = (scrubber(VALUE), placeholder("seed", "TOKEN", VALUE));
        assert_eq!(scrubber.whole(VALUE.as_bytes()), expected.as_bytes());
        let in_url = scrubber.whole(&escaped(VALUE.as_bytes(), &[0, 15]));
        assert_eq!(Decoded::of(&in_url, in_url.len()).bytes, expected.as_bytes());
    }

    #[test]
    fn what_a_value_shares_with_other_texts_is_left_alone() {
        let claims = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJpc3MiOiJhcGkudGVzdCJ9";
        for (value, other) in [
            (format!("{claims}.Zk3Qz9wLmx7Rt5vYb2nJ8"), format!("{claims}.Zp0Ue4HsC6dGa1fWi")),
            ("sk-ant-api03-k3Qz9wLmx7Rt5vYb".into(), "sk-ant-api03-k3Q...5vYb".into()),
            ("someone@example.com:k3Qz9wLmx7Rt5vYb".into(), "by someone@example.com: hi".into()),
            ("A".repeat(21) + "k3Qz9wLmx7Rt5vYb2nJ8", STANDARD.encode([0; 99])),
            ("secret".into(), "Secret SECRET".into()),
        ] {
            assert_eq!(scrubber(&value).whole(other.as_bytes()), other.as_bytes());
            assert!(!shares(
                6,
                &scrubber(&value).whole(value.as_bytes())[value.len() - 6..],
                value.as_bytes()
            ));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(15), failure_persistence: None, ..Default::default() })]
        #[test]
        fn no_long_part_arrives_however_it_is_encoded_and_cut(
            value in "[a-z]{2}[!-9;-~]{22,60}",
            (cut_before, cut_after, form) in (0..6usize, 0..6usize, 0..8usize),
            styles in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..20), 0..3),
            sizes in prop::collection::vec(1..40usize, 1..5),
        ) {
            let part = &value.as_bytes()[cut_before..value.len() - cut_after];
            let padded = [&b"<<"[..form % 3], part].concat();
            let encoded: Vec<u8> = match form {
                0..3 => STANDARD.encode(padded).into(),
                3 => URL_SAFE.encode(padded).into(),
                4 => part.iter().map(|byte| format!("{byte:02X}")).collect::<String>().into(),
                _ => part.into(),
            };
            let spelt = styles.iter().fold(encoded.clone(), |text, styles| escaped(&text, styles));
            let text = [&b"\n\n"[..], &spelt, b"\n\n"].concat();
            let mut arrived = streamed(&value, &text, &sizes);
            prop_assert_eq!(arrived.len(), text.len());
            prop_assert!(arrived.starts_with(b"\n\n") && arrived.ends_with(b"\n\n"));
            for _ in &styles {
                arrived = Decoded::of(&arrived, arrived.len()).bytes;
            }
            prop_assert!(!shares(10, &arrived, &encoded), "{}", String::from_utf8_lossy(&arrived));
        }

        #[test]
        fn a_whole_value_is_replaced_alike_however_the_stream_is_cut(
            styles in prop::collection::vec(any::<u8>(), 1..20),
            sizes in prop::collection::vec(1..40usize, 1..5),
        ) {
            let text = [VALUE.as_bytes(), b", ", &escaped(VALUE.as_bytes(), &styles), VALUE.as_bytes()].concat();
            prop_assert_eq!(streamed(VALUE, &text, &sizes), scrubber(VALUE).whole(&text));
        }

        #[test]
        fn a_stream_without_the_value_is_unchanged(
            text in "(%|%2|%25|\\\\|\\\\u00|&|&#|&#x|amp;|;|2F|ghp_|k3/Q|é|\n){0,60}",
            sizes in prop::collection::vec(1..40usize, 1..5),
        ) {
            prop_assert_eq!(streamed(VALUE, text.as_bytes(), &sizes), text.as_bytes());
        }
    }
}
