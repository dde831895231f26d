//! The use cases. They gather facts, ask the domain, and act through its ports. Internal to
//! `sandbox`, which exports the part that is stable.

mod attach;
mod closing;
mod command;
mod creation;
mod deadline;
mod exchange;
mod files;
mod forward;
mod info;
mod inventory;
mod jobs;
mod locate;
mod opening;
mod output;
mod process;
pub mod relay;
mod sandbox;
mod task;

pub use closing::Removal;
pub use command::{Command, MAX_SCRIPT};
pub use files::{FileInfo, FileKind, Files};
pub use forward::Forward;
pub use info::Info;
pub use inventory::Reaped;
pub use jobs::Job;
pub use output::{Outcome, Output};
pub use process::{Control, Event, Process};
pub use sandbox::Sandbox;
pub use task::{Call, Task};
