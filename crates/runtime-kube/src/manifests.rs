//! A plan as the cluster's objects.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, PodSpec};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicySpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::{Resource, ResourceExt};
use sandbox_domain::plan::Plan;
use sandbox_domain::settings::Network;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Result};
use serde_json::json;

use crate::names::{claim_name, object_name};
use crate::pod_spec::{self, SecurityLevel};

/// The sandbox's exact name and labels, which a pod's own are too strict to hold.
pub const IDENTITY: &str = "sandbox/identity";
/// The spec as we sent it, before any admission hook added to it. A wake sends it again.
const SPEC: &str = "sandbox/spec";
/// The annotations that came from the settings. A wake sets them again.
const GIVEN: &str = "sandbox/annotations";
/// How many milliseconds the pod may wait for a node.
pub const SCHEDULE_TIMEOUT: &str = "sandbox/patience";
/// Set once the pod has its guest.
pub const DELIVERED: &str = "sandbox/guest";
/// A label on a pod whose network is off, which its NetworkPolicy selects.
const ISOLATED: &str = "sandbox/isolated";

/// The plan's labels as a cluster allows them: a value must begin and end with a letter or digit.
fn fitted_labels(plan: &Plan) -> Labels {
    let fit = |value: &str| match value.trim_matches(|c: char| !c.is_ascii_alphanumeric()) {
        "" => "unknown".into(),
        trimmed => trimmed.into(),
    };
    let labels = plan.labels.iter().filter(|(key, _)| !key.ends_with("-settings"));
    let given = plan.settings.kube_labels.clone();
    given.into_iter().chain(labels.map(|(key, value)| (key.clone(), fit(value)))).collect()
}

/// The claim that holds the task's durable directories, if it has any.
pub fn claim(plan: &Plan) -> Option<PersistentVolumeClaim> {
    let size = Quantity(plan.settings.kube_storage_size.0.to_string());
    let spec = core::PersistentVolumeClaimSpec {
        access_modes: Some(vec!["ReadWriteOnce".into()]),
        storage_class_name: plan.settings.kube_storage_class.clone(),
        resources: Some(core::VolumeResourceRequirements {
            requests: Some([("storage".into(), size)].into()),
            limits: None,
        }),
        ..Default::default()
    };
    let metadata = ObjectMeta {
        name: Some(claim_name(plan)?),
        labels: Some(fitted_labels(plan)),
        ..Default::default()
    };
    Some(PersistentVolumeClaim { metadata, spec: Some(spec), status: None })
}

pub fn pod(plan: &Plan, boot: &str, level: SecurityLevel) -> Result<Pod> {
    let mut given = plan.settings.kube_annotations.clone();
    let is_ours = |key: &&String| key.starts_with("sandbox/") || plan.labels.contains_key(*key);
    if let Some(key) = given.keys().chain(plan.settings.kube_labels.keys()).find(is_ours) {
        return Err(Error::invalid(
            format!("{key} is a label or annotation that sandboxes need for themselves"),
            "take it out of `kube_labels` or `kube_annotations`",
        ));
    }
    given.insert(SCHEDULE_TIMEOUT.into(), plan.settings.kube_schedule_timeout.0.to_string());
    let mut labels = fitted_labels(plan);
    if plan.network == Network::Off {
        labels.insert(ISOLATED.into(), String::new());
    }
    Ok(assemble(&plan.name, &plan.labels, labels, given, pod_spec::spec(plan, boot, level)?))
}

/// A new pod that is the same sandbox as `old`, under its own name or else `renamed`.
pub fn successor(old: &Pod, renamed: Option<&str>) -> Result<Pod> {
    let unreadable = |error: serde_json::Error| {
        let message = format!("the annotations of the pod {} cannot be read", old.name_any());
        Error::new(ErrorKind::Corrupt, message, "use {remove}, and start afresh").caused_by(error)
    };
    let annotation = |key| old.annotations().get(key).map_or("", String::as_str);
    let (name, exact_labels): (String, Labels) =
        serde_json::from_str(annotation(IDENTITY)).map_err(unreadable)?;
    let spec = serde_json::from_str(annotation(SPEC)).map_err(unreadable)?;
    let given = serde_json::from_str(annotation(GIVEN)).unwrap_or_default();
    Ok(assemble(renamed.unwrap_or(&name), &exact_labels, old.labels().clone(), given, spec))
}

