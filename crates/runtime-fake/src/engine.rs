//! The fake as an engine.

use std::sync::Arc;

use async_trait::async_trait;
use sandbox_domain::identity::Labels;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{
    Capabilities, Created, Diagnosis, Engine, Engines, GuestFiles, ImageFacts, Instance,
    OnProgress, Place, Started, State, Stream,
};
use sandbox_domain::settings::{Given, Pull, Runtime};
use sandbox_domain::{Error, ErrorKind, Result};
use tokio_util::compat::TokioAsyncReadCompatExt;

use crate::{Container, Fake, guest};

/// It stands in for whichever runtime was asked for.
struct As(Fake, Runtime, Manner);

impl As {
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
    async fn reach(&self, runtime: Runtime, _: &Given, _: Option<&str>) -> Result<Arc<dyn Engine>> {
        As(self.0.clone(), runtime, Manner::Gentle).reached().await
    }

    fn present(&self, settings: &Given) -> Vec<Runtime> {
        self.0.present(settings)
    }
}

#[async_trait]
impl Engines for Fake {
    async fn reach(&self, runtime: Runtime, _: &Given, _: Option<&str>) -> Result<Arc<dyn Engine>> {
        As(self.clone(), runtime, Manner::Any).reached().await
    }

    fn present(&self, _: &Given) -> Vec<Runtime> {
        vec![Runtime::Api]
    }
}

#[async_trait]
impl Engine for As {
    fn place(&self) -> Place {
        Place { runtime: self.1, endpoint: "fake".into(), owner: None, keeps_root: true }
    }

    async fn probe(&self) -> Result<Capabilities> {
        self.0
            .call("probe", |_| {
                Ok(Capabilities {
                    description: "the fake runtime".into(),
                    ..Capabilities::typical(self.1)
                })
            })
            .await
    }

    async fn image(&self, _: &str, _: Pull, _: OnProgress) -> Result<Option<ImageFacts>> {
        self.0.call("image", |_| Ok(Some(ImageFacts::default()))).await
    }

    async fn create(&self, plan: &Plan, _: &GuestFiles) -> Result<Created> {
        let create = |world: &mut crate::World| {
            if world.boxes.iter().any(|found| found.instance.name == plan.stamp.name) {
                return Ok(Created::AlreadyExists);
            }
            let (id, name) = (world.next().to_string(), plan.stamp.name.clone());
            let instance = Instance {
                id: id.clone(),
                name,
                labels: plan.labels.clone(),
                state: State::Created,
                created: Some(world.now()),
                finished: None,
                cause: None,
            };
            world.boxes.push(Container {
                instance,
                boot: 0,
                private: plan.stamp.private,
                links: Vec::new(),
            });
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
                Ok(world.boxes.iter().map(|found| found.instance.clone()).filter(matches).collect())
            })
            .await
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        self.0.call("inspect", |world| Ok(world.find(id).map(|found| found.instance.clone()))).await
    }

    async fn start(&self, instance: &Instance, _: &[u8]) -> Result<Started> {
        let start = |world: &mut crate::World| {
            let boot = world.next();
            let Some(found) = world.find(&instance.id) else { return Ok(Started::Gone) };
            if matches!(found.instance.state, State::Created | State::Stopped) {
                found.boot = boot;
                if found.private {
                    tokio::spawn(guest::end_unless_owned(self.0.clone(), instance.id.clone()));
                }
            }
            found.instance.state = State::Running;
            Ok(Started::Running(instance.id.clone()))
        };
        self.0.call("start", start).await
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        let connect = |world: &mut crate::World| {
            let conduct = world.conduct;
            let found = world.find(id).filter(|found| found.instance.state == State::Running);
            let found = found.ok_or_else(|| {
                Error::new(ErrorKind::EngineUnavailable, "it is not running", "start it")
            })?;
            let (ours, theirs) = tokio::io::duplex(64 << 10);
            found.links.extend(guest::serve(
                self.0.clone(),
                id.into(),
                found.boot,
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
        let remove = |world: &mut crate::World| {
            let runs = world.find(id).is_some_and(|found| {
                matches!(found.instance.state, State::Running | State::Paused)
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

    async fn purge(&self, _: &str) -> Result<()> {
        self.0.call("purge", |_| Ok(())).await
    }
}
