//! Keeping large futures off the stack, of which a caller's thread may have only 2 MiB.

use std::pin::Pin;

/// With `Box::pin` alone, an unoptimised build keeps room for the future in the frame of whoever awaits it.
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(make())
}
