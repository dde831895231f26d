//! Paths within the copied directory.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

const MAX_PATH: usize = 4096;
/// How many paths a message names.
const MAX_LISTED: usize = 40;

/// A relative path: names joined by `/`. None is empty, `.` or `..`, so it cannot name anything outside.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<u8>")]
pub struct InnerPath(Vec<u8>);

impl InnerPath {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Option<Self> {
        let path = Self(bytes.into());
        let is_a_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        (path.0.len() <= MAX_PATH && path.names().all(is_a_name)).then_some(path)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        OsStr::from_bytes(&self.0).as_ref()
    }

    /// The last of its names.
    pub fn name(&self) -> &[u8] {
        self.0.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }

    /// This path, taken to start at `dir`. With `None` it is as it is.
    pub fn beneath(&self, dir: Option<&Self>) -> Self {
        dir.map_or_else(|| self.clone(), |dir| Self([&dir.0[..], &self.0].join(&b'/')))
    }

    /// The rest of this path after `dir`, if it is beneath that. With `None` it is all.
    pub fn relative_to(&self, dir: Option<&Self>) -> Option<Self> {
        let Some(dir) = dir else { return Some(self.clone()) };
        Some(Self(self.0.strip_prefix(&dir.0[..])?.strip_prefix(b"/")?.into()))
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|byte| *byte == b'/')
    }

    /// The directories that it is in, the outermost first.
    pub fn dirs(&self) -> impl DoubleEndedIterator<Item = Self> {
        let ends = (0..self.0.len()).filter(|at| self.0[*at] == b'/');
        ends.map(|end| Self(self.0[..end].into()))
    }

    /// Whether it is `other`, or beneath it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.strip_prefix(&other.0[..]).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }

    /// As [`is_within`](Self::is_within), on a disk that ignores letter case.
    pub fn may_be_within(&self, other: &Self) -> bool {
        let mut names = self.names();
        other.names().all(|outer| names.next().is_some_and(|name| folded(name) == folded(outer)))
    }

    /// Whether some disk would take one of its names for `.git`.
    pub fn enters_git(&self) -> bool {
        self.names().flat_map(|name| name.split(|byte| *byte == b'\\')).any(|name| {
            // NTFS drops a stream's name, and dots and spaces at the end. It also has short names.
            let name = folded(name);
            let name = name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']);
            name == ".git" || name == "git~1"
        })
    }
}

/// `name` without letter case, and without the invisible characters that HFS+ skips.
fn folded(name: &[u8]) -> String {
    let is_skipped = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name = String::from_utf8_lossy(name);
    let upper = name.chars().filter(|c| !is_skipped(c)).flat_map(char::to_uppercase);
    upper.flat_map(char::to_lowercase).collect()
}

impl fmt::Display for InnerPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::printable(&String::from_utf8_lossy(&self.0), false))
    }
}

impl TryFrom<Vec<u8>> for InnerPath {
    type Error = &'static str;

    fn try_from(bytes: Vec<u8>) -> Result<Self, Self::Error> {
        Self::new(bytes).ok_or("not a path within a directory")
    }
}

impl Borrow<[u8]> for InnerPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

/// Joins the first few paths, for a message.
pub fn listed(paths: &[impl fmt::Display], separator: &str) -> String {
    let mut names: Vec<String> = paths.iter().take(MAX_LISTED).map(ToString::to_string).collect();
    if paths.len() > MAX_LISTED {
        names.push(format!("and {} more", paths.len() - MAX_LISTED));
    }
    names.join(separator)
}
