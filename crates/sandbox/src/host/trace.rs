//! Follows a path one name at a time, so that every link in it is known.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};
use std::time::UNIX_EPOCH;

use rustix::io::Errno;
use sandbox_domain::Result;
use sandbox_domain::mounts::host_paths::{FileId, PathKind, PathLookup, PathTrace, Symlink};

use super::files::path_error;

/// The most links in one path, as on Linux.
const MAX_LINKS: usize = 40;

pub fn file_id(file: &Metadata) -> FileId {
    let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    // A file that was replaced may have its predecessor's inode, so where no birth is known any change must count.
    let changed = if file.is_dir() { 0 } else { change_time(file) as u64 };
    let born = born.map_or(changed, |born| born.as_nanos() as u64);
    FileId { device: file.dev(), inode: file.ino(), born }
}

/// The ctime, in nanoseconds.
pub fn change_time(file: &Metadata) -> i128 {
    i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec())
}

/// Says what a failed lookup means. Only an error that says so means that nothing is there; any other may be transient.
pub fn failed_lookup(path: &Path, error: io::Error) -> Result<PathLookup> {
    match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => {
            Ok(PathLookup::Nothing)
        }
        Some(Errno::ACCESS | Errno::PERM) => Ok(PathLookup::Closed),
        _ => Err(path_error("cannot look at", path, error, "check the path")),
    }
}

/// What `path` names, through any links.
pub fn look_up(path: &Path) -> Result<PathLookup> {
    fs::metadata(path).map_or_else(|error| failed_lookup(path, error), |file| Ok(lookup_of(&file)))
}

fn lookup_of(file: &Metadata) -> PathLookup {
    let kind = if file.is_dir() {
        PathKind::Directory
    } else if file.is_file() {
        PathKind::File
    } else {
        PathKind::Other
    };
    PathLookup::Some(kind, file_id(file))
}

/// The components of `path`, the last first.
fn names(path: &Path) -> impl Iterator<Item = OsString> {
    let parts = path.components().rev().filter(|part| !matches!(part, Component::CurDir));
    parts.map(|part| part.as_os_str().to_owned())
}

/// Resolves an absolute `path`, and lists its links. None is `writable` or `trusted` until `classify_links` has seen it.
pub fn trace_path(path: &Path) -> Result<PathTrace> {
    let found = PathLookup::Nothing;
    let mut trace = PathTrace { named: path.into(), real: "/".into(), found, links: Vec::new() };
    let mut pending: Vec<OsString> = names(path).collect();
    while let Some(name) = pending.pop() {
        if name == ".." {
            trace.real.pop();
        } else {
            trace.real.push(name);
        }
        let step = match fs::symlink_metadata(&trace.real) {
            Ok(file) if !file.is_symlink() => {
                trace.found = lookup_of(&file);
                continue;
            }
            // A descriptor of this process, as `<(…)` gives one, need not lead to any path.
            Ok(_) if pending.is_empty() && is_descriptor(&trace.real) => {
                return Ok(PathTrace { found: look_up(&trace.real)?, ..trace });
            }
            Ok(_) if trace.links.len() == MAX_LINKS => Err(Errno::LOOP.into()),
            Ok(_) => fs::read_link(&trace.real),
            Err(error) => Err(error),
        };
        match step {
            Ok(target) => {
                pending.extend(names(&target));
                let at = trace.real.clone();
                trace.links.push(Symlink { at, target, writable: None, trusted: false });
                trace.real.pop();
            }
            Err(error) => return dead_end(trace, pending, error),
        }
    }
    Ok(trace)
}

fn is_descriptor(link: &Path) -> bool {
    link.starts_with("/proc") && link.parent().is_some_and(|parent| parent.ends_with("fd"))
}

/// Ends a trace at a name that cannot be looked up. The rest is kept up to its first `..`, which could lead anywhere later.
fn dead_end(mut trace: PathTrace, pending: Vec<OsString>, error: io::Error) -> Result<PathTrace> {
    trace.found = failed_lookup(&trace.real, error)?;
    trace.real.extend(pending.iter().rev().take_while(|name| *name != ".."));
    Ok(trace)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_link_is_listed_and_the_end_is_the_kernels() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("near")).unwrap();
        symlink(root.join("near/.."), root.join("far")).unwrap();
        symlink("circle", root.join("circle")).unwrap();
        let trace = trace_path(&root.join("./far/b/new/file")).unwrap();
        let links: Vec<_> = trace.links.iter().map(|link| link.at.clone()).collect();
        assert_eq!(links, [root.join("far"), root.join("near")]);
        assert_eq!((trace.real, trace.found), (root.join("a/b/new/file"), PathLookup::Nothing));
        assert_eq!(trace_path(&root.join("far")).unwrap().found, look_up(&root.join("a")).unwrap());
        assert_eq!(trace_path(&root.join("circle")).unwrap().found, PathLookup::Nothing);
        assert_eq!(trace_path(&root.join("absent/../far")).unwrap().real, root.join("absent"));
    }
}
