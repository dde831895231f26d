//! What a Compose file may reach on the host. It may come from a stranger, so it gets no more than the user's own settings give.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::settings::environment::{EnvName, may_be_a_credential};
use crate::settings::{Given, Network};
use crate::{Error, Result};

/// What the user's own settings give.
#[derive(Default)]
pub struct Granted {
    /// The mounts of `volumes` and `readonly_dirs`, with no link in them, each with whether it is writable.
    pub mounts: Vec<(PathBuf, bool)>,
    /// The setting `env_file`, with no link in it.
    pub env_file: Option<PathBuf>,
    pub forwarded: BTreeSet<EnvName>,
    pub settings: Given,
    /// The user's home, with no link in it.
    pub home: Option<PathBuf>,
}

fn refusal(what: impl AsRef<str>, remedy: &str) -> Error {
    Error::unsupported(what, format!("if you trust the file, {remedy}"))
}

impl Granted {
    /// Allows a key only if `extra_args` has this flag, which then does the work.
    pub(super) fn check_flag(&self, name: &str, value: Option<&str>) -> Result<()> {
        let flag = value.map_or_else(|| format!("--{name}"), |value| format!("--{name}={value}"));
        let given = self.settings.extra_args.as_deref().unwrap_or_default();
        if given.contains(&flag) || given.windows(2).any(|pair| pair.join("=") == flag) {
            return Ok(());
        }
        Err(refusal(
            "it would weaken the sandbox",
            &format!("give {flag} in {{set extra_args}}, which needs an engine"),
        ))
    }

    pub(super) fn check_host_network(&self) -> Result<()> {
        if self.settings.network == Some(Network::Host) {
            return Ok(());
        }
        Err(refusal("it would share the host's network", "use {set network=host}"))
    }

    /// Allows a mount of `source` by a file in `directory`. Neither has a link in it.
    pub(super) fn check_mount(
        &self,
        source: &Path,
        directory: &Path,
        is_writable: bool,
    ) -> Result<()> {
        let gives = |(given, writable): &(PathBuf, bool)| {
            source.starts_with(given) && (*writable || !is_writable)
        };
        if self.is_inside(source, directory) || self.mounts.iter().any(gives) {
            return Ok(());
        }
        Err(refusal(
            format!("{} is outside the file's own directory", source.display()),
            "mount the same with {set volumes}",
        ))
    }

    pub(super) fn check_env_file(&self, file: &Path, directory: &Path) -> Result<()> {
        if self.is_inside(file, directory) || self.env_file.as_deref() == Some(file) {
            return Ok(());
        }
        Err(refusal(
            format!("{} is outside the file's own directory", file.display()),
            "name the same with {set env_file}",
        ))
    }

    /// Allows a variable of the caller's to be filled in.
    pub(super) fn check_variable(&self, name: &str) -> Result<()> {
        if !may_be_a_credential(name) || self.forwarded.iter().any(|given| given.as_str() == name) {
            return Ok(());
        }
        Err(refusal(
            format!("it reads your credential {name}"),
            "name that in {set forward_env}; otherwise unset it",
        ))
    }

    /// Allows an `include` or a `build` of `path`, for a project in `directory`. It may go up, but not as far as the home directory.
    pub(super) fn check_nearby(&self, path: &Path, directory: &Path) -> Result<()> {
        let top = directory.ancestors().take_while(|dir| !self.holds_home(dir)).last();
        if self.is_inside(path, top.unwrap_or(directory)) {
            return Ok(());
        }
        let message = format!(
            "{} is not in {}, which is as far as the file may reach",
            path.display(),
            top.unwrap_or(directory).display()
        );
        Err(Error::unsupported(message, "move it there"))
    }

    fn holds_home(&self, dir: &Path) -> bool {
        dir.parent().is_none() || self.home.as_ref().is_some_and(|home| home.starts_with(dir))
    }

    /// A file that was saved straight into the home does not get all of that, or what is hidden there, such as `.ssh`.
    fn is_inside(&self, path: &Path, directory: &Path) -> bool {
        let Ok(below) = path.strip_prefix(directory) else { return false };
        let is_plain = |first: &std::ffi::OsStr| {
            first == ".env" || !first.as_encoded_bytes().starts_with(b".")
        };
        !self.holds_home(directory)
            || (self.home.as_deref() == Some(directory)
                && below.iter().next().is_some_and(is_plain))
    }
}
