//! The guest's own directory, and the versioned files that it keeps there.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sandbox_fs::{Durability, ReadOnlyDirs, write_atomic};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::best_effort::best_effort;

pub const PROGRAM: &str = "/.sandbox/guest";
pub const BOOT: &str = "/.sandbox/boot.json";
pub const SOCKET: &str = "/.sandbox/run/socket";
/// Homes for users who have none of their own.
pub const HOMES: &str = "/.sandbox/homes";
/// Links to the host's programs. It comes last in `PATH`, so that the sandbox's own come first.
pub const PROGRAM_LINKS: &str = "/.sandbox/homes/bin";
/// What a pod's set-up had to leave out, one thing a line.
pub const LEFT_OUT: &str = "/.sandbox/left-out";
pub const STATE: &str = "/.sandbox/state";
const FORMAT: u32 = 1;

/// The most that is read of a file. It is more than the guest ever writes.
const MAX_FILE: u64 = 64 << 20;

/// Where this incarnation's shell state and jobs are kept.
pub fn dir(incarnation: &str) -> PathBuf {
    Path::new(STATE).join(incarnation)
}

/// Makes that directory, closed to other users, in place of anything there that is not ours.
pub fn prepare(dir: &Path) -> io::Result<()> {
    let me = rustix::process::geteuid().as_raw();
    if !fs::symlink_metadata(dir).is_ok_and(|found| found.is_dir() && found.uid() == me) {
        sandbox_fs::remove_all(dir, ReadOnlyDirs::Unlock)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Makes [`HOMES`]. It is there already wherever the guest could not make it.
pub fn make_homes_dir() {
    let _ = DirBuilder::new().mode(0o755).create(HOMES);
}

/// Deletes what earlier sandboxes of the task left, where the directory outlives them. A pod has its `/tmp` there too.
pub fn remove_other_incarnations(dir: &Path) {
    for entry in fs::read_dir(STATE).into_iter().flatten().flatten() {
        if ![dir, &dir.with_extension("tmp")].contains(&entry.path().as_path()) {
            best_effort(sandbox_fs::remove_all(&entry.path(), ReadOnlyDirs::Unlock));
        }
    }
}

/// Opens a file that a command may have replaced. A pipe or a device would hold up the whole guest.
pub fn open_file(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    Err(io::Error::new(io::ErrorKind::InvalidData, "not a regular file"))
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = open_file(File::options().read(true), path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(MAX_FILE) as usize);
    file.take(MAX_FILE).read_to_end(&mut bytes).map(|_| bytes)
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

#[derive(Debug, PartialEq)]
pub enum Loaded<T> {
    Found(T),
    Missing,
    Damaged,
    Newer,
}

/// Reads a versioned file. An I/O error may be transient, so it is never taken for damage.
pub fn load<T: DeserializeOwned>(path: &Path) -> io::Result<Loaded<T>> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let bytes = match read(path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Loaded::Missing),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(Loaded::Damaged),
        Err(error) => return Err(error),
    };
    if serde_json::from_slice::<Header>(&bytes).is_ok_and(|header| header.format > FORMAT) {
        return Ok(Loaded::Newer);
    }
    let file = serde_json::from_slice::<Versioned<T>>(&bytes);
    Ok(file.map_or(Loaded::Damaged, |file| Loaded::Found(file.content)))
}

pub fn save(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(&Versioned { format: FORMAT, content })?;
    write_atomic(path, &json, Durability::Unsynced)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_told_apart_as_found_missing_damaged_or_newer() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("state.json");
        assert_eq!(load::<u8>(&path).unwrap(), Loaded::Missing);
        save(&path, &7).unwrap();
        assert_eq!(load::<u8>(&path).unwrap(), Loaded::Found(7));
        fs::write(&path, "{\"format\":1,\"cont").unwrap();
        assert_eq!(load::<u8>(&path).unwrap(), Loaded::Damaged);
        fs::write(&path, r#"{"format":2,"other":[]}"#).unwrap();
        assert_eq!(load::<u8>(&path).unwrap(), Loaded::Newer);
        assert_eq!(load::<u8>(dir.path()).unwrap(), Loaded::Damaged);
        assert!(load::<u8>(&path.join("below a file")).is_err());
    }
}
