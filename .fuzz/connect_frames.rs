//! However a client's stream is cut into pieces, it gives the same messages, and the decoder holds no more than one.
#![no_main]

// The crate itself would bring in every runtime.
#[path = "../crates/sandbox-server/src/frames.rs"]
mod frames;

use frames::{Decoder, FrameError};

const MAX_MESSAGE: usize = 300;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((size, bytes)) = input.split_first() else { return };
    let (messages, end) = decode(bytes, usize::from(*size) + 1);
    assert_eq!((messages.clone(), end), decode(bytes, bytes.len() + 1));
    let again: Vec<u8> = messages.iter().flat_map(|message| frames::encode(message, false)).collect();
    assert!(bytes.starts_with(&again));
    assert_eq!(end.is_ok(), again.len() == bytes.len());
});

fn decode(bytes: &[u8], size: usize) -> (Vec<bytes::Bytes>, Result<(), FrameError>) {
    let (mut decoder, mut messages) = (Decoder::new(MAX_MESSAGE), Vec::new());
    for piece in bytes.chunks(size) {
        decoder.push(piece);
        while let Some(message) = decoder.message().transpose() {
            match message {
                Ok(message) => messages.push(message),
                Err(error) => return (messages, Err(error)),
            }
        }
        assert!(decoder.buffered() < MAX_MESSAGE + 5);
    }
    (messages, decoder.finish())
}
