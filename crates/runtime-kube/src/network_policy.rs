//! Creating a pod, behind its NetworkPolicy if its network is off.
//!
//! A policy goes when its owner does, and the Role allows no other way to remove one. The pod cannot own
//! a policy that is older than itself, so until it has its own there is one that a ConfigMap owns.
//!
//! A caller that is killed before the pod exists leaves that `ConfigMap` behind. It has the sandbox's labels.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use kube::api::DeleteParams;
use sandbox_domain::Result;

use crate::cluster::Kube;
use crate::errors::ResultExt;
use crate::manifests;

impl Kube {
    /// Creates the pod, with no moment in which it lacks its policy. `None` if the name is taken.
    pub(crate) async fn create_pod(&self, pod: &Pod) -> Result<Option<Pod>> {
        if !manifests::is_isolated(pod) {
            return self.create_object(pod).await;
        }
        let metadata = ObjectMeta {
            generate_name: Some(format!("{}-", pod.name_any())),
            labels: Some(pod.labels().clone()),
            ..Default::default()
        };
        let Some(owner) = self.create_object(&ConfigMap { metadata, ..Default::default() }).await?
        else {
            return Ok(None);
        };
        let create = async {
            self.create_object(&manifests::network_policy(pod, &owner)).await?;
            let created = self.create_object(pod).await?;
            if let Some(pod) = &created {
                self.isolate(pod).await?;
            }
            Ok(created)
        };
        let created = create.await;
        let deleted =
            self.api::<ConfigMap>().delete(&owner.name_any(), &DeleteParams::background()).await;
        deleted.unless_changed().and(created)
    }

    /// Gives a pod whose network is off its own policy, unless it has that.
    pub(crate) async fn isolate(&self, pod: &Pod) -> Result<()> {
        if manifests::is_isolated(pod) {
            self.create_object(&manifests::network_policy(pod, pod)).await?;
        }
        Ok(())
    }
}
