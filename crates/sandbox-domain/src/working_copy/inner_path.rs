//! Paths within the copied directory.

use std::fmt;

const MAX_PATH: usize = 4096;

/// A relative path: names joined by `/`. None is empty, `.` or `..`, so it cannot name anything outside.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
