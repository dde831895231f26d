//! What a setting that was not given means for a sandbox that exists.
//!
//! A sandbox keeps the defaults that it was made with. Its metadata holds only those that were not the
//! defaults of format 1, which are frozen here.

use super::table::Given;
use super::types::{CwdMount, Entrypoint, Network, Runtime};
use super::units::{ByteSize, Cpus, TimeSpan};
use crate::runtime::capabilities::RuntimeTraits;

/// The settings whose defaults a task keeps for life, also in a successor or a fork, and also where a
/// Hermes file or an adapter has another default.
pub const KEPT_BY_A_TASK: [&str; 2] = ["network", "tmp_size"];

/// The size of `/tmp` where it must be in memory.
pub const TMP_IN_MEMORY: ByteSize = ByteSize(536_870_912);

/// This release's defaults: the table's, and the one that depends on the sandbox.
pub fn current(private: bool) -> Given {
    Given { persistent: Some(!private), ..Given::default() }.filled().into()
}

/// The defaults for a new sandbox. `kept` are those of the one that it follows.
pub fn for_new(mut kept: Given, runtime: &RuntimeTraits, private: bool) -> Given {
    kept.network.take_if(|network| !runtime.networks.contains(network));
    kept.or(current(private))
}

/// Those of `defaults` that a sandbox's metadata must store.
pub fn worth_storing(defaults: &Given, runtime: Runtime, private: bool) -> Given {
    let differing = defaults.differing(&format_1(runtime, private).filled().into());
    defaults.only(|setting| differing.iter().any(|other| other.key == setting.key))
}

/// What sandboxes of format 1 had by default. Never change these. A setting that is added later
/// belongs here too, unless its row's default is what sandboxes did without it.
pub fn format_1(runtime: Runtime, private: bool) -> Given {
    Given {
        entrypoint: Some(Entrypoint::Auto),
        cpus: Some(Cpus(0)),
        disk: Some(ByteSize(0)),
        memory: Some(ByteSize(5_368_709_120)),
        pids: Some(4096),
        network: Some(if runtime == Runtime::Native { Network::Off } else { Network::On }),
        persistent: Some(!private),
        tmp_size: Some(TMP_IN_MEMORY),
        volumes: Some([].into()),
        mount_cwd: Some(CwdMount::Off),
        protect_git: Some(true),
        credential_files: Some([].into()),
        readonly_dirs: Some([].into()),
        host_user: Some(false),
        extra_args: Some(Vec::new()),
        allow_unenforced: Some(false),
        idle_timeout: Some(TimeSpan(1_800_000)),
        kube_storage_size: Some(ByteSize(10_737_418_240)),
        kube_node_selector: Some([].into()),
        kube_tolerations: Some([].into()),
        kube_pull_secrets: Some(Vec::new()),
        kube_enforces_network_policy: Some(false),
        ..Given::default()
    }
}
