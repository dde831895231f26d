//! Telling a host what a directory holds, and sending the files that it lacks. It runs in the file helper.

use std::ffi::OsStr;
use std::fs::{self, DirEntry, File};
use std::io::{self, BufRead, ErrorKind, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sandbox_protocol::changes::{Fetched, Listed, Wanted, copy_and_digest, read_line, write_line};
use sandbox_protocol::{Failure, Text};

fn text(path: &Path) -> Text {
    Text(path.as_os_str().as_bytes().into())
}

pub fn walk(root: &Path, out: &mut impl Write) -> io::Result<()> {
    let mut waiting = vec![PathBuf::new()];
    while let Some(dir) = waiting.pop() {
        match list(root, &dir, &mut waiting) {
            Ok(entries) => entries.iter().try_for_each(|entry| write_line(out, entry))?,
            Err(error) if dir.as_os_str().is_empty() => return Err(error),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                write_line(out, &Listed::Closed { path: text(&dir), why: error.to_string() })?
            }
        }
    }
    Ok(())
}

/// Its directories are added to `waiting`.
fn list(root: &Path, dir: &Path, waiting: &mut Vec<PathBuf>) -> io::Result<Vec<Listed>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(root.join(dir))? {
        let entry = entry?;
        if entry.file_name() == ".git" {
            continue;
        }
        match describe(&entry, dir.join(entry.file_name()), waiting) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            described => entries.extend(described?),
        }
    }
    Ok(entries)
}

fn describe(
    entry: &DirEntry,
    path: PathBuf,
    waiting: &mut Vec<PathBuf>,
) -> io::Result<Option<Listed>> {
    let metadata = entry.metadata()?;
    if metadata.is_symlink() {
        let target = text(&fs::read_link(entry.path())?);
        return Ok(Some(Listed::Link { path: text(&path), target }));
    }
    if metadata.is_file() {
        let (mode, size) = (metadata.mode() & 0o7777, metadata.len());
        return Ok(Some(Listed::File { path: text(&path), mode, size }));
    }
    if metadata.is_dir() {
        waiting.push(path);
    }
    Ok(None)
}

pub fn fetch(root: &Path, input: &mut impl BufRead, out: &mut impl Write) -> Result<(), Failure> {
    // The host reads nothing until it has sent all.
    let mut all: Vec<Wanted> = Vec::new();
    while let Some(wanted) = read_line(input).map_err(|error| Failure::io(root.display(), error))? {
        all.push(wanted);
    }
    for Wanted { path, unless } in all {
        let path = root.join(OsStr::from_bytes(&path.0));
        send(&path, unless, out).map_err(|error| Failure::io(path.display(), error))?;
    }
    Ok(())
}

fn send(path: &Path, unless: Option<String>, out: &mut impl Write) -> io::Result<()> {
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let mut file = match File::options().read(true).custom_flags(flags).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return write_line(out, &Fetched::Gone);
        }
        opened => opened?,
    };
    let metadata = file.metadata()?;
    let changing = || io::Error::other("it changed while it was read; try again");
    if !metadata.is_file() {
        return Err(changing());
    }
    if let Some(known) = unless {
        if copy_and_digest(&file, &mut io::sink())?.1 == known {
            return write_line(out, &Fetched::Same);
        }
        file.rewind()?;
    }
    write_line(out, &Fetched::Content { size: metadata.len() })?;
    if io::copy(&mut file.take(metadata.len()), out)? != metadata.len() {
        return Err(changing());
    }
    Ok(())
}
