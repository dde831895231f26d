//! The creation settings: those that are fixed for a sandbox's life.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::units::{ByteSize, Cpus, GIB, Span};
use crate::volumes::{ReadOnly, Volume};
use crate::{Error, Result};

pub const DEFAULT_MEMORY: ByteSize = ByteSize(5 * GIB);
pub const DEFAULT_PIDS: u32 = 4096;
pub const DEFAULT_IDLE_TIMEOUT: Span = Span::seconds(30 * 60);
/// Stands in for the native runtime on a machine that forbids it.
pub const FALLBACK_IMAGE: &str = "docker.io/library/debian:stable-slim";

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
        /// Linux namespaces over the host's system folders, with no daemon.
        Native = "native",
        /// Pods on a Kubernetes cluster.
        Kube = "kube",
    }
}
words! { Network { On = "on", Off = "off", Host = "host" } }
words! { Pull { Missing = "missing", Never = "never", Always = "always" } }
words! { Entrypoint { Auto = "auto", Keep = "keep", Replace = "replace" } }

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CwdMount {
    Off,
    At(PathBuf),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    /// `None` tolerates any value.
    pub value: Option<String>,
    /// `None` tolerates any effect.
    pub effect: Option<String>,
}

/// A value as a user would write it. Two values that show alike are the same setting.
trait Show {
    fn show(&self) -> String;
}

macro_rules! show_by_display {
    ($($kind:ty),+) => { $(impl Show for $kind { fn show(&self) -> String { self.to_string() } })+ };
}
show_by_display!(
    bool, u32, String, ByteSize, Cpus, Span, Runtime, Network, Entrypoint, Volume, ReadOnly
);

impl Show for PathBuf {
    fn show(&self) -> String {
        self.display().to_string()
    }
}

impl Show for CwdMount {
    fn show(&self) -> String {
        match self {
            Self::Off => "false".into(),
            Self::At(folder) => format!("true ({})", folder.display()),
        }
    }
}

impl Show for Toleration {
    fn show(&self) -> String {
        let part = |separator, part: &Option<String>| {
            part.as_ref().map(|part| format!("{separator}{part}")).unwrap_or_default()
        };
        format!("{}{}{}", self.key, part('=', &self.value), part(':', &self.effect))
    }
}

impl<T: Show> Show for BTreeSet<T> {
    fn show(&self) -> String {
        format!("{:?}", self.iter().map(Show::show).collect::<Vec<_>>())
    }
}

impl Show for Vec<String> {
    fn show(&self) -> String {
        format!("{self:?}")
    }
}

impl Show for BTreeMap<String, String> {
    fn show(&self) -> String {
        format!("{self:?}")
    }
}

macro_rules! creation {
    ($($key:ident: $kind:ty = $default:expr),+ $(,)?) => {
        /// `None` is a setting that was not given.
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        pub struct Creation { $(#[serde(default, skip_serializing_if = "Option::is_none")] pub $key: Option<$kind>),+ }

        impl Creation {
            /// Each setting that is given, by its key.
            pub fn shown(&self) -> BTreeMap<&'static str, String> {
                let mut shown = BTreeMap::new();
                $(shown.extend(self.$key.as_ref().map(|value| (stringify!($key), value.show())));)+
                shown
            }

            /// These settings, and those of `other` that are not given here and that `wanted` lets through.
            pub fn or(&self, other: &Self, wanted: impl Fn(&str) -> bool) -> Self {
                Self { $($key: self.$key.clone().or_else(|| other.$key.clone().filter(|_| wanted(stringify!($key))))),+ }
            }

            fn defaults() -> Self {
                Self { $($key: $default),+ }
            }
        }
    };
}

creation! {
    runtime: Runtime = None,
    image: String = None,
    entrypoint: Entrypoint = Some(Entrypoint::Auto),
    cpus: Cpus = Some(Cpus(0)),
    disk: ByteSize = Some(ByteSize(0)),
    memory: ByteSize = Some(DEFAULT_MEMORY),
    pids: u32 = Some(DEFAULT_PIDS),
    network: Network = None,
    persistent: bool = Some(true),
    volumes: BTreeSet<Volume> = Some(BTreeSet::new()),
    mount_cwd: CwdMount = Some(CwdMount::Off),
    protect_git: bool = Some(true),
    credential_files: BTreeSet<ReadOnly> = Some(BTreeSet::new()),
    readonly_dirs: BTreeSet<ReadOnly> = Some(BTreeSet::new()),
    host_user: bool = Some(false),
    oci_runtime: String = None,
    extra_args: Vec<String> = Some(Vec::new()),
    allow_unenforced: bool = Some(false),
    idle_timeout: Span = Some(DEFAULT_IDLE_TIMEOUT),
    engine_binary: PathBuf = None,
    guest_path: PathBuf = None,
    kube_context: String = None,
    kube_namespace: String = None,
    kube_storage_class: String = None,
    kube_storage_size: ByteSize = Some(ByteSize(10 * GIB)),
    kube_node_selector: BTreeMap<String, String> = Some(BTreeMap::new()),
    kube_tolerations: BTreeSet<Toleration> = Some(BTreeSet::new()),
    kube_pull_secrets: Vec<String> = Some(Vec::new()),
    kube_enforces_network_policy: bool = Some(false),
}

impl Creation {
    /// The settings in force on `runtime`: these, over the defaults.
    pub fn effective(&self, runtime: Runtime, private: bool) -> Self {
        let network = Some(if runtime == Runtime::Native { Network::Off } else { Network::On });
        Self {
            runtime: Some(runtime),
            ..self.or(&Self { network, persistent: Some(!private), ..Self::defaults() }, |_| true)
        }
    }

    /// Whether only an engine's own program can honour these settings.
    pub fn needs_cli(&self) -> bool {
        self.engine_binary.is_some()
            || self.extra_args.as_ref().is_some_and(|arguments| !arguments.is_empty())
    }
}

/// Creation settings, and where they came from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choices {
    pub given: Creation,
    /// The settings file that was read, or would have been had it existed.
    pub file: Option<PathBuf>,
    /// The keys whose values came from that file.
    pub from_file: BTreeSet<String>,
    /// The keys that a file's format implied and the user never wrote.
    pub implied: BTreeSet<String>,
}
