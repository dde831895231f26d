//! The types of the settings that are a choice among words, or have parts.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::state::identity::is_plain;
use crate::{Error, Result};

/// Declares an enum whose variants are the words that a user writes.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name { $($(#[$variant_meta])* #[serde(rename = $word)] $variant),+ }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(Error::invalid(format!("{text:?} is not one of the choices"), format!("choose from {}", [$($word),+].join(", ")))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}

words! {
    /// Where sandboxes run.
    #[non_exhaustive]
    Runtime {
        /// Where the task already is; else on an engine if there is an image, and natively if there is none.
        Auto = "auto",
        /// Docker or Podman, through its API socket.
        Api = "api",
        /// Docker or Podman, through its command-line program.
        Cli = "cli",
        /// Linux namespaces over an image or the host's system directories, with no daemon.
        Native = "native",
        /// Pods on a Kubernetes cluster.
        Kube = "kube",
        /// One that the program has registered, with `Settings::own_runtime`.
        Own = "own",
    }
}
// The values of the settings `network`, `pull`, `layout`, `entrypoint` and `privileges`.
words! { Network { On = "on", Off = "off", Host = "host" } }
words! { Pull { Missing = "missing", Never = "never", Always = "always" } }
words! { LayoutKind { Workspace = "workspace", Image = "image" } }
words! { Entrypoint { Auto = "auto", Keep = "keep", Replace = "replace" } }
words! { Privileges { Minimal = "minimal", Docker = "docker" } }

/// The value of `mount_cwd` or `copy_cwd`: off, or the directory that was current when it was given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CwdMount {
    Off,
    At(PathBuf),
}

impl CwdMount {
    pub fn dir(&self) -> Option<&std::path::Path> {
        if let Self::At(dir) = self { Some(dir) } else { None }
    }
}

/// A taint of a Kubernetes node that a pod tolerates.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    /// `None` tolerates any value.
    pub value: Option<String>,
    /// `None` tolerates any effect.
    pub effect: Option<String>,
}

/// An image's name as it was written. With and without `:latest`, it is the same.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ImageName(pub String);

impl ImageName {
    /// The path, if `name` is that of an archive.
    pub fn archive_in(name: &str) -> Option<&str> {
        let is_path = ["/", "./", "../"].iter().any(|start| name.starts_with(start));
        let spelt = ["oci-archive:", "docker-archive:"].map(|kind| name.strip_prefix(kind));
        // `oci:1.0` is an image with a tag.
        let layout = name.strip_prefix("oci:").filter(|path| path.contains('/'));
        spelt.into_iter().flatten().next().or(layout).or(is_path.then_some(name))
    }

    /// Whether an image can be given this name: a repository in lower case, and perhaps a tag.
    pub fn is_a_tag(name: &str) -> bool {
        let (repository, tag) =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_word = |word: &str| {
            word.starts_with(|it: char| it.is_ascii_alphanumeric()) && word.chars().all(is_plain)
        };
        let is_lower = !repository.contains(|it: char| it.is_ascii_uppercase());
        name.len() < 256
            && repository != "sha256"
            && is_lower
            && is_word(tag)
            && repository.split(['/', ':']).all(is_word)
    }

    pub fn is_archive(&self) -> bool {
        Self::archive_in(&self.0).is_some()
    }
}

impl PartialEq for ImageName {
    fn eq(&self, other: &Self) -> bool {
        self.0.trim_end_matches(":latest") == other.0.trim_end_matches(":latest")
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A uid and a gid.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ids(pub u32, pub u32);

impl FromStr for Ids {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (uid, gid) = text.split_once(':').unwrap_or((text, text));
        id(uid).zip(id(gid)).map(|(uid, gid)| Self(uid, gid)).ok_or_else(|| {
            Error::invalid(format!("{text:?} is not UID or UID:GID"), "give numbers, such as 1000")
        })
    }
}

impl fmt::Display for Ids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}

/// A gid, or none.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    None,
    Id(u32),
}

impl FromStr for Group {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self::None);
        }
        id(text).map(Self::Id).ok_or_else(|| {
            Error::invalid(format!("{text:?} is not a gid"), "give a number, or none")
        })
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Id(gid) => write!(f, "{gid}"),
        }
    }
}

/// Parses a uid or gid. Engines and clusters take none above `i32::MAX`.
fn id(text: &str) -> Option<u32> {
    text.trim().parse::<i32>().ok()?.try_into().ok()
}
