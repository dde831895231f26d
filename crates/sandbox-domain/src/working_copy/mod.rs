//! Working on a copy of the user's folder: when the copy is made, and what may be written back.

pub mod applying;
pub mod git_folder;
mod inner_path;
mod links;
pub mod making;
mod selection;
mod versions;

pub use inner_path::InnerPath;
pub use selection::Selection;
pub use versions::{Difference, Kind, Version};
