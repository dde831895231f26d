//! Working on a copy of the user's directory: [`marker`] decides when the copy is made, and [`apply`] what may be written back.

pub mod apply;
pub mod git_directory;
mod inner_path;
mod links;
pub mod marker;
mod selection;
mod versions;

pub use inner_path::InnerPath;
pub use selection::Selection;
pub use versions::{Difference, FileVersion, VersionKind};
