//! Giving the copy a `.git` that needs nothing outside it, whatever the original's layout.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sandbox_domain::ports::CopySource;
use sandbox_domain::working_copy::git_directory;
use sandbox_domain::{Error, Result};
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_fs::{Directory, Step, Walk, unless_absent};

use super::tree_writer::TreeWriter;
use crate::git::Repository;
use crate::host_path::failed;

/// Sends the repository's settings, objects and refs. `at` is the path of the copy's `.git`.
pub fn send(
    source: &CopySource<'_>,
    repository: &Repository,
    at: &Path,
    writer: &mut TreeWriter<impl Write>,
) -> Result<()> {
    let Repository { own, shared, top } = repository;
    if own != shared && shared.join("reftable").exists() {
        let message =
            format!("{} is a linked worktree whose refs are in a reftable", top.display());
        return Err(Error::unsupported(message, "copy from the main worktree, or from a clone"));
    }
    let config = git_directory::config_for_copy(&repository.config(source)?);
    writer.text(&at.join("config"), &config).map_err(|error| failed(top, error))?;
    for objects in repository.alternates(source)? {
        // A walk passes over what is missing, and these objects must be there.
        let sent = Directory::open(&objects)
            .and_then(|_| send_part(&objects, at, "objects".as_ref(), writer));
        sent.map_err(|error| failed(&objects, error))?;
    }
    let is_shared_part: fn(&str) -> bool = git_directory::is_shared_part;
    for (dir, is_wanted) in [(shared, is_shared_part), (own, git_directory::is_own_part)] {
        let mut names = Directory::open(dir)
            .and_then(|open| open.names())
            .map_err(|error| failed(dir, error))?;
        // Refs go before objects, so that a commit made meanwhile leaves no ref without its objects.
        names.reverse();
        for name in names.iter().filter(|name| name.to_str().is_some_and(is_wanted)) {
            let real = source.ways.resolve(&dir.join(name))?;
            send_part(&real, at, name, writer).map_err(|error| failed(&real, error))?;
        }
    }
    Ok(())
}

/// Sends the file or directory `real`, which has no link in its path, as `name` in the `.git` at `at`.
fn send_part(
    real: &Path,
    at: &Path,
    name: &OsStr,
    writer: &mut TreeWriter<impl Write>,
) -> io::Result<()> {
    let Some((holder, real_name)) = real.parent().zip(real.file_name()) else { return Ok(()) };
    let mut walk = Walk::of_entry(Directory::locate(holder)?, real_name).sorted();
    while let Some(step) = walk.step()? {
        let Step::Entry(entry) = step else { continue };
        let path: PathBuf = [name].into_iter().chain(walk.path().iter().skip(1)).collect();
        if git_directory::is_left_behind(&path.to_string_lossy()) {
            continue;
        }
        // Git may delete any of it meanwhile.
        if entry.is_dir() {
            if walk.depth() >= MAX_DEPTH {
                return Err(io::Error::other("its directories are nested too deeply"));
            }
            writer.dir(&at.join(path), 0o755)?;
            unless_absent(walk.enter(&entry))?;
        } else if entry.kind.is_file()
            && let Some(file) = unless_absent(walk.dir().file(&entry.name))?
        {
            let stat = rustix::fs::fstat(&file)?;
            writer.file(&at.join(path), &stat, stat.st_size as u64, file)?;
        }
    }
    Ok(())
}
