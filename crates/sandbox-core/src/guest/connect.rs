//! Reaching the guest of a sandbox that runs, or finding out why not.

use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::lifecycle::losses::SeenBoot;
use sandbox_domain::mounts::directories::GUEST_DIR;
use sandbox_domain::plan::limits;
use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::state::record::{CreationMetadata, Record};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::{Link, LinkError};
use tokio::time::{Instant, sleep};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::attachment::Attachment;
use super::errors::pid_limit;
use super::request::greet;
use crate::state::records::without_boot;

/// How long to retry a guest that may be stopping. It takes no new caller then, and gives its processes 5 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(7);
/// How long an image's own init may take to start the guest.
const ENTRYPOINT_TIMEOUT: Duration = Duration::from_secs(60);
/// The pids that an engine's exec needs for threads of its own, before it becomes the guest's bridge.
const PIDS_FOR_EXEC: u64 = 10;

/// How [`attach`] ended.
pub enum AttachOutcome {
    Attached(Box<Attachment>),
    /// The sandbox has stopped, for this reason.
    Stopped(String),
    /// It is gone or paused: look again.
    Changed,
    /// It runs, but its guest cannot be reached because the guest's own files are missing.
    Damaged(Error),
}

/// How one try at [`connect`] ended.
pub enum ConnectOutcome {
    Connected(Box<Attachment>),
    /// The failure may pass, so another try is worthwhile.
    Failed(LinkError),
}

/// Connects to a sandbox's guest, retrying while the engine says that the sandbox runs.
pub async fn attach(
    engine: &Arc<dyn Engine>,
    id: &str,
    metadata: &CreationMetadata,
) -> Result<AttachOutcome> {
    let (started, mut attempt) = (Instant::now(), 0);
    loop {
        attempt += 1;
        let failure = match connect(engine, id, metadata, metadata.private).await? {
            ConnectOutcome::Connected(attachment) => {
                return Ok(AttachOutcome::Attached(attachment));
            }
            ConnectOutcome::Failed(failure) => failure,
        };
        tracing::debug!(%failure, attempt, "the guest was not reached");
        match engine.inspect(id).await? {
            Some(instance) if instance.state == State::Running => {}
            Some(instance) if instance.state == State::Stopped => {
                let cause = instance.cause.unwrap_or_else(|| "it stopped.".into());
                let log = engine.diagnose(id).await.log;
                return Ok(AttachOutcome::Stopped(format!("{cause} {log}").trim().into()));
            }
            _ => return Ok(AttachOutcome::Changed),
        }
        if attempt == 2 && is_full_of_processes(&**engine, id, metadata).await {
            return Err(pid_limit(metadata));
        }
        let give_up = match failure {
            LinkError::Silent => {
                !metadata.under_entrypoint || started.elapsed() > ENTRYPOINT_TIMEOUT
            }
            _ => attempt >= 2 && started.elapsed() > STOP_TIMEOUT,
        };
        if give_up {
            let message = format!("the sandbox runs, but its guest cannot be reached: {failure}");
            let hint = "{stop} restarts it; if that does not help, {remove} replaces it and keeps its durable directories";
            let error = Error::new(ErrorKind::EngineUnavailable, message, hint);
            let reason = failure.to_string().to_ascii_lowercase();
            let lacks_files = reason.contains(GUEST_DIR)
                && ["no such file", "not found", "not a directory", "permission denied"]
                    .iter()
                    .any(|sign| reason.contains(sign));
            return if lacks_files { Ok(AttachOutcome::Damaged(error)) } else { Err(error) };
        }
        sleep(Duration::from_millis(25 << attempt.min(4))).await;
    }
}

/// Connects and greets once. An error is not worth retrying. A private sandbox ends with the link made `as_owner`.
pub async fn connect(
    engine: &Arc<dyn Engine>,
    id: &str,
    metadata: &CreationMetadata,
    as_owner: bool,
) -> Result<ConnectOutcome> {
    let link = match engine.connect(id).await {
        Ok(stream) => Link::client(stream.compat()),
        Err(error) if error.machine_fault().is_some() => return Err(error),
        Err(error) => return Ok(ConnectOutcome::Failed(LinkError::Ended(error.message().into()))),
    };
    let started = Instant::now();
    let welcome = match greet(&link, as_owner).await {
        Ok(welcome) => welcome,
        Err(failure) => return Ok(ConnectOutcome::Failed(failure)),
    };
    let version = welcome.guest_version();
    tracing::debug!(id, version, ms = started.elapsed().as_millis(), "the guest answered");
    let seen = SeenBoot {
        repairs: welcome.repairs,
        ends_at: welcome.ends_at,
        unenforced: limits::not_found(metadata, &welcome.limits),
        ..SeenBoot::new(metadata, &welcome.boot, Vec::new())
    };
    let record = Record { boot: Some(welcome.boot.clone()), ..without_boot(metadata, &**engine) };
    let mut attachment = Attachment::new(link, id.into(), record, seen, &welcome);
    attachment.engine = Some(engine.clone());
    attachment.has_shell = welcome.has_shell;
    Ok(ConnectOutcome::Connected(Box::new(attachment)))
}

async fn is_full_of_processes(engine: &dyn Engine, id: &str, metadata: &CreationMetadata) -> bool {
    let limit = u64::from(metadata.effective().pids);
    limit > 0 && engine.diagnose(id).await.pids.is_some_and(|used| used + PIDS_FOR_EXEC > limit)
}
