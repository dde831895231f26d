//! A task's record, as a ConfigMap. It outlasts the pod, so a deleted pod comes back as it was.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, Patch, PatchParams};
use sandbox_domain::Result;
use sandbox_domain::ports::Records;

use crate::cluster::Kube;
use crate::errors::{ResultExt, refused};
use crate::names::object_name;

const KEY: &str = "record.json";

#[async_trait]
impl Records for Kube {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let found = self.api::<ConfigMap>().get_opt(&object_name(name)).await.map_err(refused)?;
        Ok(found.and_then(|map| map.data?.remove(KEY)).map(String::into_bytes))
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        let name = object_name(name);
        let metadata = serde_json::json!({ "name": name, "labels": { "app.kubernetes.io/managed-by": "sandbox" } });
        let map = serde_json::json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": { KEY: String::from_utf8_lossy(record) } });
        let options = PatchParams::apply("sandbox").force();
        let saved = self.api::<ConfigMap>().patch(&name, &options, &Patch::Apply(map)).await;
        saved.map(drop).map_err(refused)
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let maps = self.api::<ConfigMap>();
        maps.delete(&object_name(name), &DeleteParams::default()).await.unless_changed().map(drop)
    }
}
