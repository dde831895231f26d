//! What the user has seen of a sandbox that was still at work, so that `apply` writes nothing else.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::three_way::{Step, conflict};
use super::{Difference, InnerPath, Selection, listed};
use crate::Result;
use crate::state::identity::digest;

/// The differences that the last `diff` showed. It is kept only if a process was running then.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Review {
    /// The paths that the `diff` was given. With none, it covered all.
    named: Vec<InnerPath>,
    /// A digest of each difference.
    seen: BTreeSet<String>,
}

fn digest_of(Difference { path, new, .. }: &Difference) -> String {
    let kind = new.map(|new| new.kind as u8);
    digest(&[path.as_bytes(), kind.as_slice(), new.as_ref().map_or(&[], |new| &new.digest[..])])
}

impl Review {
    pub fn new(selection: &Selection, differences: &[Difference]) -> Self {
        Self { named: selection.named().into(), seen: differences.iter().map(digest_of).collect() }
    }

    /// The paths of the differences that have come about since.
    pub fn unseen(&self, differences: &[Difference]) -> BTreeSet<InnerPath> {
        let was_covered = |path: &InnerPath| {
            self.named.is_empty() || self.named.iter().any(|named| path.is_within(named))
        };
        let is_unseen =
            |one: &&Difference| was_covered(&one.path) && !self.seen.contains(&digest_of(one));
        differences.iter().filter(is_unseen).map(|one| one.path.clone()).collect()
    }
}

/// Refuses steps that would write one of the `unseen` paths.
pub fn check(steps: &[Step], unseen: &BTreeSet<InnerPath>) -> Result<()> {
    let written = steps.iter().filter(|step| step.write().is_some());
    let paths = written.map(|step| &step.difference.path).filter(|path| unseen.contains(*path));
    let paths: Vec<_> = paths.collect();
    if paths.is_empty() {
        return Ok(());
    }
    let message = format!(
        "nothing was applied, since a process was running at your last diff, and these have changed since:\n  {}",
        listed(&paths, "\n  ")
    );
    Err(conflict(message, "read them with {diff}, and apply again; {jobs} lists the jobs", &paths))
}
