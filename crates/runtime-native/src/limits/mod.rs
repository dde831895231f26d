//! Memory, CPU and pid limits. `limiter` chooses between cgroups that we make and a scope that systemd makes.

pub mod cgroupfs;
pub mod cgroups;
mod dbus;
mod delegation;
pub mod limiter;
pub mod systemd;
