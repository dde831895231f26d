//! Reading what the host's git has stored of a file: in its index, or in the last commit.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;

use sandbox_domain::Result;
use sandbox_domain::repository::refs::ObjectId;
use sandbox_domain::working_copy::uncommitted::with_line_ends_of;
use sandbox_domain::working_copy::{Contents, FileVersion, InnerPath, VersionKind};

use super::checkouts::{Checkout, Checkouts};
use crate::contents::{MAX_TEXT_SIZE, Pool};
use crate::errors::in_temporary_dir;
use crate::git::command::{Git, Input, fields, words};
use crate::git::{lfs, state};
use crate::patch::object_id;

/// Git is asked about up to this many paths by name, and else for the whole commit.
const MAX_NAMED_TO_GIT: usize = 100;

fn read_blob(
    checkout: &Checkout,
    id: &ObjectId,
    kind: VersionKind,
    limit: u64,
    pool: &Pool,
) -> Result<FileVersion> {
    let mut file = tempfile::tempfile().map_err(in_temporary_dir)?;
    checkout.repository.git.run(
        &words(&["cat-file", "blob", id.as_str()]),
        Input::Bytes(&[]),
        &mut file,
    )?;
    file.rewind().and_then(|()| pool.add(kind, file.take(limit))).map_err(in_temporary_dir)
}

/// The version in the index of each of these files, which is added to `pool`. In a conflict it is our side's.
pub fn staged(
    checkouts: &mut Checkouts<'_>,
    files: &BTreeMap<&InnerPath, VersionKind>,
    pool: &Pool,
) -> Result<BTreeMap<InnerPath, FileVersion>> {
    let mut versions = BTreeMap::new();
    for (checkout, _) in checkouts.group(files.keys().copied())? {
        let is_wanted =
            |name: &[u8]| checkout.path_of(name).is_some_and(|path| files.contains_key(&path));
        for (name, entries) in state::read_index(&checkout.repository.git)?.entries(is_wanted)? {
            let entry = entries.iter().find(|entry| entry.stage == 2).or(entries.first());
            if let Some((path, entry)) = checkout.path_of(name.as_bytes()).zip(entry) {
                let version = read_blob(&checkout, &entry.id, files[&path], u64::MAX, pool)?;
                versions.insert(path, version);
            }
        }
    }
    Ok(versions)
}

/// The files of the last commit at some paths.
#[derive(Default)]
pub struct Committed(BTreeMap<InnerPath, (VersionKind, ObjectId)>);

impl Committed {
    pub fn at<'p>(
        checkouts: &mut Checkouts<'_>,
        paths: impl IntoIterator<Item = &'p InnerPath>,
    ) -> Result<Self> {
        let mut files = BTreeMap::new();
        for (checkout, paths) in checkouts.group(paths)? {
            let names: Vec<_> = paths.iter().map(|path| checkout.name_of(path)).collect();
            let mut arguments =
                words(&["--literal-pathspecs", "ls-tree", "-r", "-z", "HEAD", "--"]);
            if names.len() <= MAX_NAMED_TO_GIT {
                arguments.extend(names.iter().map(|name| OsStr::from_bytes(name)));
            }
            let listing = match checkout.repository.git.output(&arguments, &[]) {
                Err(_) if state::read_commit(&checkout.repository.git)?.is_none() => continue,
                listing => listing?,
            };
            let file = |record: &[u8]| {
                let (about, name) = record.split_at(record.iter().position(|byte| *byte == b'\t')?);
                let (kind, id) = match about.split_at_checked(12)? {
                    (b"100644 blob ", id) => (VersionKind::File, id),
                    (b"100755 blob ", id) => (VersionKind::Executable, id),
                    (b"120000 blob ", id) => (VersionKind::Link, id),
                    _ => return None,
                };
                let path = checkout
                    .path_of(&name[1..])
                    .filter(|path| paths.binary_search(&path).is_ok())?;
                Some((path, (kind, ObjectId::parse(id).ok()?)))
            };
            files.extend(fields(&listing).filter_map(file));
        }
        Ok(Self(files))
    }

    /// The committed version of `path`, as a checkout would have it. `likely` are the user's file, and then others that it may equal.
    pub fn version(
        &self,
        checkout: &Checkout,
        path: &InnerPath,
        likely: [Option<FileVersion>; 2],
        pool: &Pool,
    ) -> Result<Option<FileVersion>> {
        let Some((kind, id)) = self.0.get(path) else { return Ok(None) };
        let (config, users) = (&checkout.repository.config, likely[0]);
        let is_not_kept = config.is_off(if *kind == VersionKind::Link {
            "core.symlinks"
        } else {
            "core.filemode"
        });
        let kind = users.filter(|_| is_not_kept).map_or(*kind, |users| users.kind);
        for version in likely.into_iter().flatten() {
            let is_it = || {
                io::Result::Ok(
                    object_id(pool.content(&version)?, config.uses_sha256())? == id.as_str(),
                )
            };
            if is_it().map_err(in_temporary_dir)? {
                return Ok(Some(FileVersion { kind, ..version }));
            }
        }
        // One that is too large to merge need only differ. A partial clone may lack it, which comes to the same.
        let unknown = FileVersion { kind, size: u64::MAX, digest: [0; 32] };
        let Ok(stored) = read_blob(checkout, id, kind, MAX_TEXT_SIZE + 1, pool) else {
            return Ok(Some(unknown));
        };
        if let Some(pointer) = lfs::pointer_in(&stored, pool)? {
            let content =
                likely.into_iter().flatten().find(|version| lfs::pointer_to(version) == pointer);
            return Ok(Some(content.map_or(unknown, |version| FileVersion { kind, ..version })));
        }
        let texts =
            pool.text(&stored)?.zip(users.map(|users| pool.text(&users)).transpose()?.flatten());
        let converted = texts.and_then(|(stored, users)| with_line_ends_of(&stored, &users));
        converted.map_or(Ok(stored), |text| pool.keep(kind, &text)).map(Some)
    }
}
