//! The one place where a result is dropped without a comment of its own.

/// Drops the result of a step that nothing depends on: tuning, cleanup, a wait that may time out, or a signal or
/// message to a peer that may be gone. The guest has no log to put it in.
pub fn best_effort<T, E>(_: Result<T, E>) {}
