//! Looking at and changing the user's directory, one path at a time. No link is followed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use rustix::io::Errno;
use sandbox_domain::Result;
use sandbox_domain::working_copy::apply::changed_meanwhile;
use sandbox_domain::working_copy::three_way::{Destination, Present};
use sandbox_domain::working_copy::{FileVersion, InnerPath, VersionKind};
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_fs::{Directory, NewMode, Step, TreeEditor, Walk, copy_and_hash, mode_of, type_of};

use crate::contents::Pool;
use crate::errors::failed;

/// One change to a file. `None` is no file.
pub struct FileWrite<'a> {
    pub path: &'a InnerPath,
    pub before: Option<FileVersion>,
    pub after: Option<FileVersion>,
    /// The exact mode to give it, if it is not to follow from the file that is there.
    pub mode: Option<u32>,
}

pub struct HostDir<'a> {
    top: &'a Path,
    /// It gets the content of each file that is looked at.
    pool: &'a Pool,
    /// The names in each directory as they are spelled, since a disk may answer to other spellings too.
    spellings: RefCell<HashMap<PathBuf, HashSet<OsString>>>,
}

fn inner(path: &Path) -> io::Result<InnerPath> {
    InnerPath::new(path.as_os_str().as_bytes()).ok_or(Errno::NAMETOOLONG.into())
}

fn parts(path: &InnerPath) -> (&Path, &OsStr) {
    let path = path.as_path();
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

impl<'a> HostDir<'a> {
    pub fn at(top: &'a Path, pool: &'a Pool) -> Self {
        Self { top, pool, spellings: RefCell::default() }
    }

    fn inspect(&self, path: &InnerPath) -> io::Result<Present> {
        let (mut dir, mut here) = (Directory::open(self.top)?, PathBuf::new());
        for name in path.as_path() {
            let Some(stat) = dir.stat(name)? else { return Ok(Present::Nothing) };
            if let Some(other) = self.other_spelling(&dir, &here, name, &stat)? {
                return Ok(Present::SpelledOtherwise(inner(&here.join(other))?));
            }
            here.push(name);
            if here == path.as_path() {
                return self.describe(&dir, name, &stat, &here);
            }
            if type_of(&stat) != FileType::Directory {
                break;
            }
            dir = dir.dir(name)?;
        }
        Ok(Present::Behind(inner(&here)?))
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

    fn describe(
        &self,
        dir: &Directory,
        name: &OsStr,
        stat: &Stat,
        path: &Path,
    ) -> io::Result<Present> {
        Ok(Present::Is(match type_of(stat) {
            FileType::RegularFile => {
                let (kind, mut file) = (VersionKind::of_file(mode_of(stat)), dir.file(name)?);
                let (size, digest) = copy_and_hash(&file, &mut io::sink())?;
                let version = FileVersion { kind, size, digest };
                if self.pool.has(&version) {
                    version
                } else {
                    file.rewind().and_then(|()| self.pool.add(kind, file))?
                }
            }
            FileType::Symlink => self.pool.add(VersionKind::Link, &dir.link(name)?[..])?,
            FileType::Directory => return files_in(dir.dir(name)?, path).map(Present::Directory),
            _ => return Ok(Present::Special),
        }))
    }

    fn stat(&self, path: &InnerPath) -> io::Result<(Directory, Stat)> {
        let (holder, name) = parts(path);
        let dir = Directory::locate(&self.top.join(holder))?;
        let stat = dir.stat(name)?.ok_or(io::ErrorKind::NotFound)?;
        Ok((dir, stat))
    }

    /// The version of a file that has just been listed.
    pub fn read(&self, path: &InnerPath) -> io::Result<Option<FileVersion>> {
        let (dir, stat) = self.stat(path)?;
        Ok(self.describe(&dir, parts(path).1, &stat, path.as_path())?.version())
    }

    /// The mode of the regular file at `path`.
    pub fn mode(&self, path: &InnerPath) -> Option<u32> {
        let (_, stat) = self.stat(path).ok()?;
        type_of(&stat).is_file().then(|| mode_of(&stat))
    }

    pub fn link_at(&self, path: &InnerPath) -> Option<Vec<u8>> {
        let (dir, name) = parts(path);
        Directory::open(&self.top.join(dir)).ok()?.link(name).ok()
    }

    /// Carries out `writes`, and syncs them. A new file or directory is no more open than its mode in `modes`.
    pub fn write_all(
        &self,
        writes: &mut [FileWrite<'_>],
        modes: &BTreeMap<InnerPath, u32>,
    ) -> Result<()> {
        // Deletions make room for the rest.
        writes.sort_by_key(|write| write.after.is_some());
        for write in &*writes {
            // The user may have saved it just now, and a disk that ignores letter case may take two new names for one.
            let present = self.present(write.path)?;
            if present.version() == write.after {
                continue;
            }
            if present.version() != write.before
                || (write.before.is_none() && !present.is_free(&BTreeSet::new()))
            {
                return Err(changed_meanwhile(write.path));
            }
            self.write(write, modes)
                .map_err(|error| failed(&self.top.join(write.path.as_path()), error))?;
        }
        // Were the baseline ahead of the directory after a power cut, the change would never be applied again.
        self.sync(writes.iter().map(|write| write.path))
    }

    fn write(&self, write: &FileWrite<'_>, modes: &BTreeMap<InnerPath, u32>) -> io::Result<()> {
        let (editor, path) = (TreeEditor(self.top), write.path);
        let Some(after) = write.after else {
            editor.delete(path.as_path())?;
            let (dir, name) = parts(path);
            self.spellings.borrow_mut().get_mut(dir).map(|names| names.remove(name));
            return Ok(());
        };
        let mode = match (write.mode, self.mode(path)) {
            _ if after.kind == VersionKind::Link => NewMode::Link,
            (Some(mode), _) => NewMode::Exactly(mode),
            (None, Some(old)) => NewMode::Exactly(after.kind.mode_after(old)),
            (None, None) => NewMode::LessUmask(
                after.kind.mode_after(modes.get(path).map_or(0o666, |it| it | 0o400)),
            ),
        };
        let dir_mode = |dir: &Path| {
            modes.get(dir.as_os_str().as_bytes()).map_or(0o777, |it| it & 0o777 | 0o700)
        };
        editor.write(path.as_path(), mode, self.pool.content(&after)?, &dir_mode)?;
        for made in path.dirs().chain([path.clone()]) {
            let (dir, name) = parts(&made);
            self.spellings.borrow_mut().get_mut(dir).map(|names| names.insert(name.into()));
        }
        Ok(())
    }

    /// Syncs the directories on the way to these paths, so that their writes and deletions last.
    pub fn sync<'p>(&self, paths: impl Iterator<Item = &'p InnerPath>) -> Result<()> {
        TreeEditor(self.top)
            .sync(paths.map(InnerPath::as_path))
            .map_err(|error| failed(self.top, error))
    }

    /// Removes what a write to `path` that was cut off has left.
    pub fn remove_staged(&self, path: &InnerPath) {
        TreeEditor(self.top).remove_staged(path.as_path());
    }
}

impl Destination for HostDir<'_> {
    fn present(&self, path: &InnerPath) -> Result<Present> {
        self.inspect(path).map_err(|error| failed(&self.top.join(path.as_path()), error))
    }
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
