//! The fake as an engine.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{
    Engine, Engines, GuestFiles, ImageCopy, Images, Machine, OnProgress, Records, Roots,
    StartOptions, Stream,
};
use sandbox_domain::runtime::capabilities::{
    Capabilities, EngineAddress, ImageFacts, RuntimeTraits,
};
use sandbox_domain::runtime::hardware::Platform;
use sandbox_domain::runtime::image_contents::ImageContents;
use sandbox_domain::runtime::instance::{Created, Diagnosis, Instance, Started, State};
use sandbox_domain::settings::{Given, Runtime};
use sandbox_domain::snapshot::origin::SavedRoot;
use sandbox_domain::snapshot::root::RootStorage;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Result};
use tokio_util::compat::TokioAsyncReadCompatExt;

use crate::world::{Fake, Fault};
use crate::{guest, runtimes};

/// It stands in for whichever runtime was asked for.
struct FakeEngine(Fake, Runtime, Manner);

impl FakeEngine {
    async fn reached(self) -> Result<Arc<dyn Engine>> {
        self.0.clone().call("reach", |_| Ok(Arc::new(self) as _)).await
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Any,
    Gentle,
}

/// The same engine for a caller, such as the reaper, that must never end a running sandbox. It panics if one does.
pub struct Gentle(pub Fake);

#[async_trait]
impl Engines for Gentle {
    fn runtimes(&self) -> Vec<RuntimeTraits> {
        runtimes::ALL.into()
    }

    async fn reach(&self, runtime: Runtime, _: &Given, _: Option<&str>) -> Result<Arc<dyn Engine>> {
        FakeEngine(self.0.clone(), runtime, Manner::Gentle).reached().await
    }

    fn present(&self, settings: &Given) -> Vec<Runtime> {
        self.0.present(settings)
    }
}

#[async_trait]
impl Engines for Fake {
    fn runtimes(&self) -> Vec<RuntimeTraits> {
        runtimes::ALL.into()
    }

    async fn reach(&self, runtime: Runtime, _: &Given, _: Option<&str>) -> Result<Arc<dyn Engine>> {
        FakeEngine(self.clone(), runtime, Manner::Any).reached().await
    }

    fn present(&self, _: &Given) -> Vec<Runtime> {
        vec![Runtime::Api]
    }
}

#[async_trait]
impl Engine for FakeEngine {
    fn traits(&self) -> RuntimeTraits {
        runtimes::ALL
            .into_iter()
            .find(|traits| traits.runtime == self.1)
            .unwrap_or(runtimes::ENGINE)
    }

    fn place(&self) -> EngineAddress {
        EngineAddress { runtime: self.1, endpoint: "fake".into(), owner: None }
    }

    async fn probe(&self) -> Result<Capabilities> {
        self.0
            .call("probe", |_| {
                Ok(Capabilities {
                    description: "the fake runtime".into(),
                    ..Capabilities::at_best(&self.traits())
                })
            })
            .await
    }

    async fn create(&self, plan: &Plan, _: &GuestFiles) -> Result<Created> {
        let create = |world: &mut crate::world::World| {
            if world.containers.iter().any(|container| container.instance.name == plan.name) {
                return Ok(Created::AlreadyExists);
            }
            let (id, name) = (world.next().to_string(), plan.name.clone());
            let instance = Instance {
                id: id.clone(),
                name,
                labels: plan.labels.clone(),
                state: State::Created,
                created: Some(world.now()),
                finished: None,
                cause: None,
            };
            let workspace =
                task_dir(Machine::state_dir(&self.0), &plan.metadata.name).join("workspace");
            let image = plan.image().map(|(name, _)| name.into()).unwrap_or_default();
            world.add(instance, plan.metadata.private, workspace, image);
            Ok(Created::New(id))
        };
        self.0.call("create", create).await
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        let matches = |instance: &Instance| {
            labels.iter().all(|(key, value)| instance.labels.get(key) == Some(value))
        };
        self.0
            .call("list", |world| {
                Ok(world
                    .containers
                    .iter()
                    .map(|container| container.instance.clone())
                    .filter(matches)
                    .collect())
            })
            .await
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        self.0
            .call("inspect", |world| Ok(world.find(id).map(|container| container.instance.clone())))
            .await
    }

    async fn start(&self, instance: &Instance, _: &StartOptions) -> Result<Started> {
        let start = |world: &mut crate::world::World, fault| {
            let boot = world.next();
            let Some(container) = world.find(&instance.id) else { return Ok(Started::Gone) };
            if matches!(container.instance.state, State::Created | State::Stopped) {
                if fault == Some(Fault::Broken) {
                    return Ok(Started::Broken("the fake runtime was told to fail".into()));
                }
                container.boot = boot;
                if container.private {
                    tokio::spawn(guest::end_unless_owned(self.0.clone(), instance.id.clone()));
                }
            }
            container.instance.state = State::Running;
            Ok(Started::Running(instance.id.clone()))
        };
        self.0.call_knowing_fault("start", start).await
    }

