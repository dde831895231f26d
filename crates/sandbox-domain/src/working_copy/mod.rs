//! Working on a copy of the user's directory.
//!
//! [`marker`] decides when the copy is made, and [`incoming`] what goes into it. Changes cross in both directions by
//! [`three_way`], which has [`merge`] for the lines of one file. [`apply`] and [`uncommitted`] say what may come back.

pub mod apply;
mod change;
pub mod incoming;
mod inner_path;
mod links;
pub mod marker;
pub mod merge;
pub mod moves;
pub mod review;
mod selection;
mod skip_reason;
pub mod three_way;
pub mod tokens;
pub mod uncommitted;
mod versions;

pub use change::{Change, ChangeKind};
pub use inner_path::{InnerPath, listed};
pub use selection::Selection;
pub use skip_reason::SkipReason;
pub use versions::{Contents, Difference, FileVersion, VersionKind};
