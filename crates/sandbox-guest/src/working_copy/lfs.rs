//! `guest lfs clean` and `guest lfs smudge`: Git LFS's filter, for an image that lacks that program.
//!
//! Without one, git would take each large file for changed, and a `git stash` would put its pointer in its place.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandbox_fs::{AtomicFile, Directory, Durability, copy_and_digest};
use sandbox_protocol::lfs::{BORROWED_STORE, MAX_POINTER, Pointer, STORE};

pub fn run() -> io::Result<()> {
    let (mut input, mut out) = (io::stdin().lock(), io::stdout().lock());
    let mut start = Vec::new();
    (&mut input).take(MAX_POINTER + 1).read_to_end(&mut start)?;
    let pointer = Pointer::parse(&start);
    let is_clean = std::env::args().nth(2).as_deref() == Some("clean");
    let mut whole = start.chain(input);
    match pointer {
        None if is_clean && !start.is_empty() => {
            write!(out, "{}", store(&git_dir()?, whole)?)?;
        }
        Some(pointer) if !is_clean => match stored(&git_dir()?, &pointer) {
            Some(mut content) => drop(io::copy(&mut content, &mut out)?),
            None => out.write_all(&start)?,
        },
        _ => drop(io::copy(&mut whole, &mut out)?),
    }
    out.flush()
}

fn git_dir() -> io::Result<PathBuf> {
    let output = Command::new("git").args(["rev-parse", "--git-common-dir"]).output()?;
    Path::new(OsStr::from_bytes(output.stdout.trim_ascii_end())).canonicalize()
}

fn stored(git_dir: &Path, pointer: &Pointer) -> Option<File> {
    let open = |store| File::open(git_dir.join(store).join(pointer.path())).ok();
    [STORE, BORROWED_STORE].into_iter().find_map(open)
}

fn store(git_dir: &Path, content: impl Read) -> io::Result<Pointer> {
    let objects = Directory::create_all(&git_dir.join(STORE))?;
    let mut new = AtomicFile::create(&objects)?;
    let (size, id) = copy_and_digest(content, &mut new.file)?;
    let pointer = Pointer { id, size };
    if stored(git_dir, &pointer).is_none() {
        let path = git_dir.join(STORE).join(pointer.path());
        let dir = Directory::create_all(path.parent().unwrap_or(&path))?;
        new.set_mode(0o644)?;
        new.commit_into(&dir, pointer.id.as_ref(), Durability::ContentSynced)?;
    }
    Ok(pointer)
}
