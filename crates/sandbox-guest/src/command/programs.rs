//! Making the host's programs, which are mounted at the host's own paths, known by their names.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandbox_fs::{Directory, replace_link};

use crate::storage::state_files::PROGRAM_LINKS;

/// Links each program that is there into [`PROGRAM_LINKS`].
pub fn link(programs: &BTreeMap<String, PathBuf>) -> io::Result<()> {
    for (name, path) in programs {
        let is_linked =
            fs::read_link(Path::new(PROGRAM_LINKS).join(name)).is_ok_and(|it| it == *path);
        // A file that the host has deleted is mounted empty.
        if !is_linked && path.metadata().is_ok_and(|file| file.len() > 0) {
            DirBuilder::new().recursive(true).mode(0o755).create(PROGRAM_LINKS)?;
            let links = Directory::locate_trusted(PROGRAM_LINKS.as_ref())?;
            replace_link(&links, name.as_ref(), path.as_os_str())?;
        }
    }
    Ok(())
}
