//! `guest file ACTION PATH`: one file operation.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, Gid, Uid};
use rustix::thread::{capabilities, set_capabilities};
use sandbox_fs::copy_and_digest;
use sandbox_fs::tree::{self, Unpacking};
use sandbox_fs::{AtomicFile, Directory, FileLock, LockMode, ReadOnlyDirs};
use sandbox_protocol::{Failure, FailureKind, FileAction};

use super::describe::Describer;
use super::helper::{self, Input};
use crate::users::impersonate::{IdKind, Impersonation, impersonate};

/// The wait for a directory's lock. It is longer than the digest of the largest editable file takes.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The variable that gives a privileged operation the `UID:GID` that is to own what it makes.
pub const OWNER: &str = "OWNER";

pub fn run() -> io::Result<()> {
    helper::run(|action, mut paths, input, output| {
        let _owner = take_owners_ids().map_err(|error| Failure::io("the owner's ids", error))?;
        act(action, &paths.pop().unwrap_or_default(), input, output)
    })
}

/// Takes the ids in [`OWNER`], if there are any, and keeps root's rights.
fn take_owners_ids() -> io::Result<Option<Impersonation>> {
    let ids = |text: String| {
        let (uid, gid) = text.split_once(':')?;
        Some((Uid::from_raw(uid.parse().ok()?), Gid::from_raw(gid.parse().ok()?)))
    };
    let Some((uid, gid)) = std::env::var(OWNER).ok().and_then(ids) else { return Ok(None) };
    let rights = capabilities(None)?;
    let owner = impersonate(IdKind::Effective, uid, gid)?;
    set_capabilities(None, rights)?;
    Ok(Some(owner))
}

fn act(
    action: FileAction,
    path: &Path,
    input: &mut Input,
    output: &mut impl Write,
) -> Result<(), Failure> {
    let named = |result: io::Result<()>| result.map_err(|error| Failure::io(path.display(), error));
    match action {
        FileAction::Read { offset, length } => named(read(path, offset, length, output)),
        FileAction::Write => named(write(path, None, input)),
        FileAction::Replace { digest } => match write(path, Some(&digest), input) {
            Err(error) if error.kind() == io::ErrorKind::StaleNetworkFileHandle => {
                let message = format!("{} was changed by another writer meanwhile", path.display());
                Err(Failure::new(FailureKind::Conflict, message))
            }
            result => named(result),
        },
        FileAction::Stat => named(Describer::new().describe(path, output).map(drop)),
        FileAction::List => named(Describer::new().list(path, 1, output)),
        FileAction::Walk { depth } => named(Describer::new().list(path, depth, output)),
        FileAction::Remove { recursive } => named(remove(path, recursive)),
        FileAction::Mkdir => named(fs::create_dir_all(path)),
        FileAction::Rename { to } => fs::rename(path, &to)
            .map_err(|error| Failure::io(format_args!("{} to {to}", path.display()), error)),
        FileAction::Pack { .. } => tree::pack(path, output).map(drop),
        FileAction::Unpack => {
            tree::unpack(input, &through_link(path), &Unpacking::default()).map(drop)
        }
        FileAction::Unknown => Err(Failure::new(
            FailureKind::Unsupported,
            "this sandbox runs an older guest, which cannot do that",
        )),
    }
}

/// Refuses pipes and devices, which could block or never end.
fn require_file(metadata: &fs::Metadata) -> io::Result<()> {
    match metadata {
        _ if metadata.is_file() => Ok(()),
        _ if metadata.is_dir() => Err(io::Error::from_raw_os_error(libc::EISDIR)),
        _ => Err(io::Error::other("not a regular file")),
    }
}

fn read(path: &Path, offset: u64, length: Option<u64>, output: &mut impl Write) -> io::Result<()> {
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    require_file(&file.metadata()?)?;
    if offset > 0 {
        file.seek(SeekFrom::Start(offset))?;
    }
    io::copy(&mut file.take(length.unwrap_or(u64::MAX)), output).map(drop)
}

/// Where a write to `path` belongs, even if that is a link to a file that is not there yet.
fn through_link(path: &Path) -> PathBuf {
    match fs::read_link(path) {
        Ok(target) => fs::canonicalize(path).unwrap_or_else(|_| path.with_file_name(target)),
        Err(_) => path.to_owned(),
    }
}

/// Replaces a file in one step. It writes through a link, as `>` does, and keeps the old file's mode.
/// If the old file does not have the `expected` digest, it stays, and the error is `ESTALE`.
fn write(path: &Path, expected: Option<&str>, input: &mut impl Read) -> io::Result<()> {
    let path = through_link(path);
    let mut mode = 0o644;
    if let Ok(old) = fs::metadata(&path) {
        require_file(&old)?;
        rustix::fs::access(&path, Access::WRITE_OK)?;
        mode = old.mode() & 0o7777;
    }
    let (Some(parent), Some(name), false) =
        (path.parent(), path.file_name(), path.as_os_str().as_encoded_bytes().ends_with(b"/"))
    else {
        return Err(io::Error::from_raw_os_error(libc::EISDIR));
    };
    fs::create_dir_all(parent)?;
    let dir = Directory::locate_trusted(parent)?;
    let mut new = AtomicFile::create(&dir)?;
    io::copy(input, &mut new.file)?;
    // This keeps other helpers, also those of sandboxes that share the directory, from replacing a file in it.
    // The write goes on without the lock if the directory cannot be locked, or a command holds it for long.
    let _lock = FileLock::acquire(parent, LockMode::Exclusive, LOCK_TIMEOUT).ok();
    if let Some(expected) = expected {
        let old = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path)?;
        require_file(&old.metadata()?)?;
        if copy_and_digest(old, &mut io::sink())?.1 != expected {
            return Err(io::Error::from_raw_os_error(libc::ESTALE));
        }
    }
    new.overwrite(name, mode)
}

fn remove(path: &Path, recursive: bool) -> io::Result<()> {
    match (fs::symlink_metadata(path)?.is_dir(), recursive) {
        (false, _) => fs::remove_file(path),
        (true, false) => fs::remove_dir(path),
        (true, true) => sandbox_fs::remove_all(path, ReadOnlyDirs::Refuse),
    }
}
