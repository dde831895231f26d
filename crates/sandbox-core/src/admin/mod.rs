//! Looking at sandboxes from outside, and acting on those that a listing finds.

pub mod by_listing;
pub mod info;
pub mod status;
pub mod usage;
