//! The caller's own programs and toolchains, which a sandbox gets read-only: which of the host's paths they need.
//!
//! `programs` finds what one program needs, and `toolchains` what the setting `host_tools` brings.

mod programs;
mod toolchains;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::directories::{GUEST_DIR, WORKSPACE};
use super::host_paths::{PathKind, PathTrace};
use crate::settings::caller::Caller;

/// Where the guest links each program under its name.
pub const LINKS: &str = "/.sandbox/homes/bin";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A sandbox with no image has these already, and an image has its own.
const SYSTEM_DIRS: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix/store"];
/// Where a path is mounted if its own place is taken.
const ELSEWHERE: &str = "/mnt/host";
/// The parts of an installation that hold programs and libraries. Its settings, which may hold credentials, are elsewhere.
#[rustfmt::skip]
const PREFIX_PARTS: [&str; 12] = [
    "bin", "compiler_compat", "condabin", "include", "lib", "lib64", "libexec", "pyvenv.cfg", "sbin", "share", "ssl",
    "x86_64-conda-linux-gnu",
];

/// The host's files, apart from all that a sandbox could have written or linked.
pub trait HostView {
    /// How `path` resolves, if it exists.
    fn trace(&self, path: &Path) -> Option<PathTrace>;
    /// The first bytes of the executable file at `real`.
    fn program_start(&self, real: &Path) -> Option<Vec<u8>>;
    fn names_in(&self, dir: &Path) -> Vec<String>;
}

/// What a sandbox gets of the host's tools.
#[derive(Debug, Clone, Default)]
pub struct HostTools {
    /// The files and directories to mount.
    pub paths: BTreeSet<PathBuf>,
    /// The files among those that may hold credentials.
    pub hidden: BTreeSet<PathBuf>,
    /// The directories for `PATH`, in the caller's order.
    pub search_path: Vec<PathBuf>,
    pub variables: BTreeMap<&'static str, PathBuf>,
    /// Each program that was found, and each interpreter that one starts by its name, with its real path.
    pub programs: BTreeMap<String, PathBuf>,
}

/// Looks for tools as one caller sees them.
pub struct Search<'a> {
    pub caller: &'a Caller,
    pub view: &'a dyn HostView,
    pub found: HostTools,
}

impl<'a> Search<'a> {
    pub fn new(caller: &'a Caller, view: &'a dyn HostView) -> Self {
        Self { caller, view, found: HostTools::default() }
    }

    fn path_dirs(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        let dirs = self.caller.text("PATH").unwrap_or_default().split(':').map(Path::new);
        dirs.filter(|dir| dir.is_absolute() && !dir.iter().any(|name| name == ".."))
    }

    fn has(&self, path: &Path, kind: PathKind) -> bool {
        self.view.trace(path).is_some_and(|trace| trace.kind() == Some(kind))
    }

    /// Whether `dir` holds the user's own files beside any program: their home, or a general directory in it.
    fn is_personal(&self, dir: &Path) -> bool {
        let real = |path: &Path| self.view.trace(path).map_or(path.into(), |trace| trace.real);
        let Some(home) = self.caller.home.as_deref().map(real) else {
            return dir.parent().is_none();
        };
        let dir = real(dir);
        [".local/share", ".config"].iter().any(|general| home.join(general).starts_with(&dir))
    }

    fn mount(&mut self, path: &Path) {
        if self.view.trace(path).is_some() && path.to_str().is_some() && !self.is_personal(path) {
            self.found.paths.insert(path.components().collect());
        }
    }

    fn mount_prefix(&mut self, prefix: &Path) {
        if !self.is_personal(prefix) {
            PREFIX_PARTS.iter().for_each(|part| self.mount(&prefix.join(part)));
        }
    }
}

pub fn is_system(path: &Path) -> bool {
    SYSTEM_DIRS.iter().any(|dir| path.starts_with(dir))
}

/// Where the host's `path` is in a sandbox: at the same place, unless that is the sandbox's own.
pub fn inside(path: &Path, has_image: bool) -> PathBuf {
    let is_taken = [WORKSPACE, GUEST_DIR, "/etc"].iter().any(|dir| path.starts_with(dir));
    match path.strip_prefix("/") {
        Ok(rest) if is_taken || (has_image && is_system(path)) => Path::new(ELSEWHERE).join(rest),
        _ => path.into(),
    }
}

impl HostTools {
    /// Each path that needs a mount, with its target. None is inside another.
    pub fn mounts(&self, has_image: bool) -> impl Iterator<Item = (&PathBuf, PathBuf)> {
        let is_needed = move |path: &&PathBuf| {
            (has_image || !is_system(path))
                && !path.ancestors().skip(1).any(|it| self.paths.contains(it))
        };
        self.paths.iter().filter(is_needed).map(move |path| (path, inside(path, has_image)))
    }

    /// The programs, each with its path in the sandbox.
    pub fn links(&self, has_image: bool) -> BTreeMap<String, PathBuf> {
        self.programs.iter().map(|(name, path)| (name.clone(), inside(path, has_image))).collect()
    }

    /// The variables of a sandbox with no image, where these tools come before the system's, as they do for the caller.
    pub fn variables(&self) -> Vec<(String, String)> {
        let text = |path: &PathBuf| inside(path, false).display().to_string();
        let mut variables: Vec<_> =
            self.variables.iter().map(|(name, path)| (name.to_string(), text(path))).collect();
        if !self.programs.is_empty() || !self.search_path.is_empty() {
            let dirs = [LINKS.into()].into_iter().chain(self.search_path.iter().map(text));
            variables
                .push(("PATH".into(), Vec::from_iter(dirs.chain([DEFAULT_PATH.into()])).join(":")));
        }
        variables
    }
}
