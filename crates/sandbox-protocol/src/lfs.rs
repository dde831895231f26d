//! Git LFS's pointers and store, which host and guest both read and write.

use std::fmt;

/// In a git directory, where contents are stored.
pub const STORE: &str = "lfs/objects";
/// In the git directory of a mounted repository, the host's store.
pub const BORROWED_STORE: &str = "host-lfs";
/// The most bytes that a pointer has.
pub const MAX_POINTER: u64 = 1024;
const FIRST_LINE: &str = "version https://git-lfs.github.com/spec/v1";

/// What git stores in the place of a large file.
#[derive(Debug, Clone, PartialEq)]
pub struct Pointer {
    /// The content's SHA-256, in hex.
    pub id: String,
    pub size: u64,
}

impl Pointer {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok().filter(|text| text.len() as u64 <= MAX_POINTER)?;
        let value =
            |key| text.strip_prefix(FIRST_LINE)?.lines().find_map(|line| line.strip_prefix(key));
        let is_digest = |id: &&str| id.len() == 64 && id.bytes().all(|it| it.is_ascii_hexdigit());
        let id = value("oid sha256:").filter(is_digest)?.into();
        Some(Self { id, size: value("size ")?.parse().ok()? })
    }

    /// The content's path in a store.
    pub fn path(&self) -> String {
        format!("{}/{}/{}", &self.id[..2], &self.id[2..4], self.id)
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FIRST_LINE}\noid sha256:{}\nsize {}\n", self.id, self.size)
    }
}
