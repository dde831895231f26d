//! What the last look at one side found, so that the next need not read its files. Losing it costs only time.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use sandbox_domain::working_copy::{FileVersion, InnerPath};
use sandbox_fs::{Durability, fingerprint};
use sandbox_protocol::copies::ScannedEntry;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::store::Store;

pub const OF_SANDBOX: &str = "sandbox.cache-2";
pub const OF_HOST: &str = "host.cache-2";
pub const OF_LAST_SCAN: &str = "scan.cache-1";
pub const OF_LAST_SYNC: &str = "sync.cache-1";

/// Reads a cache. One that cannot be read is empty.
pub fn load<T: DeserializeOwned + Default>(store: &Store, name: &str) -> T {
    let bytes = store.read(name).ok().flatten();
    bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default()
}

pub fn save(store: &mut Store, name: &'static str, cache: &impl Serialize) {
    // On a full disk, the next call reads the files again.
    let _ = postcard::to_stdvec(cache).map(|bytes| store.write(name, bytes, Durability::Unsynced));
}

/// Which files are known to have which content.
#[derive(Default, Serialize, Deserialize)]
pub struct KnownFiles {
    /// By a hash of the path, in order.
    files: Vec<Known>,
    #[serde(skip)]
    learned: Vec<Known>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Known {
    #[serde(with = "postcard::fixint::le")]
    path: u64,
    /// The fingerprint that the file had, mixed with the content that it had then.
    #[serde(with = "postcard::fixint::le")]
    proof: u64,
    inode: u64,
}

fn proof(entry: &ScannedEntry, version: &FileVersion) -> u64 {
    entry.fingerprint ^ u64::from_le_bytes(std::array::from_fn(|at| version.digest[at]))
}

impl KnownFiles {
    fn find(&self, path: &[u8]) -> Option<&Known> {
        let at = self.files.binary_search_by_key(&fingerprint::of(path), |known| known.path);
        self.files.get(at.ok()?)
    }

    /// Whether the file certainly has this content.
    pub fn has(&self, path: &[u8], entry: &ScannedEntry, version: &FileVersion) -> bool {
        entry.is_settled
            && self.find(path).is_some_and(|known| known.proof == proof(entry, version))
    }

    /// The inode that the path last had.
    pub fn inode_of(&self, path: &InnerPath) -> Option<u64> {
        self.find(path.as_bytes()).map(|known| known.inode)
    }

    /// Notes the content that a file was found to have after it was scanned.
    pub fn learn(&mut self, path: &[u8], entry: &ScannedEntry, version: &FileVersion) {
        let proof = if entry.is_settled { proof(entry, version) } else { 0 };
        let path = fingerprint::of(path);
        self.learned.push(Known { path, proof, inode: entry.inode });
    }

    /// Saves it if it has learned anything.
    pub fn save(mut self, store: &mut Store, name: &'static str) {
        if self.learned.is_empty() {
            return;
        }
        // What was learned last comes first, and so stays.
        self.files.splice(..0, std::mem::take(&mut self.learned).into_iter().rev());
        self.files.sort_by_key(|known| known.path);
        self.files.dedup_by_key(|known| known.path);
        save(store, name, &self);
    }
}

/// What the last scan of the sandbox found that the next need not send.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct LastScan {
    /// The outermost directories that are ignored.
    pub skipped: Vec<InnerPath>,
    /// The digest of each directory whose files were all the baseline's, with a hash of the baseline's records of those.
    pub unchanged: BTreeMap<u64, u64>,
}

/// How the user's directory looked when the copy last had all of it.
#[derive(Default, Serialize, Deserialize)]
pub struct LastSync {
    /// A hash of the directory, of its git directories and of the baseline. `None` if it could hide a change.
    pub summary: Option<u64>,
    /// What is no part of that hash.
    pub skipped: Vec<InnerPath>,
    pub git_dirs: Vec<Vec<u8>>,
    /// A hash of the notices that were given, so that they are not given again.
    pub reported: u64,
}

impl LastSync {
    pub fn git_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.git_dirs.iter().map(|dir| OsStr::from_bytes(dir).into())
    }
}
