//! Looking at and changing the user's directory, one path at a time. No link is followed.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use sandbox_domain::Result;
use sandbox_domain::working_copy::apply::{STAGING_NAME, UsersDirectory, UsersFile};
use sandbox_domain::working_copy::{FileVersion, InnerPath, VersionKind};
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_protocol::changes::copy_and_digest;

use crate::content::Content;
use crate::dir::{Directory, is_absence, mode_of, type_of};
use crate::source::{as_path, failed};

pub struct OnDisk<'a> {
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

impl<'a> OnDisk<'a> {
    pub fn new(top: &'a Path) -> Self {
        Self { top, spellings: RefCell::default() }
    }

    fn look(&self, path: &InnerPath) -> io::Result<UsersFile> {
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

    /// The directories that it leaves empty go too, as with git.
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

    /// In one step, so that the path has its old content or its new one, also after a power cut.
    pub fn write(
        &self,
        path: &InnerPath,
        kind: VersionKind,
        content: Content<'_>,
    ) -> io::Result<()> {
        let (at, name) = parts(path);
        let dir = self.make_dirs(at)?;
        let write = || {
            let old = dir.stat(name)?;
            stage(&dir, kind, content, old.filter(|old| type_of(old) == FileType::RegularFile))?;
            if old.is_some_and(|old| type_of(&old) == FileType::Directory) {
                remove_empty(&dir, name, 0)?;
            }
            Ok(rustix::fs::renameat(&dir, STAGING_NAME, &dir, name)?)
        };
        unstage(&dir);
        write().inspect(|()| self.note(at, name, true)).inspect_err(|_| unstage(&dir))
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
    pub fn tidy(&self, path: &InnerPath) {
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

impl UsersDirectory for OnDisk<'_> {
    fn present(&self, path: &InnerPath) -> Result<UsersFile> {
        self.look(path).map_err(|error| failed(&self.top.join(as_path(path)), error))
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
        FileType::Directory => {
            let mut content = Vec::new();
            gather(&dir.dir(name)?, path, &mut content)?;
            return Ok(UsersFile::Directory(content));
        }
        _ => return Ok(UsersFile::Special),
    };
    Ok(UsersFile::Is(FileVersion { kind, size, digest }))
}

fn gather(dir: &Directory, at: &Path, content: &mut Vec<InnerPath>) -> io::Result<()> {
    for name in dir.names()? {
        let is_dir = dir.stat(&name)?.is_some_and(|stat| type_of(&stat) == FileType::Directory);
        if is_dir && name != ".git" && at.iter().count() < MAX_DEPTH {
            gather(&dir.dir(&name)?, &at.join(name), content)?;
        } else {
            content.push(inner(&at.join(name))?);
        }
    }
    Ok(())
}

/// Writes and syncs the new content under a temporary name. A file that replaces `old` keeps its owner and its mode.
fn stage(
    dir: &Directory,
    kind: VersionKind,
    mut content: Content<'_>,
    old: Option<Stat>,
) -> io::Result<()> {
    if kind == VersionKind::Link {
        rustix::fs::symlinkat(OsStr::from_bytes(&content.to_vec()?), dir, STAGING_NAME)?;
        // A link cannot be opened, and is synced with its directory.
        return sandbox_fs::sync_open_directory(dir);
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(if kind == VersionKind::Executable { 0o777 } else { 0o666 });
    let mut file = File::from(rustix::fs::openat(dir, STAGING_NAME, flags, mode)?);
    if let Some(old) = old {
        // Only root may give a file away, and only root's would otherwise lock the owner out.
        let _ = fchown(&file, Some(old.st_uid), Some(old.st_gid));
        file.set_permissions(Permissions::from_mode(kind.mode_after(mode_of(&old))))?;
    }
    io::copy(&mut content, &mut file)?;
    file.sync_all()
}

fn unstage(dir: &Directory) {
    let _ = rustix::fs::unlinkat(dir, STAGING_NAME, AtFlags::empty());
}

/// It fails at anything that is not a directory.
fn remove_empty(parent: &Directory, name: &OsStr, depth: usize) -> io::Result<()> {
    let dir = parent.dir(name)?;
    for inner in dir.names()?.iter().filter(|_| depth < MAX_DEPTH) {
        remove_empty(&dir, inner, depth + 1)?;
    }
    Ok(rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}
