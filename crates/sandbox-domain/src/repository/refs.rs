//! Object ids and refs. Those that a sandbox sends are parsed here, and a bad one is an error that names it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

pub const BRANCHES: &str = "refs/heads/";
pub const TAGS: &str = "refs/tags/";
pub const NOTES: &str = "refs/notes/";
pub const REMOTE_BRANCHES: &str = "refs/remotes/";
/// Where a copy has the host's branches.
pub const HOST_BRANCHES: &str = "refs/remotes/host/";
pub const STASH: &str = "refs/stash";
const MAX_NAME: usize = 1024;

/// The error for something in a repository that git itself would not have made.
pub fn malformed(what: &str, bytes: &[u8]) -> Error {
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(200)]);
    let message = format!("the sandbox's repository has a bad {what}: {shown:?}");
    Error::new(ErrorKind::Corrupt, message, "repair or delete it in the sandbox")
}

/// An object's SHA-1 or SHA-256, in hex.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId(String);

impl ObjectId {
    pub fn parse(hex: &[u8]) -> Result<Self> {
        let is_id = [40, 64].contains(&hex.len()) && hex.iter().all(u8::is_ascii_hexdigit);
        let id = || Self(String::from_utf8_lossy(hex).to_lowercase());
        is_id.then(id).ok_or_else(|| malformed("object id", hex))
    }

    /// Parses one id a line.
    pub fn parse_lines(text: &[u8]) -> Result<Vec<Self>> {
        lines(text).map(Self::parse).collect()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The lines of git's output that are not empty.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty())
}

/// The full name of a ref, which `git check-ref-format` would take.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RefName(Vec<u8>);

impl RefName {
    pub fn parse(name: &[u8]) -> Result<Self> {
        let is_part = |part: &[u8]| !matches!(part, [] | [b'.', ..]) && !part.ends_with(b".lock");
        let is_valid = name.starts_with(b"refs/")
            && name.len() <= MAX_NAME
            && name.split(|byte| *byte == b'/').all(is_part)
            && name.iter().all(|byte| *byte > b' ' && !b"\x7f~^:?*[\\".contains(byte))
            && !name.windows(2).any(|pair| pair == b".." || pair == b"@{")
            && !name.ends_with(b".");
        is_valid.then(|| Self(name.into())).ok_or_else(|| malformed("ref", name))
    }

    /// The branch that a user named.
    pub fn branch(name: &str) -> Result<Self> {
        let parsed = Self::parse(format!("{BRANCHES}{name}").as_bytes()).ok();
        parsed.filter(|_| !name.starts_with('-') && name != "HEAD").ok_or_else(|| {
            Error::invalid(
                format!("{name:?} is no name for a branch"),
                "use letters, digits, - and /",
            )
        })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_in(&self, prefix: &str) -> bool {
        self.0.starts_with(prefix.as_bytes())
    }

    /// The same name under another prefix. `None` if it is not under `from`.
    pub fn moved(&self, from: &str, to: &str) -> Option<Self> {
        Some(Self([to.as_bytes(), self.0.strip_prefix(from.as_bytes())?].concat()))
    }

    /// A name under `prefix` that keeps `id`, which this ref had. It is another for each id, so none is ever overwritten.
    pub fn keeping(&self, prefix: &str, id: &ObjectId) -> Self {
        let rest = self.0.strip_prefix(b"refs/").unwrap_or(&self.0);
        Self([prefix.as_bytes(), rest, b"-", &id.0.as_bytes()[..12]].concat())
    }

    /// Whether one of the two would have to be a directory of the other's.
    pub fn is_in_the_way_of(&self, other: &Self) -> bool {
        let holds =
            |a: &Self, b: &Self| b.0.strip_prefix(&a.0[..]).is_some_and(|it| it.starts_with(b"/"));
        holds(self, other) || holds(other, self)
    }
}

/// A branch's short name, and any other ref's full one.
impl fmt::Display for RefName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = self.0.strip_prefix(BRANCHES.as_bytes()).unwrap_or(&self.0);
        f.write_str(&String::from_utf8_lossy(short))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Head {
    /// The branch may have no commit yet.
    Branch(RefName),
    Detached(ObjectId),
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Branch(name) => write!(f, "the branch {name}"),
            Self::Detached(id) => write!(f, "the commit {}", &id.0[..12]),
        }
    }
}

pub type RefMap = BTreeMap<RefName, ObjectId>;

/// A repository's HEAD, branches, tags and remote branches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refs {
    pub head: Head,
    pub named: RefMap,
}

impl Refs {
    /// The commit that HEAD leads to.
    pub fn commit(&self) -> Option<&ObjectId> {
        match &self.head {
            Head::Branch(name) => self.named.get(name),
            Head::Detached(id) => Some(id),
        }
    }

    pub fn tips(&self) -> impl Iterator<Item = &ObjectId> {
        self.named.values().chain(self.commit())
    }

    /// What a copy has of the host's refs, and keeps up to date: its remote branches, and its own branches as `host/*`.
    pub fn as_remote_branches(&self) -> RefMap {
        let in_copy = |(name, id): (&RefName, &ObjectId)| {
            let is_remote = name.is_in(REMOTE_BRANCHES) && !name.is_in(HOST_BRANCHES);
            let name = name.moved(BRANCHES, HOST_BRANCHES).or(is_remote.then(|| name.clone()))?;
            Some((name, id.clone()))
        };
        self.named.iter().filter_map(in_copy).collect()
    }
}

/// One entry of the stash. A list of these has the newest first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stashed {
    pub id: ObjectId,
    pub message: String,
}
