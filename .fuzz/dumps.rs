//! A command can write anything where its shell's dump belongs.
#![no_main]

#[allow(dead_code)]
#[path = "../crates/sandbox-guest/src/shell/dump.rs"]
mod dump;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let report = dump::Report::parse(bytes);
    // A statement is at most its part of the dump, quoted, behind a few words of ours.
    assert!(report.after.as_ref().map_or(0, dump::size) <= 64 * bytes.len());
});
