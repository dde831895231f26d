//! Every setting, declared once. Its flag, variable, file key, setter, keyword, drift and reference row follow from its row.
//!
//! A row is `key: Type = default, reader, Row`. A setting with no default is optional even where it is in force.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::environment::{EnvName, Variables};
use super::input::Input;
use super::row::Shape::{Many, NoFlag, One, Switch};
use super::row::Tag::{self, Cluster, NeverDrift, ReachesEngine, Sensitive};
use super::row::{Row, Scope, Topic};
use super::show::Show;
use super::types::{
    CwdMount, Entrypoint, Group, Ids, ImageName, LayoutKind, Network, Privileges, Pull, Runtime,
    Toleration,
};
use super::units::{ByteSize, Cpus, GIB, MIB, TimeSpan};
use crate::Result;
use crate::build::Build;
use crate::compose::stored::{Compose, ComposeSource, Service};
use crate::mounts::volumes::{ReadOnlyMount, Volume};
use crate::network::addresses::Subnet;
use crate::network::hostnames::Pattern;
use crate::network::request_rules::RequestRule;
use crate::network::requested_rules::RequestedRules;
use crate::network::rule_set::RuleSet;
use crate::network::rules::{Rule, SecretUse};
use crate::network::secret_commands::SecretCommand;
use crate::runtime::hardware::{Gpus, Platform};
use crate::state::identity::Namespace;

/// The least memory with which a sandbox can start a shell.
const MIN_MEMORY: ByteSize = ByteSize(16 * MIB);

/// One row of the table: a setting's key, its scope, its description and its reader.
pub struct Setting {
    pub key: &'static str,
    pub scope: Scope,
    pub row: Row,
    /// Parses a value, and stores it in the setting's field of the draft.
    pub read: fn(&mut Draft, &Input<'_>) -> Result<()>,
}

impl Setting {
    pub fn named(key: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.key == key)
    }

    pub fn is(&self, tag: Tag) -> bool {
        self.row.tags.contains(&tag)
    }

    /// The name of the environment variable that sets it.
    pub fn variable(&self) -> String {
        format!("SANDBOX_{}", self.key.to_ascii_uppercase())
    }
}

/// The type of a setting in force.
macro_rules! effective_type {
    ($kind:ty) => { Option<$kind> };
    ($kind:ty, $default:expr) => { $kind };
}

/// Generates the types that hold settings, and [`SETTINGS`], from the table below.
macro_rules! settings {
    (
        Creation { $($key:ident: $kind:ty $(= $default:expr)?, |$input:ident| $read:expr, Row::new $row:tt $(.$more:ident $with:tt)*;)+ }
        $($scope:ident { $($option:ident: $type:ty $(= $usual:expr)?, |$text:ident| $parse:expr, Row::new $about:tt $(.$also:ident $and:tt)*;)+ })+
    ) => {
        /// The creation settings that a user gave. This is the form in which they are stored.
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        pub struct Given { $(#[serde(default, skip_serializing_if = "Option::is_none")] pub $key: Option<$kind>),+ }

        /// The creation settings in force.
        #[derive(Debug, Clone, PartialEq)]
        pub struct Effective { $(pub $key: effective_type!($kind $(, $default)?)),+ }

        /// The settings in force that belong to the call or the task.
        #[derive(Debug, Clone)]
        pub struct Options { $($(pub $option: effective_type!($type $(, $usual)?),)+)+ }

        /// The settings as far as they have been read.
        #[derive(Default)]
        pub struct Draft { pub given: Given, $($(pub $option: Option<$type>,)+)+ }

        pub static SETTINGS: &[Setting] = &[
            $(Setting {
                key: stringify!($key), scope: Scope::Creation, row: Row::new $row $(.$more $with)*,
                read: |draft, $input| $read.map(|value| draft.given.$key = Some(value)),
            },)+
            $($(Setting {
                key: stringify!($option), scope: Scope::$scope, row: Row::new $about $(.$also $and)*,
                read: |draft, $text| $parse.map(|value| draft.$option = Some(value)),
            },)+)+
        ];

        /// Calls the macro `$callback` with each setting's key and the arguments of its [`Row`].
        #[macro_export]
        macro_rules! each_setting {
            ($callback:ident) => { $($callback!($key $row);)+ $($($callback!($option $about);)+)+ };
        }

        impl Draft {
            /// Splits off the creation settings, and gives the others their defaults.
            pub fn finish(self) -> (Given, Options) {
                (self.given, Options { $($($option: self.$option $(.unwrap_or_else(|| $usual))?,)+)+ })
            }
        }

        impl Given {
            pub fn has(&self, key: &str) -> bool {
                $((key == stringify!($key) && self.$key.is_some()))||+
            }

            /// These settings, and for the others those of `other`.
            pub fn or(self, other: Self) -> Self {
                Self { $($key: self.$key.or(other.$key)),+ }
            }

            /// Those of these settings that are `wanted`.
            pub fn only(&self, wanted: impl Fn(&Setting) -> bool) -> Self {
                let wanted = |key| Setting::named(key).is_some_and(&wanted);
                Self { $($key: self.$key.clone().filter(|_| wanted(stringify!($key)))),+ }
            }

            /// The settings whose values are not the same in both.
            pub fn differing(&self, other: &Self) -> Vec<&'static Setting> {
                let keys = [$((self.$key != other.$key).then_some(stringify!($key))),+];
                keys.into_iter().flatten().filter_map(Setting::named).collect()
            }

            /// Each setting that is given, for people.
            pub fn display_values(&self) -> BTreeMap<&'static str, String> {
                let shown = [$(self.$key.as_ref().map(|value| (stringify!($key), value.show()))),+];
                shown.into_iter().flatten().collect()
            }

            /// These settings, and for the others the table's defaults.
            pub fn filled(self) -> Effective {
                Effective { $($key: self.$key $(.unwrap_or_else(|| $default))?),+ }
            }
        }

        impl From<Effective> for Given {
            fn from(settings: Effective) -> Self {
                Self { $($key: settings.$key.into()),+ }
            }
        }
    };
}

