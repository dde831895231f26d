//! Finding the files that processes have mapped into memory, and so can write without changing their times.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use rustix::process::getppid;

use crate::users::impersonate::read_process;

/// Whether `dir` is on tmpfs, where not even the first write through a mapping changes a time.
pub fn is_in_memory(dir: &Path) -> bool {
    rustix::fs::statfs(dir).is_ok_and(|disk| disk.f_type as i128 == libc::TMPFS_MAGIC as i128)
}

/// The inodes of all shared mappings. `None` if some process cannot be looked into.
///
/// It runs in a helper of the guest's, which has one thread.
pub fn shared_inodes() -> Option<HashSet<u64>> {
    let guest = getppid()?.as_raw_nonzero().get();
    let mut inodes = HashSet::new();
    for process in fs::read_dir("/proc").ok()?.flatten() {
        let pid = process.file_name().to_str().and_then(|name| name.parse::<i32>().ok());
        // The guest maps no file, and lets nobody look into it.
        if pid.is_none_or(|pid| pid == guest) {
            continue;
        }
        let maps = match maps_of(&process.path()) {
            Ok(maps) => maps,
            Err(_) if !process.path().exists() => continue,
            Err(_) => return None,
        };
        for line in String::from_utf8_lossy(&maps).lines() {
            let mut fields = line.split_ascii_whitespace();
            if fields.nth(1).is_some_and(|rights| rights.ends_with('s')) {
                inodes.extend(fields.nth(2).and_then(|inode| inode.parse::<u64>().ok()));
            }
        }
    }
    Some(inodes)
}

/// Asks each thread in turn, since one that has ended shows nothing.
fn maps_of(process: &Path) -> io::Result<Vec<u8>> {
    for thread in fs::read_dir(process.join("task"))? {
        let thread = thread?.path();
        let read = || fs::read(thread.join("maps"));
        let maps = read_process(&thread, read)?;
        if !maps.is_empty() {
            return Ok(maps);
        }
    }
    Ok(Vec::new())
}
