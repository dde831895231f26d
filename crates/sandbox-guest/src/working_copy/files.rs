//! Listing, reading and updating the files of a copy. Processes run meanwhile, so any of them may change.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, BufRead, Read, Seek, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use sandbox_fs::{
    Directory, NewMode, TreeEditor, copy_and_hash, fingerprint, is_absence, scanned_path, type_of,
    unless_absent,
};
use sandbox_protocol::copies::{MAX_ENTRIES, ScanHint, ScannedDir, ScannedKind, Update};
use sandbox_protocol::snapshots::{self, ContentReply, WantedContent};
use sandbox_protocol::{Failure, FailureKind};

use crate::snapshot::content::open_entry;
use crate::snapshot::mappings;
use crate::snapshot::read::write_bare;

/// Takes [`ScanHint`]s, and writes a [`ScannedDir`] for each directory that is not skipped.
pub fn scan(
    top: &Path,
    input: &mut impl BufRead,
    out: &mut (impl Write + Send),
) -> Result<(), Failure> {
    let failed = |error| Failure::io(top.display(), error);
    let (mut skipped, mut known) = (HashSet::new(), HashSet::new());
    while let Some(hint) = snapshots::read(input).map_err(failed)? {
        match hint {
            ScanHint::Skip(path) => skipped.insert(path),
            ScanHint::Known(digest) => known.insert(digest),
        };
    }
    let is_in_memory = mappings::is_in_memory(top);
    // Another user's processes cannot be looked into, and seldom can write these files.
    let mapped = mappings::shared_inodes().unwrap_or_default();
    let send = |dir: &mut ScannedDir| {
        for entry in &mut dir.entries {
            entry.is_settled &= !is_in_memory && !mapped.contains(&entry.inode);
            if entry.kind == ScannedKind::Directory
                && skipped.contains(&scanned_path(&dir.path, &entry.name))
            {
                entry.kind = ScannedKind::Skipped;
            }
        }
        if dir.entries.len() <= MAX_ENTRIES {
            dir.digest = digest_of(dir);
            dir.is_known = dir.digest.is_some_and(|digest| known.contains(&digest));
            dir.entries.retain(|entry| !(dir.is_known && entry.is_file_or_link()));
            return snapshots::write(out, dir);
        }
        dir.entries.chunks(MAX_ENTRIES).try_for_each(|entries| {
            let part = ScannedDir {
                path: dir.path.clone(),
                entries: entries.into(),
                ..ScannedDir::default()
            };
            snapshots::write(out, &part)
        })
    };
    sandbox_fs::scan(top, send).and_then(|sent| sent).map_err(failed)
}

fn digest_of(dir: &ScannedDir) -> Option<u64> {
    let mut files = dir.entries.iter().filter(|entry| entry.is_file_or_link());
    let sum = files.try_fold(0_u64, |sum, entry| {
        entry
            .is_settled
            .then(|| sum.wrapping_add(fingerprint::of((&entry.name, entry.fingerprint))))
    });
    sum.filter(|_| dir.error.is_none()).map(|sum| fingerprint::of((&dir.path, sum)))
}

/// Answers with a file's plain bytes, or a link's target.
pub fn answer(path: &Path, ask: WantedContent, out: &mut impl Write) -> io::Result<()> {
    if let Ok(target) = path.read_link() {
        let target = target.into_os_string().into_vec();
        write_bare(out, ContentReply::Follows(target.len() as u64))?;
        return out.write_all(&target);
    }
    let mut file = match open_entry(path) {
        Err(error) if is_absence(&error) => return write_bare(out, ContentReply::Gone),
        opened => opened?,
    };
    let metadata = file.metadata()?;
    let changed = || io::Error::other("it changed while it was read; try again");
    if !metadata.is_file() {
        return write_bare(out, ContentReply::Gone);
    }
    if let WantedContent::Content { unless: Some(known) } = ask {
        if copy_and_hash(&file, &mut io::sink())?.1 == known {
            return write_bare(out, ContentReply::Digest(known));
        }
        file.rewind()?;
    }
    write_bare(out, ContentReply::Follows(metadata.len()))?;
    if io::copy(&mut file.take(metadata.len()), out)? == metadata.len() {
        Ok(())
    } else {
        Err(changed())
    }
}

/// Carries out each [`Update`], and stops at a file that is no longer as the host saw it.
pub fn update(top: &Path, input: &mut impl BufRead) -> Result<(), Failure> {
    let (editor, mut written) = (TreeEditor(top), Vec::<PathBuf>::new());
    while let Some(Update { path, replaces, new }) =
        snapshots::read(input).map_err(|error| Failure::io(top.display(), error))?
    {
        let path = PathBuf::from(OsStr::from_bytes(&path));
        let failed = |error| Failure::io(path.display(), error);
        if fingerprint_of(&top.join(&path)).map_err(failed)? != replaces {
            let message = format!("{} has just changed", path.display());
            return Err(Failure::new(FailureKind::Conflict, message));
        }
        let done = new.map_or_else(
            || editor.delete(&path),
            |new| {
                let mode = if new.is_link { NewMode::Link } else { NewMode::Exactly(new.mode) };
                editor.write(&path, mode, (&mut *input).take(new.size), &|_| 0o777)
            },
        );
        done.map_err(failed)?;
        written.push(path);
    }
    let synced = editor.sync(written.iter().map(PathBuf::as_path));
    synced.map_err(|error| Failure::io(top.display(), error))
}

/// `None` if nothing is there, or a directory.
fn fingerprint_of(path: &Path) -> io::Result<Option<u64>> {
    let Some((dir, name)) = path.parent().zip(path.file_name()) else { return Ok(None) };
    let Some(dir) = unless_absent(Directory::locate(dir))? else { return Ok(None) };
    let stat = dir.stat(name)?.filter(|stat| !type_of(stat).is_dir());
    Ok(stat.as_ref().map(fingerprint::of_file))
}
