//! The state directory.
//!
//! ```text
//! state_dir/records/NAME.json   what was last seen of a task
//!           records/NAME.network.json   its rules for the network
//!           gates/NAME/         its gate's socket, log and key
//!           states/NAME.json    its mounts as they were at its last start, and the notices that are due; its mtime is the last use
//!           history/PROFILE/NAME/   what was run in it
//!           tasks/NAME/         its durable home and workspace, snapshots and baseline
//!           agents/             the directories that tasks are bound to, and the hosts that are always allowed
//!           etc-1/              a cache of the files of the host's /etc that are as their packages installed them
//!           private/            the git directories of private sandboxes, until all in them has been carried
//!           native/, own/       the sandboxes of the native runtime, and of programs' own runtimes
//!           images-1/           the native runtime's images, unless `image_dir` is set
//!           logins-1/           what each image's login sets, for fresh commands
//!           builds-1/           when each image's last build began
//!           unpacked-1/, volumes-1/   the native runtime's unpacked snapshots, and its named volumes
//!           serve-1/            a server's leases, templates and key
//!           logs/               the logs of gates, relays and reapers
//!           reaped/             when each profile was last reaped
//!           paths-1/            where sandboxes could write: see `ledger`
//!           links/              what engines are given in place of some paths
//!           locks/, relays/     empty or gone when nothing runs
//! ```

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sandbox_domain::settings::caller::Caller;
use sandbox_domain::{Error, ErrorKind, Result};

use super::trace::trace_path;

/// This machine, as all the host's ports.
#[derive(Clone)]
pub struct LocalHost {
    pub state_dir: PathBuf,
}

pub fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The error for a path in the state directory.
pub(super) fn failed(path: &Path, error: io::Error) -> Error {
    use io::ErrorKind::*;
    let kind = match error.kind() {
        PermissionDenied | ReadOnlyFilesystem => ErrorKind::PermissionDenied,
        // The setting names something that cannot be a state directory.
        NotADirectory | AlreadyExists | InvalidFilename => ErrorKind::InvalidInput,
        _ => ErrorKind::Io,
    };
    let message = format!("cannot use {}: {error}", path.display());
    Error::new(kind, message, "set `state_dir` to a directory of your own").caused_by(error)
}

/// The state directory of a caller that names none.
pub fn default_state_dir(caller: &Caller) -> Result<PathBuf> {
    let dir = caller.base_dir("XDG_DATA_HOME", ".local/share").map(|dir| dir.join("sandbox"));
    let message = "there is no home directory to keep state in";
    dir.ok_or_else(|| Error::invalid(message, "set `state_dir`, or HOME"))
}

impl LocalHost {
    /// The host with this state directory. Its links are resolved as far as it exists, since sandboxes' owner is derived from its spelling.
    pub fn at(dir: &Path) -> Result<Self> {
        let existing = dir.ancestors().find(|existing| existing.exists()).unwrap_or(dir);
        let real = trace_path(existing)?.real.join(dir.strip_prefix(existing).unwrap_or(dir));
        Ok(Self { state_dir: real.components().collect() })
    }

    /// Makes `name`, in this directory of the state directory, a link to `target`.
    #[cfg(all(feature = "frontend", feature = "gate"))]
    pub fn link_in(&self, dir: &str, name: &str, target: &Path) -> Result<()> {
        let dir = self.private_dir(dir)?;
        let link = || {
            let dir = sandbox_fs::Directory::locate_trusted(&dir)?;
            sandbox_fs::replace_link(&dir, name.as_ref(), target.as_os_str())
        };
        link().map_err(|error| failed(&dir, error))
    }

    /// Gives a directory in the state directory that no other user can enter, and makes it if need be.
    pub fn private_dir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.state_dir.join(name);
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            let found = fs::metadata(&dir)?;
            if found.uid() != uid() {
                let why = "it belongs to another user";
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
            }
            if found.mode() & 0o077 != 0 {
                fs::set_permissions(&dir, Permissions::from_mode(0o700))?;
            }
            Ok(())
        };
        make().map_err(|error| failed(&dir, error))?;
        Ok(dir)
    }
}