settings! {
    Creation {
        runtime: Runtime, |i| i.value.parse(),
            Row::new(Topic::Common, One("NAME"), "auto", "Where sandboxes run: auto, api, cli, native or kube");
        image: ImageName, |i| i.image(),
            Row::new(Topic::Common, One("NAME"), "none", "The image that is the sandbox's root. With none, the runtime is native").hermes("docker_image");
        dockerfile: Box<Build>, |i| i.path().map(|path| Build::of_file(path).into()),
            Row::new(Topic::Common, One("FILE"), "none", "Build the image from this Dockerfile, with its directory as the context");
        compose: Box<Compose<Given>>, |i| ComposeSource::read(i).map(|it| Compose::unread(it).into()),
            Row::new(Topic::Common, One("FILE"), "none", "Run the services of this Compose file; commands go to default, main or the first");
        platform: Platform, |i| i.value.parse(),
            Row::new(Topic::Engine, One("OS/CPU"), "the engine's", "Which of the image's variants to use, such as linux/arm64");
        layout: LayoutKind = LayoutKind::Workspace, |i| i.value.parse(),
            Row::new(Topic::Files, One("NAME"), "workspace", "workspace gives the task its own /workspace and /root; image leaves the image's directories, home and WORKDIR as they are");
        entrypoint: Entrypoint = Entrypoint::Auto, |i| i.value.parse(),
            Row::new(Topic::Engine, One("MODE"), "auto", "Whether the image's entrypoint and CMD run, as a job: keep, replace, or auto, which keeps only an s6 init");
        privileges: Privileges = Privileges::Minimal, |i| i.value.parse(),
            Row::new(Topic::Engine, One("LEVEL"), "minimal (serve: docker)", "minimal, or docker for Docker's default capabilities and working set-id programs, as sudo and sshd need");
        cpus: Cpus = Cpus(0), |i| i.value.parse(),
            Row::new(Topic::Limits, One("N"), "no limit", "How many CPUs the sandbox may use").hermes("container_cpu");
        gpus: Gpus = Gpus::Count(0), |i| i.value.parse(),
            Row::new(Topic::Limits, One("WHICH"), "0", "NVIDIA GPUs to ask the engine or cluster for: all, a number, or device=0,1 (untested)");
        disk: ByteSize = ByteSize(0), |i| i.size(ByteSize(MIB)),
            Row::new(Topic::Limits, One("SIZE"), "no limit", "How much the sandbox may write to its root, where the runtime can enforce that").hermes("container_disk");
        memory: ByteSize = ByteSize(5 * GIB), |i| i.size(MIN_MEMORY),
            Row::new(Topic::Common, One("SIZE"), "5g", "The memory limit, in binary units, with no swap beyond it; 0 is no limit").hermes("container_memory");
        pids: u32 = 4096, |i| i.pids(),
            Row::new(Topic::Limits, One("N"), "4096", "The most processes and threads; 0 is no limit");
        network: Network = Network::Off, |i| i.network(),
            Row::new(Topic::Network, One("MODE"), "off", "off, on, or host, which shares the host's network and its local services").hermes("docker_network");
        persistent: bool = true, |i| i.value.bool(),
            Row::new(Topic::Files, Switch, "true (run: false)", "Keep the home and workspace in durable directories, not in memory").hermes("container_persistent");
        tmp_size: ByteSize = ByteSize(0), |i| i.size(ByteSize(MIB)),
            Row::new(Topic::Files, One("SIZE"), "0", "Keep /tmp in memory, at this size; 0 keeps it on disk, where it outlasts a stop");
        shm_size: ByteSize = ByteSize(GIB), |i| i.size(ByteSize(MIB)),
            Row::new(Topic::Files, One("SIZE"), "1g", "The size of /dev/shm; 0 is the 64m that an engine gives").hermes("docker_shm_size");
        volumes: BTreeSet<Volume> = BTreeSet::new(), |i| i.volumes(),
            Row::new(Topic::Common, Many("SOURCE:PATH[:OPTIONS]"), "[]", "Host paths or named volumes to mount; the options are ro, rw, z, Z, cached and delegated").hermes("docker_volumes");
        mount_cwd: CwdMount = CwdMount::Off, |i| i.cwd_mount(),
            Row::new(Topic::Common, Switch, "false", "Mount the current directory at /workspace").hermes("docker_mount_cwd_to_workspace");
        copy_cwd: CwdMount = CwdMount::Off, |i| i.cwd_mount(),
            Row::new(Topic::Common, Switch, "false", "Copy the current directory to /workspace, without what git ignores; `sync`, `diff` and `apply` carry changes");
        copy_include: Vec<String> = Vec::new(), |i| i.patterns(),
            Row::new(Topic::Files, Many("PATTERN"), "[]", "Files to copy although git ignores them or they may hold credentials, written as in .gitignore");
        mount_git: bool = false, |i| i.value.bool(),
            Row::new(Topic::Files, Switch, "false", "If the mounted current directory is a linked worktree, give the sandbox its repository too");
        protect_git: bool = true, |i| i.value.bool(),
            Row::new(Topic::Files, Switch, "true", "Give the sandbox a git directory of its own in each mounted repository, and make all else that your git would run read-only");
        hide: Vec<String> = Vec::new(), |i| i.patterns(),
            Row::new(Topic::Files, Many("PATTERN"), "[]", "Files in a mount that read as empty inside, written as in .gitignore");
        hide_credentials: bool = false, |i| i.value.bool(),
            Row::new(Topic::Files, Switch, "false (agent: true)", "In a writable mount, hide the untracked files that may hold credentials, which a copy leaves behind");
        host_tools: bool = false, |i| i.value.bool(),
            Row::new(Topic::Files, Switch, "false (agent: true)", "With no image, mount the toolchains on your PATH read-only: rustup, cargo's programs, pyenv, nvm, uv, conda and Go");
        credential_files: BTreeSet<ReadOnlyMount> = BTreeSet::new(), |i| i.read_only(),
            Row::new(Topic::Files, Many("HOST:PATH"), "[]", "Files to mount read-only; a missing one is skipped with a notice").hermes("credential_files");
        readonly_dirs: BTreeSet<ReadOnlyMount> = BTreeSet::new(), |i| i.read_only(),
            Row::new(Topic::Files, Many("HOST:PATH"), "[]", "Directories to mount read-only; a missing one is skipped with a notice");
        host_user: bool = false, |i| i.value.bool(),
            Row::new(Topic::Files, Switch, "false", "Run as the caller's uid and gid").hermes("docker_run_as_host_user");
        oci_runtime: String, |i| i.name("a runtime"),
            Row::new(Topic::Engine, One("NAME"), "none", "The engine's OCI runtime, such as runsc; on Kubernetes, the runtime class");
        extra_args: Vec<String> = Vec::new(), |i| i.texts(),
            Row::new(Topic::Engine, Many("FLAG"), "[]", "Raw flags for the cli runtime, placed last; they can undo any hardening").hermes("docker_extra_args").tags(&[Sensitive]);
        allow_unenforced: bool = false, |i| i.value.bool(),
            Row::new(Topic::Limits, Switch, "false", "Run although a given CPU, memory or pid limit cannot be enforced").tags(&[NeverDrift]);
        setup: String = String::new(), |i| i.script(),
            Row::new(Topic::Lifecycle, One("SCRIPT"), "none", "A script that runs once in each new sandbox, after the copy and before any command");
        on_start: Vec<String> = Vec::new(), |i| i.scripts(),
            Row::new(Topic::Lifecycle, Many("COMMAND"), "[]", "Commands that run as jobs after every start, fork and rollback, such as a database");
        idle_timeout: TimeSpan = TimeSpan::seconds(30 * 60), |i| i.value.parse(),
            Row::new(Topic::Lifecycle, One("DURATION"), "30m", "Stop after this long with no command and no process; 0 is never");
        max_lifetime: TimeSpan = TimeSpan(0), |i| i.value.parse(),
            Row::new(Topic::Lifecycle, One("DURATION"), "0", "Stop this long after each start, whatever runs; 0 is never");
        history: bool = false, |i| i.value.bool(),
            Row::new(Topic::Lifecycle, Switch, "false", "Keep each command's text, time and exit code on the host, for `sandbox history`").tags(&[NeverDrift]);
        engine_binary: PathBuf, |i| i.program(),
            Row::new(Topic::Engine, One("PROGRAM"), "docker or podman", "The program for the cli runtime").tags(&[ReachesEngine]);
        image_dir: PathBuf, |i| i.path(),
            Row::new(Topic::Engine, One("DIR"), "images-1 in state_dir", "Where the native runtime keeps images; it must lie outside every writable mount").tags(&[ReachesEngine, NeverDrift]);
        guest_path: PathBuf, |i| i.path(),
            Row::new(Topic::Engine, One("FILE"), "embedded", "A guest to use in place of the embedded one, as for another CPU").tags(&[ReachesEngine]);
        kube_context: String, |i| i.value.word().map(String::from),
            Row::new(Topic::Kubernetes, One("NAME"), "the current one", "The kubeconfig context").tags(&[Cluster, ReachesEngine]);
        kube_namespace: String, |i| i.dns_name(),
            Row::new(Topic::Kubernetes, One("NAME"), "the context's", "The namespace, which is also the sandboxes' owner").tags(&[Cluster, ReachesEngine]);
        kube_storage_class: String, |i| i.dns_name(),
            Row::new(Topic::Kubernetes, One("NAME"), "the cluster's default", "The storage class of the durable directories' claim").tags(&[Cluster, ReachesEngine]);
        kube_storage_size: ByteSize = ByteSize(10 * GIB), |i| i.size(ByteSize(MIB)),
            Row::new(Topic::Kubernetes, One("SIZE"), "10g", "The size of that claim when it is first made").tags(&[Cluster, ReachesEngine]);
        kube_node_selector: BTreeMap<String, String> = BTreeMap::new(), |i| i.pairs(),
            Row::new(Topic::Kubernetes, Many("KEY=VALUE"), "{}", "Labels that a pod's node must have").tags(&[Cluster, ReachesEngine]);
        kube_tolerations: BTreeSet<Toleration> = BTreeSet::new(), |i| i.tolerations(),
            Row::new(Topic::Kubernetes, Many("KEY[=VALUE][:EFFECT]"), "[]", "Taints that a pod tolerates").tags(&[Cluster, ReachesEngine]);
        kube_pull_secrets: Vec<String> = Vec::new(), |i| i.value.words(),
            Row::new(Topic::Kubernetes, Many("NAME"), "[]", "Secrets for pulling the image").tags(&[Cluster, ReachesEngine]);
        kube_user: Ids, |i| i.value.parse(),
            Row::new(Topic::Kubernetes, One("UID[:GID]"), "the image's", "Who a pod runs as, for a namespace that forbids root").tags(&[Cluster, ReachesEngine]);
        kube_fs_group: Group = Group::Id(1000), |i| i.value.parse(),
            Row::new(Topic::Kubernetes, One("GID"), "1000", "The group that is given a pod's writable volumes; none leaves that to the cluster, as OpenShift wants").tags(&[Cluster, ReachesEngine]);
        kube_requests: BTreeMap<String, String> = BTreeMap::new(), |i| i.pairs(),
            Row::new(Topic::Kubernetes, Many("RESOURCE=AMOUNT"), "cpu=10m, memory=64Mi", "What a pod reserves, in the cluster's own units").tags(&[Cluster, ReachesEngine]);
        kube_labels: BTreeMap<String, String> = BTreeMap::new(), |i| i.pairs(),
            Row::new(Topic::Kubernetes, Many("KEY=VALUE"), "{}", "More labels for a pod and its claim").tags(&[Cluster, ReachesEngine]);
        kube_annotations: BTreeMap<String, String> = BTreeMap::new(), |i| i.pairs(),
            Row::new(Topic::Kubernetes, Many("KEY=VALUE"), "{}", "More annotations for a pod").tags(&[Cluster, ReachesEngine]);
        kube_schedule_timeout: TimeSpan = TimeSpan::seconds(5), |i| i.wait(),
            Row::new(Topic::Kubernetes, One("DURATION"), "5s", "How long a pod may wait for a node, as for an autoscaler; at most 25m").tags(&[Cluster, ReachesEngine, NeverDrift]);
        kube_enforces_network_policy: bool = false, |i| i.value.bool(),
            Row::new(Topic::Kubernetes, Switch, "false", "The operator's word that the cluster enforces NetworkPolicy, which network = off needs").tags(&[Cluster, ReachesEngine, NeverDrift]);
    }
    Call {
        pull: Pull = Pull::Missing, |i| i.value.parse(),
            Row::new(Topic::Engine, One("WHEN"), "missing", "When to pull the image for a new sandbox: missing, never or always");
        service: String, |i| i.value.word().map(String::from),
            Row::new(Topic::Common, One("NAME"), "the main one", "The service of the task's Compose file that commands go to");
        cwd: String, |i| i.sandbox_dir(),
            Row::new(Topic::Files, One("DIR"), "/workspace (layout image: WORKDIR)", "The directory in which a session starts; ~ is the sandbox's home").hermes("cwd");
        timeout: TimeSpan = TimeSpan::seconds(180), |i| i.value.parse(),
            Row::new(Topic::Common, One("DURATION"), "180s", "How long a command may run; 0 is no limit, and a bare number is seconds").hermes("timeout");
        env: Variables = Variables::new(), |i| i.variables(),
            Row::new(Topic::Variables, NoFlag, "{}", "Fixed variables, for commands and the entrypoint; not for secrets").hermes("docker_env").tags(&[Sensitive]);
        forward_env: BTreeSet<EnvName> = BTreeSet::new(), |i| i.parsed_words(),
            Row::new(Topic::Variables, Many("NAME"), "[]", "Variables to take from the caller at each command, never stored").hermes("docker_forward_env");
        passthrough_env: BTreeSet<EnvName> = BTreeSet::new(), |i| i.parsed_words(),
            Row::new(Topic::Variables, Many("NAME"), "[]", "As forward_env, but a blocked name never passes").hermes("env_passthrough");
        blocked_env: BTreeSet<EnvName> = BTreeSet::new(), |i| i.parsed_words(),
            Row::new(Topic::Variables, Many("NAME"), "[]", "Names to block, beside the built-in credentials of providers, clouds, forges and chat bots");
        env_file: PathBuf, |i| i.path(),
            Row::new(Topic::Variables, One("FILE"), "none", "A second source for forwarded values, read at each command");
    }
    Task {
        allow: RuleSet<Rule>, |i| i.parsed_words(),
            Row::new(Topic::Common, Many("RULE"), "none", "The hosts that may be reached, with the network otherwise off: NAME, *.NAME, NAME:PORT, NAME:PORT=ADDRESS:PORT or public");
        deny: RuleSet<Pattern>, |i| i.parsed_words(),
            Row::new(Topic::Network, Many("HOST"), "[]", "Names and wildcards that beat every rule of allow");
        allow_private: BTreeSet<Subnet>, |i| i.parsed_words(),
            Row::new(Topic::Network, Many("NETWORK"), "[]", "Networks, such as 10.0.0.0/8, to which an allowed name may resolve");
        secrets: BTreeSet<SecretUse>, |i| i.parsed_entries(),
            Row::new(Topic::Network, Many("NAME@HOST[,HOST]"), "[]", "Variables whose values stay outside, and go only into HTTPS requests to those hosts");
        secret_commands: BTreeSet<SecretCommand>, |i| i.secret_commands(),
            Row::new(Topic::Network, Many("NAME=COMMAND"), "{}", "Commands of the host's that print secrets' values; each runs again after five minutes or a 401");
        allow_requests: BTreeSet<RequestRule>, |i| i.parsed_entries(),
            Row::new(Topic::Network, Many("'METHODS HOST/PATH'"), "[]", "The only requests that pass to an allowed host, such as 'READ github.com/my-org/**'");
        reuse: bool = true, |i| i.value.bool(),
            Row::new(Topic::Lifecycle, Switch, "true", "Share one sandbox among processes; false makes every open private").hermes("docker_persist_across_processes");
        reaper: bool = true, |i| i.value.bool(),
            Row::new(Topic::Lifecycle, Switch, "true", "Reap now and then on open, in the background").hermes("docker_orphan_reaper");
        keep_stopped: TimeSpan = TimeSpan::seconds(7 * 24 * 60 * 60), |i| i.value.parse(),
            Row::new(Topic::Lifecycle, One("DURATION"), "7d", "How long the reaper leaves a stopped sandbox");
        relay: bool = true, |i| i.value.bool(),
            Row::new(Topic::Lifecycle, Switch, "true", "Keep the connection warm between calls of the CLI, in a process that ends when idle");
        state_dir: PathBuf, |i| i.path(),
            Row::new(Topic::Files, One("DIR"), "sandbox in the user's data directory", "Where durable directories and records are kept").hermes("sandbox_dir");
        label_namespace: Namespace = Namespace::default(), |i| i.value.word()?.parse(),
            Row::new(Topic::Lifecycle, One("PREFIX"), "sandbox", "The prefix of labels and names");
    }
}

