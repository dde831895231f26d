//! The one place that reads this process's variables. All else gets them as a value.

use sandbox_domain::caller::Caller;

/// The process as it is now. Each call of the public API begins with this.
pub fn capture() -> Caller {
    Caller {
        variables: std::env::vars_os().collect(),
        here: std::env::current_dir().ok(),
        home: std::env::home_dir(),
    }
}
