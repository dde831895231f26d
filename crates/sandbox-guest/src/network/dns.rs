//! As much of DNS as a stub resolver's question needs.

use std::net::Ipv4Addr;

const HEADER: usize = 12;
const A: u16 = 1;
const INTERNET: u16 = 1;

pub struct Question<'a> {
    /// The header and the question, as they came.
    start: &'a [u8],
    /// In lower case, with no dot at the end.
    pub name: String,
    kind: u16,
}

/// The result of a lookup.
#[derive(Clone, Copy)]
pub enum LookupResult {
    Address(Ipv4Addr),
    /// The name may exist, with nothing of that kind.
    Nothing,
    NoSuchName,
}

impl<'a> Question<'a> {
    /// Parses a packet. `None` for all but a plain query with one question.
    pub fn read(packet: &'a [u8]) -> Option<Self> {
        let (&[_, _, flags, _, 0, 1, ..], mut rest) = packet.split_first_chunk::<HEADER>()? else {
            return None;
        };
        let mut labels = Vec::new();
        while let (&length @ 1.., after) = rest.split_first()? {
            let (label, after) = after.split_at_checked(length.into()).filter(|_| length < 64)?;
            // A dot inside a label must not pass for one between two.
            labels.push(String::from_utf8_lossy(label).to_ascii_lowercase().replace('.', "\\."));
            rest = after;
        }
        let (&[_, a, b, c, d], rest) = rest.split_first_chunk()?;
        let start = &packet[..packet.len() - rest.len()];
        let is_query = flags & 0xf8 == 0
            && u16::from_be_bytes([c, d]) == INTERNET
            && start.len() <= HEADER + 255 + 4;
        is_query.then(|| Self { start, name: labels.join("."), kind: u16::from_be_bytes([a, b]) })
    }

    /// Whether it asks for an IPv4 address. A name has no other, and a client that wants any address asks for that kind too.
    pub fn is_for_an_address(&self) -> bool {
        self.kind == A
    }

    /// The name of the kind of record that it asks for, if a program would miss an answer to that.
    pub fn unserved_kind(&self) -> Option<&'static str> {
        let kinds = [(2, "NS"), (15, "MX"), (16, "TXT"), (33, "SRV"), (35, "NAPTR"), (257, "CAA")];
        kinds.into_iter().find(|(number, _)| *number == self.kind).map(|(_, name)| name)
    }

    /// Encodes the reply. It may not be cached, since the guest listens only for a name that has been asked for.
    pub fn answer(&self, found: LookupResult) -> Vec<u8> {
        let mut packet = self.start.to_vec();
        packet[2] = 0x84 | (packet[2] & 1);
        packet[3] = if matches!(found, LookupResult::NoSuchName) { 0x83 } else { 0x80 };
        packet[6..HEADER].fill(0);
        if let (LookupResult::Address(address), A) = (found, self.kind) {
            packet[7] = 1;
            // The question's name, A, internet, no time to live, and four bytes.
            packet.extend([0xc0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
            packet.extend(address.octets());
        }
        packet
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const QUERY: &[u8] = b"\xab\xcd\x01\x20\0\x01\0\0\0\0\0\x01\x02Db\x04test\0\0\x01\0\x01\0\0\x29\x10\0\0\0\0\0\0\0";

    #[test]
    fn an_answer_repeats_the_question_and_leaves_out_what_followed_it() {
        let question = Question::read(QUERY).unwrap();
        assert_eq!(question.name, "db.test");
        assert_eq!(
            question.answer(LookupResult::Address([127, 1, 2, 3].into())),
            b"\xab\xcd\x85\x80\0\x01\0\x01\0\0\0\0\x02Db\x04test\0\0\x01\0\x01\xc0\x0c\0\x01\0\x01\0\0\0\0\0\x04\x7f\x01\x02\x03"
        );
        assert_eq!(question.answer(LookupResult::NoSuchName)[3] & 15, 3);
        assert!(Question::read(&question.answer(LookupResult::Nothing)).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(53), failure_persistence: None, ..Default::default() })]
        #[test]
        fn a_damaged_query_gets_a_small_answer_or_none(at in 0..QUERY.len(), byte: u8, end in 0..=QUERY.len()) {
            let mut packet = QUERY.to_vec();
            packet[at] = byte;
            let found = LookupResult::Address(Ipv4Addr::LOCALHOST);
            let answer = Question::read(&packet[..end]).map(|question| question.answer(found));
            prop_assert!(answer.is_none_or(|answer| answer.len() <= end + 16));
        }
    }
}
