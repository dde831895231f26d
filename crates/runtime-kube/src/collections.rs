//! A server's documents, as ConfigMaps with a label for their collection.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, Preconditions};
use sandbox_domain::Result;
use sandbox_domain::ports::Collections;

use crate::cluster::{Kube, PAGE_SIZE};
use crate::errors::{ResultExt, refused};

const KEY: &str = "document.json";
const LABEL: &str = "sandbox/collection";

fn object_name(collection: &str, name: &str) -> String {
    format!("{collection}-{name}")
}

fn content(map: &ConfigMap) -> Option<&[u8]> {
    map.data.as_ref()?.get(KEY).map(String::as_bytes)
}

fn first_page(collection: &str) -> ListParams {
    ListParams::default().labels(&format!("{LABEL}={collection}")).limit(PAGE_SIZE)
}

fn document_name(collection: &str, object: &impl ResourceExt) -> Option<String> {
    object.name_any().strip_prefix(&object_name(collection, "")).map(String::from)
}

#[async_trait]
impl Collections for Kube {
    async fn read(&self, collection: &str, name: &str) -> Result<Option<Vec<u8>>> {
        let found = self.api::<ConfigMap>().get_opt(&object_name(collection, name)).await;
        Ok(found.map_err(refused)?.as_ref().and_then(content).map(Vec::from))
    }

    async fn names(&self, collection: &str) -> Result<Vec<String>> {
        let every = ListParams { limit: None, ..first_page(collection) };
        let found = self.api::<ConfigMap>().list_metadata(&every).await.map_err(refused)?;
        Ok(found.iter().filter_map(|map| document_name(collection, map)).collect())
    }

    async fn read_all(&self, collection: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let (mut all, mut page) = (Vec::new(), first_page(collection));
        loop {
            let found = self.api::<ConfigMap>().list(&page).await.map_err(refused)?;
            let document = |map| Some((document_name(collection, map)?, content(map)?.into()));
            all.extend(found.iter().filter_map(document));
            page.continue_token = found.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    async fn swap(
        &self,
        collection: &str,
        name: &str,
        old: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool> {
        let (maps, name) = (self.api::<ConfigMap>(), object_name(collection, name));
        let data = new.map(|new| [(KEY.into(), String::from_utf8_lossy(new).into())].into());
        if old.is_none() && new.is_some() {
            let labels = [(LABEL, collection), ("app.kubernetes.io/managed-by", "sandbox")];
            let labels = Some(labels.map(|(key, value)| (key.into(), value.into())).into());
            let metadata = ObjectMeta { name: Some(name), labels, ..ObjectMeta::default() };
            let map = ConfigMap { metadata, data, ..ConfigMap::default() };
            return Ok(self.create_object(&map).await?.is_some());
        }
        let stored = maps.get_opt(&name).await.map_err(refused)?;
        let Some(stored) = stored.filter(|stored| content(stored) == old) else { return Ok(false) };
        // The cluster refuses either change if the object has had another since this version.
        let resource_version = stored.resource_version();
        if new.is_none() {
            let unchanged = DeleteParams::default()
                .preconditions(Preconditions { resource_version, uid: None });
            return Ok(maps.delete(&name, &unchanged).await.unless_changed()?.is_some());
        }
        let metadata = ObjectMeta { resource_version, ..ObjectMeta::default() };
        let patch = Patch::Merge(ConfigMap { metadata, data, ..ConfigMap::default() });
        Ok(maps.patch(&name, &PatchParams::default(), &patch).await.unless_changed()?.is_some())
    }
}
