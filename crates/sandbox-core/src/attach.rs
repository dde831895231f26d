//! Reaching the guest of a sandbox that runs, or finding out why not.

use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::instance::State;
use sandbox_domain::ports::Engine;
use sandbox_domain::record::{Record, Stamp};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::{Feature, Link, LinkError, Reply, Request, VERSION, Welcome};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use crate::exchange::pid_limit;
use crate::task::Task;

pub(crate) const GREETING: Duration = Duration::from_secs(12);
/// An image's own init may take this long to get to the guest.
const ENTRYPOINT_PATIENCE: Duration = Duration::from_secs(60);
/// An engine's exec starts a few threads of its own before it becomes the guest's bridge.
const PIDS_FOR_EXEC: u64 = 10;
const ATTEMPTS: u32 = 5;

#[derive(Clone)]
pub(crate) struct Attachment {
    pub link: Link,
    /// `None` when the link goes through a relay.
    pub engine: Option<Arc<dyn Engine>>,
    pub id: String,
    pub record: Record,
    pub features: Vec<Feature>,
}

pub(crate) enum Unreached {
    Stopped(String),
    /// It is gone or paused: look again.
    Changed,
}

pub(crate) async fn greet(link: &Link, owner: bool) -> Result<Welcome, LinkError> {
    let mut channel = link.open();
    let exchange = async {
        channel.sender.message(&Request::Hello { version: VERSION, owner }).await?;
        match channel.receiver.message().await? {
            Reply::Welcome(welcome) if welcome.boot.len() <= 64 => Ok(welcome),
            _ => Err(LinkError::Violation("a wrong answer to the greeting".into())),
        }
    };
    timeout(GREETING, exchange).await.unwrap_or(Err(LinkError::Silent))
}

impl Task {
    pub(crate) async fn attach(
        &self,
        engine: &Arc<dyn Engine>,
        id: &str,
        stamp: &Stamp,
    ) -> Result<Result<Attachment, Unreached>> {
        let started = Instant::now();
        let mut attempt = 0;
        loop {
            attempt += 1;
            let failure = match engine.connect(id).await {
                Err(error) => LinkError::Ended(error.message().into()),
                Ok(stream) => {
                    let link = Link::client(stream.compat());
                    match greet(&link, stamp.private).await {
                        Ok(Welcome { has_shell: false, .. }) => {
                            let hint = "use an image that has `sh` or `bash`; if a command deleted it, use {remove} and start afresh";
                            return Err(Error::new(
                                ErrorKind::StartFailed,
                                "the image has no shell",
                                hint,
                            ));
                        }
                        Ok(welcome) => {
                            let record = Record {
                                stamp: stamp.clone(),
                                endpoint: engine.place().endpoint,
                                boot: Some(welcome.boot),
                            };
                            return Ok(Ok(Attachment {
                                link,
                                engine: Some(engine.clone()),
                                id: id.into(),
                                record,
                                features: welcome.features,
                            }));
                        }
                        Err(failure) => failure,
                    }
                }
            };
            tracing::debug!(%failure, attempt, "the guest was not reached");
            match engine.inspect(id).await? {
                Some(instance) if instance.state == State::Running => {}
                Some(instance) if instance.state == State::Stopped => {
                    let reason = format!(
                        "{} {}",
                        instance.cause.as_deref().unwrap_or("it stopped."),
                        engine.diagnose(id).await.log
                    );
                    return Ok(Err(Unreached::Stopped(reason.trim().into())));
                }
                _ => return Ok(Err(Unreached::Changed)),
            }
            let limit = Some(stamp.effective().pids).filter(|limit| *limit > 0).map(u64::from);
            if attempt == 2
                && limit
                    .zip(engine.diagnose(id).await.pids)
                    .is_some_and(|(limit, used)| used + PIDS_FOR_EXEC > limit)
            {
                return Err(pid_limit(stamp));
            }
            let give_up = match failure {
                LinkError::Silent => {
                    !stamp.under_entrypoint || started.elapsed() > ENTRYPOINT_PATIENCE
                }
                _ => attempt >= ATTEMPTS || (attempt >= 2 && started.elapsed() > GREETING),
            };
            if give_up {
                let message =
                    format!("the sandbox runs, but its guest cannot be reached: {failure}");
                let hint = "{stop} restarts it; if that does not help, {remove} replaces it and keeps its durable folders";
                return Err(Error::new(ErrorKind::EngineUnavailable, message, hint));
            }
            // A sandbox that is stopping still shows as running for a moment.
            sleep(Duration::from_millis(25 << attempt)).await;
        }
    }
}
