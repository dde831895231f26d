//! The settings of one call, as opposed to those that a sandbox is created with.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::diagnostics::hint::{self, Wording};
use sandbox_domain::mounts::host_paths::PathTrace;
use sandbox_domain::mounts::layout::ProtectedPaths;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::network::stored_rules::StoredRules;
use sandbox_domain::ports::OnProgress;
use sandbox_domain::settings::Pull;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::environment::{EnvName, Variables};
use sandbox_domain::settings::remembered::Remembered;
use sandbox_domain::state::identity::Name;
use sandbox_domain::{Notice, Result};

use crate::ports::SandboxAddress;

/// Variables that may have to be waited for, since an env file can be a pipe.
type Lookup = futures_util::future::BoxFuture<'static, Result<Variables>>;

/// Reads the rules that a settings file has now. `None` if there is no such file.
pub type ReadRules = Arc<dyn Fn(&Path) -> Result<Option<Policy>> + Send + Sync>;

pub type ReadText = Arc<dyn Fn(&Path) -> Result<String> + Send + Sync>;
pub type Publish = Arc<dyn Fn(SandboxAddress, Vec<(u16, u16)>) + Send + Sync>;

/// The settings that belong to one call. Changing them is not drift.
#[derive(Clone)]
pub struct Call {
    pub private: bool,
    pub recreate: bool,
    /// Whether the sandbox is for work of our own, so that it gets no `setup` and no `on_start`.
    pub is_helper: bool,
    /// The snapshot of the task that a private sandbox starts from.
    pub from: Option<Name>,
    /// The task that has that snapshot, if it is another.
    pub from_task: Option<Name>,
    /// Whether that snapshot is for this one sandbox, and so not worth unpacking for others.
    pub is_from_temporary: bool,
    /// For a sandbox that another one has started, that one's rules. They take the place of `rules` in a private one.
    pub inherited_rules: Option<StoredRules>,
    /// For a sidecar, the name of its main sandbox.
    pub group: Option<String>,
    /// The service that commands go to, if not the main one.
    pub service: Option<String>,
    /// For a harness's sample, which is to have the network and an engine's images by any means: the rules for its builds.
    pub sample_build_rules: Option<RequestedRules>,
    /// Reads a Dockerfile.
    pub read_text: ReadText,
    /// Has a process that outlives this one serve a sandbox's ports, each at a port of the loopback.
    pub publish: Option<Publish>,
    /// The name of a private sandbox that has ended, whose git directories this one is to carry.
    pub git_left_by: Option<String>,
    pub pull: Pull,
    /// The directory that commands start in. With `None`, it is the sandbox's own.
    pub cwd: Option<String>,
    pub timeout: Option<Duration>,
    pub env: Variables,
    /// Reads the forwarded variables. It is called for each command, so that a rotated secret is fresh at once.
    pub forwarded: Arc<dyn Fn() -> Lookup + Send + Sync>,
    /// Reads these variables from where forwarded ones come, leaving out those with no value.
    pub look_up: Arc<dyn Fn(BTreeSet<EnvName>) -> Lookup + Send + Sync>,
    /// What the call gives of the settings that a task remembers. `None` if it is to change nothing of those.
    pub to_remember: Option<Remembered>,
    /// The names of the caller's programs that a new sandbox gets, beside those that its predecessor had.
    pub programs: Vec<String>,
    /// The network rules that the call asks for.
    pub rules: RequestedRules,
    /// The settings file that the call reads, or would if that existed.
    pub settings_file: Option<PathBuf>,
    pub read_rules: ReadRules,
    pub caller: Arc<Caller>,
    /// Where the contents of images are cached.
    pub cache_dir: Option<PathBuf>,
    pub protected: ProtectedPaths,
    /// How each path in the settings was resolved, link by link.
    pub path_traces: Vec<PathTrace>,
    pub progress: OnProgress,
    /// How the front end spells the hints in notices.
    pub wording: Wording,
    /// The notices from reading the settings.
    pub notices: Vec<Notice>,
    /// More of those, which are shown only when a sandbox is created.
    pub creation_notices: Vec<Notice>,
}

impl Call {
    /// Puts notices into the front end's wording, as they are handed to the caller.
    pub fn word(&self, notices: impl IntoIterator<Item = Notice>) -> Vec<Notice> {
        notices.into_iter().map(|notice| notice.worded(self.wording)).collect()
    }
}

impl Default for Call {
    /// The settings for work that runs no command and creates nothing.
    fn default() -> Self {
        Self {
            private: false,
            recreate: false,
            is_helper: false,
            to_remember: None,
            programs: Vec::new(),
            from: None,
            from_task: None,
            is_from_temporary: false,
            inherited_rules: None,
            group: None,
            service: None,
            sample_build_rules: None,
            read_text: Arc::new(|_| Ok(String::new())),
            publish: None,
            git_left_by: None,
            pull: Pull::Never,
            cwd: None,
            cache_dir: None,
            timeout: None,
            env: Variables::new(),
            forwarded: Arc::new(|| Box::pin(async { Ok(Variables::new()) })),
            look_up: Arc::new(|_| Box::pin(async { Ok(Variables::new()) })),
            rules: RequestedRules::default(),
            settings_file: None,
            read_rules: Arc::new(|_| Ok(None)),
            caller: Arc::default(),
            protected: ProtectedPaths::default(),
            path_traces: Vec::new(),
            progress: Arc::new(|_| {}),
            wording: hint::for_library,
            notices: Vec::new(),
            creation_notices: Vec::new(),
        }
    }
}