impl Given {
    /// Whether only an engine's own program can honour these settings.
    pub fn needs_program(&self) -> bool {
        self.engine_binary.is_some()
            || self.extra_args.as_ref().is_some_and(|flags| !flags.is_empty())
    }

    /// The build that gives `image`, unless another image was named since.
    pub fn build(&self) -> Option<&Build> {
        self.dockerfile.as_deref().filter(|build| self.image == Some(build.image_name()))
    }

    /// The service of a Compose file that the sandbox is.
    pub fn service(&self) -> Option<&Service<Given>> {
        self.compose.as_deref()?.own_service()
    }

    /// Leaves out what a program asked for only as a default, if it makes no sense with the rest.
    pub fn drop_unfit_defaults(&mut self, is_only_a_default: impl Fn(&str) -> bool) {
        let has_image = self.image.is_some();
        if is_only_a_default("layout") && !has_image {
            self.layout = None;
        }
        if is_only_a_default("entrypoint") && !has_image {
            self.entrypoint = None;
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Options {
    /// The rules for the network that these options ask for.
    pub fn asked(&self) -> RequestedRules {
        let Self { allow, deny, allow_private, secrets, allow_requests, secret_commands, .. } =
            self.clone();
        RequestedRules {
            allow,
            deny,
            allow_private,
            secrets,
            allow_requests,
            secret_commands,
            ..RequestedRules::default()
        }
    }
}

impl Effective {
    pub fn service(&self) -> Option<&Service<Given>> {
        self.compose.as_deref()?.own_service()
    }

    /// These settings as they hold for the sandbox's own service. `network` is the task's, which a service may not share.
    pub fn for_own_service(mut self) -> Self {
        let Some(compose) = &self.compose else { return self };
        self.network = compose.network_of_own_service(self.network);
        // They stop together, and one with no process cannot tell that the others have none.
        if compose.has_several() {
            self.idle_timeout = TimeSpan(0);
        }
        self
    }

    /// Where the user's own directories and volumes are mounted.
    pub fn mount_targets(&self) -> impl Iterator<Item = &str> {
        let read_only = self.credential_files.iter().chain(&self.readonly_dirs);
        let volumes = self.volumes.iter().map(|volume| volume.target.as_str());
        let cwd = self.mount_cwd.dir().map(|_| crate::mounts::directories::WORKSPACE);
        cwd.into_iter().chain(volumes).chain(read_only.map(|mount| mount.target.as_str()))
    }
}
