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

use crate::world::{Fake, Fault, World, unavailable};
use crate::{guest, runtimes};

/// The fake as one runtime's engine, whichever was asked for.
struct FakeEngine {
    fake: Fake,
    runtime: Runtime,
    /// Whether ending a running sandbox is a bug in the caller.
    is_for_reaper: bool,
}

impl FakeEngine {
    async fn reach(fake: &Fake, runtime: Runtime, is_for_reaper: bool) -> Result<Arc<dyn Engine>> {
        fake.call("reach", |_| Arc::new(Self { fake: fake.clone(), runtime, is_for_reaper }) as _)
            .await
    }
}

/// The fake's engines for the reaper, which must never end a running sandbox. They panic if it does.
pub struct ReaperEngines(pub Fake);

#[async_trait]
impl Engines for ReaperEngines {
    fn runtimes(&self) -> Vec<RuntimeTraits> {
        runtimes::ALL.into()
    }

    async fn reach(&self, runtime: Runtime, _: &Given, _: Option<&str>) -> Result<Arc<dyn Engine>> {
        FakeEngine::reach(&self.0, runtime, true).await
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
        FakeEngine::reach(self, runtime, false).await
    }

    fn present(&self, _: &Given) -> Vec<Runtime> {
        vec![Runtime::Api]
    }
}

#[async_trait]
impl Engine for FakeEngine {
    fn traits(&self) -> RuntimeTraits {
        let traits = runtimes::ALL.into_iter().find(|traits| traits.runtime == self.runtime);
        traits.unwrap_or(runtimes::ENGINE)
    }

    fn address(&self) -> EngineAddress {
        EngineAddress { runtime: self.runtime, endpoint: "fake".into(), owner: None }
    }

    async fn probe(&self) -> Result<Capabilities> {
        let description = "the fake runtime".into();
        let capabilities = Capabilities { description, ..Capabilities::at_best(&self.traits()) };
        self.fake.call("probe", |_| capabilities).await
    }

    async fn create(&self, plan: &Plan, _: &GuestFiles) -> Result<Created> {
        let create = |world: &mut World| {
            if world.named(&plan.name).is_some() {
                return Created::AlreadyExists;
            }
            let id = world.next().to_string();
            let instance = Instance {
                id: id.clone(),
                name: plan.name.clone(),
                labels: plan.labels.clone(),
                state: State::Created,
                created: Some(world.now()),
                finished: None,
                cause: None,
            };
            let workspace = task_dir(self.fake.state_dir(), &plan.metadata.name).join("workspace");
            let image = plan.image().map(|(name, _)| name.into()).unwrap_or_default();
            world.add(instance, plan.metadata.private, workspace, image);
            Created::New(id)
        };
        self.fake.call("create", create).await
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        let matches = |instance: &Instance| {
            labels.iter().all(|(key, value)| instance.labels.get(key) == Some(value))
        };
        self.fake.call("list", |world| world.instances().filter(matches).collect()).await
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        self.fake.call("inspect", |world| Some(world.find(id)?.instance.clone())).await
    }

    async fn start(&self, instance: &Instance, _: &StartOptions) -> Result<Started> {
        let start = |world: &mut World, fault| {
            let boot = world.next();
            let Some(container) = world.find(&instance.id) else { return Ok(Started::Gone) };
            if matches!(container.instance.state, State::Created | State::Stopped) {
                if fault == Some(Fault::Broken) {
                    return Ok(Started::Broken("the fake runtime was told to fail".into()));
                }
                container.boot = boot;
                if container.private {
                    tokio::spawn(guest::end_unless_owned(self.fake.clone(), instance.id.clone()));
                }
            }
            container.instance.state = State::Running;
            Ok(Started::Running(instance.id.clone()))
        };
        self.fake.try_call("start", start).await
    }

    async fn promote(&self, id: &str, name: &str, _: &StartOptions) -> Result<Started> {
        let rename = |world: &mut World, _| {
            if world.named(name).is_some() {
                return Err(unavailable("the name is taken"));
            }
            let Some(container) = world.find(id) else { return Ok(Started::Gone) };
            container.instance.name = name.into();
            Ok(Started::Running(id.into()))
        };
        self.fake.try_call("promote", rename).await
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        let connect = |world: &mut World, _| {
            let behaviour = world.behaviour;
            let stopped =
                || Error::new(ErrorKind::EngineUnavailable, "it is not running", "start it");
            let container = world.running(id).ok_or_else(stopped)?;
            let (ours, theirs) = tokio::io::duplex(64 << 10);
            let link =
                guest::serve(self.fake.clone(), id.into(), container.boot, behaviour, theirs);
            container.links.extend(link);
            Ok(Box::pin(ours.compat()) as Stream)
        };
        self.fake.try_call("connect", connect).await
    }

    async fn diagnose(&self, _: &str) -> Diagnosis {
        Diagnosis::default()
    }

    async fn stop(&self, id: &str) -> Result<()> {
        assert!(!self.is_for_reaper, "the reaper stopped a sandbox");
        self.fake.call("stop", |world| world.halt(id, false)).await
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        let remove = |world: &mut World| {
            let runs = world.find(id).is_some_and(|container| container.is_alive());
            assert!(!(runs && force && self.is_for_reaper), "a running sandbox was reaped");
            let allowed = force || !runs;
            if allowed {
                world.halt(id, true);
            }
            allowed
        };
        self.fake.call("remove", remove).await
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
        self.fake.call("image", |_| ImageFacts::default()).await
    }

    async fn pull(&self, _: &str, _: Option<&Platform>, _: OnProgress) -> Result<()> {
        self.fake.call("pull", |_| ()).await
    }

    /// Its images have no files.
    async fn survey_image(&self, _: &Plan, _: &ImageFacts) -> Result<ImageContents> {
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

    async fn size(&self, _: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    async fn shows(&self, _: &str, _: &str) -> Result<bool> {
        Ok(true)
    }

    async fn storing(&self, _: &str) -> Result<RootStorage> {
        Ok(RootStorage::Exact)
    }

    async fn save(&self, id: &str, root: &SavedRoot, _: RootStorage, _: &Path) -> Result<()> {
        let commit = |world: &mut World| {
            let content =
                world.find(id).map(|container| container.root.clone()).unwrap_or_default();
            world.images.insert(root.image.clone(), content);
        };
        self.fake.call("commit", commit).await
    }

    async fn saved(&self, _: &Labels) -> Result<Vec<String>> {
        self.fake.step("list images", |world| world.images.keys().cloned().collect())
    }

    async fn discard(&self, image: &str) -> Result<bool> {
        self.fake.step("remove image", |world| {
            world.containers.iter().all(|container| container.image != image)
                && world.images.remove(image).is_some()
        })
    }
}

#[async_trait]
impl Records for FakeEngine {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.fake.call("load shared", |world| world.shared_records.get(name).cloned()).await
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        let save =
            |world: &mut World| drop(world.shared_records.insert(name.into(), record.into()));
        self.fake.call("save shared", save).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.fake.call("delete shared", |world| drop(world.shared_records.remove(name))).await
    }
}
