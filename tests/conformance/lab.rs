//! Where the engines, images and binary are that `cargo xtask test` has set up.

use std::path::PathBuf;

pub fn lab() -> PathBuf {
    std::env::var("SANDBOX_TEST_LAB").unwrap().into()
}
