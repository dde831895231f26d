//! What a setting that was not given means for a sandbox that exists.
//!
//! A sandbox keeps the defaults that it was made with. Its stamp holds only those that were not the
//! defaults of format 1, which are frozen here.

use super::table::Given;
use super::words::{CwdMount, Entrypoint, Network, Runtime};
use crate::units::{ByteSize, Cpus, Span};

/// The table's defaults, and the two that depend on the sandbox.
pub fn today(offers_network: bool, private: bool) -> Given {
    let network = if offers_network { Network::On } else { Network::Off };
    Given { network: Some(network), persistent: Some(!private), ..Given::default() }.filled().into()
}

/// Those of `defaults` that a stamp must store.
pub fn worth_storing(defaults: &Given, runtime: Runtime, private: bool) -> Given {
    let differing = defaults.differing(&format_1(runtime, private).filled().into());
    defaults.only(|setting| differing.iter().any(|other| other.key == setting.key))
}

/// Never change these. A setting that is added later is absent here, so its row's default must be
/// what sandboxes did without it.
pub fn format_1(runtime: Runtime, private: bool) -> Given {
    Given {
        entrypoint: Some(Entrypoint::Auto),
        cpus: Some(Cpus(0)),
        disk: Some(ByteSize(0)),
        memory: Some(ByteSize(5_368_709_120)),
        pids: Some(4096),
        network: Some(if runtime == Runtime::Native { Network::Off } else { Network::On }),
        persistent: Some(!private),
        volumes: Some([].into()),
        mount_cwd: Some(CwdMount::Off),
        protect_git: Some(true),
        credential_files: Some([].into()),
        readonly_dirs: Some([].into()),
        host_user: Some(false),
        extra_args: Some(Vec::new()),
        allow_unenforced: Some(false),
        idle_timeout: Some(Span(1_800_000)),
        kube_storage_size: Some(ByteSize(10_737_418_240)),
        kube_node_selector: Some([].into()),
        kube_tolerations: Some([].into()),
        kube_pull_secrets: Some(Vec::new()),
        kube_enforces_network_policy: Some(false),
        ..Given::default()
    }
}
