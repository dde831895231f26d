//! Podman's monitor processes. It has no daemon: its program leaves a `conmon` as the parent of each container, and
//! both inherit from whichever caller happened to start them.

use std::fs;

use sandbox_domain::runtime::rlimits::ResourceLimit;
use tokio::process::Command;

/// Keeps the caller's directory and resource limits from the monitor that `command` will leave.
pub fn detach(command: &mut Command) {
    // A monitor holds on to its working directory, and makes a file there after an OOM kill. None can be made in /proc.
    command.current_dir("/proc");
    // SAFETY: `shed` makes only system calls, as is required between fork and exec.
    unsafe {
        command.pre_exec(|| {
            sandbox_engine::rlimits::reset();
            Ok(())
        });
    }
}

/// The resource limits of a container's monitor. The container's own may have been lowered on purpose.
pub fn rlimits(id: &str) -> Vec<ResourceLimit> {
    monitor_of(id).and_then(sandbox_engine::rlimits::resource_limits).unwrap_or_default()
}

/// The pid of the container's monitor. `None` for a container on another machine.
fn monitor_of(id: &str) -> Option<i32> {
    let container = format!("\0-c\0{id}\0");
    // Each exec has a monitor too.
    let is_its_monitor = |line: String| line.contains(&container) && !line.contains("\0--exec-");
    let is_it = |pid: &i32| {
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}"));
        read("comm").is_ok_and(|name| name == "conmon\n")
            && read("cmdline").is_ok_and(is_its_monitor)
    };
    let entries = fs::read_dir("/proc").ok()?.flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_it)
}
