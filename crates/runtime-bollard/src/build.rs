//! Building a Dockerfile, with the engine's own program pointed at this API.

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::build::Build;
use sandbox_domain::ports::{EngineBuilder, OnProgress};
use sandbox_engine::{Dialect, build, discovery};

use crate::client::Api;

#[async_trait]
impl EngineBuilder for Api {
    async fn build(&self, wanted: &Build, names: &[String], progress: OnProgress) -> Result<()> {
        let (name, flag) = match self.dialect().await? {
            Dialect::Docker => ("docker", "--host"),
            Dialect::Podman => ("podman", "--url"),
        };
        let found = discovery::on_path(&self.caller, name.as_ref());
        let program = found.unwrap_or_else(|| format!("/usr/bin/{name}").into());
        build::run(
            &self.caller,
            &program,
            &[format!("{flag}={}", self.host)],
            wanted,
            names,
            progress,
        )
        .await
    }
}
