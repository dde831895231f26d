//! Sandboxes seen from outside: status, usage and listing, and acting on those that a listing finds.

pub mod bulk;
pub mod by_id;
pub mod info;
pub mod list;
pub mod overview;
pub mod status;
pub mod usage;
