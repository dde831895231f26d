//! Starting a process in new namespaces. A `Script` of `Step`s is worked out first, and then a `PausedChild` runs it.

pub mod child;
pub mod id_map;
pub mod script;
pub mod seccomp;
pub mod step;
