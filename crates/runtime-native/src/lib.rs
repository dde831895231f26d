//! The `native` runtime: Linux namespaces over the host's system folders, with no daemon, image or
//! root. Internal to `sandbox`: not a stable API.
#![cfg(target_os = "linux")]

mod cgroups;
mod folder;
mod ids;
mod jail;
mod launch;
mod probe;
mod process;
mod seccomp;
mod steps;
mod system;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use sandbox_domain::identity::Labels;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{
    Capabilities, Created, Diagnosis, Engine, GuestFiles, ImageFacts, Instance, OnProgress, Place,
    Started, State, Stream,
};
use sandbox_domain::settings::{Pull, Runtime};
use sandbox_domain::{Error, ErrorKind, Result};
use tokio_util::compat::TokioAsyncReadCompatExt;

use cgroups::Hierarchy;
use folder::Folder;

/// One folder for each sandbox is all the state there is.
pub struct Native {
    root: PathBuf,
}

impl Native {
    /// `root` is closed to other users. With `prove`, a trial launch must show that namespaces work.
    pub async fn reach(root: PathBuf, prove: bool) -> Result<Self> {
        if prove {
            blocking(probe::try_namespaces).await?;
        }
        Ok(Self { root })
    }

    /// An id is the sandbox's name and its incarnation.
    fn find(&self, id: &str) -> Result<Option<Folder>> {
        let name = id.rsplit_once('@').map_or(id, |(name, _)| name);
        Ok(Folder::open(&self.root.join(name))?.filter(|folder| folder.description.id == id))
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let lost = |error| {
        Error::new(
            ErrorKind::EngineUnavailable,
            format!("the native runtime failed: {error}"),
            "try again",
        )
    };
    tokio::task::spawn_blocking(work).await.map_err(lost)?
}

fn failed(path: &Path, error: std::io::Error) -> Error {
    Error::new(
        ErrorKind::EngineUnavailable,
        format!("cannot use {}: {error}", path.display()),
        "check that `state_dir` is yours",
    )
    .caused_by(error)
}

#[async_trait]
impl Engine for Native {
    fn place(&self) -> Place {
        Place { runtime: Runtime::Native, endpoint: "native".into(), owner: None, keeps_root: true }
    }

    async fn probe(&self) -> Result<Capabilities> {
        let hierarchy = Hierarchy::find();
        Ok(Capabilities {
            description: format!("Linux {}", rustix::system::uname().release().to_string_lossy()),
            cpu_limit: hierarchy.controls("cpu"),
            memory_limit: hierarchy.controls("memory"),
            pid_limit: hierarchy.controls("pids"),
            users: ids::Ids::for_caller(None).count > 1,
            ..Capabilities::typical(Runtime::Native)
        })
    }

    async fn image(&self, _: &str, _: Pull, _: OnProgress) -> Result<Option<ImageFacts>> {
        Ok(None)
    }

    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        Folder::create(&self.root, plan, guest)
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        let mut instances = Vec::new();
        for folder in Folder::all(&self.root)? {
            if labels.iter().all(|(key, value)| folder.description.labels.get(key) == Some(value)) {
                instances.push(folder.instance());
            }
        }
        Ok(instances)
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        Ok(self.find(id)?.map(|folder| folder.instance()))
    }

    async fn start(&self, instance: &Instance, _: &[u8]) -> Result<Started> {
        let Some(folder) = self.find(&instance.id)? else { return Ok(Started::Gone) };
        blocking(move || {
            let Some(_turn) = folder.lock() else { return Ok(Started::Gone) };
            if folder.instance().state == State::Running {
                Ok(Started::Running(folder.description.id))
            } else {
                launch::start(&folder)
            }
        })
        .await
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        let folder = self
            .find(id)?
            .ok_or_else(|| failed(&self.root, std::io::Error::other("the sandbox is gone")))?;
        let stream = tokio::net::UnixStream::connect(folder.socket())
            .await
            .map_err(|error| failed(&folder.path, error))?;
        Ok(Box::pin(stream.compat()))
    }

    async fn diagnose(&self, id: &str) -> Diagnosis {
        Diagnosis {
            pids: None,
            log: self.find(id).ok().flatten().map(|folder| folder.log()).unwrap_or_default(),
        }
    }

    async fn stop(&self, id: &str) -> Result<()> {
        let Some(folder) = self.find(id)? else { return Ok(()) };
        blocking(move || folder.lock().map_or(Ok(()), |_turn| folder.end(true))).await
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        let Some(folder) = self.find(id)? else { return Ok(true) };
        blocking(move || {
            let Some(_turn) = folder.lock() else { return Ok(true) };
            if !force && folder.instance().state == State::Running {
                return Ok(false);
            }
            folder.end(false)?;
            folder.delete().map(|()| true)
        })
        .await
    }

    async fn purge(&self, _: &str) -> Result<()> {
        Ok(())
    }
}
