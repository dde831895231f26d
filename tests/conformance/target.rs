//! What the suite runs against, and what each target declares that it can do.

use Need::*;

use crate::Case;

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
    Native,
    Kube,
    Gvisor,
    /// Commands run on the host's own kernel, at its speed, and the host sees their processes.
    Kernel,
    Podman,
    /// The suite is root, so that a case may mount a small disk in its own folder.
    Mounting,
    /// An engine of the suite's own, which a case may restart. Such a target runs only those cases.
    Restarts,
}

pub struct Target {
    pub name: &'static str,
    pub runtime: &'static str,
    /// The caller, if not the suite's own user.
    pub uid: Option<u32>,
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
/// Its limits bind gVisor as a whole, which ends at them.
const GVISOR: &[Need] = &[Gvisor, Images, Engine, HostPaths, Users, NetworkOff, Relay, Mounting];
const NATIVE: &[Need] = &[Native, HostPaths, MountOptions, NetworkOff];
/// The `api` adapter runs every case on each engine. To save time, these targets leave out the cases
/// that work on the guest and the core alone, unless `SANDBOX_TEST_THOROUGH` is set.
const SECOND_ROUTES: [&str; 2] = ["docker-cli", "podman-cli"];
#[rustfmt::skip]
const BLIND_TO_ADAPTERS: [&str; 13] = [
    "::crowds::", "::files::", "::jobs::", "::library::", "::mcp::", "::ports::", "::repositories::", "::shell_state::",
    "::terminal::", "::wedges::", "swapped_for_a_link", "a_profile_that", "_stay_apart",
];
/// No account has it.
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
    Target { name: "native-self", runtime: "native", uid: None, lists: [NATIVE, &[]] },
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
            Api => self.runtime == "api",
            Podman => self.is_podman(),
            _ => self.lists.iter().any(|list| list.contains(&need)),
        }
    }

    pub fn runs(&self, case: &Case) -> bool {
        let needs = case.needs;
        let is_covered = SECOND_ROUTES.contains(&self.name)
            && BLIND_TO_ADAPTERS.iter().any(|part| case.name.contains(part))
            && !needs.contains(&Cli);
        (!is_covered || std::env::var_os("SANDBOX_TEST_THOROUGH").is_some())
            && needs.iter().all(|need| self.has(*need))
            && self.has(Restarts) == needs.contains(&Restarts)
    }

    pub fn is_podman(&self) -> bool {
        self.name.starts_with("podman")
    }
}
