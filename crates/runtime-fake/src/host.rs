//! The fake as a host: records, locks and a clock, with no files.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::host_paths::HostFacts;
use sandbox_domain::ports::{Host, Lock, Records};

use crate::Fake;

#[async_trait]
impl Records for Fake {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.call("load", |world| Ok(world.records.get(name).cloned())).await
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        self.call("save", |world| Ok(world.records.insert(name.into(), record.into())))
            .await
            .map(drop)
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.call("delete", |world| Ok(world.records.remove(name))).await.map(drop)
    }
}

struct Held(Fake, String);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.world().locks.remove(&self.1);
    }
}

#[async_trait]
impl Host for Fake {
    fn now(&self) -> u64 {
        self.world().now()
    }

    fn token(&self) -> String {
        format!("{:012x}", self.world().next())
    }

    fn facts(&self, _: &[PathBuf]) -> HostFacts {
        HostFacts { state_dir: "/state".into(), ..HostFacts::default() }
    }

    fn guest(&self, _: Option<&Path>) -> Result<Cow<'static, [u8]>> {
        Ok(Cow::default())
    }

    fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let free = self.world().locks.insert(name.into());
        Ok(free.then(|| Box::new(Held(self.clone(), name.into())) as Lock))
    }

    fn all_records(&self) -> Vec<Vec<u8>> {
        self.world()
            .records
            .iter()
            .filter(|(name, _)| !name.ends_with(".removed"))
            .map(|(_, record)| record.clone())
            .collect()
    }

    fn make_durable_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    async fn delete_folder(&self, _: &Path) -> Result<bool> {
        Ok(true)
    }
}
