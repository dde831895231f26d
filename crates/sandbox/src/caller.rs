//! The one place that reads this process's variables. All else gets them as a value.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::os::unix::fs::MetadataExt;

use sandbox_domain::settings::caller::Caller;

tokio::task_local! {
    static CAPTURED: Caller;
}

/// Captures the process's variables, current directory and home. Each call of the public API begins with this.
pub fn capture() -> Caller {
    CAPTURED.try_with(Caller::clone).unwrap_or_else(|_| {
        let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
        // An MCP client passes on few variables, and a rootless engine is found through this one.
        if let Entry::Vacant(entry) = variables.entry("XDG_RUNTIME_DIR".into())
            && let Some(dir) = runtime_dir()
        {
            entry.insert(dir.into());
        }
        Caller { variables, here: std::env::current_dir().ok(), home: std::env::home_dir() }
    })
}

/// The user's directory in `/run/user`, if there is one.
fn runtime_dir() -> Option<String> {
    let uid = crate::host::uid();
    let dir = format!("/run/user/{uid}");
    std::fs::metadata(&dir).is_ok_and(|found| found.uid() == uid).then_some(dir)
}

/// Makes `call` see the variables and the current directory as they are now, on whatever thread it runs.
///
/// A program in another language may change its variables at any time, and only its own thread can
/// read them safely.
pub fn with_present_variables<F: Future>(call: F) -> impl Future<Output = F::Output> {
    CAPTURED.scope(capture(), call)
}

/// As [`with_present_variables`], for work that is not asynchronous.
pub fn on_any_thread<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let caller = capture();
    move || CAPTURED.sync_scope(caller, work)
}
