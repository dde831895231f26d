//! Keeping large futures off the stack, of which a caller's thread may have only 2 MiB.

use std::pin::Pin;

/// Builds a future on the heap. With `Box::pin` alone, an unoptimised build keeps room for it in the frame of whoever awaits it.
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(make())
}
