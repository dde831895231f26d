//! File handling for a disk that a sandbox can write too, or fill. The host and the guest both use it.
//!
//! Start at [`Directory`], a handle that follows no link. [`Walk`] visits a tree, and [`scan()`] lists one quickly. [`AtomicFile`] and [`write_atomic`]
//! replace a file, [`FileLock`] locks one, and [`RotatingLog`] keeps lines in bounded space. [`tree`] and [`archive`]
//! carry files as a stream: the first between host and guest, the second as tar, for engines and images.

pub mod archive;
mod atomic;
mod cgroup;
mod digest;
mod directory;
mod disk_usage;
pub mod fingerprint;
mod json_line;
mod lock;
mod lock_wait;
mod remove;
mod rotating_log;
mod scan;
pub mod sources;
mod sparse_writer;
mod sync;
pub mod tree;
mod tree_editor;
mod walk;

pub use atomic::{
    AtomicFile, Durability, remove_written, replace_link, write_atomic, write_program,
};
pub use cgroup::cgroup_usage;
pub use digest::{copy_and_digest, copy_and_hash, copy_exactly};
pub use directory::{
    Directory, Entry, is_absence, mode_of, open_without_links, type_of, unless_absent,
};
pub use disk_usage::size_of;
pub use hex::encode as hex;
pub use json_line::write_line;
pub use lock::{FileLock, LockMode, is_at, suspended_holder};
pub use lock_wait::{GaveUp, LockWait};
pub use remove::{ReadOnlyDirs, remove_all};
pub use rotating_log::{RotatingLog, open_log, read_log};
pub use scan::{scan, scanned_path};
pub use sparse_writer::SparseWriter;
pub use sync::{sync_directory, sync_file_system, sync_open_directory, sync_parents};
pub use tree_editor::{NewMode, TreeEditor};
pub use walk::{Step, Walk};
