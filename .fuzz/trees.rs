//! No stream changes anything beside its destination, also when it meets its own links again.
#![no_main]

use std::fs;

use sandbox_fs::tree::{Unpacking, unpack};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let root = tempfile::tempdir().unwrap();
    let (destination, neighbour) = (root.path().join("in"), root.path().join("a"));
    fs::create_dir(&destination).unwrap();
    fs::write(&neighbour, "untouched").unwrap();
    for _ in 0..2 {
        let _ = unpack(&mut &bytes[..], &destination, &Unpacking::default());
    }
    assert_eq!(root.path().read_dir().unwrap().count(), 2);
    assert_eq!(fs::read_to_string(neighbour).unwrap(), "untouched");
});
