//! Hashes of metadata, which tell that something has changed without reading it.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::Stat;

/// One tick of the kernel's clock. A second change within it leaves the same time.
const TICK_NANOS: i128 = 20_000_000;
const COARSEST_TICK_NANOS: i128 = 2_000_000_000;
/// The files that hold a git directory's state, beside its loose refs. Git replaces all but `info/exclude` by a rename.
const GIT_STATE: [&str; 13] = [
    "HEAD",
    "index",
    "packed-refs",
    "config",
    "shallow",
    "info/exclude",
    "logs/refs/stash",
    "reftable/tables.list",
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "rebase-merge",
    "rebase-apply",
    "objects/info/alternates",
];
/// A sandbox chooses how many refs there are, and the guest has one thread.
const MAX_LOOSE_REFS: usize = 200_000;

/// Hashes a value. The result may differ among builds, which only makes a cache miss.
pub fn of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// It has the file's ctime, which no command can set.
pub fn of_file(stat: &Stat) -> u64 {
    let changed = (stat.st_ctime, stat.st_ctime_nsec as u32);
    of_metadata(stat.st_ino, stat.st_size as u64, stat.st_mode as _, stat.st_mtime, changed)
}

/// As [`of_file`], from what was stored of it. `mode` has the bits for its type too.
pub fn of_metadata(inode: u64, size: u64, mode: u32, modified: i64, changed: (i64, u32)) -> u64 {
    of((inode, size, mode, modified, changed.0, u64::from(changed.1)))
}

/// The time, in nanoseconds since 1970.
pub fn now() -> i128 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i128)
}

/// Whether a change to the file after `now` is sure to give it another ctime.
pub fn is_settled(stat: &Stat, now: i128) -> bool {
    let tick = if stat.st_ctime_nsec == 0 { COARSEST_TICK_NANOS } else { TICK_NANOS };
    i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec) + tick <= now
}

/// It changes whenever git changes a ref, the index or the config, or begins or ends a merge or a rebase.
///
/// Git writes each under a new inode, so two changes within one tick of the clock show too.
pub fn of_git_dir(dir: &Path) -> u64 {
    let identity = |path: &Path| {
        let file = fs::symlink_metadata(path).ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    };
    let mut sum = of(GIT_STATE.map(|name| identity(&dir.join(name))));
    let (mut waiting, mut left) = (vec![dir.join("refs")], MAX_LOOSE_REFS);
    while let Some(refs) = waiting.pop() {
        sum = sum.wrapping_add(of(identity(&refs)));
        for entry in fs::read_dir(refs).into_iter().flatten().flatten().take(left) {
            left -= 1;
            sum = sum.wrapping_add(of((entry.file_name(), entry.ino())));
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                waiting.push(entry.path());
            }
        }
    }
    sum
}
