//! What a runtime can do, what it reports, and which one a new sandbox goes to.

pub mod capabilities;
pub mod hardware;
pub mod health;
pub mod image_contents;
pub mod instance;
pub mod rlimits;
pub mod selection;
pub mod support;
