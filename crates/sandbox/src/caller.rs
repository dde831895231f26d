//! The one place that reads this process's variables. All else gets them as a value.

use sandbox_domain::caller::Caller;

tokio::task_local! {
    static CAPTURED: Caller;
}

/// The process as it is now. Each call of the public API begins with this.
pub fn capture() -> Caller {
    CAPTURED.try_with(Caller::clone).unwrap_or_else(|_| Caller {
        variables: std::env::vars_os().collect(),
        here: std::env::current_dir().ok(),
        home: std::env::home_dir(),
    })
}

/// Makes `call` see the variables and the current folder as they are now, on whatever thread it runs.
///
/// A program in another language may change its variables at any time, and only its own thread can
/// read them safely.
pub fn with_present_variables<F: Future>(call: F) -> impl Future<Output = F::Output> {
    CAPTURED.scope(capture(), call)
}
