//! The span that each public call runs in.
//!
//! Nothing that is logged may hold a variable's value, a command's text or its output.

use std::time::Instant;

use futures_util::FutureExt;
use sandbox_domain::Result;
use sandbox_domain::settings::Runtime;
use tracing::{Instrument, Span, field};

/// The span called `$name` of a call on the task of `$context`.
macro_rules! call_span {
    ($context:expr, $name:literal) => {
        tracing::debug_span!(
            $name,
            task = $context.identity.task.as_str(),
            runtime = tracing::field::Empty,
            id = tracing::field::Empty
        )
    };
}

/// Runs the future `$work` in that span, and logs how it ends.
macro_rules! logged {
    ($context:expr, $name:literal, $work:expr) => {
        $crate::logging::in_span($crate::logging::call_span!($context, $name), $work)
    };
}
pub(crate) use {call_span, logged};

/// The body of [`logged`]. An error's message is left out, since it may quote the caller's input.
pub fn in_span<T>(
    span: Span,
    work: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    let started = Instant::now();
    let log = move |result: &Result<T>| match result {
        Ok(_) => tracing::debug!(ms = started.elapsed().as_millis(), "done"),
        Err(error) => {
            tracing::debug!(ms = started.elapsed().as_millis(), error = ?error.kind(), "failed")
        }
    };
    work.inspect(log).instrument(span)
}

/// Adds to the current call's span which sandbox it has come to.
pub fn note_sandbox(runtime: Runtime, id: &str) {
    let span = Span::current();
    // If ours is turned off, the current one is the calling program's.
    if span.metadata().is_some_and(|span| span.target().starts_with(env!("CARGO_CRATE_NAME"))) {
        span.record("runtime", field::display(runtime)).record("id", id);
    }
}
