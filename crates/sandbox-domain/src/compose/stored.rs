//! A task's services, as they are stored.
//!
//! The settings hold a `Compose`, whose services have settings of their own. Those are a type parameter here, so that this file comes first.

use core::net::IpAddr;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::mounts::volumes::MountTarget;
use crate::runtime::health::HealthCheck;
use crate::settings::units::ByteSize;
use crate::settings::{Input, Network, Pull, Value};

/// What to read: a file or, from a harness, several documents that are laid over each other.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ComposeSource {
    /// Where relative paths start.
    pub directory: PathBuf,
    pub documents: Vec<Document>,
    /// Variables that beat the caller's.
    pub variables: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Document {
    File(PathBuf),
    /// A harness's own, which is no stranger's.
    Text(String),
}

/// The value of the setting `compose`. It is stored with each service's sandbox.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compose<Settings: Default + PartialEq> {
    /// It is there only until the file has been read.
    #[serde(skip)]
    pub source: Option<ComposeSource>,
    pub file: PathBuf,
    /// The main one comes first.
    pub services: Vec<Service<Settings>>,
    /// The networks that lead nowhere else.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub internal: BTreeSet<String>,
    /// Which of the services the sandbox is.
    pub own: usize,
}

impl ComposeSource {
    /// Reads the setting: a path, or a table with `directory`, `documents` and `variables`.
    pub(crate) fn read(input: &Input<'_>) -> Result<Self> {
        let path = |value| Input { value, ..*input }.path();
        let Some(directory) = input.value.get("directory") else {
            let file = input.path()?;
            let directory = file.parent().unwrap_or(&file).into();
            return Ok(Self {
                directory,
                documents: vec![Document::File(file)],
                ..Self::default()
            });
        };
        let document = |entry: &Value| match entry.get("file") {
            Some(file) => Input { value: file, ..*input }.path().map(Document::File),
            None => entry.text().map(|text| Document::Text(text.into())),
        };
        let documents = input.value.get("documents").map_or(Ok(Vec::new()), Value::list)?;
        let variables = input.value.get("variables").map_or(Ok(Vec::new()), Value::table)?;
        Ok(Self {
            directory: path(directory)?,
            documents: documents.iter().map(document).collect::<Result<_>>()?,
            variables: variables
                .iter()
                .map(|(name, value)| Ok((name.clone(), value.text()?.into())))
                .collect::<Result<_>>()?,
        })
    }
}

impl<Settings: Default + PartialEq> Compose<Settings> {
    pub(crate) fn unread(source: ComposeSource) -> Self {
        Self { source: Some(source), ..Self::default() }
    }

    pub fn own_service(&self) -> Option<&Service<Settings>> {
        self.services.get(self.own)
    }

    pub fn has_several(&self) -> bool {
        self.services.len() > 1
    }

    pub(super) fn is_isolated(&self, service: &Service<Settings>) -> bool {
        !service.on_host_network && service.networks.keys().all(|name| self.internal.contains(name))
    }

    pub fn is_own_service_isolated(&self) -> bool {
        self.own_service().is_some_and(|service| self.is_isolated(service))
    }

    /// The sandbox's own `network`, in a task that has `of_task`.
    pub fn network_of_own_service(&self, of_task: Network) -> Network {
        let shares_the_hosts =
            !self.has_several() || self.own_service().is_some_and(|it| it.on_host_network);
        if self.is_own_service_isolated() || (of_task == Network::Host && !shares_the_hosts) {
            return Network::Off;
        }
        of_task
    }
}

impl<Settings: Default + PartialEq> fmt::Display for Compose<Settings> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.display().fmt(f)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares a struct whose fields are stored only if they are not their defaults, since it goes into a label.
macro_rules! sparse {
    ($(#[$meta:meta])* pub struct $name:ident<$parameter:ident> { $($(#[$doc:meta])* pub $field:ident: $kind:ty,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name<$parameter: Default + PartialEq> { $($(#[$doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $kind,)+ }
    };
}

sparse! {
    pub struct Service<Settings> {
        pub name: String,
        /// Those of its keys that are settings of ours: its image or build, its limits, and its mounts of the host's.
        pub settings: Settings,
        pub pull: Option<Pull>,
        pub entrypoint: Option<Vec<String>>,
        pub command: Option<Vec<String>>,
        pub environment: BTreeMap<String, String>,
        pub user: Option<String>,
        pub working_dir: Option<String>,
        pub hostname: Option<String>,
        pub health: Option<HealthCheck>,
        pub restart: Restart,
        pub depends_on: BTreeMap<String, Condition>,
        /// The networks that it is on, each with the other names that it has there.
        pub networks: BTreeMap<String, Vec<String>>,
        /// Whether it asks for the host's network, in place of those.
        pub on_host_network: bool,
        pub extra_hosts: Vec<(String, IpAddr)>,
        /// Each limit's name, and its soft and hard value. `None` is no limit.
        pub ulimits: Vec<(String, Option<u64>, Option<u64>)>,
        pub volumes: Vec<NamedVolume>,
        pub tmpfs: Vec<Tmpfs>,
        /// Each port on the host's loopback, where 0 is any, and the service's own port.
        pub ports: Vec<(u16, u16)>,
        /// Whether it is no service, but one `RUN` of a Dockerfile. Its volumes are caches, which start empty and open to all.
        pub is_build_step: bool,
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    #[default]
    Never,
    Always,
    /// At most so many times.
    OnFailure(u32),
}

/// How far a service must have come before one that depends on it starts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Started,
    Healthy,
    Completed,
}

/// A volume that belongs to the task, and that its services may share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NamedVolume {
    pub name: String,
    pub target: MountTarget,
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tmpfs {
    pub target: MountTarget,
    pub size: ByteSize,
    pub exec: bool,
}
