//! A plan as the spec of a pod.
//!
//! A pod gets no service links, and may burst from what it reserves to its limits. If Pod Security refuses it, it is
//! sent again with no capability.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::{Container, EmptyDirVolumeSource, PodSpec, Volume, VolumeMount};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use sandbox_domain::mounts::directories::{GUEST_DIR, TMP};
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::network::RESOLVER;
use sandbox_domain::plan::hardening::Measure;
use sandbox_domain::plan::{Plan, RunAs};
use sandbox_domain::runtime::hardware::{Cpu, CpuCheck, Gpus};
use sandbox_domain::settings::units::{ByteSize, MIB};
use sandbox_domain::settings::{Group, Network, Pull, Toleration};
use sandbox_domain::{Error, Result};

use crate::init_container;
use crate::names::claim_name;

/// The name of the container in which commands run.
pub const CONTAINER: &str = "sandbox";
/// What a pod requests. Sandboxes are mostly idle, so they reserve little and may burst to their limits.
const RESERVED_MEMORY: ByteSize = ByteSize(64 * MIB);
const RESERVED_CPU: &str = "10m";
const CPU_LABEL: &str = "kubernetes.io/arch";

/// Which of the Pod Security Standards a pod meets.
#[derive(Clone, Copy, PartialEq)]
pub enum SecurityLevel {
    Baseline,
    /// It has no capability, and its node refuses to run it as root.
    Restricted,
}

pub fn spec(plan: &Plan, boot: &str, level: SecurityLevel) -> Result<PodSpec> {
    let settings = &plan.settings;
    let (volumes, mounts) = storage(plan)?;
    let (of_pod, of_container) = security(plan, level);
    let mut container = Container {
        volume_mounts: Some(mounts),
        security_context: Some(of_container),
        ..container(plan, boot)?
    };
    let init = init_container::container(plan, &mut container);
    let secret = |name: &String| core::LocalObjectReference { name: name.clone() };
    let resolver = (plan.network == Network::Off).then(|| core::PodDNSConfig {
        nameservers: Some(vec![RESOLVER.into()]),
        ..Default::default()
    });
    Ok(PodSpec {
        dns_policy: resolver.is_some().then(|| "None".into()),
        dns_config: resolver,
        init_containers: init.map(|init| vec![init]),
        containers: vec![container],
        volumes: Some(volumes),
        restart_policy: Some("Never".into()),
        termination_grace_period_seconds: Some(10),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        security_context: Some(of_pod),
        runtime_class_name: settings.oci_runtime.clone(),
        node_selector: Some(node_selector(plan)?),
        tolerations: Some(settings.kube_tolerations.iter().map(toleration).collect()),
        image_pull_secrets: Some(settings.kube_pull_secrets.iter().map(secret).collect()),
        ..Default::default()
    })
}

/// The user's selector, and the guest's CPU: in a cluster with two kinds, only some nodes can run the guest.
fn node_selector(plan: &Plan) -> Result<BTreeMap<String, String>> {
    let mut selector = plan.settings.kube_node_selector.clone();
    let Some(guest) = &plan.guest_cpu else { return Ok(selector) };
    let asked = selector.insert(CPU_LABEL.into(), guest.to_string());
    let engine = asked.and_then(|name| Cpu::named(&name));
    CpuCheck { guest: Some(guest), engine: engine.as_ref(), image: None, platform: None }
        .check()?;
    Ok(selector)
}

fn container(plan: &Plan, boot: &str) -> Result<Container> {
    let (image, pull) = plan.image()?;
    let wait_seconds = if plan.metadata.private { "30" } else { "120" };
    let command = ["sh", "-c", include_str!("bootstrap.sh"), "sh", boot, wait_seconds];
    let uid = core::ObjectFieldSelector { field_path: "metadata.uid".into(), api_version: None };
    let uid = core::EnvVarSource { field_ref: Some(uid), ..Default::default() };
    let policy = match pull {
        Pull::Missing => "IfNotPresent",
        Pull::Never => "Never",
        Pull::Always => "Always",
    };
    Ok(Container {
        name: CONTAINER.into(),
        image: Some(image.into()),
        image_pull_policy: Some(policy.into()),
        // The kubelet expands `$(NAME)` in a command, unless the dollar is doubled.
        command: Some(command.map(|word| word.replace('$', "$$")).into()),
        working_dir: plan.workdir.is_some().then(|| "/".into()),
        env: Some(vec![core::EnvVar {
            name: "SANDBOX_POD_UID".into(),
            value: None,
            value_from: Some(uid),
        }]),
        resources: Some(resources(plan)),
        ..Default::default()
    })
}

fn bytes(size: ByteSize) -> Quantity {
    Quantity(size.0.to_string())
}

