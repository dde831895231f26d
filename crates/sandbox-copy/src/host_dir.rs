//! Looking at and changing the user's directory, one path at a time. No link is followed.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, Stat};
use rustix::io::Errno;
use sandbox_domain::Result;
use sandbox_domain::working_copy::apply::{STAGING_NAME, UsersDirectory, UsersFile};
use sandbox_domain::working_copy::{FileVersion, InnerPath, VersionKind};
use sandbox_fs::copy_and_digest;
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_fs::{AtomicFile, Directory, Durability, Step, Walk, mode_of, type_of};

use crate::content::Content;
use crate::host_path::{as_path, failed};
use crate::small_file::is_absence;

pub struct HostDir<'a> {
    top: &'a Path,
    /// The names in each directory as they are spelled, since a disk may answer to other spellings too.
    spellings: RefCell<HashMap<PathBuf, HashSet<OsString>>>,
}

fn inner(path: &Path) -> io::Result<InnerPath> {
    InnerPath::new(path.as_os_str().as_bytes()).ok_or(Errno::NAMETOOLONG.into())
}

fn parts(path: &InnerPath) -> (&Path, &OsStr) {
    let path = as_path(path);
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

impl<'a> HostDir<'a> {
    pub fn at(top: &'a Path) -> Self {
        Self { top, spellings: RefCell::default() }
    }

    fn inspect(&self, path: &InnerPath) -> io::Result<UsersFile> {
        let (mut dir, mut here) = (Directory::open(self.top)?, PathBuf::new());
        for name in as_path(path) {
            let Some(stat) = dir.stat(name)? else { return Ok(UsersFile::Nothing) };
            if let Some(other) = self.other_spelling(&dir, &here, name, &stat)? {
                return Ok(UsersFile::SpelledOtherwise(inner(&here.join(other))?));
            }
            here.push(name);
            if here == as_path(path) {
                return describe(&dir, name, &stat, &here);
            }
            if type_of(&stat) != FileType::Directory {
                break;
            }
            dir = dir.dir(name)?;
        }
        Ok(UsersFile::Behind(inner(&here)?))
    }

    /// The name under which `dir` really has `name`, if the disk ignores case and that is another.
    fn other_spelling(
        &self,
        dir: &Directory,
        at: &Path,
        name: &OsStr,
        stat: &Stat,
    ) -> io::Result<Option<OsString>> {
        if self.spellings.borrow().get(at).is_some_and(|names| names.contains(name)) {
            return Ok(None);
        }
        let names = dir.names()?;
        self.spellings.borrow_mut().insert(at.into(), names.iter().cloned().collect());
        if names.iter().any(|listed| listed == name) {
            return Ok(None);
        }
        let is_same = |other: &OsString| {
            dir.stat(other).is_ok_and(|its| its.is_some_and(|its| its.st_ino == stat.st_ino))
        };
        Ok(Some(names.into_iter().find(is_same).unwrap_or_else(|| name.into())))
    }

    fn note(&self, dir: &Path, name: &OsStr, is_there: bool) {
        if let Some(names) = self.spellings.borrow_mut().get_mut(dir) {
            if is_there {
                names.insert(name.into())
            } else {
                names.remove(name)
            };
        }
    }

    /// Deletes a file. The directories that it leaves empty go too, as with git.
    pub fn delete(&self, path: &InnerPath) -> io::Result<()> {
        let (dir, name) = parts(path);
        rustix::fs::unlinkat(Directory::open(&self.top.join(dir))?, name, AtFlags::empty())?;
        self.note(dir, name, false);
        for emptied in path.dirs().rev() {
            let (dir, name) = parts(&emptied);
            if rustix::fs::unlinkat(Directory::open(&self.top.join(dir))?, name, AtFlags::REMOVEDIR)
                .is_err()
            {
                break;
            }
            self.note(dir, name, false);
        }
        Ok(())
    }

    /// Writes a file or link in one step, so that the path has its old content or its new one, also after a power cut.
    pub fn write(
        &self,
        path: &InnerPath,
        kind: VersionKind,
        mut content: Content<'_>,
    ) -> io::Result<()> {
        let (at, name) = parts(path);
        let dir = self.make_dirs(at)?;
        let old = dir.stat(name)?;
        let make_room = || match old {
            Some(old) if type_of(&old).is_dir() => remove_empty(&dir, name),
            _ => Ok(()),
        };
        if kind == VersionKind::Link {
            write_link(&dir, name, &content.to_vec()?, make_room).inspect_err(|_| unstage(&dir))?;
        } else {
            let mode = if kind == VersionKind::Executable { 0o777 } else { 0o666 };
            let mut new = AtomicFile::create_as(&dir, STAGING_NAME.as_ref(), mode)?;
            if let Some(old) = old.filter(|old| type_of(old).is_file()) {
                // Only root may give a file away, and only root's would otherwise lock the owner out.
                let _ = fchown(&new.file, Some(old.st_uid), Some(old.st_gid));
                new.set_mode(kind.mode_after(mode_of(&old)))?;
            }
            io::copy(&mut content, &mut new.file)?;
            make_room()?;
            new.commit(name, Durability::ContentSynced)?;
        }
        self.note(at, name, true);
        Ok(())
    }

    /// Syncs the directories on the way to these paths, so that their writes and deletions last.
    pub fn sync<'p>(&self, paths: impl Iterator<Item = &'p InnerPath>) -> Result<()> {
        let dirs: BTreeSet<&Path> =
            paths.flat_map(|path| as_path(path).ancestors().skip(1)).collect();
        for dir in dirs {
            let place = self.top.join(dir);
            match Directory::open(&place) {
                // It was deleted, which the directory above it records.
                Err(error) if is_absence(&error) => {}
                opened => opened
                    .and_then(sandbox_fs::sync_open_directory)
                    .map_err(|error| failed(&place, error))?,
            }
        }
        Ok(())
    }

    /// Removes what a write to `path` that was cut off has left.
    pub fn remove_staged(&self, path: &InnerPath) {
        if let Ok(dir) = Directory::open(&self.top.join(parts(path).0)) {
            unstage(&dir);
        }
    }

    fn make_dirs(&self, path: &Path) -> io::Result<Directory> {
        let (mut dir, mut here) = (Directory::open(self.top)?, PathBuf::new());
        for name in path {
            match rustix::fs::mkdirat(&dir, name, Mode::from_raw_mode(0o777)) {
                Ok(()) => self.note(&here, name, true),
                Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            dir = dir.dir(name)?;
            here.push(name);
        }
        Ok(dir)
    }
}

impl UsersDirectory for HostDir<'_> {
    fn present(&self, path: &InnerPath) -> Result<UsersFile> {
        self.inspect(path).map_err(|error| failed(&self.top.join(as_path(path)), error))
    }

    fn link_at(&self, path: &InnerPath) -> Option<Vec<u8>> {
        let (dir, name) = parts(path);
        Directory::open(&self.top.join(dir)).ok()?.link(name).ok()
    }
}

