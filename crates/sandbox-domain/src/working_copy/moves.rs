//! Telling which new files are deleted ones under another name.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};

use super::{Contents, Difference, FileVersion, InnerPath, VersionKind};
use crate::Result;

/// Files that were also edited are paired only within these bounds, since each is compared with each.
const MAX_CANDIDATES: usize = 200;
const MAX_SIZE: u64 = 256 << 10;

type Candidate<'a> = (&'a InnerPath, FileVersion);

/// The old path of each file that was moved, by its new one. As for git, at least half of it must be unchanged.
pub fn find(
    differences: &[&Difference],
    contents: &dyn Contents,
) -> Result<BTreeMap<InnerPath, InnerPath>> {
    let mut deleted = BTreeMap::<_, Vec<Candidate<'_>>>::new();
    let mut added = Vec::new();
    let key = |version: &FileVersion| (version.digest, version.kind == VersionKind::Link);
    for Difference { path, old, new } in differences {
        match (old, new) {
            (Some(old), None) if old.size > 0 => {
                deleted.entry(key(old)).or_default().push((path, *old))
            }
            (None, Some(new)) => added.push((path, *new)),
            _ => {}
        }
    }
    let mut moves = BTreeMap::new();
    added.retain(|(path, version)| {
        let Some(same) = deleted.get_mut(&key(version)).filter(|same| !same.is_empty()) else {
            return true;
        };
        let namesake =
            same.iter().take(MAX_CANDIDATES).position(|(old, _)| old.name() == path.name());
        moves.insert((*path).clone(), same.swap_remove(namesake.unwrap_or(0)).0.clone());
        false
    });
    let deleted: Vec<_> = deleted.into_values().flatten().collect();
    if deleted.is_empty() || added.is_empty() || deleted.len().max(added.len()) > MAX_CANDIDATES {
        return Ok(moves);
    }
    let mut deleted = line_hashes(deleted, contents)?;
    for (path, lines) in line_hashes(added, contents)? {
        let scores = deleted.iter().map(|(_, old)| percent_in_common(old, &lines)).enumerate();
        if let Some((best, 50..)) = scores.max_by_key(|(_, score)| *score) {
            moves.insert(path.clone(), deleted.swap_remove(best).0.clone());
        }
    }
    Ok(moves)
}

/// The sorted hashes of each small file's lines.
fn line_hashes<'a>(
    files: Vec<Candidate<'a>>,
    contents: &dyn Contents,
) -> Result<Vec<(&'a InnerPath, Vec<u32>)>> {
    let hash = |line: &[u8]| {
        let mut hasher = DefaultHasher::new();
        hasher.write(line);
        hasher.finish() as u32
    };
    let mut hashed = Vec::new();
    for (path, version) in files {
        if version.size <= MAX_SIZE
            && version.kind != VersionKind::Link
            && let Some(text) = contents.text(&version)?
        {
            let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
            let mut lines: Vec<u32> = lines.map(hash).collect();
            lines.sort_unstable();
            hashed.push((path, lines));
        }
    }
    Ok(hashed)
}

fn percent_in_common(one: &[u32], other: &[u32]) -> usize {
    let mut rest = other.iter().peekable();
    let is_in_both = |line: &&u32| {
        while rest.next_if(|next| next < line).is_some() {}
        rest.next_if_eq(line).is_some()
    };
    100 * one.iter().filter(is_in_both).count() / one.len().max(other.len()).max(1)
}
