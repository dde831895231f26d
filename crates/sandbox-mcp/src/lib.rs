//! The server behind `sandbox mcp`: a task's sandbox as tools for a model, by the Model Context Protocol.
//!
//! The operator's settings fix the policy. No tool takes a setting or a host path.
//! Start at `schema.rs`, which declares the tools, and `dispatch.rs`, which runs them with [`sandbox::tools`].

mod diff;
mod dispatch;
mod files;
mod instructions;
mod jobs;
mod reply;
mod schema;
mod server;
mod snapshots;
mod stdio;

pub use server::Server;
