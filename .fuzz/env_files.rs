//! Any text is read or refused, and a file that has no bad line gives the same in both modes.
#![no_main]

use sandbox_domain::settings::env_file::parse;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let read = |lenient| {
        let variables = parse(text, "f".as_ref(), lenient).ok()?.variables;
        Some(Vec::from_iter(
            variables.into_iter().map(|(name, value)| (name, value.expose().to_owned())),
        ))
    };
    let (strict, lenient) = (read(false), read(true));
    assert!(lenient.is_some() && (strict.is_none() || strict == lenient));
});
