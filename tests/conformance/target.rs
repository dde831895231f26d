//! What the suite runs against, and what each target declares that it can do.

use Need::*;

use crate::Case;

/// What a case may need of a target.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Images,
    /// Docker or Podman: pausing, entrypoints, named volumes and pulls.
    Engine,
    HostPaths,
    Users,
    MemoryLimit,
    PidLimit,
    MountOptions,
    NetworkOff,
    /// The CLI keeps its connection warm in a relay.
    Relay,
    Api,
    Cli,
    Docker,
    /// Over the host's system directories.
    Native,
    /// Native, with images from the lab's registry, and no engine in reach.
    Store,
    Kube,
    Gvisor,
    /// Commands run on the host's own kernel, at its speed, and the host sees their processes.
    Kernel,
    Podman,
    Snapshots,
    /// The suite is root, so that a case may mount a small disk in its own directory.
    Mounting,
    /// An engine of the suite's own, which a case may restart. Such a target runs only those cases.
    Restarts,
}

pub struct Target {
    pub name: &'static str,
    pub runtime: &'static str,
    /// The caller, if not the suite's own user.
    pub uid: Option<u32>,
    /// All that it has.
    lists: [&'static [Need]; 2],
}

const ENGINE: &[Need] = &[
    Images,
    Engine,
    HostPaths,
    Users,
    MemoryLimit,
    PidLimit,
    MountOptions,
    NetworkOff,
    Relay,
    Mounting,
];
/// What gVisor has. It has no limits, since those bind gVisor as a whole, which ends at them.
const GVISOR: &[Need] = &[Gvisor, Images, Engine, HostPaths, Users, NetworkOff, Relay, Mounting];
const NATIVE: &[Need] = &[Native, HostPaths, MountOptions, NetworkOff];
/// The groups that each target leaves out to save time, since it has little part in them. It still runs a case that
/// needs that very target, and all with `SANDBOX_TEST_THOROUGH`. `docker-api` and `native-user` run every case.
const LEFT_OUT: [(&str, &[&[&str]]); 7] = [
    (
        "native-image",
        &[
            &["dropped_output", "gate", "logs", "token_leaks", "terminal", "ports"],
            &[
                "load",
                "transient_errors",
                "identity",
                "jobs",
                "mcp",
                "admin",
                "secrets",
                "shell_state",
                "variables",
            ],
        ],
    ),
    (
        "native-root",
        &[
            ON_ANY_RUNTIME,
            &["token_leaks", "rollbacks", "guest_updates", "terminal", "transient_errors"],
            &[
                "load",
                "identity",
                "jobs",
                "mcp",
                "network",
                "ports",
                "secrets",
                "shell_state",
                "variables",
            ],
        ],
    ),
    (
        "docker-cli",
        &[
            ON_ANY_RUNTIME,
            &["defaults", "token_leaks", "rollbacks", "working_copy", "docker_behaviour"],
            OF_THE_GUEST,
            OF_THE_CORE,
            &[
                "commands",
                "images",
                "network",
                "admin",
                "snapshot_roots",
                "secrets",
                "image_layouts",
            ],
        ],
    ),
    (
        "podman-api",
        &[ON_ANY_RUNTIME, OF_THE_GUEST, &["transient_errors", "guides", "identity", "admin"]],
    ),
    (
        "podman-cli",
        &[
            ON_ANY_RUNTIME,
            &["defaults", "token_leaks", "rollbacks", "working_copy", "docker_behaviour"],
            OF_THE_GUEST,
            OF_THE_CORE,
            &["commands", "images", "lifecycle", "network", "admin", "secrets", "image_layouts"],
            // Docker's program and Podman's API show these between them, in a third of the time.
            &["guest_updates", "setup"],
        ],
    ),
    (
        "gvisor",
        &[
            ON_ANY_RUNTIME,
            OF_THE_CORE,
            &[
                "load",
                "images",
                "library",
                "lifecycle",
                "mcp",
                "mounts",
                "admin",
                "repositories",
                "secrets",
                "shell_state",
                "image_layouts",
            ],
        ],
    ),
    (
        "kube",
        &[
            ON_ANY_RUNTIME,
            &[
                "commands",
                "load",
                "transient_errors",
                "fresh_commands",
                "identity",
                "jobs",
                "library",
                "mcp",
                "shell_state",
                "resilience",
            ],
        ],
    ),
];
#[rustfmt::skip]
const OF_THE_GUEST: &[&str] = &[
    "load", "files", "fresh_commands", "jobs", "library", "mcp", "ports", "repositories", "shell_state", "terminal", "resilience",
];
/// One runtime shows these as well as another.
const ON_ANY_RUNTIME: &[&str] =
    &["dropped_output", "gate", "logs", "power_cuts", "suspended_callers"];
/// Every target of [`LEFT_OUT`] leaves these out. It still has the day's work on a copy and in a mount, and `setup`.
#[rustfmt::skip]
const ON_TWO_RUNTIMES: &[&str] = &[
    "git_copies", "git_mounts", "git_recovery", "agents", "agent_tasks", "allowed_requests", "clients_of_the_gate", "secret_commands",
    "status_and_hints",
];
const OF_THE_CORE: &[&str] =
    &["transient_errors", "host_isolation", "guides", "identity", "notices", "relay"];
/// The id of the user who is not root. No account has it.
pub const ORDINARY_UID: u32 = 4321;

pub const TARGETS: &[Target] = &[
    Target { name: "docker-api", runtime: "api", uid: None, lists: [ENGINE, &[Docker]] },
    Target { name: "docker-cli", runtime: "cli", uid: None, lists: [ENGINE, &[Docker, Cli]] },
    Target { name: "podman-api", runtime: "api", uid: None, lists: [ENGINE, &[]] },
    Target { name: "podman-cli", runtime: "cli", uid: None, lists: [ENGINE, &[Cli]] },
    Target { name: "gvisor", runtime: "api", uid: None, lists: [GVISOR, &[]] },
    Target { name: "restarts-api", runtime: "api", uid: None, lists: [ENGINE, &[Restarts]] },
    Target { name: "restarts-cli", runtime: "cli", uid: None, lists: [ENGINE, &[Restarts]] },
    Target {
        name: "native-root",
        runtime: "native",
        uid: None,
        lists: [NATIVE, &[Users, MemoryLimit, PidLimit, Mounting]],
    },
    Target {
        name: "native-user",
        runtime: "native",
        uid: Some(ORDINARY_UID),
        lists: [NATIVE, &[Mounting]],
    },
    Target {
        name: "native-image",
        runtime: "native",
        uid: None,
        lists: [
            &[Store, Images, HostPaths, MountOptions, NetworkOff],
            &[Users, MemoryLimit, PidLimit, Mounting],
        ],
    },
    Target { name: "native-self", runtime: "native", uid: None, lists: [NATIVE, &[]] },
    // An ordinary user in the machine that `xtask/lab/systemd` boots.
    Target {
        name: "native-systemd",
        runtime: "native",
        uid: None,
        lists: [NATIVE, &[MemoryLimit, PidLimit]],
    },
    Target {
        name: "kube",
        runtime: "kube",
        uid: None,
        lists: [&[Kube, Images, Users, MemoryLimit, Relay], &[]],
    },
];

impl Target {
    pub fn has(&self, need: Need) -> bool {
        match need {
            Kernel => !self.has(Gvisor),
            Snapshots => !self.has(Kube),
            Api => self.runtime == "api",
            Podman => self.is_podman(),
            _ => self.lists.iter().any(|list| list.contains(&need)),
        }
    }

    pub fn runs(&self, case: &Case) -> bool {
        let needs = case.needs;
        let groups = LEFT_OUT
            .iter()
            .filter(|(name, _)| *name == self.name)
            .flat_map(|(_, groups)| [groups, &[ON_TWO_RUNTIMES][..]].concat().concat());
        let mut left_out = groups.map(|group| format!("::{group}::"));
        let needs_this_target = needs.iter().any(|need| [Cli, Podman, Gvisor, Kube].contains(need))
            || (self.has(Native) && needs.contains(&Users));
        let is_covered = !needs_this_target && left_out.any(|group| case.name.contains(&group));
        (!is_covered || std::env::var_os("SANDBOX_TEST_THOROUGH").is_some())
            && needs.iter().all(|need| self.has(*need))
            && self.has(Restarts) == needs.contains(&Restarts)
    }

    /// The first word of its name. Targets of one family share an engine, a registry and a cache.
    pub fn family(&self) -> &str {
        self.name.split('-').next().unwrap()
    }

    pub fn is_podman(&self) -> bool {
        self.family() == "podman"
    }
}
