//! The server behind `sandbox mcp`: a task's sandbox as tools for a model, by the Model Context Protocol.
//!
//! The operator's settings fix the policy. No tool takes a setting or a host path.

mod catalogue;
mod files;
mod instructions;
mod jobs;
mod results;
mod server;
mod tools;
mod undo;
mod wire;

pub use server::Server;
