//! However a server cuts its answer, the sandbox gets as many bytes, and the value is not among them.
#![no_main]
#![allow(dead_code)]

#[path = "../crates/sandbox-gate/src/secrets/escapes.rs"]
mod escapes;
#[path = "../crates/sandbox-gate/src/secrets/needles.rs"]
mod needles;
#[path = "../crates/sandbox-gate/src/secrets/scrubber.rs"]
mod scrubber;

const VALUE: &[u8] = b"abcabd";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let secret = needles::Secret { value: VALUE.into(), placeholder: b"000000".into(), public: 0 };
    let mut scrubber = scrubber::Scrubber::new(&[secret]);
    let pieces: Vec<&[u8]> = bytes.split(|byte| *byte == b'|').collect();
    let mut streamed: Vec<u8> = pieces.iter().flat_map(|piece| scrubber.push(piece)).collect();
    streamed.extend(scrubber.release());
    assert!(memchr::memmem::find(&streamed, VALUE).is_none());
    assert_eq!(streamed.len(), pieces.concat().len());
    assert!(scrubber.has_found() || streamed == pieces.concat());
});
