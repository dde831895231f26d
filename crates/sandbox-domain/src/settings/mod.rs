//! Every setting: what a user gave, what is in force, and how each is read and shown. Start at [`SETTINGS`], the table.
//!
//! The settings that are fixed when a sandbox is created have three forms. [`Given`] has only those that someone wrote, and is
//! what is stored. [`Choices`] adds where each came from, which decides what a later call inherits. [`Effective`] has the
//! defaults filled in, and is what a plan is made from. [`Options`] has the other settings, which belong to a call or a task.

pub mod caller;
mod choices;
pub mod defaults;
pub mod env_file;
pub mod environment;
pub mod expansion;
pub mod hermes;
pub mod hermes_cache;
mod input;
pub mod misplaced;
pub mod remembered;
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
    CwdMount, Entrypoint, Group, Ids, ImageName, LayoutKind, Network, Privileges, Pull, Runtime,
    Toleration,
};
pub use value::Value;
