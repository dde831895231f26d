//! Changing single files in a tree, as a checkout does. No link is followed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::path::Path;

use rustix::fs::{AtFlags, Gid, Mode, Uid, chownat, fstat, mkdirat, unlinkat};
use rustix::io::Errno;

use crate::atomic::{AtomicFile, Durability};
use crate::directory::{Directory, is_absence, type_of};
use crate::sparse_writer::SparseWriter;
use crate::sync::{sync_file_system, sync_open_directory};
use crate::walk::{Step, Walk};

/// The temporary name under which a file is written, before it is renamed.
const STAGING_NAME: &str = ".sandbox-apply.part";

/// The mode of a file that is written.
#[derive(Clone, Copy)]
pub enum NewMode {
    Link,
    Exactly(u32),
    LessUmask(u32),
}

/// The tree at an absolute path that has no link in it. Its methods take paths from there.
pub struct TreeEditor<'a>(pub &'a Path);

fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

impl TreeEditor<'_> {
    /// Deletes a file. The directories that it leaves empty go too, as with git.
    pub fn delete(&self, path: &Path) -> io::Result<()> {
        let remove = |path, flags| {
            let (dir, name) = split(path);
            io::Result::Ok(unlinkat(Directory::locate(&self.0.join(dir))?, name, flags)?)
        };
        remove(path, AtFlags::empty())?;
        for emptied in path.ancestors().skip(1).filter(|dir| *dir != Path::new("")) {
            if remove(emptied, AtFlags::REMOVEDIR).is_err() {
                break;
            }
        }
        Ok(())
    }

    /// Writes a file or link in one step, so that the path has its old content or its new one, also after a power cut.
    ///
    /// `dir_mode` gives the mode of each directory that must be made. What root makes belongs to its directory's owner.
    pub fn write(
        &self,
        path: &Path,
        mode: NewMode,
        mut content: impl Read,
        dir_mode: &dyn Fn(&Path) -> u32,
    ) -> io::Result<()> {
        let (at, name) = split(path);
        let dir = self.make_dirs(at, dir_mode)?;
        let old = dir.stat(name)?;
        let make_room = || match old {
            Some(old) if type_of(&old).is_dir() => remove_empty(&dir, name),
            _ => Ok(()),
        };
        let (NewMode::Exactly(bits) | NewMode::LessUmask(bits)) = mode else {
            let mut target = Vec::new();
            content.read_to_end(&mut target)?;
            return write_link(&dir, name, &target, make_room).inspect_err(|_| unstage(&dir));
        };
        let new = AtomicFile::create_as(&dir, STAGING_NAME.as_ref(), bits)?;
        match old.filter(|old| type_of(old).is_file()) {
            // Only root may give a file away, and only root's would otherwise lock the owner out.
            Some(old) => drop(fchown(&new.file, Some(old.st_uid), Some(old.st_gid))),
            None => give_to_owner_of(&dir, STAGING_NAME.as_ref()),
        }
        if let NewMode::Exactly(bits) = mode {
            new.set_mode(bits)?;
        }
        let mut out = BufWriter::with_capacity(64 << 10, SparseWriter::new(&new.file, 0));
        io::copy(&mut content, &mut out)?;
        out.flush()?;
        drop(out);
        make_room()?;
        new.commit(name, Durability::ContentSynced)
    }

    /// Syncs the directories on the way to these paths, so that their writes and deletions last.
    pub fn sync<'p>(&self, paths: impl Iterator<Item = &'p Path>) -> io::Result<()> {
        const MAX_SINGLY: usize = 200;
        let dirs: BTreeSet<&Path> = paths.flat_map(|path| path.ancestors().skip(1)).collect();
        if dirs.len() > MAX_SINGLY {
            return sync_file_system(&std::fs::File::open(self.0)?);
        }
        for dir in dirs {
            match Directory::open(&self.0.join(dir)) {
                // It was deleted, which the directory above it records.
                Err(error) if is_absence(&error) => {}
                opened => sync_open_directory(opened?)?,
            }
        }
        Ok(())
    }

    /// Removes what a write to `path` that was cut off has left.
    pub fn remove_staged(&self, path: &Path) {
        if let Ok(dir) = Directory::locate(&self.0.join(split(path).0)) {
            unstage(&dir);
        }
    }

    /// Makes the directory `path` and those above it, unless they are there.
    pub fn make_dirs(&self, path: &Path, mode: &dyn Fn(&Path) -> u32) -> io::Result<Directory> {
        let (mut dir, mut here) = (Directory::open(self.0)?, std::path::PathBuf::new());
        for name in path {
            here.push(name);
            match mkdirat(&dir, name, Mode::from_raw_mode(mode(&here) as _)) {
                Ok(()) => give_to_owner_of(&dir, name),
                Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            dir = dir.dir(name)?;
        }
        Ok(dir)
    }
}

fn give_to_owner_of(dir: &Directory, name: &OsStr) {
    if let (true, Ok(holder)) = (rustix::process::geteuid().is_root(), fstat(dir)) {
        let (uid, gid) = (Uid::from_raw(holder.st_uid), Gid::from_raw(holder.st_gid));
        // Some file systems have no owners.
        let _ = chownat(dir, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW);
    }
}

/// Unlike [`replace_link`](crate::replace_link), it syncs before it renames, and uses the one temporary name that recovery removes.
fn write_link(
    dir: &Directory,
    name: &OsStr,
    target: &[u8],
    make_room: impl Fn() -> io::Result<()>,
) -> io::Result<()> {
    unstage(dir);
    rustix::fs::symlinkat(OsStr::from_bytes(target), dir, STAGING_NAME)?;
    give_to_owner_of(dir, STAGING_NAME.as_ref());
    // A link cannot be opened, and is synced with its directory.
    sync_open_directory(dir)?;
    make_room()?;
    Ok(rustix::fs::renameat(dir, STAGING_NAME, dir, name)?)
}

fn unstage(dir: &Directory) {
    // There is usually none, and one that stays makes the next write fail.
    let _ = unlinkat(dir, STAGING_NAME, AtFlags::empty());
}

/// Removes a directory that holds only directories. It fails at anything else.
fn remove_empty(parent: &Directory, name: &OsStr) -> io::Result<()> {
    let mut walk = Walk::of_entry(parent.dir(".".as_ref())?, name);
    while let Some(step) = walk.step()? {
        match step {
            Step::Entry(entry) => walk.enter(&entry)?,
            Step::Leave(entry) => unlinkat(walk.dir(), entry.name, AtFlags::REMOVEDIR)?,
        }
    }
    Ok(())
}