/// A pod with the annotations from which [`successor`] can make it again.
fn assemble(
    name: &str,
    exact_labels: &Labels,
    mut labels: Labels,
    given: BTreeMap<String, String>,
    spec: PodSpec,
) -> Pod {
    if let Some(selected_by) = labels.get_mut(ISOLATED) {
        *selected_by = object_name(name);
    }
    let mut annotations = given.clone();
    annotations.extend([
        (GIVEN.into(), json!(given).to_string()),
        (IDENTITY.into(), json!([name, exact_labels]).to_string()),
        (SPEC.into(), json!(spec).to_string()),
    ]);
    let metadata = ObjectMeta {
        name: Some(object_name(name)),
        labels: Some(labels),
        annotations: Some(annotations),
        ..Default::default()
    };
    Pod { metadata, spec: Some(spec), status: None }
}

pub fn is_isolated(pod: &Pod) -> bool {
    pod.labels().contains_key(ISOLATED)
}

/// Denies all traffic to and from `pod`, which [`is_isolated`], for as long as `owner` is there.
pub fn network_policy<K: Resource<DynamicType = ()>>(pod: &Pod, owner: &K) -> NetworkPolicy {
    let selected = [(ISOLATED.into(), pod.labels().get(ISOLATED).cloned().unwrap_or_default())];
    let metadata = ObjectMeta {
        name: Some(format!("{}-{}", pod.name_any(), owner.uid().unwrap_or_default())),
        labels: Some(pod.labels().clone()),
        owner_references: Some(owner.owner_ref(&()).into_iter().collect()),
        ..Default::default()
    };
    let selector = LabelSelector { match_labels: Some(selected.into()), match_expressions: None };
    let spec = NetworkPolicySpec {
        pod_selector: selector.into(),
        policy_types: Some(vec!["Ingress".into(), "Egress".into()]),
        ..Default::default()
    };
    NetworkPolicy { metadata, spec: Some(spec) }
}

#[cfg(test)]
mod tests {
    use runtime_fake::samples;
    use serde_json::Value;

    use super::*;

    fn spec(plan: Result<Plan>) -> Value {
        json!(pod(&plan.unwrap(), "{}", SecurityLevel::Baseline).unwrap().spec)
    }

    #[test]
    fn every_pod_drops_all_capabilities_gains_no_privileges_and_has_no_token() {
        let all = ["DAC_OVERRIDE", "CHOWN", "FOWNER", "SETUID", "SETGID", "KILL"];
        for (plan, kept) in [
            (samples::plain(&crate::TRAITS), &all[..]),
            (samples::strict(&crate::TRAITS), &all[..3]),
        ] {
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
        let container = &spec(samples::strict(&crate::TRAITS))["containers"][0];
        assert_eq!(container["securityContext"]["runAsUser"], 1000);
        assert_eq!(
            container["resources"]["limits"],
            json!({"cpu": "500m", "memory": "1073741824"})
        );
        let mut mounts = container["volumeMounts"].as_array().unwrap().iter();
        assert_eq!(mounts.find(|mount| mount["mountPath"] == "/data").unwrap()["readOnly"], true);
    }

    #[test]
    fn a_read_only_claim_is_spared_the_group_and_gpus_are_a_limit() {
        let mut volumes =
            spec(samples::strict(&crate::TRAITS))["volumes"].as_array().unwrap().clone();
        volumes.retain(|volume| volume["persistentVolumeClaim"]["claimName"] == "data");
        assert_eq!(volumes[0]["persistentVolumeClaim"]["readOnly"], true);
        let given = sandbox_domain::settings::Given {
            gpus: "2".parse().ok(),
            kube_fs_group: "none".parse().ok(),
            ..Default::default()
        };
        let spec = spec(samples::sample(&crate::TRAITS, given, false));
        assert_eq!(spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], "2");
        assert_eq!(spec["securityContext"].get("fsGroup"), None);
    }

    #[test]
    fn only_a_pod_whose_network_is_off_is_isolated_and_a_wake_changes_nothing() {
        let plain =
            pod(&samples::plain(&crate::TRAITS).unwrap(), "{}", SecurityLevel::Baseline).unwrap();
        let strict =
            pod(&samples::strict(&crate::TRAITS).unwrap(), "{}", SecurityLevel::Baseline).unwrap();
        assert!(!is_isolated(&plain) && is_isolated(&strict));
        assert_eq!(
            json!(network_policy(&strict, &strict).spec),
            json!({"podSelector": {"matchLabels": {ISOLATED: strict.name_any()}}, "policyTypes": ["Ingress", "Egress"]})
        );
        assert_eq!(successor(&strict, None).unwrap(), strict);
    }
}
