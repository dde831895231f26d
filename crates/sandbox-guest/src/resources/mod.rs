//! The sandbox's limits on memory, processes and CPU, and what it uses of them.

pub mod cgroup;
pub mod limit_monitor;
pub mod rlimits;
pub mod usage;
