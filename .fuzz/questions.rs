//! A command can send anything to the guest's name server.
#![no_main]

#[allow(dead_code)]
#[path = "../crates/sandbox-guest/src/network/dns.rs"]
mod dns;

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    if let Some(question) = dns::Question::read(packet) {
        let answer = question.answer(dns::LookupResult::Address([127, 0, 0, 2].into()));
        // An answer is never taken for a question, so two servers cannot keep each other busy.
        assert!(answer.len() <= 512 && dns::Question::read(&answer).is_none());
    }
});
