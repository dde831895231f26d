//! The forms that a secret's value can take in an answer, and finding any long part of one.
//!
//! Every four bytes of every form are indexed. A text is sampled so closely that no long part can
//! lie between two samples, and a sample that is in the index is extended in both directions.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::escapes::Decoded;

/// So many bytes of a value do not occur by chance. Of a short value, three quarters count as long.
const LONG_PART: usize = 12;
const MIN_PART: usize = 6;
/// A part with fewer different bytes, such as a row of zeros, is ordinary data.
const MIN_VARIETY: usize = 5;
/// The length of what is indexed.
pub const GRAM: usize = 4;
/// Bounds the work for a value that repeats itself.
const MAX_CANDIDATES: usize = 64;
const FILTER_BITS: usize = 1 << 16;

pub struct Secret {
    pub value: Vec<u8>,
    /// As long as the value.
    pub placeholder: Vec<u8>,
    /// The length of the value's start that other texts may share, such as `ghp_`.
    pub public: usize,
}

/// One form of a value, and the same form of its placeholder.
pub struct Needle {
    pub old: Vec<u8>,
    pub new: Vec<u8>,
    /// As for the secret, and how much after that is a long part, both in this form's bytes.
    public: usize,
    long: usize,
}

/// A stretch of a text that is the same as one of a needle.
pub struct Part<'a> {
    pub needle: &'a Needle,
    pub in_text: Range<usize>,
    /// Where it starts in the needle.
    pub offset: usize,
}

#[derive(Default)]
pub struct Needles {
    all: Vec<Needle>,
    /// Each gram, with its needle and its offset there, in order.
    index: Vec<(u32, usize, usize)>,
    /// A bit for each gram's hash, which spares most samples the index.
    filter: Vec<u64>,
}

impl Needles {
    pub fn new(secrets: &[Secret]) -> Self {
        let differing = secrets.iter().filter(|secret| secret.value != secret.placeholder);
        let all: Vec<Needle> = differing.flat_map(Secret::needles).collect();
        let (mut index, mut filter) = (Vec::new(), vec![0; FILTER_BITS / 64]);
        for (number, needle) in all.iter().enumerate() {
            for (offset, bytes) in needle.old.windows(GRAM).enumerate() {
                let (word, bit) = place_in_filter(gram(bytes));
                filter[word] |= bit;
                index.push((gram(bytes), number, offset));
            }
        }
        index.sort_unstable();
        Self { all, index, filter }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The long parts in `text`.
    pub fn find(&self, text: &[u8]) -> Vec<Part<'_>> {
        let Some(shortest) = self.all.iter().map(|needle| needle.long).min() else {
            return Vec::new();
        };
        let (mut found, mut at) = (Vec::new(), 0);
        while at + GRAM <= text.len() {
            let sampled = at;
            at += shortest.saturating_sub(GRAM) + 1;
            let (word, bit) = place_in_filter(gram(&text[sampled..]));
            if self.filter[word] & bit == 0 {
                continue;
            }
            let long = self.parts_at(text, sampled).filter(|part| part.is_long(text));
            if let Some(part) = long.max_by_key(|part| part.in_text.len()) {
                at = part.in_text.end - GRAM + 1;
                found.push(part);
            }
        }
        found
    }

    /// The longest part with which `text` ends, and that more bytes could continue.
    /// One that is shorter than a gram counts only at a needle's start.
    pub fn unfinished(&self, text: &[u8]) -> Option<Part<'_>> {
        let parts = text.len().checked_sub(GRAM).into_iter().flat_map(|at| self.parts_at(text, at));
        let starts = (text.len().saturating_sub(GRAM - 1)..text.len()).flat_map(|at| {
            let fitting = self.all.iter().filter(move |needle| {
                shared(needle.old.iter(), text[at..].iter()) == text.len() - at
            });
            fitting.map(move |needle| Part { needle, in_text: at..text.len(), offset: 0 })
        });
        parts
            .chain(starts)
            .filter(|part| part.offset + part.in_text.len() < part.needle.old.len())
            .max_by_key(|part| part.in_text.len())
    }

    /// The parts that hold the gram at `at`, each extended as far as it goes.
    fn parts_at<'a>(&'a self, text: &[u8], at: usize) -> impl Iterator<Item = Part<'a>> {
        let wanted = gram(&text[at..]);
        let from = self.index.partition_point(|entry| entry.0 < wanted);
        let entries = self.index[from..].iter().take_while(move |entry| entry.0 == wanted);
        entries.take(MAX_CANDIDATES).map(move |&(_, number, offset)| {
            let needle = &self.all[number];
            let before = shared(needle.old[..offset].iter().rev(), text[..at].iter().rev());
            let after = shared(needle.old[offset..].iter(), text[at..].iter());
            Part { needle, in_text: at - before..at + after, offset: offset - before }
        })
    }
}

