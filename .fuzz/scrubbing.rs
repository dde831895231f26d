//! However a server cuts its answer, the sandbox gets the same bytes, and the value is not among them.
#![no_main]

#[allow(dead_code)]
#[path = "../crates/sandbox-gate/src/secrets/scrubber.rs"]
mod scrubbing;

const VALUE: &[u8] = b"abcabd";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut scrubber = scrubbing::Scrubber::new(vec![(VALUE.into(), b"UVWXYZ".into())]);
    let pieces: Vec<&[u8]> = bytes.split(|byte| *byte == b'|').collect();
    let mut streamed: Vec<u8> = pieces.iter().flat_map(|piece| scrubber.push(piece)).collect();
    streamed.extend(scrubber.release());
    assert!(memchr::memmem::find(&streamed, VALUE).is_none());
    assert_eq!(streamed, scrubber.whole(&pieces.concat()));
});
