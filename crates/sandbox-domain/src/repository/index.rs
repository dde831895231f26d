//! Git's index, as its entries. It is kept as `git ls-files -z -t --stage` prints it, since it may be very long.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::refs::{ObjectId, malformed};
use crate::Result;
use crate::working_copy::InnerPath;

/// The mode of a submodule's entry.
pub const SUBMODULE: u32 = 0o160000;
const MODES: [u32; 4] = [0o100644, 0o100755, 0o120000, SUBMODULE];

#[derive(Debug, Clone, PartialEq)]
pub struct IndexEntry {
    pub mode: u32,
    pub id: ObjectId,
    /// 0, or 1 to 3 in a conflict.
    pub stage: u8,
    /// Whether git leaves the file alone, as outside a sparse checkout.
    pub skips_worktree: bool,
}

/// The new entries of some paths. A path with none is removed.
pub type IndexChanges = BTreeMap<InnerPath, Vec<IndexEntry>>;

/// The records, in the order of their paths.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Index(#[serde(skip)] pub Vec<u8>);

fn path_of(record: &[u8]) -> &[u8] {
    record.iter().position(|byte| *byte == b'\t').map_or(&[], |tab| &record[tab + 1..])
}

impl IndexEntry {
    fn parse(record: &[u8]) -> Result<(InnerPath, Self)> {
        let parse = || {
            let fields = str::from_utf8(record.split(|byte| *byte == b'\t').next()?).ok()?;
            let [tag, mode, id, stage] = fields.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let entry = Self {
                mode: u32::from_str_radix(mode, 8).ok().filter(|mode| MODES.contains(mode))?,
                id: ObjectId::parse(id.as_bytes()).ok()?,
                stage: stage.parse().ok().filter(|stage| *stage <= 3)?,
                skips_worktree: tag == "S",
            };
            Some((InnerPath::new(path_of(record)).filter(|path| !path.enters_git())?, entry))
        };
        parse().ok_or_else(|| malformed("entry in its index", path_of(record)))
    }

    /// The entry as `git update-index -z --index-info` takes it.
    pub fn record(&self, path: &InnerPath) -> Vec<u8> {
        let Self { mode, id, stage, .. } = self;
        [format!("{mode:o} {id} {stage}\t").as_bytes(), path.as_bytes(), b"\0"].concat()
    }

    /// Whether two paths' entries stage the same.
    pub fn stage_the_same(one: &[Self], other: &[Self]) -> bool {
        let content = |entry: &Self| (entry.mode, entry.id.clone(), entry.stage);
        one.iter().map(content).eq(other.iter().map(content))
    }
}

impl Index {
    fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|byte| *byte == 0).filter(|record| !record.is_empty())
    }

    pub fn paths(&self) -> impl Iterator<Item = &[u8]> {
        self.records().map(path_of)
    }

    /// The entries of the paths that are `wanted`.
    pub fn entries(&self, wanted: impl Fn(&[u8]) -> bool) -> Result<IndexChanges> {
        Self::parse(self.records().filter(|record| wanted(path_of(record))))
    }

    pub fn submodules(&self) -> Result<IndexChanges> {
        Self::parse(self.records().filter(|record| record.get(2..8) == Some(b"160000")))
    }

    fn parse<'a>(records: impl Iterator<Item = &'a [u8]>) -> Result<IndexChanges> {
        let mut entries = IndexChanges::new();
        for record in records {
            let (path, entry) = IndexEntry::parse(record)?;
            entries.entry(path).or_default().push(entry);
        }
        Ok(entries)
    }

    /// The paths whose entries are not as in `earlier`, with those that they have now.
    pub fn changes_since(&self, earlier: &Self) -> Result<IndexChanges> {
        if self == earlier {
            return Ok(IndexChanges::new());
        }
        let (mut now, mut then) = (self.records().peekable(), earlier.records().peekable());
        let mut changed = std::collections::BTreeSet::new();
        loop {
            let differing = match (now.peek().copied(), then.peek().copied()) {
                (None, None) => break,
                (one, other) if one == other => then.next().and(now.next()).and(None),
                (Some(one), Some(other)) if path_of(other) < path_of(one) => then.next(),
                (Some(_), _) => now.next(),
                (None, _) => then.next(),
            };
            changed.extend(differing.map(path_of));
        }
        let mut changes = self.entries(|path| changed.contains(path))?;
        for removed in changed.into_iter().filter_map(InnerPath::new) {
            changes.entry(removed).or_default();
        }
        Ok(changes)
    }

    /// This index after `changes`.
    pub fn with(&self, changes: &IndexChanges) -> Self {
        if changes.is_empty() {
            return self.clone();
        }
        let (mut listing, mut rest) = (Vec::new(), self.records().peekable());
        let mut push =
            |parts: &[&[u8]]| parts.iter().for_each(|part| listing.extend_from_slice(part));
        for (path, entries) in changes {
            while let Some(record) = rest.next_if(|record| path_of(record) <= path.as_bytes()) {
                if path_of(record) != path.as_bytes() {
                    push(&[record, b"\0"]);
                }
            }
            for entry in entries {
                let tag = match entry {
                    IndexEntry { stage: 1.., .. } => b"M ",
                    IndexEntry { skips_worktree: true, .. } => b"S ",
                    _ => b"H ",
                };
                push(&[tag, &entry.record(path)]);
            }
        }
        rest.for_each(|record| push(&[record, b"\0"]));
        Self(listing)
    }
}
