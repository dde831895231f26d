//! The files in /etc that the host's packages installed, and that nobody has edited. They are public, and programs in /usr need them.
//!
//! dpkg lists each with its checksum. They are copied to a cache, so that no later edit on the host shows in a sandbox.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use md5::{Digest, Md5};
use sandbox_fs::{Durability, FileLock, LockMode, unless_absent, write_atomic};

/// Where the cache is mounted. /etc has links into it.
pub const MOUNTED_AT: &str = "/etc/.installed";
/// The cache's directory in `state_dir`. The 1 is its format.
pub const CACHE: &str = "etc-1";
const DPKG_STATUS: &str = "/var/lib/dpkg/status";
/// A sandbox has a login and variables of its own. Maven needs no settings, and a company's own package may put a password in them.
const LEFT_OUT: [&str; 6] =
    ["bash.bashrc", "environment", "maven/settings.xml", "profile", "profile.d", "skel"];
const MAX_FILE: u64 = 4 << 20;
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Brings the cache up to date, and gives the directory with its files. `None` on a host without dpkg.
pub fn cached(cache: &Path) -> io::Result<Option<PathBuf>> {
    let Some(status) = unless_absent(fs::metadata(DPKG_STATUS))? else { return Ok(None) };
    let (files, index) = (cache.join("files"), cache.join("version"));
    let version = format!("{} {} {}", status.ino(), status.mtime(), status.len());
    let is_current = || fs::read_to_string(&index).is_ok_and(|cached| cached == version);
    if !is_current() {
        DirBuilder::new().recursive(true).mode(0o700).create(cache)?;
        let _lock = FileLock::acquire(cache, LockMode::Exclusive, LOCK_TIMEOUT)?;
        if !is_current() {
            let status = fs::read(DPKG_STATUS)?;
            update(&files, "/etc".as_ref(), &String::from_utf8_lossy(&status))?;
            write_atomic(&index, version.as_bytes(), Durability::Unsynced)?;
        }
    }
    Ok(Some(files))
}

/// The paths below /etc that dpkg's `status` lists, each with its MD5.
fn conffiles(status: &str) -> impl Iterator<Item = (&Path, &str)> {
    status.lines().filter_map(|line| {
        let (path, checksum) = line.strip_prefix(" /etc/")?.rsplit_once(' ')?;
        let is_wanted =
            checksum.len() == 32 && !LEFT_OUT.iter().any(|it| Path::new(path).starts_with(it));
        is_wanted.then_some((path.as_ref(), checksum))
    })
}

/// A file's content and mode, if every user of the host may read it, and it has this checksum.
fn unedited(etc: &Path, path: &Path, checksum: &str) -> Option<(Vec<u8>, u32)> {
    let is_open = |dir: &Path| etc.join(dir).metadata().is_ok_and(|dir| dir.mode() & 0o001 != 0);
    let found = etc.join(path).metadata().ok()?;
    let is_public = found.mode() & 0o004 != 0 && path.ancestors().skip(1).all(is_open);
    let content = (is_public && found.is_file() && found.len() <= MAX_FILE)
        .then(|| fs::read(etc.join(path)))?
        .ok()?;
    (sandbox_fs::hex(Md5::digest(&content)) == checksum).then_some((content, found.mode() & 0o755))
}

/// Changes `files` in place, since running sandboxes have it mounted.
fn update(files: &Path, etc: &Path, status: &str) -> io::Result<()> {
    let mut wanted = BTreeSet::from([files.to_owned()]);
    make_public_dir(files)?;
    for (path, checksum) in conffiles(status) {
        let Some((content, mode)) = unedited(etc, path, checksum) else { continue };
        let copy = files.join(path);
        let dirs: Vec<_> =
            copy.ancestors().skip(1).take_while(|dir| !wanted.contains(*dir)).collect();
        for dir in dirs.into_iter().rev() {
            make_public_dir(dir)?;
            wanted.insert(dir.into());
        }
        if fs::read(&copy).ok().as_ref() != Some(&content) {
            write_atomic(&copy, &content, Durability::Unsynced)?;
        }
        fs::set_permissions(&copy, Permissions::from_mode(mode))?;
        wanted.insert(copy);
    }
    remove_others(files, &wanted)
}

fn make_public_dir(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    fs::set_permissions(dir, Permissions::from_mode(0o755))
}

fn remove_others(dir: &Path, wanted: &BTreeSet<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        match (wanted.contains(&entry.path()), entry.file_type()?.is_dir()) {
            (true, true) => remove_others(&entry.path(), wanted)?,
            (true, false) => {}
            (false, true) => fs::remove_dir_all(entry.path())?,
            (false, false) => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}

/// The links that make `files` appear in /etc, each with its target. None is at or above a path that is `taken`.
pub fn links(files: &Path, taken: &[&Path]) -> Vec<(String, PathBuf)> {
    let (mut links, mut waiting) = (Vec::new(), vec![PathBuf::new()]);
    let taken: Vec<&Path> =
        taken.iter().filter_map(|path| path.strip_prefix("/etc").ok()).collect();
    let above: BTreeSet<_> =
        taken.iter().flat_map(|path| path.ancestors()).map(Path::as_os_str).collect();
    while let Some(dir) = waiting.pop() {
        for entry in fs::read_dir(files.join(&dir)).into_iter().flatten().flatten() {
            let path = dir.join(entry.file_name());
            if !above.contains(path.as_os_str()) {
                links.push((format!("/etc/{}", path.display()), Path::new(MOUNTED_AT).join(path)));
            } else if !taken.contains(&path.as_path()) {
                waiting.push(path);
            }
        }
    }
    links
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_files_that_nobody_has_edited_are_copied() {
        let dir = tempfile::tempdir().unwrap();
        let (etc, files) = (dir.path().join("etc"), dir.path().join("files"));
        make_public_dir(&etc).unwrap();
        make_public_dir(&etc.join("app")).unwrap();
        let mut status = String::from("Conffiles:\n");
        for (name, content, mode) in [
            ("app/as installed", "a", 0o644),
            ("app/edited", "password", 0o644),
            ("closed", "a", 0o640),
            ("profile", "a", 0o644),
        ] {
            fs::write(etc.join(name), content).unwrap();
            fs::set_permissions(etc.join(name), Permissions::from_mode(mode)).unwrap();
            status += &format!(" /etc/{name} 0cc175b9c0f1b6a831c399e269772661\n");
        }
        update(&files, &etc, &status).unwrap();
        let paths = |taken: &str| {
            Vec::from_iter(links(&files, &[taken.as_ref()]).into_iter().map(|it| it.0))
        };
        assert_eq!(paths("/etc/other"), ["/etc/app"]);
        assert_eq!(paths("/etc/app/other"), ["/etc/app/as installed"]);
        assert!(paths("/etc/app").is_empty());

        update(&files, &etc, "").unwrap();
        assert!(paths("/etc/other").is_empty());
    }
}
