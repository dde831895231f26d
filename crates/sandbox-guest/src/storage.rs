//! The guest's own folder, and the versioned files that it keeps there.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const PROGRAM: &str = "/.sandbox/guest";
pub const BOOT: &str = "/.sandbox/boot.json";
pub const SOCKET: &str = "/.sandbox/run/socket";
/// Homes for users who have none of their own.
pub const HOMES: &str = "/.sandbox/homes";
const STATE: &str = "/.sandbox/state";
const FORMAT: u32 = 1;

/// Makes the folder, closed to other users, that holds this incarnation's shell state and jobs.
pub fn open(incarnation: &str) -> io::Result<PathBuf> {
    let folder = Path::new(STATE).join(incarnation);
    let me = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(STATE)?.flatten() {
        let ours = entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == me);
        if entry.path() != folder || !ours {
            let _ = fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()));
        }
    }
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    Ok(folder)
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

pub fn load<T: DeserializeOwned>(path: &Path) -> Loaded<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let bytes = match fs::read(path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Loaded::Missing,
        Err(_) => return Loaded::Damaged,
    };
    if serde_json::from_slice::<Header>(&bytes).is_ok_and(|header| header.format > FORMAT) {
        return Loaded::Newer;
    }
    serde_json::from_slice::<Versioned<T>>(&bytes)
        .map_or(Loaded::Damaged, |file| Loaded::Found(file.content))
}

pub fn save(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let temporary = path.with_extension("part");
    fs::write(&temporary, serde_json::to_vec(&Versioned { format: FORMAT, content })?)?;
    fs::rename(temporary, path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_told_apart_as_found_missing_damaged_or_newer() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.json");
        assert_eq!(load::<u8>(&path), Loaded::Missing);
        save(&path, &7).unwrap();
        assert_eq!(load::<u8>(&path), Loaded::Found(7));
        fs::write(&path, "{\"format\":1,\"cont").unwrap();
        assert_eq!(load::<u8>(&path), Loaded::Damaged);
        fs::write(&path, r#"{"format":2,"other":[]}"#).unwrap();
        assert_eq!(load::<u8>(&path), Loaded::Newer);
    }
}