impl Part<'_> {
    /// Where the bytes that are not public are in the needle.
    fn private(&self) -> Range<usize> {
        let end = self.offset + self.in_text.len();
        self.offset.max(self.needle.public).min(end)..end
    }

    fn is_long(&self, text: &[u8]) -> bool {
        let Needle { old, public, long, .. } = self.needle;
        let private = &old[self.private()];
        if private.len() < *long {
            return false;
        }
        if private.len() < LONG_PART {
            // So few letters would occur by chance if their case did not count.
            let pairs = private.iter().zip(&text[self.in_text.end - private.len()..]);
            if pairs.filter(|(own, seen)| own == seen || !own.is_ascii_alphabetic()).count() < *long
            {
                return false;
            }
        }
        let mut seen = [false; 256];
        let different = private
            .iter()
            .filter(|byte| !std::mem::replace(&mut seen[usize::from(fold(**byte))], true));
        private.len() >= (old.len() - public) * 3 / 4 || different.count() >= MIN_VARIETY
    }

    /// Whether it is more than a few bytes of the value's start, and still too short to be replaced.
    pub fn is_revealing(&self, text: &[u8]) -> bool {
        let harmless = (self.needle.long / 4).max(GRAM - 1);
        self.offset <= self.needle.public && self.private().len() > harmless && !self.is_long(text)
    }
}

impl Secret {
    fn needles(&self) -> Vec<Needle> {
        let Self { value, placeholder, public } = self;
        let mut forms: Vec<_> = forms(value).into_iter().zip(forms(placeholder)).collect();
        // A value may hold what looks like an escape, and a server may take a header for Latin-1.
        let as_latin_1 = value.iter().map(|byte| char::from(*byte)).collect::<String>();
        for other in [Decoded::of(value, value.len()).bytes, as_latin_1.into_bytes()] {
            if other != *value && other.len() >= MIN_PART {
                let filling = placeholder.iter().copied().cycle().take(other.len()).collect();
                forms.push((other, filling));
            }
        }
        let long = ((value.len() - public) * 3 / 4).clamp(MIN_PART, LONG_PART);
        let needle = |(old, new): (Vec<u8>, Vec<u8>)| {
            let public = public * old.len() / value.len();
            let long = (long * old.len() / value.len()).max(MIN_PART).min(old.len() - public);
            Needle { old, new, public, long }
        };
        forms.into_iter().map(needle).filter(|needle| needle.long >= GRAM).collect()
    }
}

/// `text`, its hex, and the part of base64 that depends on it alone, for each of the three places where it can start.
fn forms(text: &[u8]) -> Vec<Vec<u8>> {
    let in_base64 = |before: usize| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..before], text].concat());
        encoded.as_bytes()[(before * 8).div_ceil(6)..(before + text.len()) * 8 / 6].to_vec()
    };
    let digits = text.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let in_hex = digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]).collect();
    [text.into(), in_hex].into_iter().chain((0..3).map(in_base64)).collect()
}

/// Makes alike what encodings exchange: upper and lower case, a space and a form's `+`, and the two alphabets of base64.
fn fold(byte: u8) -> u8 {
    const FOLDED: &[u8; 256] = &{
        let (mut table, mut byte) = ([0; 256], 0);
        while byte < table.len() {
            table[byte] = match byte as u8 {
                b' ' | b'-' => b'+',
                b'_' => b'/',
                other => other.to_ascii_lowercase(),
            };
            byte += 1;
        }
        table
    };
    FOLDED[usize::from(byte)]
}

fn gram(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([fold(bytes[0]), fold(bytes[1]), fold(bytes[2]), fold(bytes[3])])
}

/// A word of the filter, and a bit of that.
fn place_in_filter(gram: u32) -> (usize, u64) {
    let hash = gram.wrapping_mul(0x9e37_79b1) >> (u32::BITS - FILTER_BITS.ilog2());
    (hash as usize / 64, 1 << (hash % 64))
}

/// For how many bytes the two are alike.
fn shared<'a>(one: impl Iterator<Item = &'a u8>, other: impl Iterator<Item = &'a u8>) -> usize {
    one.zip(other).take_while(|(one, other)| fold(**one) == fold(**other)).count()
}
