//! What is mounted where.

mod choice;
pub mod env_files;
mod own_folders;
mod protection;
mod repositories;
mod scratch;
mod situation;
mod table;

pub use choice::{Arrangement, paths_to_inspect, writable_sources};
pub use repositories::{git_variables, paths_beneath, paths_of_worktree};
pub use scratch::is_scratch_folder;
pub use situation::{Guarded, Layout};
