//! A task's snapshots on the host's disk. Internal to `sandbox`: not a stable API.
//!
//! The host never opens a sandbox's file. The guest describes and sends them, and the host keeps them
//! under names of its own. Every call blocks.
//!
//! Start at [`Store`]: `capture` saves a snapshot, and `restore` puts one back.
//!
//! ```text
//! catalogue.json   the snapshots there are, and the version of the format; all else is garbage unless it is named there
//! ID.list          a record of each path of one snapshot, in order
//! ID.copy/         hard links to the baseline that its workspace had
//! ID.root-1        the extended attributes and holes in its root, if that is an engine's image
//! ID.login-1       a cache of the login that its profile gives
//! objects/DIGEST   a file's content
//! unswept          exists while some objects may be in no list
//! ```

mod baselines;
mod capture;
mod compare;
mod gc;
mod objects;
mod port;
mod records;
mod restore;
mod root_attributes;
mod saved_files;
mod scan;
mod store;

pub use capture::Captured;
pub use port::DiskStores;
pub use restore::Staged;
pub use store::{Access, CATALOGUE, Store, read_catalogue};
