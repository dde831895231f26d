//! `sandbox_rs._native`, on which the Python package's classes are built.
//!
//! It holds no policy. Each operation starts a call of the library and returns at once; the package
//! checks the arguments, waits for the call, and makes the result's objects. Start at `native/call.rs`.
//!
//! Calls run on a small Tokio runtime. A thread waits for one with the GIL released, and an event loop waits through
//! one file descriptor.
//!
//! The package's classes are written once, in `_asyncio`. `cargo xtask docs` generates `_blocking` from them, and
//! generates the keywords from the table of settings. The adapters for harnesses use the package, and each is imported
//! only by its harness.

#[cfg(test)]
mod generated;
// A test program has no interpreter to link with.
#[cfg(all(feature = "module", not(test)))]
mod native;
