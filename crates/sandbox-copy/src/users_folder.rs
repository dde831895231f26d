//! Looking at and changing the user's folder, one path at a time. No link is followed.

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
use sandbox_domain::working_copy::apply::{STAGING_NAME, UsersFile, UsersFolder};
use sandbox_domain::working_copy::{FileVersion, InnerPath, VersionKind};
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_protocol::changes::copy_and_digest;

use crate::content::Content;
use crate::folder::{Folder, is_absence, mode_of, type_of};
use crate::source::{as_path, failed};

pub struct OnDisk<'a> {
    top: &'a Path,
    /// The names in each folder as they are spelled, since a disk may answer to other spellings too.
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
        let (mut folder, mut here) = (Folder::open(self.top)?, PathBuf::new());
        for name in as_path(path) {
            let Some(stat) = folder.stat(name)? else { return Ok(UsersFile::Nothing) };
            if let Some(other) = self.other_spelling(&folder, &here, name, &stat)? {
                return Ok(UsersFile::SpelledOtherwise(inner(&here.join(other))?));
            }
            here.push(name);
            if here == as_path(path) {
                return describe(&folder, name, &stat, &here);
            }
            if type_of(&stat) != FileType::Directory {
                break;
            }
            folder = folder.folder(name)?;
        }
        Ok(UsersFile::Behind(inner(&here)?))
    }

    fn other_spelling(
        &self,
        folder: &Folder,
        at: &Path,
        name: &OsStr,
        stat: &Stat,
    ) -> io::Result<Option<OsString>> {
        if self.spellings.borrow().get(at).is_some_and(|names| names.contains(name)) {
            return Ok(None);
        }
        let names = folder.names()?;
        self.spellings.borrow_mut().insert(at.into(), names.iter().cloned().collect());
        if names.iter().any(|listed| listed == name) {
            return Ok(None);
        }
        let is_same = |other: &OsString| {
            folder.stat(other).is_ok_and(|its| its.is_some_and(|its| its.st_ino == stat.st_ino))
        };
        Ok(Some(names.into_iter().find(is_same).unwrap_or_else(|| name.into())))
    }

    fn note(&self, folder: &Path, name: &OsStr, is_there: bool) {
        if let Some(names) = self.spellings.borrow_mut().get_mut(folder) {
            if is_there {
                names.insert(name.into())
            } else {
                names.remove(name)
            };
        }
    }

    /// The folders that it leaves empty go too, as with git.
    pub fn delete(&self, path: &InnerPath) -> io::Result<()> {
        let (folder, name) = parts(path);
        rustix::fs::unlinkat(Folder::open(&self.top.join(folder))?, name, AtFlags::empty())?;
        self.note(folder, name, false);
        for emptied in path.folders().rev() {
            let (folder, name) = parts(&emptied);
            if rustix::fs::unlinkat(Folder::open(&self.top.join(folder))?, name, AtFlags::REMOVEDIR)
                .is_err()
            {
                break;
            }
            self.note(folder, name, false);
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
        let folder = self.make_folders(at)?;
        let write = || {
            let old = folder.stat(name)?;
            stage(&folder, kind, content, old.filter(|old| type_of(old) == FileType::RegularFile))?;
            if old.is_some_and(|old| type_of(&old) == FileType::Directory) {
                remove_empty(&folder, name, 0)?;
            }
            Ok(rustix::fs::renameat(&folder, STAGING_NAME, &folder, name)?)
        };
        unstage(&folder);
        write().inspect(|()| self.note(at, name, true)).inspect_err(|_| unstage(&folder))
    }

    /// Syncs the folders on the way to these paths, so that their writes and deletions last.
    pub fn sync<'p>(&self, paths: impl Iterator<Item = &'p InnerPath>) -> Result<()> {
        let folders: BTreeSet<&Path> =
            paths.flat_map(|path| as_path(path).ancestors().skip(1)).collect();
        for folder in folders {
            let place = self.top.join(folder);
            match Folder::open(&place) {
                // It was deleted, which the folder above it records.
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
        if let Ok(folder) = Folder::open(&self.top.join(parts(path).0)) {
            unstage(&folder);
        }
    }

    fn make_folders(&self, path: &Path) -> io::Result<Folder> {
        let (mut folder, mut here) = (Folder::open(self.top)?, PathBuf::new());
        for name in path {
            match rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777)) {
                Ok(()) => self.note(&here, name, true),
                Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            folder = folder.folder(name)?;
            here.push(name);
        }
        Ok(folder)
    }
}

