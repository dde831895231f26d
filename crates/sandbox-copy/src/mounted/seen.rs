//! What the last crossing saw of a repository's two sides. If it is lost, the next one keeps all that either side has.

use std::collections::BTreeSet;

use sandbox_domain::repository::config::Setting;
use sandbox_domain::repository::crossing::GitState;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Seen {
    pub host: GitState,
    pub sandbox: GitState,
    /// The settings that the sandbox was given.
    pub settings: Vec<Setting>,
    /// A fingerprint of the host's merge or rebase under way, and the parts of that which the sandbox has.
    pub operation: (u64, BTreeSet<String>),
    /// A hash of what the sandbox was given as plain files, and one of what the host's git obeys.
    pub plain_files: u64,
    pub obeyed: u64,
}

impl Seen {
    /// The format, the lengths of the two indexes and all else, as postcard encodes them, and then the indexes.
    pub fn encode(&self) -> Vec<u8> {
        let indexes = [&self.host.index.0[..], &self.sandbox.index.0];
        let start =
            postcard::to_stdvec(&(FORMAT, indexes.map(<[u8]>::len), self)).unwrap_or_default();
        [&start, indexes[0], indexes[1]].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let ((FORMAT, lengths, mut seen), rest) =
            postcard::take_from_bytes::<(u32, [usize; 2], Self)>(bytes).ok()?
        else {
            return None;
        };
        let (hosts, sandboxs) =
            rest.split_at_checked(lengths[0]).filter(|(_, rest)| rest.len() == lengths[1])?;
        (seen.host.index.0, seen.sandbox.index.0) = (hosts.into(), sandboxs.into());
        Some(seen)
    }
}
