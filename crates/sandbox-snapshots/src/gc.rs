//! Deleting what the catalogue no longer names.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::session::shared_login;
use sandbox_domain::snapshot::catalogue::Catalogue;
use sandbox_fs::ReadOnlyDirs;
use sandbox_fs::hex;
use sandbox_protocol::snapshots::Digest;

use crate::records::Records;
use crate::root_attributes::ROOT_ATTRIBUTES;
use crate::store::{OBJECTS, Store, UNSWEPT};

impl Store {
    /// Deletes what the catalogue does not name, and an empty store altogether. If it is cut off, the next does the rest.
    pub fn sweep(&self) -> Result<()> {
        let catalogue = self.catalogue()?;
        if catalogue.snapshots.is_empty() && catalogue.unfinished.is_none() {
            sandbox_fs::remove_all(&self.dir, ReadOnlyDirs::Unlock)
                .map_err(|error| self.failed(error))?;
            // This fails while the task has anything else there.
            let _ = self.dir.parent().map(fs::remove_dir);
            return Ok(());
        }
        self.delete_unnamed(&catalogue).map_err(|error| self.failed(error))
    }

    fn delete_unnamed(&self, catalogue: &Catalogue) -> io::Result<()> {
        let mut unnamed: Vec<PathBuf> =
            fs::read_dir(&self.dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
        unnamed.retain(|path| {
            ["list", "copy", ROOT_ATTRIBUTES, shared_login::OF_A_SNAPSHOT]
                .iter()
                .any(|ending| has_extension(path, ending))
                && catalogue.in_use().all(|saved| path.file_stem() != Some(saved.id.as_ref()))
        });
        let mut unused = HashSet::new();
        let mut is_known = !self.dir.join(UNSWEPT).exists();
        for list in unnamed.iter().filter(|path| has_extension(path, "list")) {
            is_known &= each_digest(list, |digest| _ = unused.insert(digest)).is_ok();
        }
        if is_known {
            // The newest is likeliest to have the same files.
            for saved in catalogue.in_use().rev() {
                if !unused.is_empty() {
                    each_digest(&self.list_of(&saved.id), |digest| _ = unused.remove(&digest))?;
                }
            }
            unused.iter().try_for_each(|digest| {
                sandbox_fs::remove_all(&self.object(digest), ReadOnlyDirs::Unlock)
            })?;
        } else {
            self.delete_all_unused(catalogue)?;
            unnamed.push(self.dir.join(UNSWEPT));
        }
        unnamed.iter().try_for_each(|path| sandbox_fs::remove_all(path, ReadOnlyDirs::Unlock))
    }

    fn delete_all_unused(&self, catalogue: &Catalogue) -> io::Result<()> {
        let mut used = HashSet::new();
        for saved in catalogue.in_use() {
            each_digest(&self.list_of(&saved.id), |digest| _ = used.insert(hex(digest)))?;
        }
        for object in fs::read_dir(self.dir.join(OBJECTS)).into_iter().flatten() {
            let object = object?;
            if !used.contains(&*object.file_name().to_string_lossy()) {
                fs::remove_file(object.path())?;
            }
        }
        Ok(())
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own == extension)
}

fn each_digest(list: &Path, mut each: impl FnMut(Digest)) -> io::Result<()> {
    let mut records = Records::open(list)?;
    while let Some(record) = records.take()? {
        if let Some((digest, _)) = record.content {
            each(digest);
        }
    }
    Ok(())
}
