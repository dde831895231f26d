//! Every setting: what a user gave, what is in force, and how each is read and shown.

pub mod caller;
mod choices;
pub mod defaults;
pub mod env_file;
pub mod environment;
pub mod hermes;
pub mod hermes_cache;
mod input;
pub mod misplaced;
mod row;
pub mod samples;
mod show;
mod table;
mod types;
pub mod units;
mod value;

pub use choices::Choices;
pub use input::Input;
pub use row::{Row, Scope, Shape, Tag, Topic};
pub use table::{Draft, Effective, Given, Options, SETTINGS, Setting};
pub use types::{
    CwdMount, Entrypoint, Group, Ids, ImageName, LayoutKind, Network, Pull, Runtime, Toleration,
};
pub use value::Value;