impl UsersFolder for OnDisk<'_> {
    fn present(&self, path: &InnerPath) -> Result<UsersFile> {
        self.look(path).map_err(|error| failed(&self.top.join(as_path(path)), error))
    }

    fn link_at(&self, path: &InnerPath) -> Option<Vec<u8>> {
        let (folder, name) = parts(path);
        Folder::open(&self.top.join(folder)).ok()?.link(name).ok()
    }
}

fn describe(folder: &Folder, name: &OsStr, stat: &Stat, path: &Path) -> io::Result<UsersFile> {
    let (kind, (size, digest)) = match type_of(stat) {
        FileType::RegularFile => (
            VersionKind::of_file(mode_of(stat)),
            copy_and_digest(folder.file(name)?, &mut io::sink())?,
        ),
        FileType::Symlink => {
            (VersionKind::Link, copy_and_digest(&folder.link(name)?[..], &mut io::sink())?)
        }
        FileType::Directory => {
            let mut content = Vec::new();
            gather(&folder.folder(name)?, path, &mut content)?;
            return Ok(UsersFile::Folder(content));
        }
        _ => return Ok(UsersFile::Special),
    };
    Ok(UsersFile::Is(FileVersion { kind, size, digest }))
}

fn gather(folder: &Folder, at: &Path, content: &mut Vec<InnerPath>) -> io::Result<()> {
    for name in folder.names()? {
        let is_folder =
            folder.stat(&name)?.is_some_and(|stat| type_of(&stat) == FileType::Directory);
        if is_folder && name != ".git" && at.iter().count() < MAX_DEPTH {
            gather(&folder.folder(&name)?, &at.join(name), content)?;
        } else {
            content.push(inner(&at.join(name))?);
        }
    }
    Ok(())
}

/// Writes and syncs the new content under a temporary name. A file that replaces `old` keeps its owner and its mode.
fn stage(
    folder: &Folder,
    kind: VersionKind,
    mut content: Content<'_>,
    old: Option<Stat>,
) -> io::Result<()> {
    if kind == VersionKind::Link {
        rustix::fs::symlinkat(OsStr::from_bytes(&content.to_vec()?), folder, STAGING_NAME)?;
        // A link cannot be opened, and is synced with its folder.
        return sandbox_fs::sync_open_directory(folder);
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(if kind == VersionKind::Executable { 0o777 } else { 0o666 });
    let mut file = File::from(rustix::fs::openat(folder, STAGING_NAME, flags, mode)?);
    if let Some(old) = old {
        // Only root may give a file away, and only root's would otherwise lock the owner out.
        let _ = fchown(&file, Some(old.st_uid), Some(old.st_gid));
        file.set_permissions(Permissions::from_mode(kind.mode_after(mode_of(&old))))?;
    }
    io::copy(&mut content, &mut file)?;
    file.sync_all()
}

fn unstage(folder: &Folder) {
    let _ = rustix::fs::unlinkat(folder, STAGING_NAME, AtFlags::empty());
}

/// It fails at anything that is not a folder.
fn remove_empty(parent: &Folder, name: &OsStr, depth: usize) -> io::Result<()> {
    let folder = parent.folder(name)?;
    for inner in folder.names()?.iter().filter(|_| depth < MAX_DEPTH) {
        remove_empty(&folder, inner, depth + 1)?;
    }
    Ok(rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}
