//! The clock, the calling user, and the guest that this build carries.

use std::borrow::Cow;
use std::path::Path;
use std::time::UNIX_EPOCH;

use sandbox_domain::Result;
use sandbox_domain::mounts::host_paths::SafePath;
use sandbox_domain::ports::Machine;

use super::files::{PipeWait, path_error, read_traced};
use super::state_dir::{LocalHost, uid};
use super::usage;

/// The guest's program, which the build script has built.
pub static GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));
const MAX_GUEST_SIZE: u64 = 256 << 20;

impl Machine for LocalHost {
    fn now(&self) -> u64 {
        UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
    }

    fn token(&self) -> String {
        let random =
            getrandom::u64().unwrap_or_else(|_| self.now() << 16 | u64::from(std::process::id()));
        format!("{:012x}", random & 0xffff_ffff_ffff)
    }

    fn user(&self) -> Option<(u32, u32)> {
        Some((uid(), rustix::process::getegid().as_raw()))
    }

    fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    fn guest(&self, path: Option<&SafePath>) -> Result<Cow<'static, [u8]>> {
        let Some(path) = path.map(SafePath::as_path) else { return Ok(GUEST.into()) };
        let hint = "correct it, or leave it out for the embedded guest";
        let unreadable = |error| path_error("guest_path: cannot read", path, error, hint);
        Ok(read_traced(path, MAX_GUEST_SIZE, PipeWait::OneMinute).map_err(unreadable)?.into())
    }

    fn cgroup_usage(&self, id: &str) -> [Option<u64>; 3] {
        let Some(group) = usage::cgroup_of(id, uid()) else { return [None; 3] };
        let used = sandbox_fs::cgroup_usage(usage::CGROUPS.as_ref(), &group);
        [used.memory_bytes, used.cpu_millis, used.pids]
    }
}
