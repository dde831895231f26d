//! What is mounted where. Start at [`Layout::arrange`].

mod arrange;
pub mod env_files;
mod inputs;
mod own_directories;
mod protection;
mod repositories;
mod scratch;
mod table;

pub use arrange::{Arrangement, paths_to_inspect, writable_sources};
pub use inputs::{Layout, ProtectedPaths};
pub use repositories::{git_variables, paths_beneath, paths_of_worktree};
pub use scratch::is_scratch_dir;
