//! The adapters that this build has.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use sandbox_domain::ports::{Engine, Engines};
use sandbox_domain::settings::{Given, Runtime};
use sandbox_domain::{Error, Result};

use crate::host::LocalHost;

pub struct Adapters {
    pub host: LocalHost,
}

impl Adapters {
    fn folder(&self, name: &str) -> PathBuf {
        self.host.state_dir.join(name)
    }
}

#[async_trait]
impl Engines for Adapters {
    async fn reach(
        &self,
        runtime: Runtime,
        settings: &Given,
        endpoint: Option<&str>,
    ) -> Result<Arc<dyn Engine>> {
        tracing::debug!(call = "reach", %runtime, endpoint, "engine call");
        match runtime {
            #[cfg(feature = "api")]
            Runtime::Api => {
                Ok(Arc::new(runtime_bollard::Api::reach(endpoint, &self.folder("links")).await?))
            }
            #[cfg(feature = "cli")]
            Runtime::Cli => {
                let recorded =
                    endpoint.map(std::path::Path::new).filter(|program| program.exists());
                Ok(Arc::new(
                    runtime_cli::Cli::reach(recorded.or(settings.engine_binary.as_deref())).await?,
                ))
            }
            #[cfg(all(feature = "native", target_os = "linux"))]
            Runtime::Native => Ok(Arc::new(
                runtime_native::Native::reach(self.folder("native"), endpoint.is_none()).await?,
            )),
            #[cfg(feature = "kube")]
            Runtime::Kube => Ok(Arc::new(runtime_kube::Kube::reach(settings, endpoint).await?)),
            _ => Err(Error::unsupported(
                format!("this build has no {runtime} runtime"),
                "choose another runtime, or build with that cargo feature",
            )),
        }
    }

    #[cfg_attr(not(any(feature = "api", feature = "cli")), allow(unused_mut, unused_variables))]
    fn present(&self, settings: &Given) -> Vec<Runtime> {
        let mut present = Vec::from_iter(self.folder("native").exists().then_some(Runtime::Native));
        #[cfg(feature = "api")]
        if !settings.needs_program()
            && runtime_bollard::hosts(None).iter().any(|host| runtime_bollard::supports(host))
        {
            present.push(Runtime::Api);
        }
        #[cfg(feature = "cli")]
        if !present.contains(&Runtime::Api)
            && runtime_cli::find(settings.engine_binary.as_deref()).is_ok()
        {
            present.push(Runtime::Cli);
        }
        present
    }
}
