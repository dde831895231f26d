//! Finding, creating, starting, replacing, removing and reaping a task's sandbox. Start at `open`.
//!
//! # Locks
//!
//! An engine's unique names ensure that only one caller creates a sandbox. A file lock for each task also puts this
//! host's openers in order. It is needed because creating takes several calls, and a second opener must not start a
//! container that does not have its guest yet.
//!
//! Only four callers of a task ask the engine at once. The others wait, and use the relay as soon as there is one.
//!
//! # An image's own files
//!
//! `seed` fills a new durable directory from the image, and `seed` in `sandbox-engine` moves the bytes. A mount hides
//! the image's files, also from the guest. So they are read from a helper container of the same image, which is never
//! started. The helper is labelled as a private sandbox, so that the reaper removes it if its caller dies.
//!
//! The helper's archive is rewritten on its way into a second helper, which has the durable directory. The engine
//! unpacks it. So files keep their owners whoever the caller is, and a remote engine works in the same way.
//!
//! A directory on the host is filled under another name, and then renamed. A volume cannot be renamed, so a directory
//! beside the task's others marks it as unfinished.

pub mod create;
pub mod find;
pub mod leftovers;
pub mod open;
pub mod plan;
pub mod purge;
pub mod reap;
pub mod remove;
pub mod replace;
pub mod seed;
pub mod start;
