//! The frames of a Connect stream: a byte of flags, a length of four bytes, and a message.

use bytes::{Buf, Bytes, BytesMut};

const HEADER: usize = 5;
const END_OF_STREAM: u8 = 2;

/// Why bytes are not a client's frames.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FrameError {
    /// It is compressed, or has a flag that only a server may send.
    Flags(u8),
    TooLarge,
    CutShort,
}

/// Takes a client's messages out of bytes that come in any pieces.
pub struct Decoder {
    buffer: BytesMut,
    max_message: usize,
}

impl Decoder {
    pub fn new(max_message: usize) -> Self {
        Self { buffer: BytesMut::new(), max_message }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// How many bytes wait to become a message.
    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// The next message, once all of it has come. One that would be too large is refused by its header.
    pub fn message(&mut self) -> Result<Option<Bytes>, FrameError> {
        let Some(&[flags, length @ ..]) = self.buffer.first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(length) as usize;
        if flags != 0 {
            return Err(FrameError::Flags(flags));
        }
        if length > self.max_message {
            return Err(FrameError::TooLarge);
        }
        if self.buffer.len() - HEADER < length {
            return Ok(None);
        }
        self.buffer.advance(HEADER);
        let message = self.buffer.split_to(length).freeze();
        if self.buffer.is_empty() {
            // A stream that goes quiet must not keep the memory of its last message.
            self.buffer = BytesMut::new();
        }
        Ok(Some(message))
    }

    /// Checks that the bytes have ended between two messages.
    pub fn finish(&self) -> Result<(), FrameError> {
        if self.buffer.is_empty() { Ok(()) } else { Err(FrameError::CutShort) }
    }
}

pub fn encode(message: &[u8], is_last: bool) -> Bytes {
    let flags = if is_last { END_OF_STREAM } else { 0 };
    [&[flags][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn messages_come_back_however_the_bytes_are_cut(messages in vec(vec(any::<u8>(), 0..40), 0..8), size in 1..20usize) {
            let bytes: Vec<u8> = messages.iter().flat_map(|message| encode(message, false)).collect();
            let (mut decoder, mut read) = (Decoder::new(40), Vec::new());
            for piece in bytes.chunks(size) {
                decoder.push(piece);
                read.extend(std::iter::from_fn(|| decoder.message().unwrap()));
            }
            prop_assert_eq!(read, messages);
            prop_assert_eq!(decoder.finish(), Ok(()));
        }
    }

    #[test]
    fn a_bad_frame_is_refused_by_its_header() {
        for (bytes, error) in [
            ([0, 255, 255, 255, 255], FrameError::TooLarge),
            ([1, 0, 0, 0, 1], FrameError::Flags(1)),
        ] {
            let mut decoder = Decoder::new(40);
            decoder.push(&bytes);
            assert_eq!(decoder.message(), Err(error));
        }
    }
}
