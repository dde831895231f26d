//! The runtimes that the fake stands in for.

use sandbox_domain::runtime::capabilities::{Enforcement, RuntimeTraits};
use sandbox_domain::settings::{Network, Runtime};

/// An engine such as Docker, reached by its API.
pub const ENGINE: RuntimeTraits = RuntimeTraits {
    runtime: Runtime::Api,
    is_engineless: false,
    inspects_images: true,
    drives_program: false,
    second_route_to: None,
    runs_elsewhere: false,
    shared_among_hosts: false,
    exclusive_volumes: false,
    needs_network_policy: false,
    takes_kube_settings: false,
    has_disk_for_tmp: true,
    keeps_root: true,
    has_no_daemon: false,
    mounts_open_files: false,
    networks: &[Network::On, Network::Off, Network::Host],
    at_best: Enforcement { cpus: true, memory: true, pids: true, disk: false, mount_options: true },
};

pub const ALL: [RuntimeTraits; 4] = [
    RuntimeTraits {
        runtime: Runtime::Native,
        is_engineless: true,
        has_no_daemon: true,
        mounts_open_files: true,
        networks: &[Network::Off, Network::Host],
        ..ENGINE
    },
    ENGINE,
    RuntimeTraits {
        runtime: Runtime::Cli,
        drives_program: true,
        second_route_to: Some(Runtime::Api),
        ..ENGINE
    },
    RuntimeTraits {
        runtime: Runtime::Kube,
        inspects_images: false,
        runs_elsewhere: true,
        shared_among_hosts: true,
        exclusive_volumes: true,
        needs_network_policy: true,
        takes_kube_settings: true,
        keeps_root: false,
        networks: &[Network::On],
        at_best: Enforcement { pids: false, disk: true, mount_options: false, ..ENGINE.at_best },
        ..ENGINE
    },
];
