//! Who the sandbox's users are on the host.

use std::fs;
use std::io;

use rustix::process::{Pid, getegid, geteuid};

/// The start of the range that systemd leaves unused, above those of accounts and of other containers.
const UNUSED: u32 = 0x7000_0000;
const RANGE: u32 = 65_536;
const NOBODY: u32 = 65_534;

#[derive(Clone, Copy)]
pub struct Ids {
    /// The first uid and gid as the sandbox sees them, which its guest has.
    pub inside: (u32, u32),
    outside: (u32, u32),
    pub count: u32,
    /// The caller is root, so the sandbox is someone else, and sees the caller's files through a mapping.
    pub shifted: bool,
}

impl Ids {
    /// An ordinary user can map only itself. Root must not: it would own the host's files and /proc/sys.
    pub fn for_caller(host_user: Option<(u32, u32)>) -> Self {
        if !geteuid().is_root() {
            return Self {
                inside: host_user.unwrap_or((0, 0)),
                outside: (geteuid().as_raw(), getegid().as_raw()),
                count: 1,
                shifted: false,
            };
        }
        // Root in a container may itself have only a few ids.
        let has_all =
            fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"));
        let (first, count) = if has_all { (UNUSED, RANGE) } else { (NOBODY, 1) };
        Self { inside: (0, 0), outside: (first, first), count, shifted: true }
    }

    pub fn map(&self, pid: Pid) -> io::Result<()> {
        let write = |file, content: String| {
            fs::write(format!("/proc/{}/{file}", pid.as_raw_nonzero()), content)
        };
        if !self.shifted {
            write("setgroups", "deny".into())?;
        }
        write("uid_map", format!("{} {} {}", self.inside.0, self.outside.0, self.count))?;
        write("gid_map", format!("{} {} {}", self.inside.1, self.outside.1, self.count))
    }
}
