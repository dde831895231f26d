//! What is mounted where. Start at [`Layout::arrange`].

mod arrange;
pub mod env_files;
mod git_protection;
mod inputs;
mod own_directories;
mod protection;
mod repositories;
mod scratch;
mod table;

pub use arrange::{Arrangement, mounted_sources, paths_to_inspect, writable_sources};
pub use git_protection::paths_of_survey;
pub use inputs::{Layout, ProtectedPaths};
pub use repositories::git_variables;
pub use scratch::is_scratch_dir;
