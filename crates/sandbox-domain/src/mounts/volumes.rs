//! The mounts that a user asks for.

use std::cmp::Ordering;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::directories::GUEST_DIR;
use crate::state::identity::is_plain;
use crate::{Error, Result};

/// A normalised absolute path in a sandbox, at which something may be mounted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MountTarget(String);

impl MountTarget {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for MountTarget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let problem = match parts.first() {
            _ if !text.starts_with('/') => "it is not an absolute path",
            _ if parts.contains(&"..") || text.contains(char::is_control) => {
                "it holds `..` or a control character"
            }
            None => "that is the sandbox's root",
            Some(first) if ["proc", &GUEST_DIR[1..]].contains(first) => {
                "the sandbox needs that directory for itself"
            }
            Some(_) => return Ok(Self(format!("/{}", parts.join("/")))),
        };
        let hint = "give a path in the sandbox, such as /data";
        Err(Error::invalid(format!("cannot mount at {text:?}: {problem}"), hint))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VolumeSource {
    Host(PathBuf),
    Named(String),
}

impl VolumeSource {
    pub fn host_path(&self) -> Option<&Path> {
        if let Self::Host(path) = self { Some(path) } else { None }
    }

    /// Reads a source as Docker does: a bare word names a volume, and all else is a path for `resolve`.
    pub fn parse(text: &str, resolve: impl Fn(&str) -> Result<PathBuf>) -> Result<Self> {
        if text.starts_with(['.', '~']) || text.contains('/') {
            return resolve(text).map(Self::Host);
        }
        if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_plain) {
            return Ok(Self::Named(text.into()));
        }
        let hint = "start a host path with /, ./ or ~/";
        Err(Error::invalid(format!("{text:?} is neither a host path nor a volume's name"), hint))
    }
}

/// How SELinux relabels a source: the option `z` or `Z`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relabel {
    Shared,
    Private,
}

/// One entry of `volumes`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Volume {
    pub target: MountTarget,
    pub source: VolumeSource,
    pub read_only: bool,
    pub relabel: Option<Relabel>,
}

/// Splits `SOURCE:/PATH[:OPTIONS]` at the last `:/`, so that the source may hold colons.
fn split(text: &str) -> Result<(&str, &str, Option<&str>)> {
    let Some(at) = text.rfind(":/").filter(|at| *at > 0) else {
        let hint = "write a mount such as ./data:/data, or ./data:/data:ro";
        return Err(Error::invalid(format!("{text:?} is not SOURCE:/PATH"), hint));
    };
    let (source, rest) = (&text[..at], &text[at + 1..]);
    Ok(rest
        .split_once(':')
        .map_or((source, rest, None), |(target, options)| (source, target, Some(options))))
}

impl Volume {
    pub fn parse(text: &str, resolve: impl Fn(&str) -> Result<PathBuf>) -> Result<Self> {
        let (source, target, options) = split(text.trim())?;
        let options: Vec<&str> =
            options.into_iter().flat_map(|options| options.split(',')).collect();
        let has = |option| options.contains(&option);
        let hint = "the options are ro or rw, z or Z, cached and delegated";
        let valid = ["ro", "rw", "z", "Z", "cached", "delegated"];
        if let Some(other) = options.iter().find(|option| !valid.contains(option)) {
            return Err(Error::invalid(format!("{text:?} has the unknown option {other:?}"), hint));
        }
        if (has("ro") && has("rw")) || (has("z") && has("Z")) {
            let message = format!("{text:?} has options that contradict each other");
            return Err(Error::invalid(message, hint));
        }
        let relabel = has("z").then_some(Relabel::Shared).or(has("Z").then_some(Relabel::Private));
        Ok(Self {
            source: VolumeSource::parse(source, resolve)?,
            target: target.parse()?,
            read_only: has("ro"),
            relabel,
        })
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            VolumeSource::Host(path) => write!(f, "{}", path.display())?,
            VolumeSource::Named(name) => f.write_str(name)?,
        }
        let relabel =
            self.relabel.map(|relabel| if relabel == Relabel::Shared { "z" } else { "Z" });
        let options: Vec<&str> =
            self.read_only.then_some("ro").into_iter().chain(relabel).collect();
        let separator = if options.is_empty() { "" } else { ":" };
        write!(f, ":{}{separator}{}", self.target.0, options.join(","))
    }
}

/// A credential file or a read-only directory.
#[derive(Debug, Clone, Eq, Serialize, Deserialize)]
pub struct ReadOnlyMount {
    pub target: MountTarget,
    pub source: PathBuf,
    /// Whether the user did not name it. Its absence then needs no notice.
    pub implied: bool,
}

/// Ignores `implied`: who named a mount makes no difference to the sandbox.
impl Ord for ReadOnlyMount {
    fn cmp(&self, other: &Self) -> Ordering {
        (&self.target, &self.source).cmp(&(&other.target, &other.source))
    }
}

impl PartialOrd for ReadOnlyMount {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ReadOnlyMount {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl ReadOnlyMount {
    pub fn parse(text: &str, resolve: impl Fn(&str) -> Result<PathBuf>) -> Result<Self> {
        match split(text.trim())? {
            (source, target, None | Some("ro")) => {
                Ok(Self { source: resolve(source)?, target: target.parse()?, implied: false })
            }
            _ => Err(Error::invalid(
                format!("{text:?} takes no options: it is always read-only"),
                "use `volumes` for other mounts",
            )),
        }
    }
}

impl fmt::Display for ReadOnlyMount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.display(), self.target.0)
    }
}
