//! Whether two snapshots hold the same.

use std::io;

use sandbox_domain::Result;
use sandbox_protocol::snapshots::{Entry, Node};

use crate::records::{Record, Records};
use crate::store::Store;

impl Store {
    /// Whether one of two snapshots of the same trees would put back all that the other would.
    pub fn have_the_same_files(&self, one: &str, other: &str) -> Result<bool> {
        let compare = || {
            let mut one = Records::open(&self.list_of(one))?;
            let mut other = Records::open(&self.list_of(other))?;
            loop {
                match (one.take()?.map(comparable), other.take()?.map(comparable)) {
                    (None, None) => return Ok::<_, io::Error>(true),
                    (one, other) if one != other => return Ok(false),
                    _ => {}
                }
            }
        };
        compare().map_err(|error| self.failed(error))
    }
}

/// Clears what a rollback does not put back, and the times that change with no work behind them.
fn comparable(record: Record) -> Record {
    let is_shell_state = record.entry.place.tree == 0;
    let has_own_time = !is_shell_state && record.entry.node != Node::Directory;
    let modified = if has_own_time { record.entry.modified } else { (0, 0) };
    Record { entry: Entry { inode: 0, changed: None, modified, ..record.entry }, ..record }
}
