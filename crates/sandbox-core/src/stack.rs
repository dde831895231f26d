//! Keeping large futures off the stack, of which a caller's thread may have only 2 MiB.

use std::pin::Pin;

/// Builds a future on the heap. With `Box::pin` alone, an unoptimised build keeps room for it in the frame of whoever awaits it.
/// So does an optimised one that inlines this, and then each call touches those pages.
#[inline(never)]
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(make())
}

/// Like [`boxed`], and hides the future's type. To prove a future `Send`, the compiler follows every one that it awaits, and it gives up,
/// in the caller's crate, at a depth that one sandbox's opening inside another's exceeds.
#[inline(never)]
pub fn erased<'a, F: Future + Send + 'a>(
    make: impl FnOnce() -> F,
) -> Pin<Box<dyn Future<Output = F::Output> + Send + 'a>> {
    Box::pin(make())
}
