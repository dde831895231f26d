//! What is known of a sandbox without entering it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sandbox_domain::Notice;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::plan::limits::Limits;
use sandbox_domain::runtime::capabilities::RuntimeTraits;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::settings::{Given, Runtime, Setting, Tag};
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox};
use serde::Serialize;

use super::usage::{Detail, Usage, usage};
use crate::context::Context;
use crate::lifecycle::find::Located;

/// One sandbox, as `sandbox ls --json` and `sandbox status --json` give it.
///
/// Its usage, its last use and its notices differ from one look to the next, so they do not count when two are compared.
#[derive(Debug, Clone, Serialize)]
pub struct Info {
    task: String,
    profile: String,
    runtime: Runtime,
    image: Option<String>,
    state: State,
    id: String,
    name: String,
    private: bool,
    created: Option<u64>,
    last_used: Option<u64>,
    directory: Option<String>,
    settings: BTreeMap<&'static str, String>,
    enforced: BTreeMap<&'static str, bool>,
    pub(crate) usage: Usage,
    pub(crate) notices: Vec<Notice>,
}

impl PartialEq for Info {
    fn eq(&self, other: &Self) -> bool {
        let comparable = |info: &Self| {
            let (usage, notices) = Default::default();
            serde_json::json!(Self { usage, notices, last_used: None, ..info.clone() })
        };
        comparable(self) == comparable(other)
    }
}

impl Info {
    pub(crate) fn new(located: &Located) -> Self {
        let ManagedSandbox { instance, metadata } = &located.sandbox;
        Self {
            state: instance.state,
            id: instance.id.clone(),
            private: metadata.private,
            created: instance.created.map(|millis| millis / 1000),
            ..Self::stored(metadata, instance.name.clone(), Some(located.engine.traits()))
        }
    }

    /// As `new`, with what it uses and when it was last used.
    pub(crate) async fn measured(context: &Context, located: &Located, detail: Detail) -> Self {
        let metadata = &located.sandbox.metadata;
        let last_use = context.host.last_use(&context.identity_of(metadata).name());
        Self {
            usage: usage(context, located, detail).await,
            last_used: last_use.filter(|_| !metadata.private).map(|millis| millis / 1000),
            ..Self::new(located)
        }
    }

    /// Describes a task that has no sandbox, from the `metadata` of its last one.
    pub(crate) fn stored(
        metadata: &CreationMetadata,
        name: String,
        traits: Option<RuntimeTraits>,
    ) -> Self {
        let takes_kube_settings = traits.is_some_and(|traits| traits.takes_kube_settings);
        let effective = metadata.effective();
        let is_relevant = |setting: &Setting| takes_kube_settings || !setting.is(Tag::Cluster);
        let mut settings = Given::from(effective.clone()).only(is_relevant).display_values();
        for (key, value) in &mut settings {
            if Setting::named(key).is_some_and(|setting| setting.is(Tag::Sensitive))
                && value != "[]"
            {
                *value = "(hidden)".into();
            }
        }
        let limits = Limits::wanted(&effective).as_settings().display_values().into_iter();
        let is_enforced = |key| metadata.unenforced.iter().all(|unenforced| unenforced != key);
        Self {
            task: metadata.task.as_str().into(),
            profile: metadata.profile.as_str().into(),
            runtime: metadata.runtime,
            image: effective.image.map(|image| image.0),
            state: State::Stored,
            id: String::new(),
            name,
            private: false,
            created: None,
            last_used: None,
            directory: metadata.users_dir().map(|dir| dir.to_string_lossy().into()),
            settings,
            usage: Usage::default(),
            notices: Vec::new(),
            enforced: limits.map(|(key, _)| (key, is_enforced(key))).collect(),
        }
    }

    pub(crate) fn set_rules(&mut self, policy: &Policy) {
        if policy.allows_anything() {
            let of_secrets =
                policy.secrets.iter().flat_map(|secret| &secret.hosts).map(ToString::to_string);
            let allowed = policy
                .allow
                .iter()
                .map(|rule| rule.pattern().map_or(rule.to_string(), ToString::to_string));
            let hosts = Vec::from_iter(BTreeSet::from_iter(allowed.chain(of_secrets)));
            self.settings.insert("network", format!("only {}", hosts.join(", ")));
        }
        self.settings.extend(policy.entries().map(|(key, entries)| (key, format!("{entries:?}"))));
    }

    pub(crate) fn set_enforced(&mut self, key: &'static str, is_enforced: bool) {
        self.enforced.insert(key, is_enforced);
    }

    /// The task's name, exactly as given.
    pub fn task(&self) -> &str {
        &self.task
    }

    /// The profile's name, exactly as given.
    pub fn profile(&self) -> &str {
        &self.profile
    }

    /// The runtime that made it. Never [`Runtime::Auto`].
    pub fn runtime(&self) -> Runtime {
        self.runtime
    }

    /// The image that it was created from. `None` on the native runtime.
    pub fn image(&self) -> Option<&str> {
        self.image.as_deref()
    }

    /// Whether it runs.
    pub fn state(&self) -> State {
        self.state
    }

    /// The engine's own id for it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The engine's own name for it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it ends with its owner.
    pub fn is_private(&self) -> bool {
        self.private
    }

    /// When it was made, to the second, if the runtime says.
    pub fn created(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::from_secs(self.created?))
    }

    /// When a caller on this machine last started a command or a file operation in it, to the second. `None` if it is private.
    pub fn last_used(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::from_secs(self.last_used?))
    }

    /// The directory of yours that its workspace is a copy or a mount of.
    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_deref().map(Path::new)
    }

    /// The creation settings in force, by key, as a person would write them.
    ///
    /// The status of a task with rules for the network also has `allow`, `deny`, `allow_private` and `secrets`.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().map(|(key, value)| (*key, value.as_str()))
    }

    /// What it uses. A listing has the size on disk, and asks a sandbox on another machine, only if it is told to.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// What a status has to tell, such as that the image's tag has moved.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    /// Whether the limit with this key, such as `memory`, is enforced. `None` if it is not set.
    ///
    /// The status of a running sandbox that mounts a repository also answers for `protect_git`.
    pub fn is_enforced(&self, key: &str) -> Option<bool> {
        self.enforced.get(key).copied()
    }
}
