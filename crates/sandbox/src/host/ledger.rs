//! The host's memory of where sandboxes could write, and of the links that are the user's own.
//!
//! Each entry is a link in `state_dir/paths-1`, named for a hash of what it stands for, and leading to
//! the path so that a person can tell. None is ever removed: a planted link outlives every sandbox.

use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use sandbox_domain::mounts::host_paths::{
    FileId, PathKind, PathLookup, PathTrace, SafePath, Symlink,
};
use sandbox_domain::mounts::mountinfo;
use sandbox_domain::ports::HostPaths;
use sandbox_domain::state::identity::digest;
use sandbox_domain::{Error, Result};

use super::files;
use super::state_dir::{LocalHost, failed};
use super::walk::{absence, change_time, file_id, look, walk};

/// Its name has the version of its format.
const LEDGER: &str = "paths-1";

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

fn trusted_entry(link: &Symlink) -> String {
    format!("trusted-{}", digest(&[bytes(&link.at), bytes(&link.target)]))
}

/// A directory is known by its path, and by its inode too, since the user may move it.
fn writable_entries(dir: &Path) -> Vec<String> {
    let dir: PathBuf = dir.components().collect();
    let mut entries = vec![format!("writable-{}", digest(&[bytes(&dir)]))];
    let file =
        fs::symlink_metadata(&dir).ok().filter(|file| file.is_dir()).map(|file| file_id(&file));
    if let Some(FileId { inode, born: born @ 1.., .. }) = file {
        entries.push(format!("writable-{}", digest(&[&inode.to_be_bytes(), &born.to_be_bytes()])));
    }
    entries
}

impl LocalHost {
    fn has(&self, entry: &str) -> Result<bool> {
        let path = self.state_dir.join(LEDGER).join(entry);
        match fs::symlink_metadata(&path) {
            Ok(_) => Ok(true),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(false)
            }
            Err(error) => Err(failed(&path, error)),
        }
    }

    fn enter(&self, entry: &str, path: &Path) -> Result<()> {
        if self.has(entry)? {
            return Ok(());
        }
        let entry = self.private_dir(LEDGER)?.join(entry);
        match symlink(path, &entry) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                Err(failed(&entry, error))
            }
            _ => Ok(()),
        }
    }

    /// The directories above `path` that a sandbox could write, innermost first.
    fn writable_above<'p>(&self, path: &'p Path) -> Result<Vec<&'p Path>> {
        let mut found = Vec::new();
        for dir in path.ancestors().skip(1) {
            // A task's durable directories and a native sandbox's own are two below `tasks` and `native`.
            let mut is_writable = dir.ancestors().nth(3) == Some(&self.state_dir);
            for entry in writable_entries(dir) {
                is_writable |= self.has(&entry)?;
            }
            if is_writable {
                found.push(dir);
            }
        }
        Ok(found)
    }

    /// Says of each link of a [`walk`] whether a sandbox could have made it.
    pub fn judge(&self, mut trace: PathTrace) -> Result<PathTrace> {
        for link in &mut trace.links {
            link.writable = self.writable_above(&link.at)?.first().map(PathBuf::from);
            link.trusted = self.has(&trusted_entry(link))?;
        }
        Ok(trace)
    }
}

impl HostPaths for LocalHost {
    fn trace(&self, path: &Path) -> Result<PathTrace> {
        self.judge(walk(path)?)
    }

    fn identify(&self, path: &Path) -> Result<Option<FileId>> {
        Ok(if let PathLookup::Some(_, file) = look(path)? { Some(file) } else { None })
    }

    fn times_of_change(&self, path: &Path) -> Result<Vec<i128>> {
        let Some(outermost) = self.writable_above(path)?.pop() else { return Ok(Vec::new()) };
        let mut times = Vec::new();
        for step in path.ancestors().take_while(|step| step.starts_with(outermost)) {
            times.push(match fs::symlink_metadata(step) {
                Ok(file) => change_time(&file),
                Err(error) => absence(step, error).map(|_| 0)?,
            });
        }
        times.reverse();
        Ok(times)
    }

    fn mount_points(&self) -> Vec<PathBuf> {
        let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
        mountinfo::parse(&String::from_utf8_lossy(&table))
            .into_iter()
            .map(|mount| mount.at)
            .collect()
    }

    fn is_empty(&self, dir: &Path) -> Result<bool> {
        match fs::read_dir(dir) {
            Ok(mut entries) => Ok(entries.next().is_none()),
            // A sandbox's own root has closed it, so it has been in use.
            Err(error) => Ok(absence(dir, error)? == PathLookup::Nothing),
        }
    }

    fn owner(&self, path: &Path) -> Option<u32> {
        fs::metadata(path).ok().map(|file| std::os::unix::fs::MetadataExt::uid(&file))
    }

    fn read_small(&self, path: &Path) -> Option<Vec<u8>> {
        files::read_small(path).ok()
    }

    fn write_small(&self, path: &SafePath, content: &[u8]) -> Result<()> {
        files::write_small(path.as_path(), content).map_err(|error| failed(path.as_path(), error))
    }

    fn make_empty(&self, path: &Path, kind: PathKind) -> Result<()> {
        files::make_empty(path, kind).map_err(|error| {
            let message = format!("cannot make {}: {error}", path.display());
            Error::invalid(message, "create it first, or correct the path").caused_by(error)
        })
    }

    fn note_writable(&self, dir: &Path) -> Result<()> {
        // Those need no entry, and a purge that mounts one must work on a full disk.
        if dir.starts_with(self.state_dir.join("tasks")) {
            return Ok(());
        }
        writable_entries(dir).iter().try_for_each(|entry| self.enter(entry, dir))
    }

    fn note_trusted(&self, link: &Symlink) -> Result<()> {
        self.enter(&trusted_entry(link), &link.at)
    }

    fn point_stand_in(&self, link: &Path, source: Option<&Path>, kind: PathKind) -> Result<()> {
        let dir = self.private_dir("links")?;
        let empty =
            dir.join(if kind == PathKind::Directory { "empty-folder" } else { "empty-file" });
        let point = || {
            match (source, kind) {
                (Some(_), _) => {}
                (None, PathKind::Directory) => {
                    fs::DirBuilder::new().recursive(true).mode(0o755).create(&empty)?
                }
                (None, _) => fs::write(&empty, "")?,
            }
            let target = source.unwrap_or(&empty);
            if fs::read_link(link).is_ok_and(|now| now == target) {
                return Ok(());
            }
            let temporary = link.with_extension(sandbox_domain::ports::Host::token(self));
            symlink(target, &temporary)?;
            fs::rename(&temporary, link)
        };
        point().map_err(|error| failed(link, error))
    }
}