fn describe(dir: &Directory, name: &OsStr, stat: &Stat, path: &Path) -> io::Result<UsersFile> {
    let (kind, (size, digest)) = match type_of(stat) {
        FileType::RegularFile => (
            VersionKind::of_file(mode_of(stat)),
            copy_and_digest(dir.file(name)?, &mut io::sink())?,
        ),
        FileType::Symlink => {
            (VersionKind::Link, copy_and_digest(&dir.link(name)?[..], &mut io::sink())?)
        }
        FileType::Directory => return files_in(dir.dir(name)?, path).map(UsersFile::Directory),
        _ => return Ok(UsersFile::Special),
    };
    Ok(UsersFile::Is(FileVersion { kind, size, digest }))
}

/// All that is in `dir` at any depth, but directories. A `.git` counts as one file.
fn files_in(dir: Directory, at: &Path) -> io::Result<Vec<InnerPath>> {
    let mut files = Vec::new();
    let mut walk = Walk::new(dir)?.sorted();
    while let Some(step) = walk.step()? {
        let Step::Entry(entry) = step else { continue };
        if entry.is_dir() && entry.name != ".git" && at.iter().count() + walk.depth() < MAX_DEPTH {
            walk.enter(&entry)?;
        } else {
            files.push(inner(&at.join(walk.path()))?);
        }
    }
    Ok(files)
}

/// Unlike `sandbox_fs::replace_link`, it syncs before it renames, and uses the one temporary name that recovery removes.
fn write_link(
    dir: &Directory,
    name: &OsStr,
    target: &[u8],
    make_room: impl Fn() -> io::Result<()>,
) -> io::Result<()> {
    unstage(dir);
    rustix::fs::symlinkat(OsStr::from_bytes(target), dir, STAGING_NAME)?;
    // A link cannot be opened, and is synced with its directory.
    sandbox_fs::sync_open_directory(dir)?;
    make_room()?;
    Ok(rustix::fs::renameat(dir, STAGING_NAME, dir, name)?)
}

fn unstage(dir: &Directory) {
    // There is usually none, and one that stays makes the next write fail.
    let _ = rustix::fs::unlinkat(dir, STAGING_NAME, AtFlags::empty());
}

/// Removes a directory that holds only directories. It fails at anything else.
fn remove_empty(parent: &Directory, name: &OsStr) -> io::Result<()> {
    let mut walk = Walk::of_entry(parent.dir(".".as_ref())?, name);
    while let Some(step) = walk.step()? {
        match step {
            Step::Entry(entry) => walk.enter(&entry)?,
            Step::Leave(entry) => rustix::fs::unlinkat(walk.dir(), entry.name, AtFlags::REMOVEDIR)?,
        }
    }
    Ok(())
}
