//! Careful use of a disk that a sandbox can write too, or fill. The host and the guest both need it.

pub mod archive;
mod lock;
mod open;
mod remove;
mod replace;
mod sync;
pub mod tree;

pub use lock::{GaveUp, LockWait, lock_within, suspended_holder};
pub use open::{open_dir, open_without_links};
pub use remove::{Locked, remove_all};
pub use replace::replace;
pub use sync::{sync_directory, sync_file_system, sync_open_directory, sync_parents};
