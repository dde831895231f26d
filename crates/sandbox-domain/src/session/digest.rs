//! The digest by which a conditional write names the content that it replaces.

use sha2::{Digest, Sha256};

pub fn sha256_hex(content: &[u8]) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
}