    async fn promote(&self, id: &str, name: &str, _: &StartOptions) -> Result<Started> {
        let rename = |world: &mut crate::world::World| {
            if world.containers.iter().any(|container| container.instance.name == name) {
                return Err(Error::new(
                    ErrorKind::EngineUnavailable,
                    "the name is taken",
                    "try again",
                ));
            }
            let Some(container) = world.find(id) else { return Ok(Started::Gone) };
            container.instance.name = name.into();
            Ok(Started::Running(id.into()))
        };
        self.0.call("promote", rename).await
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        let connect = |world: &mut crate::world::World| {
            let conduct = world.conduct;
            let container =
                world.find(id).filter(|container| container.instance.state == State::Running);
            let container = container.ok_or_else(|| {
                Error::new(ErrorKind::EngineUnavailable, "it is not running", "start it")
            })?;
            let (ours, theirs) = tokio::io::duplex(64 << 10);
            container.links.extend(guest::serve(
                self.0.clone(),
                id.into(),
                container.boot,
                conduct,
                theirs,
            ));
            Ok(Box::pin(ours.compat()) as Stream)
        };
        self.0.call("connect", connect).await
    }

    async fn diagnose(&self, _: &str) -> Diagnosis {
        Diagnosis::default()
    }

    async fn stop(&self, id: &str) -> Result<()> {
        assert!(self.2 == Manner::Any, "the reaper stopped a sandbox");
        self.0
            .call("stop", |world| {
                world.halt(id, false);
                Ok(())
            })
            .await
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        let remove = |world: &mut crate::world::World| {
            let runs = world.find(id).is_some_and(|container| {
                matches!(container.instance.state, State::Running | State::Paused)
            });
            assert!(!(runs && force && self.2 == Manner::Gentle), "a running sandbox was reaped");
            let allowed = force || !runs;
            if allowed {
                world.halt(id, true);
            }
            Ok(allowed)
        };
        self.0.call("remove", remove).await
    }

    fn images(&self) -> Option<&dyn Images> {
        self.traits().inspects_images.then_some(self)
    }

    fn roots(&self) -> Option<&dyn Roots> {
        self.traits().inspects_images.then_some(self)
    }

    fn records(&self) -> Option<&dyn Records> {
        self.traits().shared_among_hosts.then_some(self)
    }
}

#[async_trait]
impl Images for FakeEngine {
    async fn describe(&self, _: &str) -> Result<ImageFacts> {
        self.0.call("image", |_| Ok(ImageFacts::default())).await
    }

    async fn pull(&self, _: &str, _: Option<&Platform>, _: OnProgress) -> Result<()> {
        self.0.call("pull", |_| Ok(())).await
    }

    /// Its images have no files.
    async fn look_into(&self, _: &Plan, _: &ImageFacts) -> Result<ImageContents> {
        Ok(ImageContents::default())
    }

    async fn copy(&self, _: &ImageCopy<'_>, _: OnProgress) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Roots for FakeEngine {
    async fn image_of(&self, _: &str) -> Result<String> {
        Ok(String::new())
    }

    async fn shows(&self, _: &str, _: &str) -> Result<bool> {
        Ok(true)
    }

    async fn storing(&self, _: &str) -> Result<RootStorage> {
        Ok(RootStorage::Exact)
    }

    async fn save(&self, id: &str, root: &SavedRoot, _: RootStorage, _: &Path) -> Result<()> {
        let commit = |world: &mut crate::world::World| {
            let content =
                world.find(id).map(|container| container.root.clone()).unwrap_or_default();
            world.images.insert(root.image.clone(), content);
            Ok(())
        };
        self.0.call("commit", commit).await
    }

    async fn saved(&self, _: &Labels) -> Result<Vec<String>> {
        self.0.step("list images", |world| world.images.keys().cloned().collect())
    }

    async fn discard(&self, image: &str) -> Result<bool> {
        self.0.step("remove image", |world| {
            world.containers.iter().all(|container| container.image != image)
                && world.images.remove(image).is_some()
        })
    }
}

#[async_trait]
impl Records for FakeEngine {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.0.call("load shared", |world| Ok(world.shared_records.get(name).cloned())).await
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        self.0
            .call("save shared", |world| {
                Ok(world.shared_records.insert(name.into(), record.into()))
            })
            .await
            .map(drop)
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.0.call("delete shared", |world| Ok(world.shared_records.remove(name))).await.map(drop)
    }
}
