//! Making changes outlast a power cut. A file's content and its name are synced apart.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::io::Errno;

/// Syncs the names in a directory: all that was made, renamed or deleted there.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    sync_open_directory(File::open(path)?)
}

/// As [`sync_directory`], for one that is open for reading.
pub fn sync_open_directory(directory: impl AsFd) -> io::Result<()> {
    match rustix::fs::fsync(directory) {
        // Some network and shared file systems have no such call, and nothing else would do.
        Err(Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) => Ok(()),
        synced => Ok(synced?),
    }
}

/// Syncs the names that lead to `path`, any of which may be new.
pub fn sync_parents(path: &Path) -> io::Result<()> {
    let (device, uid) = (path.metadata()?.dev(), rustix::process::geteuid().as_raw());
    for parent in path.ancestors().skip(1) {
        // One that is closed to us, or on another disk, has no name that we made.
        let Ok(open) = File::open(parent) else { break };
        let found = open.metadata()?;
        if found.dev() != device {
            break;
        }
        sync_open_directory(open)?;
        if found.uid() != uid {
            break;
        }
    }
    Ok(())
}

/// Syncs everything on the file system that has this file. For many new files, that is quicker than a call for each.
#[cfg(target_os = "linux")]
pub fn sync_file_system(file: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

/// As on Linux, but of every file system.
#[cfg(not(target_os = "linux"))]
pub fn sync_file_system(_: &File) -> io::Result<()> {
    rustix::fs::sync();
    Ok(())
}
