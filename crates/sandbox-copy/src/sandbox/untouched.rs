//! Leaving out of a comparison the files that are one and the same on both sides, so that nobody reads them.

use std::collections::HashMap;

use sandbox_domain::Result;
use sandbox_protocol::copies::{ScannedDir, ScannedEntry};

use super::dir::Scan;

/// The most memory for one side's listing. Of a larger one, every file is compared by its content.
const MAX_SIZE: usize = 48 << 20;

/// The names of those files in order, by their directories.
#[derive(Default)]
pub struct Untouched(HashMap<Vec<u8>, Vec<Vec<u8>>>);

impl Untouched {
    /// Finds them in two scans, which it gives back to be read once more. `None` if one is too large for that.
    pub fn find([earlier, later]: [Scan; 2]) -> Result<Option<(Self, [Scan; 2])>> {
        let Some(mut earlier) = in_memory(earlier, |_| {})? else { return Ok(None) };
        let mut places = HashMap::with_capacity(earlier.iter().map(|dir| dir.entries.len()).sum());
        for (number, dir) in earlier.iter().enumerate() {
            let files = dir.entries.iter().enumerate().filter(|(_, file)| may_be_untouched(file));
            places.extend(files.map(|(at, file)| (file.fingerprint, (number, at))));
        }
        let mut untouched = Self::default();
        // An earlier entry gives up its name to the list, and is dropped afterwards.
        let take_untouched = |dir: &mut ScannedDir| {
            let mut names = Vec::new();
            dir.entries.retain(|file| {
                let place = places.get(&file.fingerprint).filter(|_| may_be_untouched(file));
                let Some(&(number, at)) = place else { return true };
                let ScannedDir { path, entries, .. } = &mut earlier[number];
                let is_same = *path == dir.path && entries[at].name == file.name;
                names.extend(is_same.then(|| std::mem::take(&mut entries[at].name)));
                !is_same
            });
            dir.entries.shrink_to_fit();
            if !names.is_empty() {
                untouched.0.entry(dir.path.clone()).or_default().append(&mut names);
            }
        };
        let Some(later) = in_memory(later, take_untouched)? else { return Ok(None) };
        earlier.iter_mut().for_each(|dir| dir.entries.retain(|entry| !entry.name.is_empty()));
        untouched.0.values_mut().for_each(|names| names.sort_unstable());
        Ok(Some((untouched, [earlier, later].map(Scan::InMemory))))
    }

    pub fn remove_from(&self, dir: &mut ScannedDir) {
        if let Some(names) = self.0.get(&dir.path) {
            dir.entries
                .retain(|it| !(it.is_file_or_link() && names.binary_search(&it.name).is_ok()));
        }
    }
}

/// Whether its fingerprint proves its content. An ignore file is needed even if it is untouched.
fn may_be_untouched(entry: &ScannedEntry) -> bool {
    entry.is_file_or_link() && entry.is_settled && !matches!(&entry.name[..], b"" | b".gitignore")
}

fn in_memory(
    scan: Scan,
    mut filter: impl FnMut(&mut ScannedDir),
) -> Result<Option<Vec<ScannedDir>>> {
    let (mut dirs, mut size) = (Vec::new(), 0);
    scan.read(|mut dir| {
        filter(&mut dir);
        let names: usize = dir.entries.iter().map(|it| size_of_val(it) + it.name.len()).sum();
        size +=
            size_of_val(&dir) + dir.path.len() + dir.error.as_ref().map_or(0, String::len) + names;
        dirs.extend((size <= MAX_SIZE).then_some(dir));
        Ok(())
    })?;
    Ok((size <= MAX_SIZE).then_some(dirs))
}
