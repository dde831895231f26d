//! The use cases. They gather facts, ask the domain, and act through its ports. Internal to
//! `sandbox`, which exports the part that is stable.

mod context;
mod failures;
mod lifecycle;
mod network;
mod operations;
mod picking;
mod purging;
mod relay;
mod rotation;
mod snapshots;
mod stack;
mod task;

pub use context::{Call, Context, Destination, Gates, Shortcut};
pub use lifecycle::describing::Listing;
pub use lifecycle::info::Info;
pub use lifecycle::inventory::Reaped;
pub use lifecycle::metering::Usage;
pub use network::{Allowlist, Decision, Network, Rules};
pub use operations::change::{Change, ChangeKind};
pub use operations::changes::Changes;
pub use operations::command::{Command, MAX_SCRIPT};
pub use operations::conversation::{Excerpt, Whereabouts};
pub use operations::files::{FileInfo, FileKind, Files};
pub use operations::forward::Forward;
pub use operations::jobs::Job;
pub use operations::listeners::Port;
pub use operations::output::{Outcome, Output, gap, with_gap};
pub use operations::process::{Control, Event, Process};
pub use operations::sandbox::Sandbox;
pub use picking::Handled;
pub use relay::Upstream;
pub use rotation::open_between_rotations;
pub use snapshots::{Fork, Snapshot, Snapshots};
pub use task::Task;
