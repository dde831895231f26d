//! The server behind `sandbox serve`: E2B's API over this library's sandboxes. It is not a stable API.
//!
//! Start at `dispatch`, which decides what a request is for and who sent it. Only then does it reach a route:
//!
//! - `api`: the REST calls that create and manage sandboxes and templates.
//! - `envd`: the calls to one sandbox, for its commands and files. E2B's program for those has that name.
//! - `ports`: HTTP and WebSocket to a port inside.
//!
//! What a client may have is decided behind `sandbox`'s `Backend`.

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
