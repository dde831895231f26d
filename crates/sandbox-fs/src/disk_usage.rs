//! The space that a tree takes.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::unless_absent;
use crate::walk::{Step, Walk};

/// How long [`size_of`] may count, since a sandbox can make files faster than they are counted.
const SIZE_TIMEOUT: Duration = Duration::from_secs(10);

/// The bytes that `top` takes, as `du` counts. It opens no file, and follows no link.
pub fn size_of(top: &Path) -> io::Result<u64> {
    let (started, mut walk) = (Instant::now(), Walk::at(top));
    let (mut blocks, mut linked) = (None, HashSet::new());
    while let Some(step) = walk.step()? {
        let Step::Entry(entry) = step else { continue };
        let Some(stat) = walk.dir().stat(&entry.name)? else { continue };
        if entry.is_dir() || stat.st_nlink == 1 || linked.insert(stat.st_ino) {
            *blocks.get_or_insert(0) += stat.st_blocks.unsigned_abs();
        }
        if entry.is_dir() {
            unless_absent(walk.enter(&entry))?;
        }
        if started.elapsed() > SIZE_TIMEOUT {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
    Ok(blocks.ok_or(io::ErrorKind::NotFound)? * 512)
}