fn resources(plan: &Plan) -> core::ResourceRequirements {
    let gpus = match plan.settings.gpus {
        Gpus::Count(count @ 1..) => Some(Quantity(count.to_string())),
        _ => None,
    };
    let limits = [
        ("memory", plan.limits.memory.map(bytes)),
        ("cpu", plan.limits.cpus.map(|cpus| Quantity(format!("{}m", cpus.0)))),
        ("ephemeral-storage", plan.limits.disk.map(bytes)),
        ("nvidia.com/gpu", gpus),
    ];
    let memory = plan.limits.memory.map_or(RESERVED_MEMORY, |size| size.min(RESERVED_MEMORY));
    let mut requests = BTreeMap::from([
        ("cpu".into(), Quantity(RESERVED_CPU.into())),
        ("memory".into(), bytes(memory)),
        ("ephemeral-storage".into(), bytes(ByteSize(0))),
    ]);
    let given = plan.settings.kube_requests.clone();
    requests.extend(given.into_iter().map(|(name, amount)| (name, Quantity(amount))));
    core::ResourceRequirements {
        limits: Some(
            limits.into_iter().filter_map(|(name, limit)| Some((name.into(), limit?))).collect(),
        ),
        requests: Some(requests),
        ..Default::default()
    }
}

fn security(
    plan: &Plan,
    level: SecurityLevel,
) -> (core::PodSecurityContext, core::SecurityContext) {
    let mut pod = core::PodSecurityContext::default();
    // It makes the claim writable for a user who is not root.
    if let Group::Id(gid) = plan.settings.kube_fs_group {
        pod.fs_group = Some(gid.into());
        pod.fs_group_change_policy = Some("OnRootMismatch".into());
    }
    // The guest then needs no capability to listen on ports 53, 80 and 443. Every standard allows it.
    if plan.network == Network::Off {
        pod.sysctls = Some(vec![core::Sysctl {
            name: "net.ipv4.ip_unprivileged_port_start".into(),
            value: "0".into(),
        }]);
    }
    let is_restricted = level == SecurityLevel::Restricted;
    let mut container = core::SecurityContext {
        run_as_non_root: is_restricted.then_some(true),
        ..Default::default()
    };
    if let RunAs::HostUser { uid, gid } = plan.run_as {
        container.run_as_user = Some(uid.into());
        container.run_as_group = Some(gid.into());
    }
    for measure in &plan.hardening {
        match measure {
            Measure::KeepOnly(kept) => {
                let add = (!is_restricted)
                    .then(|| kept.iter().map(|privilege| privilege.name().into()).collect());
                container.capabilities =
                    Some(core::Capabilities { drop: Some(vec!["ALL".into()]), add });
            }
            Measure::NoNewPrivileges => container.allow_privilege_escalation = Some(false),
            Measure::SystemCallFilter => {
                pod.seccomp_profile = Some(core::SeccompProfile {
                    type_: "RuntimeDefault".into(),
                    localhost_profile: None,
                });
            }
        }
    }
    (pod, container)
}

fn toleration(toleration: &Toleration) -> core::Toleration {
    let Toleration { key, value, effect } = toleration.clone();
    let operator = if value.is_some() { "Equal" } else { "Exists" };
    core::Toleration {
        key: Some(key),
        operator: Some(operator.into()),
        value,
        effect,
        ..Default::default()
    }
}

/// The pod's volumes, and where its container mounts them.
fn storage(plan: &Plan) -> Result<(Vec<Volume>, Vec<VolumeMount>)> {
    let empty =
        |name: &str, dir| Volume { name: name.into(), empty_dir: Some(dir), ..Default::default() };
    let claimed = |name: &str, claim_name, read_only: bool| {
        // Read-only on the mount alone, its files would still be given to the group.
        let claim = core::PersistentVolumeClaimVolumeSource {
            claim_name,
            read_only: read_only.then_some(true),
        };
        Volume { name: name.into(), persistent_volume_claim: Some(claim), ..Default::default() }
    };
    let at = |name: &str, path: &str| VolumeMount {
        name: name.into(),
        mount_path: path.into(),
        ..Default::default()
    };
    let durable =
        |part: &str, path: &str| VolumeMount { sub_path: Some(part.into()), ..at("durable", path) };

    let mut volumes = vec![empty("guest", Default::default())];
    let mut mounts = vec![at("guest", GUEST_DIR)];
    if let Some(claim) = claim_name(plan) {
        volumes.push(claimed("durable", claim, false));
        // Shell state and jobs then outlast a stop, although the pod does not.
        if !plan.metadata.private {
            mounts.push(durable("state", &format!("{GUEST_DIR}/state")));
        }
    }
    if plan.needs_tmp_on_disk() {
        if claim_name(plan).is_some() && !plan.metadata.private {
            // The guest deletes that of an earlier sandbox, as it does the shell state beside it.
            mounts.push(durable(&format!("state/{}.tmp", plan.metadata.incarnation), TMP));
        } else {
            volumes.push(empty("tmp", Default::default()));
            mounts.push(at("tmp", TMP));
        }
    }
    for (index, mount) in plan.mounts.iter().enumerate() {
        let name = format!("mount-{index}");
        volumes.push(match &mount.source {
            MountSource::DurableVolume { part, .. } => {
                mounts.push(durable(part, &mount.target));
                continue;
            }
            MountSource::Scratch { size, .. } => {
                let size_limit = Some(bytes(*size));
                empty(&name, EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit })
            }
            MountSource::Volume(claim) => claimed(&name, claim.clone(), mount.read_only),
            _ => {
                let message = format!("a pod cannot mount the host's files at {}", mount.target);
                return Err(Error::unsupported(message, "copy them in with {put}"));
            }
        });
        mounts.push(VolumeMount { read_only: Some(mount.read_only), ..at(&name, &mount.target) });
    }
    Ok((volumes, mounts))
}
