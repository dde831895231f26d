//! Work that must not delay a command, or must outlive its caller: the relay, the reaper, the watchdog and the gate.
//!
//! A one-shot program hands each to a detached copy of itself, which [`job`] starts and [`run`] carries out.
//! A library reaps in a Tokio task, and needs no relay.

pub mod job;
pub mod log;
pub mod reaper;
pub mod run;
pub mod watchdog;
