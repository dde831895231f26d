//! How a sandbox's root is stored, so that its image never runs out of layers.
//!
//! On an engine, each save after a rollback adds a layer. At 120 layers on Docker, or 40 on Podman, a save flattens the
//! root into one. That needs room in `state_dir` for a whole copy, and gives the user's image a tag in a repository
//! that ends in `-base`, which is deleted with the snapshot.

/// How much earlier a change may seem. A file's time comes from a coarser clock than the engine's, and may be rounded.
const CLOCK_MARGIN_SECONDS: i64 = 2;

/// How a runtime stores one root.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RootStorage {
    /// The runtime keeps all that the files have, and sees to its layers itself.
    Exact,
    /// The engine adds a layer with the changed files, without their extended attributes and holes.
    Commit {
        /// A time, in seconds since 1970, before which no changed file has its ctime.
        since: Option<i64>,
        /// Whether the engine keeps the root as an overlay.
        is_overlay: bool,
    },
    /// The whole root becomes an image of one layer, in which no file has extended attributes or holes.
    Flatten,
}

impl RootStorage {
    /// Chooses for a container whose image has room for `spare_layers` more, and which was `created` at this millisecond.
    pub fn on_engine(spare_layers: usize, created: Option<u64>, is_overlay: bool) -> Self {
        if spare_layers == 0 {
            return Self::Flatten;
        }
        let since = created.map(|millis| (millis / 1000).cast_signed() - CLOCK_MARGIN_SECONDS);
        Self::Commit { since, is_overlay }
    }
}
