//! Reading a baseline of format 1: a journal with a line of JSON for each change.
//!
//! A line with no end, or with the zeros that a power cut leaves, was cut off. It and all after it do not count.

use std::collections::BTreeMap;

use sandbox_domain::working_copy::{FileVersion, InnerPath, VersionKind};
use sandbox_protocol::Text;
use serde::Deserialize;

use super::record::{Origin, PendingRecord, Record};
use crate::contents::Stored;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Format(u32),
    /// What a path holds from now on.
    Is(Text, Option<File>),
    /// What an `apply` is about to write.
    MayBe(Text, Option<File>),
    /// No earlier `MayBe` is open.
    Settled,
}

#[derive(Deserialize)]
struct File {
    kind: VersionKind,
    size: u64,
    digest: String,
    offset: u64,
}

/// The records, and those of an `apply` that was cut off. `None` if the journal is damaged.
pub fn read(journal: &[u8]) -> Option<(Vec<Record>, Vec<PendingRecord>)> {
    let (mut records, mut pending) = (BTreeMap::new(), Vec::new());
    let mut is_copied = false;
    let lines = journal.split_inclusive(|byte| *byte == b'\n');
    for line in lines.take_while(|line| line.ends_with(b"\n") && !line.contains(&0)) {
        let origin = if is_copied { Origin::Both } else { Origin::User };
        match serde_json::from_slice(line).ok()? {
            Line::Format(1) => {}
            Line::Format(_) => return None,
            Line::Is(path, file) => {
                drop(records.insert(path.0.clone(), record(path, file, origin)?))
            }
            Line::MayBe(path, file) => {
                let record = record(path, file, origin)?;
                pending.push(PendingRecord { result: record.version(), record });
            }
            Line::Settled => (pending, is_copied) = (Vec::new(), true),
        }
    }
    Some((records.into_values().collect(), pending))
}

fn record(path: Text, file: Option<File>, origin: Origin) -> Option<Record> {
    let mut stored = None;
    if let Some(File { kind, size, digest, offset }) = file {
        let digest = hex::decode(digest).ok()?.try_into().ok()?;
        stored = Some(Stored { version: FileVersion { kind, size, digest }, offset });
    }
    Some(Record { path: InnerPath::new(path.0)?, stored, origin })
}
