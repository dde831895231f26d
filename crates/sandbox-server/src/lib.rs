//! The server behind `sandbox serve`: E2B's API over this library's sandboxes. It is not a stable API.
//!
//! Start at `dispatch`, which decides what a request is for and who sent it. Only then does it reach a route:
//!
//! - `api`: the REST calls that create and manage sandboxes and templates.
//! - `envd`: the calls to one sandbox, for its commands and files. E2B's program for those has that name.
//! - `ports`: HTTP and WebSocket to a port inside.
//!
//! What a client may have is decided behind `sandbox`'s `Backend`.
//!
//! # Design
//!
//! This crate has only HTTP, keys and the shapes of E2B's messages. It is behind the CLI's cargo feature `serve`.
//!
//! A server keeps nothing that matters in memory. A lease or a template changes by compare-and-swap, and a token is a
//! MAC of the sandbox's id. Commands, watches and the deadline live in the guest. So a restart and a second server are
//! the same case.
//!
//! A server's handle to a sandbox is pinned to one boot. An ordinary handle would create a sandbox again that another
//! server has killed. A guest with no deadline has been restarted, which is how the server notices a loss.
//!
//! A template's steps run in a private sandbox, and a snapshot keeps the result. An engine's builder would give a
//! client the whole network, and would have the host unpack a client's archive.

mod answers;
mod api;
mod app;
mod body;
mod dispatch;
mod envd;
mod frames;
mod keys;
mod limits;
mod lingering;
mod listener;
mod ports;
mod refusal;
mod server;

pub use server::{Options, Server};
