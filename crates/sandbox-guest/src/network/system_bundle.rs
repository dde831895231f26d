//! The system's own bundle of root certificates, which is all that a program with no variables trusts.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_protocol::gate::SYSTEM_BUNDLES;

use crate::storage::state_files;

/// The lines around what we add. A snapshot may have brought another task's certificates between them.
const FIRST_LINE: &str = "\n# The roots of this sandbox's gate\n";
const LAST_LINE: &str = "# End of the roots of this sandbox's gate\n";
/// Debian's and Alpine's `update-ca-certificates` makes the bundle anew, with all that is here.
const LOCAL_ROOTS: &str = "/usr/local/share/ca-certificates/sandbox-gate.crt";

pub struct SystemBundle {
    /// The certificates to have in it, in PEM. The task's authority comes first.
    roots: Vec<String>,
    /// The inode, size and time of the bundle when it was last looked into.
    seen: Cell<Option<(u64, u64, i64)>>,
}

fn path() -> Option<PathBuf> {
    SYSTEM_BUNDLES.into_iter().map(PathBuf::from).find(|path| path.exists())
}

fn read(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&state_files::read(path)?).into_owned())
}

fn without_ours(text: &str) -> String {
    let Some((before, rest)) = text.split_once(FIRST_LINE) else { return text.into() };
    [before, rest.split_once(LAST_LINE).map_or("", |(_, after)| after)].concat()
}

/// The roots that the system has of its own.
pub fn own_roots() -> String {
    path().and_then(|path| read(&path).ok()).map(|text| without_ours(&text)).unwrap_or_default()
}

impl SystemBundle {
    pub fn new(roots: Vec<String>) -> Self {
        Self { roots, seen: Cell::new(None) }
    }

    /// Puts our roots in, unless the bundle is as it was last seen. It fails where the root is read-only, or not ours.
    pub fn update(&self) -> io::Result<()> {
        let Some(path) = path() else { return Ok(()) };
        let identify = || path.metadata().ok().map(|file| (file.ino(), file.len(), file.mtime()));
        if self.seen.replace(identify()) == self.seen.get() {
            return Ok(());
        }
        let old = read(&path)?;
        let mut new = without_ours(&old);
        let missing: String =
            self.roots.iter().filter(|root| !new.contains(*root)).map(String::as_str).collect();
        if !missing.is_empty() {
            new += &[FIRST_LINE, &missing, LAST_LINE].concat();
        }
        if new == old {
            return Ok(());
        }
        // In place, since it may be a mount. It is never empty meanwhile.
        let mut file = state_files::open_file(File::options().write(true), &path)?;
        file.write_all(new.as_bytes())?;
        file.set_len(new.len() as u64)?;
        self.seen.set(identify());
        match self.roots.first() {
            Some(authority) => {
                let mut options = File::options();
                options.write(true).create(true).truncate(true);
                state_files::open_file(&mut options, LOCAL_ROOTS.as_ref())?
                    .write_all(authority.as_bytes())
            }
            None => fs::remove_file(LOCAL_ROOTS),
        }
    }
}
