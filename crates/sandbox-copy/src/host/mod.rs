//! Looking at the user's directory.

pub mod checkouts;
pub mod dir;
pub mod guard;
pub mod listing;
pub mod stored_forms;
