//! A plan as the cluster's objects.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use sandbox_domain::folders::GUEST_FOLDER;
use sandbox_domain::mounts::Source;
use sandbox_domain::plan::{Plan, RunAs};
use sandbox_domain::settings::{Network, Pull};
use sandbox_domain::units::{ByteSize, MIB};
use sandbox_domain::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub const CONTAINER: &str = "sandbox";
/// The sandbox's exact name and labels, which a pod's own are too strict to hold.
pub const IDENTITY: &str = "sandbox/identity";
/// The spec as we sent it, before any admission hook added to it. A wake sends it again.
const SPEC: &str = "sandbox/spec";
/// Set once the pod has its guest.
pub const DELIVERED: &str = "sandbox/guest";
/// A label on a pod whose network is off, which its NetworkPolicy selects.
const ISOLATED: &str = "sandbox/isolated";

/// Sandboxes are mostly idle, so they reserve little and may burst to their limits.
const RESERVED_MEMORY: ByteSize = ByteSize(64 * MIB);
const RESERVED_CPU: &str = "10m";
/// Any group will do: it makes the claim writable for an image whose user is not root.
const VOLUME_GROUP: u32 = 1000;

/// At most 63 lower-case letters, digits and dashes. The end, which has the hash, is kept.
pub fn fit_name(name: &str) -> String {
    let plain: String = name
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .collect();
    if plain.len() <= 63 {
        plain
    } else {
        format!("{}{}", &plain[..29], &plain[plain.len() - 34..])
    }
}

/// A label's value must begin and end with a letter or digit.
fn fitted_labels(plan: &Plan) -> Map<String, Value> {
    let fit = |value: &str| {
        Some(value.trim_matches(|c: char| !c.is_ascii_alphanumeric()))
            .filter(|value| !value.is_empty())
            .unwrap_or("unknown")
            .into()
    };
    plan.labels
        .iter()
        .filter(|(key, _)| !key.ends_with("-settings"))
        .map(|(key, value)| (key.clone(), fit(value)))
        .collect()
}

fn typed<T: DeserializeOwned>(json: Value) -> Result<T> {
    serde_json::from_value(json).map_err(|error| {
        Error::unsupported(
            format!("cannot describe the sandbox to the cluster: {error}"),
            "use {remove}, and start afresh",
        )
    })
}

/// The name of the claim that holds the task's durable folders, if it has any.
fn claim_name(plan: &Plan) -> Option<String> {
    let durable = plan.mounts.iter().find_map(|mount| {
        if let Source::DurableVolume { task, .. } = &mount.source { Some(task) } else { None }
    });
    durable
        .or((plan.settings.persistent && !plan.stamp.private).then_some(&plan.stamp.name))
        .map(|task| fit_name(task))
}

pub fn claim(plan: &Plan) -> Result<Option<PersistentVolumeClaim>> {
    let Some(name) = claim_name(plan) else { return Ok(None) };
    let size = plan.settings.kube_storage_size.0.to_string();
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": plan.settings.kube_storage_class, "resources": { "requests": { "storage": size } } });
    typed(json!({ "metadata": { "name": name, "labels": fitted_labels(plan) }, "spec": spec }))
        .map(Some)
}

