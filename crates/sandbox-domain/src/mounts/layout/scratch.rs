//! Scratch directories: those that are in memory, and are emptied at each stop.

use crate::mounts::directories::{HOME, SHARED_MEMORY, TMP, WORKSPACE};
use crate::mounts::mount::{Mount, MountSource};
use crate::settings::Effective;
use crate::settings::units::{GIB, MIB};

/// What an engine gives `/dev/shm` when it is not asked for a size.
const USUAL_SHARED_MEMORY: u64 = 64 * MIB;

/// Each scratch directory: its target, its size before shrinking, whether programs may run from it, and why it is there.
pub fn dirs(settings: &Effective) -> Vec<(&'static str, u64, bool, &'static str)> {
    let shared = Some(settings.shm_size.0).filter(|size| *size > 0).unwrap_or(USUAL_SHARED_MEMORY);
    let mut dirs = vec![
        (TMP, settings.tmp_size.0, true, "temporary files, in memory by `tmp_size`"),
        ("/var/tmp", 256 * MIB, false, "temporary files"),
        ("/run", 64 * MIB, false, "sockets and pid files"),
        (
            SHARED_MEMORY,
            shared,
            false,
            "shared memory, of which browsers and data loaders need much",
        ),
        (WORKSPACE, 10 * GIB, true, "the workspace, in memory since the sandbox is not persistent"),
        (HOME, GIB, true, "the home, in memory since the sandbox is not persistent"),
        ("/home", GIB, true, "other homes, in memory since the sandbox is not persistent"),
    ];
    dirs.retain(|(_, size, ..)| *size > 0);
    dirs
}

/// Lowers the largest sizes to one common ceiling, until all of them fit in `budget`.
pub fn shrink(mounts: &mut [Mount], mut budget: u64) {
    const PAGE: u64 = 4096;
    let mut sizes = Vec::new();
    for mount in mounts {
        if let MountSource::Scratch { size, .. } = &mut mount.source {
            sizes.push(size);
        }
    }
    sizes.sort();
    let count = sizes.len();
    for (index, size) in sizes.into_iter().enumerate() {
        let share = budget / (count - index) as u64;
        let grain = if share >= MIB { MIB } else { PAGE };
        // A size of 0 would mean no limit.
        size.0 = size.0.min(share / grain * grain).max(PAGE);
        budget = budget.saturating_sub(size.0);
    }
}

/// Whether a sandbox with these settings may have `target` in memory.
pub fn is_scratch_dir(target: &str, settings: &Effective) -> bool {
    dirs(settings).iter().any(|dir| dir.0 == target)
}
