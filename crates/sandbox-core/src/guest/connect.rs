//! Reaching the guest of a sandbox that runs, or finding out why not.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandbox_domain::lifecycle::drift;
use sandbox_domain::lifecycle::losses::SeenBoot;
use sandbox_domain::mounts::binds::MountedBind;
use sandbox_domain::mounts::directories::GUEST_DIR;
use sandbox_domain::mounts::layout::ProtectedPaths;
use sandbox_domain::plan::limits;
use sandbox_domain::ports::{Baseline, Engine};
use sandbox_domain::runtime::instance::State;
use sandbox_domain::state::record::{CreationMetadata, Record};
use sandbox_domain::working_copy::marker::CopyMarker;
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_protocol::talk::Guest;
use sandbox_protocol::{
    Ending, Exec, Link, LinkError, Reply, Request, Share, Survey, VERSION, Welcome,
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use crate::logging;

const GREETING_TIMEOUT: Duration = Duration::from_secs(12);
/// A guest that is stopping takes no new caller, and gives its processes 5 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(7);
/// An image's own init may take this long to get to the guest.
const ENTRYPOINT_TIMEOUT: Duration = Duration::from_secs(60);
/// A sandbox is frozen for as long as a snapshot takes. Its link fails sooner if it falls silent.
const THAW_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
/// An engine's exec starts a few threads of its own before it becomes the guest's bridge.
const PIDS_FOR_EXEC: u64 = 10;

/// A script for a guest of version 1, which has no survey. It fails if any process is there but the
/// first, the guest's own, and the spare shells, which wait on descriptor 117.
const IS_IDLE: &str = r#"exec >/dev/null 2>&1; [ -e /proc/$$ ] || exit 1
for p in /proc/[0-9]*; do
    read -r name <$p/comm || continue
    [ $p = /proc/1 ] || [ $p = /proc/$$ ] || [ "$name" = guest ] || [ -e $p/fd/117 ] || exit 1
done"#;

/// A link to one boot of one sandbox.
#[derive(Clone)]
pub struct Attachment {
    pub link: Link,
    /// `None` when the link goes through a relay.
    pub engine: Option<Arc<dyn Engine>>,
    pub id: String,
    pub record: Record,
    pub seen: SeenBoot,
    /// The version of its guest. See [`Request::min_version`].
    pub guest_version: u32,
    pub copy: Option<WorkingCopy>,
    pub has_shell: bool,
    /// Whether a snapshot or a rollback held it still at its last greeting.
    pub was_frozen: bool,
    /// Whether it is the first sandbox of its task, and this opening made it.
    pub is_first: bool,
}

/// The copy of the user's directory that a boot is known to have.
#[derive(Clone)]
pub enum WorkingCopy {
    /// Its marker and its baseline are in the task's directory.
    Stored,
    /// A private sandbox's.
    Temporary(CopyMarker, Arc<Mutex<Box<dyn Baseline<dyn Guest>>>>),
}

pub enum Unreachable {
    Stopped(String),
    /// It is gone or paused: look again.
    Changed,
    /// It runs, but the way to its guest is broken for want of the guest's own files.
    Damaged(Error),
}

async fn ask(link: &Link, request: &Request) -> Result<Reply, LinkError> {
    ask_within(link, request, GREETING_TIMEOUT).await
}

/// Sends a request that has one reply, and waits this long for that.
pub async fn ask_within(
    link: &Link,
    request: &Request,
    limit: Duration,
) -> Result<Reply, LinkError> {
    let exchange = async {
        let mut channel = link.open(request.share()).await;
        channel.sender.message(request).await?;
        channel.receiver.message().await
    };
    timeout(limit, exchange).await.unwrap_or(Err(LinkError::Silent))
}

/// One question to a sandbox that runs, on a stream of its own and with no greeting.
pub async fn peek(
    engine: &dyn Engine,
    id: &str,
    request: &Request,
    limit: Duration,
) -> Option<Reply> {
    let exchange = async {
        let link = Link::client(engine.connect(id).await.ok()?.compat());
        let reply = ask(&link, request).await.ok();
        link.close();
        reply
    };
    timeout(limit, exchange).await.ok()?
}

pub async fn greet(link: &Link, owner: bool) -> Result<Welcome, LinkError> {
    match ask(link, &Request::Hello { version: VERSION, owner }).await? {
        Reply::Welcome(welcome) if welcome.boot.len() <= 64 => Ok(welcome),
        _ => Err(LinkError::Violation("a wrong answer to the greeting".into())),
    }
}

impl Attachment {
    pub fn new(
        link: Link,
        engine: Option<Arc<dyn Engine>>,
        id: String,
        record: Record,
        seen: SeenBoot,
        guest_version: u32,
    ) -> Self {
        Self {
            link,
            engine,
            id,
            record,
            seen,
            guest_version,
            copy: None,
            has_shell: true,
            was_frozen: false,
            is_first: false,
        }
    }

    /// What each caller is told of mounts that show more than a new sandbox's would.
    pub fn warnings(&self, guarded: &ProtectedPaths) -> Vec<Notice> {
        drift::exposures(&self.record.metadata, &self.seen.mounted, &guarded.env_files)
    }

    /// Adds this sandbox's runtime and id to the current call's span.
    pub fn log_identity(&self) {
        logging::note_sandbox(self.record.metadata.runtime, &self.id);
    }

    pub fn require_shell(&self) -> Result<()> {
        if self.has_shell {
            return Ok(());
        }
        let hint = "use an image that has `sh` or `bash`; if a command deleted it, roll back, or use {remove} and start afresh";
        Err(Error::new(ErrorKind::StartFailed, "the image has no shell", hint))
    }

    /// Whether a stop would end any process. `None` if that cannot be told.
    pub async fn is_busy(&self) -> Option<bool> {
        if let Some(survey) = self.survey([].iter()).await {
            return Some(survey.busy);
        }
        let exec = Exec { script_len: IS_IDLE.len() as u64, cwd: "/".into(), ..Exec::default() };
        let exchange = async {
            let mut channel = self.link.open(Share::Operations).await;
            channel.sender.message(&Request::Exec(exec)).await?;
            channel.sender.data(IS_IDLE.as_bytes()).await?;
            channel.receiver.message().await
        };
        match timeout(GREETING_TIMEOUT, exchange).await {
            Ok(Ok(Reply::Finished(finished))) => Some(finished.ending != Ending::Exited(0)),
            _ => None,
        }
    }

    /// How things are inside, with what is at each of these targets. `None` if the guest cannot say.
    pub async fn survey(&self, targets: impl Iterator<Item = &String>) -> Option<Survey> {
        match ask(&self.link, &Request::Survey { paths: targets.cloned().collect() }).await {
            Ok(Reply::Survey(survey)) => Some(survey),
            _ => None,
        }
    }

    /// Waits until the sandbox is no longer frozen, or is gone, as it is after a rollback.
    pub async fn await_thaw(&self) {
        if ask_within(&self.link, &Request::AwaitThaw, THAW_TIMEOUT).await.is_err() {
            // Through a relay, a channel may end a moment before its link does.
            self.link.close();
        }
    }

    /// Tells the guest that its root is now as the snapshot `id` has it. If that fails, a rollback
    /// to it saves an undo point that it did not need.
    pub async fn checkpoint(&self, id: &str) {
        let _ = ask(&self.link, &Request::Checkpoint { id: id.into() }).await;
    }

    /// Whether the guest is sure that nothing in its root has changed since that checkpoint.
    pub async fn root_is_as_at(&self, id: &str) -> bool {
        ask(&self.link, &Request::RootUnchanged { id: id.into() }).await == Ok(Reply::Done)
    }

    pub fn with_mounts(mut self, mounted: Vec<MountedBind>) -> Self {
        self.seen.mounted = mounted;
        self
    }
}

pub async fn attach(
    engine: &Arc<dyn Engine>,
    id: &str,
    metadata: &CreationMetadata,
) -> Result<Result<Attachment, Unreachable>> {
    let (started, mut attempt) = (Instant::now(), 0);
    loop {
        attempt += 1;
        let failure = match connect(engine, id, metadata, metadata.private).await? {
            Ok(attachment) => return Ok(Ok(attachment)),
            Err(failure) => failure,
        };
        tracing::debug!(%failure, attempt, "the guest was not reached");
        match engine.inspect(id).await? {
            Some(instance) if instance.state == State::Running => {}
            Some(instance) if instance.state == State::Stopped => {
                let (cause, log) = (
                    instance.cause.unwrap_or_else(|| "it stopped.".into()),
                    engine.diagnose(id).await.log,
                );
                return Ok(Err(Unreachable::Stopped(format!("{cause} {log}").trim().into())));
            }
            _ => return Ok(Err(Unreachable::Changed)),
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
            let error = Error::new(
                ErrorKind::EngineUnavailable,
                format!("the sandbox runs, but its guest cannot be reached: {failure}"),
                "{stop} restarts it; if that does not help, {remove} replaces it and keeps its durable directories",
            );
            let reason = failure.to_string().to_ascii_lowercase();
            let lacks_files = reason.contains(GUEST_DIR)
                && ["no such file", "not found", "not a directory", "permission denied"]
                    .iter()
                    .any(|sign| reason.contains(sign));
            return if lacks_files { Ok(Err(Unreachable::Damaged(error))) } else { Err(error) };
        }
        sleep(Duration::from_millis(25 << attempt.min(4))).await;
    }
}

/// The inner error may pass, and the outer will not. A private sandbox ends with its owner's link.
pub async fn connect(
    engine: &Arc<dyn Engine>,
    id: &str,
    metadata: &CreationMetadata,
    as_owner: bool,
) -> Result<Result<Attachment, LinkError>> {
    let link = match engine.connect(id).await {
        Ok(stream) => Link::client(stream.compat()),
        Err(error) if error.machine_fault().is_some() => return Err(error),
        Err(error) => return Ok(Err(LinkError::Ended(error.message().into()))),
    };
    let started = Instant::now();
    let welcome = match greet(&link, as_owner).await {
        Ok(welcome) => welcome,
        Err(failure) => return Ok(Err(failure)),
    };
    let version = welcome.guest_version();
    tracing::debug!(id, version, ms = started.elapsed().as_millis(), "the guest answered");
    let Welcome { boot, has_shell, repairs, limits, ends_at, frozen, .. } = welcome;
    let seen = SeenBoot {
        repairs,
        ends_at,
        unenforced: limits::not_found(metadata, &limits),
        ..SeenBoot::new(metadata, &boot, Vec::new())
    };
    let record =
        Record { metadata: metadata.clone(), endpoint: engine.place().endpoint, boot: Some(boot) };
    let attachment = Attachment::new(link, Some(engine.clone()), id.into(), record, seen, version);
    Ok(Ok(Attachment { has_shell, was_frozen: frozen, ..attachment }))
}

async fn is_full_of_processes(engine: &dyn Engine, id: &str, metadata: &CreationMetadata) -> bool {
    let limit = u64::from(metadata.effective().pids);
    limit > 0 && engine.diagnose(id).await.pids.is_some_and(|used| used + PIDS_FOR_EXEC > limit)
}

pub fn pid_limit(metadata: &CreationMetadata) -> Error {
    let message = format!(
        "the sandbox's processes fill its pid limit (pids = {})",
        metadata.effective().pids
    );
    Error::new(
        ErrorKind::LimitExceeded,
        message,
        "{stop} ends them; to allow more, raise `pids` and use {recreate}",
    )
}
