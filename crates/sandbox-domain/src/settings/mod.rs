//! Every setting: what a user gave, what is in force, and how each is read and shown.

mod choices;
pub mod defaults;
mod input;
pub mod misplaced;
mod row;
pub mod samples;
mod show;
mod table;
mod value;
mod words;

pub use choices::Choices;
pub use input::Input;
pub use row::{Row, Scope, Shape, Tag, Topic};
pub use table::{Draft, Effective, Given, Options, SETTINGS, Setting};
pub use value::Value;
pub use words::{
    CwdMount, Entrypoint, Group, Ids, ImageName, LayoutKind, Network, Pull, Runtime, Toleration,
};
