//! Looking at a sandbox's directory through its guest. All that it says is hostile.

pub mod compare;
pub mod dir;
pub mod listing;
pub mod tree_writer;
pub mod untouched;
pub mod view;
