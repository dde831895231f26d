//! Starting a process in new namespaces. A `Script` of `Step`s is worked out first, and then a `PausedChild` runs it.

mod call_table;
pub mod child;
pub mod clone;
pub mod id_map;
pub mod script;
pub mod seccomp;
pub mod step;
