//! `sandbox_rs._native`, on which the Python package's classes are built.
//!
//! It holds no policy. Each operation starts a call of the library and returns at once; the package
//! checks the arguments, waits for the call, and makes the result's objects. Start at `native/call.rs`.

#[cfg(test)]
mod generated;
// A test program has no interpreter to link with.
#[cfg(all(feature = "module", not(test)))]
mod native;
