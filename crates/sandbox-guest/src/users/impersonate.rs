//! Taking another user's ids for a moment. The guest has one thread, so this holds for all of it.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{self, DumpableBehavior, Gid, Uid};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

#[derive(Clone, Copy)]
pub enum IdKind {
    /// The ids that own new files, and that decide access.
    Effective,
    /// The ids that `prlimit` compares. Root keeps its rights meanwhile.
    Real,
}

/// Gives the guest its own ids back when it is dropped.
pub struct Impersonation(IdKind, Uid, Gid);

/// Takes these ids until the result is dropped. Never hold it across an `await`.
pub fn impersonate(kind: IdKind, uid: Uid, gid: Gid) -> io::Result<Impersonation> {
    let own = match kind {
        IdKind::Effective => Impersonation(kind, process::geteuid(), process::getegid()),
        IdKind::Real => Impersonation(kind, process::getuid(), process::getgid()),
    };
    set_ids(kind, uid, gid).map(|()| own)
}

impl Drop for Impersonation {
    fn drop(&mut self) {
        // Neither can fail: the saved ids are still the guest's own.
        let _ = set_ids(self.0, self.1, self.2);
        // A change of user has reset this to the system's default.
        let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    }
}

fn set_ids(kind: IdKind, uid: Uid, gid: Gid) -> io::Result<()> {
    Ok(match kind {
        IdKind::Effective => {
            set_thread_res_gid(None, gid, None).and_then(|()| set_thread_res_uid(None, uid, None))
        }
        IdKind::Real => {
            set_thread_res_gid(gid, None, None).and_then(|()| set_thread_res_uid(uid, None, None))
        }
    }?)
}

/// Runs `read` on `process`, a directory in `/proc`, and again as its owner if that fails.
/// A sandbox's root may not trace other users, so only the owner can read a process's mappings and descriptors.
pub fn read_process<T>(process: &Path, read: impl Fn() -> io::Result<T>) -> io::Result<T> {
    read().or_else(|_| {
        let owner = process.metadata()?;
        let _guard =
            impersonate(IdKind::Effective, Uid::from_raw(owner.uid()), Gid::from_raw(owner.gid()))?;
        read()
    })
}
