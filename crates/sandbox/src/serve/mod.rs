//! Lending sandboxes to a server's clients. Start at [`Backend`], which has a method for each thing that a client can ask.
//!
//! A served sandbox is a task, and a lease that says whose it is. All that must outlive the server is in those two, so
//! any number of servers can share them.

mod backend;
mod builds;
mod handles;
mod leases;
mod lifecycle;
mod served;
mod store;
mod templates;
mod uploads;

pub use backend::{Backend, BackendOptions};
pub use builds::Trial;
pub use lifecycle::NewSandbox;
pub use served::{Metrics, Served};