pub fn pod(plan: &Plan, boot: &str) -> Result<Pod> {
    let (settings, name) = (&plan.settings, fit_name(&plan.stamp.name));
    let (volumes, mounts) = storage(plan)?;
    let mut limits = Map::new();
    limits.extend(plan.limits.memory.map(|size| ("memory".into(), size.0.to_string().into())));
    limits.extend(plan.limits.cpus.map(|cpus| ("cpu".into(), format!("{}m", cpus.0).into())));
    limits.extend(
        plan.limits.disk.map(|size| ("ephemeral-storage".into(), size.0.to_string().into())),
    );
    let reserved_memory =
        plan.limits.memory.map_or(RESERVED_MEMORY, |size| size.min(RESERVED_MEMORY));
    let (uid, gid) =
        if let RunAs::HostUser { uid, gid } = plan.run_as { Some((uid, gid)) } else { None }
            .unzip();
    // The kubelet expands `$(NAME)` in a command, unless the dollar is doubled.
    let command = [
        "sh",
        "-c",
        include_str!("bootstrap.sh"),
        "sh",
        boot,
        if plan.stamp.private { "30" } else { "120" },
    ]
    .map(|word| word.replace('$', "$$"));
    let container = json!({
        "name": CONTAINER,
        "image": settings.image,
        "imagePullPolicy": match plan.pull { Pull::Missing => "IfNotPresent", Pull::Never => "Never", Pull::Always => "Always" },
        "command": command,
        "workingDir": "/",
        "env": [{ "name": "SANDBOX_POD_UID", "valueFrom": { "fieldRef": { "fieldPath": "metadata.uid" } } }],
        "volumeMounts": mounts,
        "resources": { "limits": limits, "requests": { "cpu": RESERVED_CPU, "memory": reserved_memory.0.to_string(), "ephemeral-storage": "0" } },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"], "add": plan.privileges.iter().map(|privilege| privilege.name()).collect::<Vec<_>>() },
            "runAsUser": uid,
            "runAsGroup": gid,
        },
    });
    let tolerations = settings.kube_tolerations.iter().map(|toleration| {
        let operator = if toleration.value.is_some() { "Equal" } else { "Exists" };
        json!({ "key": toleration.key, "operator": operator, "value": toleration.value, "effect": toleration.effect })
    });
    let spec = json!({
        "containers": [container],
        "volumes": volumes,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 10,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": { "seccompProfile": { "type": "RuntimeDefault" }, "fsGroup": VOLUME_GROUP, "fsGroupChangePolicy": "OnRootMismatch" },
        "runtimeClassName": settings.oci_runtime,
        "nodeSelector": settings.kube_node_selector,
        "tolerations": tolerations.collect::<Vec<_>>(),
        "imagePullSecrets": settings.kube_pull_secrets.iter().map(|name| json!({ "name": name })).collect::<Vec<_>>(),
    });
    let mut labels = fitted_labels(plan);
    labels.extend((plan.network == Network::Off).then(|| (ISOLATED.into(), name.clone().into())));
    let annotations = json!({ IDENTITY: json!([plan.stamp.name, plan.labels]).to_string(), SPEC: spec.to_string() });
    typed(
        json!({ "metadata": { "name": name, "labels": labels, "annotations": annotations }, "spec": spec }),
    )
}

fn storage(plan: &Plan) -> Result<(Vec<Value>, Vec<Value>)> {
    let mut volumes = vec![json!({ "name": "guest", "emptyDir": {} })];
    let mut mounts = vec![json!({ "name": "guest", "mountPath": GUEST_FOLDER })];
    if let Some(claim) = claim_name(plan) {
        volumes.push(json!({ "name": "durable", "persistentVolumeClaim": { "claimName": claim } }));
        // Shell state and jobs then outlast a stop, although the pod does not.
        mounts.extend((!plan.stamp.private).then(|| json!({ "name": "durable", "subPath": "state", "mountPath": format!("{GUEST_FOLDER}/state") })));
    }
    for (index, mount) in plan.mounts.iter().enumerate() {
        let name = format!("mount-{index}");
        volumes.push(match &mount.source {
            Source::DurableVolume { part, .. } => {
                mounts.push(json!({ "name": "durable", "subPath": part, "mountPath": mount.target }));
                continue;
            }
            Source::Scratch { size, .. } => json!({ "name": name, "emptyDir": { "medium": "Memory", "sizeLimit": size.0.to_string() } }),
            Source::Volume(claim) => json!({ "name": name, "persistentVolumeClaim": { "claimName": claim } }),
            _ => return Err(Error::unsupported(format!("a pod cannot mount the host's files at {}", mount.target), "copy them in with {put}")),
        });
        mounts
            .push(json!({ "name": name, "mountPath": mount.target, "readOnly": mount.read_only }));
    }
    Ok((volumes, mounts))
}

