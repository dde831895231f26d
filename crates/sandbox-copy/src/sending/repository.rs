//! Giving the copy a `.git` that needs nothing outside it, whatever the original's layout.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::FileType;
use sandbox_domain::working_copy::git_directory;
use sandbox_domain::{Error, Result};
use sandbox_fs::tree::MAX_DEPTH;

use super::outlet::Outlet;
use crate::dir::{Directory, type_of};
use crate::git::Repository;
use crate::source::{Source, failed};

/// `at` is the path of the copy's `.git`.
pub fn send(
    source: &Source<'_>,
    repository: &Repository,
    at: &Path,
    outlet: &mut Outlet<impl Write>,
) -> Result<()> {
    let Repository { own, shared, top } = repository;
    if own != shared && shared.join("reftable").exists() {
        let message =
            format!("{} is a linked worktree whose refs are in a reftable", top.display());
        return Err(Error::unsupported(message, "copy from the main worktree, or from a clone"));
    }
    let config = git_directory::config_for_copy(&repository.config(source)?);
    outlet.text(&at.join("config"), &config).map_err(|error| failed(top, error))?;
    let mut parts = Parts { at, outlet };
    for objects in repository.alternates(source)? {
        let sent = Directory::open(&objects).and_then(|dir| parts.dir(&dir, "objects".as_ref()));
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
            let Some((holder, real_name)) = real.parent().zip(real.file_name()) else { continue };
            let sent = Directory::open(holder)
                .and_then(|holder| parts.entry(&holder, real_name, name.as_ref()));
            sent.map_err(|error| failed(&real, error))?;
        }
    }
    Ok(())
}

struct Parts<'a, W> {
    at: &'a Path,
    outlet: &'a mut Outlet<W>,
}

impl<W: Write> Parts<'_, W> {
    fn dir(&mut self, dir: &Directory, path: &Path) -> io::Result<()> {
        if path.iter().count() > MAX_DEPTH {
            return Err(io::Error::other("its directories are nested too deeply"));
        }
        self.outlet.dir(&self.at.join(path), 0o755)?;
        for name in dir.names()? {
            match self.entry(dir, &name, &path.join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                sent => sent?,
            }
        }
        Ok(())
    }

    fn entry(&mut self, dir: &Directory, name: &OsStr, path: &Path) -> io::Result<()> {
        let Some(stat) = dir.stat(name)? else { return Ok(()) };
        match type_of(&stat) {
            _ if git_directory::is_left_behind(&path.to_string_lossy()) => Ok(()),
            FileType::Directory => self.dir(&dir.dir(name)?, path),
            FileType::RegularFile => {
                let file = dir.file(name)?;
                self.outlet.file(&self.at.join(path), &stat, file.metadata()?.len(), file)
            }
            _ => Ok(()),
        }
    }
}
