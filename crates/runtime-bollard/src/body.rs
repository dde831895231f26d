//! A plan as the API's description of a container.

use std::collections::HashMap;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, EndpointSettings, HealthConfig, HostConfig,
    Mount, MountBindOptions, MountType, MountVolumeOptions, NetworkingConfig,
};
use sandbox_domain::compose::topology::Membership;
use sandbox_domain::mounts::directories::GUEST_DIR;
use sandbox_domain::plan::Plan;
use sandbox_domain::plan::hardening::Measure;
use sandbox_domain::runtime::hardware::Gpus;
use sandbox_domain::state::identity::digest;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_engine::Dialect;
use sandbox_engine::archives::GuestDirectory;
use sandbox_engine::container::{self, EngineMount};
use sandbox_engine::guest_update::VolumeHelper;

/// The body of the request that creates the plan's container.
pub fn container(
    plan: &Plan,
    guest_dir: GuestDirectory<'_>,
    dialect: Dialect,
    links: &Path,
) -> Result<ContainerCreateBody> {
    let mut command = container::command(plan);
    let arguments = command.split_off(1);
    // A stop signal, health check and directory belong to a program of the image's that may not run.
    let replaced = plan.entrypoint.is_empty();
    let env = plan.entrypoint_env.iter();
    Ok(ContainerCreateBody {
        image: Some(plan.image()?.0.into()),
        entrypoint: Some(command),
        cmd: Some(arguments),
        env: Some(
            env.map(|(name, value)| format!("{}={}", name.as_str(), value.expose())).collect(),
        ),
        user: container::user(plan),
        volumes: matches!(guest_dir, GuestDirectory::OnNewVolume).then(|| vec![GUEST_DIR.into()]),
        hostname: container::hostname(plan, dialect).map(String::from),
        labels: Some(plan.labels.clone().into_iter().collect()),
        working_dir: replaced.then(|| "/".into()),
        stop_signal: replaced.then(|| "SIGTERM".into()),
        // Podman would set up a timer even for this one.
        healthcheck: (replaced && dialect == Dialect::Docker)
            .then(|| HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        networking_config: plan.networks.first().map(|first| NetworkingConfig {
            endpoints_config: Some(HashMap::from([(first.network.clone(), endpoint(first))])),
        }),
        host_config: Some(host_config(plan, guest_dir, dialect, links)?),
        ..Default::default()
    })
}

pub fn endpoint(membership: &Membership) -> EndpointSettings {
    EndpointSettings { aliases: Some(membership.names.clone()), ..Default::default() }
}

/// The body of the request that creates `helper`.
pub fn helper(helper: &VolumeHelper) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(helper.image.clone()),
        entrypoint: Some(vec!["none".into()]),
        user: Some("0:0".into()),
        labels: Some(helper.labels.clone().into_iter().collect()),
        host_config: Some(HostConfig {
            binds: Some(vec![helper.mount.clone()]),
            network_mode: Some("none".into()),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn host_config(
    plan: &Plan,
    guest_dir: GuestDirectory<'_>,
    dialect: Dialect,
    links: &Path,
) -> Result<HostConfig> {
    let memory = plan.limits.memory.map(|size| size.0 as i64);
    let mut config = HostConfig {
        auto_remove: Some(plan.metadata.private),
        network_mode: container::network(plan).map(String::from),
        memory,
        memory_swap: memory,
        pids_limit: Some(plan.limits.pids.map_or(-1, i64::from)),
        storage_opt: plan
            .limits
            .disk
            .map(|size| HashMap::from([("size".into(), size.to_string())])),
        runtime: plan.settings.oci_runtime.clone(),
        extra_hosts: container::own_host(plan, dialect).map(|line| vec![line]),
        dns: container::resolver(plan, dialect).map(|server| vec![server.into()]),
        dns_search: container::resolver(plan, dialect).map(|_| vec![".".into()]),
        sysctls: container::low_ports(plan, dialect)
            .map(|key| HashMap::from([(key.into(), "0".into())])),
        ..Default::default()
    };
    for measure in &plan.hardening {
        match measure {
            Measure::KeepOnly(kept) => {
                config.cap_drop = Some(vec!["ALL".into()]);
                config.cap_add =
                    Some(kept.iter().map(|privilege| privilege.name().into()).collect());
            }
            Measure::NoNewPrivileges => {
                config.security_opt = Some(vec!["no-new-privileges".into()])
            }
            // Both engines apply their default profile unasked.
            Measure::SystemCallFilter => {}
        }
    }
    match (plan.limits.cpus.map(|cpus| i64::from(cpus.0)), dialect) {
        (None, _) => {}
        (Some(millicpus), Dialect::Docker) => config.nano_cpus = Some(millicpus * 1_000_000),
        (Some(millicpus), Dialect::Podman) => {
            config.cpu_period = Some(100_000);
            config.cpu_quota = Some(millicpus * 100);
        }
    }
    request_gpus(&mut config, &plan.settings.gpus, dialect);
    let mut mounts = Vec::new();
    let mut binds = Vec::new();
    for mount in &plan.mounts {
        let long_form = |kind, source| Mount {
            typ: Some(kind),
            source: Some(source),
            target: Some(mount.target.clone()),
            read_only: Some(mount.read_only),
            bind_options: container::leaves_out_nested_mounts(mount)
                .then(|| MountBindOptions { non_recursive: Some(true), ..Default::default() }),
            volume_options: container::starts_empty(mount, dialect)
                .then(|| MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
            ..Default::default()
        };
        // Podman joins the long form's fields with commas, unquoted, and splits them again.
        let splits =
            |path: &str| dialect == Dialect::Podman && path.contains([',', '"', '\n', '\r']);
        match container::engine_mount(mount, dialect)? {
            EngineMount::SharedMemory(size) => config.shm_size = Some(size as i64),
            EngineMount::Tmpfs { options } => {
                config.tmpfs.get_or_insert_default().insert(mount.target.clone(), options);
            }
            EngineMount::Bind { source, label }
                if label.is_some() || splits(&source) || splits(&mount.target) =>
            {
                let source = if source.contains(':') { alias(&source, links)? } else { source };
                binds.push(container::colon_form(&source, mount, label, dialect)?);
            }
            EngineMount::Volume { name } if splits(&mount.target) => {
                binds.push(container::colon_form(&name, mount, None, dialect)?)
            }
            EngineMount::Bind { source, .. } => mounts.push(long_form(MountType::BIND, source)),
            EngineMount::Volume { name } => mounts.push(long_form(MountType::VOLUME, name)),
        }
    }
    if let GuestDirectory::SharedWith(id) = guest_dir {
        config.volumes_from = Some(vec![id.into()]);
    }
    for target in container::labelled_volumes(plan, dialect) {
        let labels = Some(plan.labels.clone().into_iter().collect());
        mounts.push(Mount {
            typ: Some(MountType::VOLUME),
            target: Some(target.into()),
            volume_options: Some(MountVolumeOptions { labels, ..Default::default() }),
            ..Default::default()
        });
    }
    config.mounts = (!mounts.is_empty()).then_some(mounts);
    config.binds = (!binds.is_empty()).then_some(binds);
    Ok(config)
}

fn request_gpus(config: &mut HostConfig, gpus: &Gpus, dialect: Dialect) {
    let (count, device_ids) = match gpus {
        Gpus::Count(0) => return,
        Gpus::Count(count) => (Some(i64::from(*count)), None),
        Gpus::All => (Some(-1), None),
        Gpus::Devices(ids) => (None, Some(ids.clone())),
    };
    if dialect == Dialect::Podman {
        let device = |name| DeviceMapping { path_on_host: Some(name), ..Default::default() };
        config.devices = Some(container::gpu_devices(gpus).into_iter().map(device).collect());
    } else {
        let capabilities = Some(vec![vec!["gpu".into()]]);
        config.device_requests =
            Some(vec![DeviceRequest { count, device_ids, capabilities, ..Default::default() }]);
    }
}

/// Makes a link with a plain name, for a path that neither form of mount can carry.
fn alias(source: &str, links: &Path) -> Result<String> {
    let link = links.join(digest(&[source.as_bytes()]));
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(links);
    match made.and_then(|()| symlink(source, &link)) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(Error::new(
            ErrorKind::StartFailed,
            format!("cannot make {}: {error}", link.display()),
            "check that `state_dir` is writable",
        )),
        _ => Ok(link.display().to_string()),
    }
}

#[cfg(test)]
mod tests {
    use runtime_fake::samples;
    use serde_json::{Value, json};

    use super::*;

    fn body(plan: Result<Plan>, dialect: Dialect) -> Value {
        json!(
            container(&plan.unwrap(), GuestDirectory::OnItsRoot, dialect, "/links".as_ref())
                .unwrap()
        )
    }

    #[test]
    fn every_container_drops_all_capabilities_and_gains_no_privileges() {
        let all = ["DAC_OVERRIDE", "CHOWN", "FOWNER", "SETUID", "SETGID", "KILL"];
        for dialect in [Dialect::Docker, Dialect::Podman] {
            for (plan, kept) in [
                (samples::plain(&crate::TRAITS), &all[..]),
                (samples::strict(&crate::TRAITS), &all[..3]),
            ] {
                let host = &body(plan, dialect)["HostConfig"];
                assert_eq!(
                    json!([
                        host["CapDrop"],
                        host["CapAdd"],
                        host["SecurityOpt"],
                        host["Privileged"]
                    ]),
                    json!([["ALL"], kept, ["no-new-privileges"], null])
                );
            }
        }
    }

    #[test]
    fn the_user_network_and_limits_are_the_plans() {
        let body = body(samples::strict(&crate::TRAITS), Dialect::Docker);
        let keys = ["AutoRemove", "NetworkMode", "NanoCpus", "Memory", "MemorySwap", "PidsLimit"];
        assert_eq!(body["User"], "1000:100");
        assert_eq!(
            json!(keys.map(|key| &body["HostConfig"][key])),
            json!([true, "none", 500_000_000, 1 << 30, 1 << 30, 4096])
        );
    }

    #[test]
    fn gpus_are_asked_for_in_each_engines_words() {
        let host = |dialect| {
            let given =
                sandbox_domain::settings::Given { gpus: "2".parse().ok(), ..Default::default() };
            body(samples::sample(&crate::TRAITS, given, true), dialect)["HostConfig"].clone()
        };
        assert_eq!(
            host(Dialect::Docker)["DeviceRequests"],
            json!([{"Count": 2, "Capabilities": [["gpu"]]}])
        );
        assert_eq!(host(Dialect::Podman)["Devices"][1], json!({"PathOnHost": "nvidia.com/gpu=1"}));
    }

    #[test]
    fn mounts_keep_their_restrictions() {
        let host = &body(samples::strict(&crate::TRAITS), Dialect::Docker)["HostConfig"];
        assert_eq!(
            host["Mounts"],
            json!([{"Type": "bind", "Source": "/usr", "Target": "/data", "ReadOnly": true, "BindOptions": {"NonRecursive": true}}])
        );
        assert_eq!(host["Tmpfs"]["/run"], "rw,noexec,nosuid,nodev,size=64m");
    }
}