/// A new pod that is the same sandbox as `stopped`.
pub fn successor(stopped: &Pod) -> Result<Pod> {
    let kept = |key| stopped.annotations().get(key).cloned().unwrap_or_default();
    let metadata = json!({ "name": stopped.name_any(), "labels": stopped.labels(), "annotations": { IDENTITY: kept(IDENTITY), SPEC: kept(SPEC) } });
    typed(
        json!({ "metadata": metadata, "spec": serde_json::from_str::<Value>(&kept(SPEC)).unwrap_or(json!("unreadable")) }),
    )
}

/// Denies all traffic to and from `pod`, if its network is off. The pod owns it, so it goes with the pod.
pub fn network_policy(pod: &Pod) -> Result<Option<NetworkPolicy>> {
    let Some(label) = pod.labels().get(ISOLATED) else { return Ok(None) };
    let (name, uid) = (pod.name_any(), pod.uid().unwrap_or_default());
    let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid });
    let metadata = json!({ "name": format!("{name}-{uid}"), "labels": pod.labels(), "ownerReferences": [owner] });
    typed(json!({ "metadata": metadata, "spec": { "podSelector": { "matchLabels": { ISOLATED: label } }, "policyTypes": ["Ingress", "Egress"] } })).map(Some)
}

#[cfg(test)]
mod tests {
    use runtime_fake::samples;
    use sandbox_domain::settings::Runtime;
    use serde_json::{Value, json};

    use super::*;

    fn spec(plan: Result<Plan>) -> Value {
        json!(pod(&plan.unwrap(), "{}").unwrap().spec)
    }

    #[test]
    fn every_pod_drops_all_capabilities_gains_no_privileges_and_has_no_token() {
        let all = ["DAC_OVERRIDE", "CHOWN", "FOWNER", "SETUID", "SETGID", "KILL"];
        for (plan, kept) in
            [(samples::plain(Runtime::Kube), &all[..]), (samples::strict(Runtime::Kube), &all[..3])]
        {
            let spec = spec(plan);
            let security = &spec["containers"][0]["securityContext"];
            assert_eq!(security["capabilities"], json!({"drop": ["ALL"], "add": kept}));
            assert_eq!(security["allowPrivilegeEscalation"], false);
            assert_eq!(spec["securityContext"]["seccompProfile"]["type"], "RuntimeDefault");
            assert_eq!(spec["automountServiceAccountToken"], false);
        }
    }

    #[test]
    fn the_user_limits_and_read_only_mounts_are_the_plans() {
        let container = &spec(samples::strict(Runtime::Kube))["containers"][0];
        assert_eq!(container["securityContext"]["runAsUser"], 1000);
        assert_eq!(
            container["resources"]["limits"],
            json!({"cpu": "500m", "memory": "1073741824"})
        );
        let mut mounts = container["volumeMounts"].as_array().unwrap().iter();
        assert_eq!(mounts.find(|mount| mount["mountPath"] == "/data").unwrap()["readOnly"], true);
    }

    #[test]
    fn only_a_pod_whose_network_is_off_is_isolated_and_a_wake_changes_nothing() {
        let plain = pod(&samples::plain(Runtime::Kube).unwrap(), "{}").unwrap();
        let strict = pod(&samples::strict(Runtime::Kube).unwrap(), "{}").unwrap();
        assert_eq!(network_policy(&plain).unwrap(), None);
        assert_eq!(
            json!(network_policy(&strict).unwrap().unwrap().spec),
            json!({"podSelector": {"matchLabels": {ISOLATED: strict.name_any()}}, "policyTypes": ["Ingress", "Egress"]})
        );
        assert_eq!(successor(&strict).unwrap(), strict);
    }
}
