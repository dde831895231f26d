//! The place where an AI agent's shell commands run.
//!
//! A task gets one hardened, long-lived sandbox. It behaves like a terminal left open, outlives the
//! processes that use it, and is cleaned up when nobody does.
//!
//! ```no_run
//! # async fn example() -> sandbox::Result<()> {
//! let sandbox = sandbox::Settings::new().task("build-42").image("python:3.12").open().await?;
//! sandbox.exec("python -m venv .venv && . .venv/bin/activate").await?;
//! let output = sandbox.exec("python -V").await?;
//! assert!(output.success());
//! # Ok(())
//! # }
//! ```
//!
//! Start at [`Settings`], which opens a [`Sandbox`], or gives a [`Manager`] for all that does not
//! enter one. Everything needs a tokio runtime with I/O and time enabled.
//!
//! Each runtime is a cargo feature, on by default: `api`, `cli`, `native` and `kube`. So is `gate`,
//! which the settings `allow` and `secrets` need. The feature `fake` adds an in-memory runtime for your own tests.
//! [`runtime`] is for writing another. [`tools`] has a file reader, an editor and a job reader to offer to a model.
#![warn(missing_docs)]

#[cfg(all(feature = "frontend", feature = "gate"))]
mod agent;
mod background;
mod build;
mod caller;
mod doctor;
mod engines;
#[cfg(feature = "frontend")]
mod frontend;
#[cfg(feature = "gate")]
mod gates;
mod host;
#[cfg(all(feature = "native", target_os = "linux"))]
mod images;
mod manager;
mod preview;
mod relay;
pub mod runtime;
#[cfg(feature = "serve")]
mod serve;
mod settings;
mod sockets;
mod summary;
pub mod tools;

pub use doctor::Checkup;
pub use manager::{Manager, Reap};
pub use preview::Preview;
#[cfg(feature = "fake")]
pub use runtime_fake::Fake;
#[cfg(feature = "gate")]
pub use sandbox_core::{Allowlist, Decision, Network, Rules};
pub use sandbox_core::{
    Changes, Command, Control, Event, FileInfo, FileKind, Files, Fork, Forward, Handled, Info, Job,
    Listing, Outcome, Output, Port, Process, Reaped, Sandbox, Snapshot, Snapshots, Usage,
};
#[cfg(feature = "gate")]
pub use sandbox_domain::network::log::Connection;
pub use sandbox_domain::runtime::instance::State;
pub use sandbox_domain::session::history::PastCommand;
pub use sandbox_domain::settings::Runtime;
pub use sandbox_domain::working_copy::{Change, ChangeKind};
pub use sandbox_domain::{Error, ErrorKind, Notice, NoticeKind, NoticeLevel, Progress, Result};
pub use settings::Settings;

/// For the `sandbox` binary and the Python package alone. Like all that is hidden from these docs, it may change in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(all(feature = "native", target_os = "linux"))]
    pub use runtime_native::StoredImage;
    pub use sandbox_core::{MAX_SCRIPT, Overview, PendingChanges, Whereabouts, gap, with_gap};
    pub use sandbox_domain::diagnostics::hint::{Action, HintTerm};
    pub use sandbox_domain::diagnostics::{shell_word, spelling};
    pub use sandbox_domain::printable;
    pub use sandbox_domain::settings::units::{ByteSize, TimeSpan};
    pub use sandbox_domain::settings::{SETTINGS, Scope, Setting, Shape, Topic};

    #[cfg(all(feature = "frontend", feature = "gate"))]
    pub use crate::agent::{AgentChoice, Launch, Run, Summary};
    pub use crate::background::job::BACKGROUND_ARGUMENT;
    pub use crate::background::run::run_background_job;
    pub use crate::build::{BuildRequest, BuiltImage, build_image};
    pub use crate::caller::with_present_variables;
    #[cfg(feature = "frontend")]
    pub use crate::frontend::*;
    pub use crate::settings::{
        for_sample, read_script, with_bindings, with_default, with_gate_command, with_helper,
        with_value, with_wording,
    };
    /// What `sandbox serve` is a front end to.
    #[cfg(feature = "serve")]
    pub mod serve {
        pub use sandbox_core::{AtDeadline, Attached, Detached, FileChange, FileEvent};
        pub use sandbox_domain::serve::egress::Egress;
        pub use sandbox_domain::serve::id_of;
        pub use sandbox_domain::serve::launch::Size;
        pub use sandbox_domain::serve::lease::{Lease, PauseMode, Phase, not_found};
        pub use sandbox_domain::serve::recipe::{Base, Recipe, Step};
        pub use sandbox_domain::serve::template::{BASE, Build, Status, Template};

        pub use crate::serve::{Backend, BackendOptions, Metrics, NewSandbox, Served, Trial};
    }
    pub use crate::summary::{TaskSummary, summary};
    pub use crate::tools::output::clip;
}
