//! How a host saves a sandbox's directories, and puts them back.
//!
//! A message is its length in four bytes, and then itself as postcard encodes it. A snapshot stores
//! [`Entry`] and contents in the same form, so no type here may ever change.
//!
//! A file's content is its size, and then for each extent of data an offset, a length and the bytes.
//! Every number there has eight bytes, the lowest first.

use std::cmp::Ordering;
use std::io::{self, BufRead, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// In a list of trees, the directory in which the guest keeps shell state.
pub const SHELL_STATE: &str = "shell state";
pub const MAX_PATH: usize = 4096;
const MAX_MESSAGE: usize = 256 << 10;

/// A content's SHA-256.
pub type Digest = [u8; 32];
/// Seconds since 1970, and nanoseconds.
pub type Time = (i64, u32);
/// The names and values of extended attributes, in order.
pub type Attributes = Vec<(Vec<u8>, Vec<u8>)>;
/// The offset and the length of a part of a file.
pub type Extent = (u64, u64);

/// What to do with some directories, which are called trees.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Gives an [`Entry`] for all that is there, in the order of their places.
    Scan,
    /// As `Scan`, but a directory that holds a path too long to name is a [`Node::Other`], and so is replaced whole.
    ScanToRewrite,
    /// Takes some [`ReadRequest`]s, and then gives an [`ReadReply`] to each.
    Read,
    /// Takes [`RewriteStep`]s, and carries them out at the end of its input.
    Rewrite,
    /// Gives [`RootRecord`]s. It takes no trees.
    SaveRootAttributes(RootScan),
    /// Takes those records, and carries them out.
    RestoreRootAttributes,
    /// Takes the paths of directories to skip, and gives a [`ScannedDir`](crate::copies::ScannedDir) for each other.
    /// It has the default user's rights, and goes through mounts.
    ScanForDiff,
    /// As `Read`, with the default user's rights. It gives no attributes, and contents and digests are of the plain bytes.
    /// A link's content is its target.
    ReadForDiff,
    /// Takes [`Update`](crate::copies::Update)s, and carries each out with the default user's rights.
    Update,
}

impl Action {
    pub fn is_for_diff(self) -> bool {
        matches!(self, Self::ScanForDiff | Self::ReadForDiff | Self::Update)
    }
}

/// Which files of the root to describe.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RootScan {
    /// Only those that have changed since this second. With none, all.
    pub since: Option<i64>,
    /// In an overlay, the first change beneath a directory changes the directory, so an older one is skipped.
    pub is_overlay: bool,
}

/// What the file at an absolute path has, and an engine's image may lack.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum RootRecord {
    /// All its attributes.
    Attributes(Vec<u8>, Attributes),
    /// Some of its holes.
    Holes(Vec<u8>, Vec<Extent>),
}

/// A path in one of a request's trees.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreePath {
    /// Which of the request's trees.
    pub tree: u16,
    /// Empty for the tree's top.
    pub path: Vec<u8>,
}

impl TreePath {
    /// Whether it is `other`, or beneath it.
    pub fn is_within(&self, other: &Self) -> bool {
        let rest = self.path.strip_prefix(&other.path[..]);
        self.tree == other.tree
            && rest.is_some_and(|rest| other.path.is_empty() || matches!(rest, [] | [b'/', ..]))
    }
}

/// A directory comes just before all that is in it.
impl Ord for TreePath {
    fn cmp(&self, other: &Self) -> Ordering {
        let [mine, its] = [self, other].map(|place| place.path.split(|byte| *byte == b'/'));
        self.tree.cmp(&other.tree).then_with(|| mine.cmp(its))
    }
}

impl PartialOrd for TreePath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The type of a file, with what is particular to it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Node {
    #[default]
    Directory,
    File {
        size: u64,
        links: u64,
    },
    Link(Vec<u8>),
    Pipe,
    /// A socket or a device.
    Other,
    /// Something else is mounted here. It is not looked into.
    Mount,
}

/// One file in a scan.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub place: TreePath,
    pub node: Node,
    pub mode: u32,
    pub owner: (u32, u32),
    pub modified: Time,
    pub inode: u64,
    /// Its ctime, which no command can set. `None` where a change might not show in it.
    pub changed: Option<Time>,
}

impl Entry {
    /// Whether nothing at all has been done to it since it was seen as `earlier`.
    pub fn is_untouched_since(&self, earlier: &Self) -> bool {
        self.changed.is_some() && self == earlier
    }
}

/// Asks for a file's attributes, and for as much of its content as `content` says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReadRequest {
    pub place: TreePath,
    pub content: WantedContent,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum WantedContent {
    Nothing,
    Digest,
    /// The content, or only its digest if that is `unless`.
    Content {
        unless: Option<Digest>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReadReply {
    pub attributes: Attributes,
    pub content: ContentReply,
}

/// What an [`ReadReply`] gives of a file's content.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ContentReply {
    Nothing,
    Digest(Digest),
    /// The content follows, in this many bytes.
    Follows(u64),
    /// It has gone since the scan.
    Gone,
}

/// One change in a rewrite.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum RewriteStep {
    /// Removes it with all that is beneath it, but mounts and the directories on the way to them.
    Remove(TreePath),
    /// Creates it, in the place of anything but a directory. A file is followed by its content, in this many bytes.
    Put(Entry, Attributes, u64),
    /// A hard link to an earlier path of the same tree.
    Link(TreePath, Vec<u8>),
    /// What is there gets this owner, mode, time and attributes.
    Adjust(Entry, Attributes),
    /// Ends the steps. The guest answers with one byte once it has room for all, and has changed nothing yet.
    Ready,
}

pub fn write(out: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    if bytes.len() > MAX_MESSAGE {
        return Err(io::Error::other("its extended attributes are over the limit of 256 KiB"));
    }
    out.write_all(&(bytes.len() as u32).to_le_bytes())?;
    out.write_all(&bytes)
}

/// Reads one message. `None` at the end of the stream.
pub fn read<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<Option<T>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let mut bytes = vec![0; (u32::from_le_bytes(length) as usize).min(MAX_MESSAGE)];
    input.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes)
        .map(Some)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Reads one of the numbers in a file's content.
pub fn read_number(input: &mut impl io::Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
}
