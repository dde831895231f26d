//! A connection to a sandbox's guest, and what is known of that sandbox.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sandbox_domain::lifecycle::drift;
use sandbox_domain::lifecycle::losses::SeenBoot;
use sandbox_domain::mounts::binds::MountedBind;
use sandbox_domain::mounts::layout::ProtectedPaths;
use sandbox_domain::ports::{Baseline, Engine};
use sandbox_domain::repository::mounted::MountWatch;
use sandbox_domain::settings::Network;
use sandbox_domain::state::record::Record;
use sandbox_domain::working_copy::marker::CopyMarker;
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_protocol::blocking::BlockingGuest;
use sandbox_protocol::{Ending, Exec, Link, Reply, Request, Share, Survey, Welcome};
use tokio::time::timeout;

use super::request::{GREETING_TIMEOUT, ask, ask_within};
use crate::context::Context;
use crate::logging;
use crate::ports::SandboxAddress;
use crate::runtime::select;
use crate::state::claim::Claim;
use crate::state::records;

/// How long a sandbox may stay frozen, as it is while a snapshot is saved. Its link fails sooner if it falls silent.
const THAW_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// A script that succeeds if the sandbox is idle, for a guest of version 1, which cannot be asked. It fails if any
/// process is there but the first, the guest's own, and the spare shells, which wait on descriptor 117.
const IS_IDLE: &str = r#"exec >/dev/null 2>&1; [ -e /proc/$$ ] || exit 1
for p in /proc/[0-9]*; do
    read -r name <$p/comm || continue
    [ $p = /proc/1 ] || [ $p = /proc/$$ ] || [ "$name" = guest ] || [ -e $p/fd/117 ] || exit 1
done"#;

/// A link to one boot of one sandbox.
#[derive(Clone)]
pub struct Attachment {
    pub link: Link,
    /// The sandbox's engine. `None` when the link goes through a relay.
    pub engine: Option<Arc<dyn Engine>>,
    pub id: String,
    pub record: Record,
    pub seen: SeenBoot,
    /// The version of its guest. See [`Request::min_version`].
    pub guest_version: u32,
    pub copy: Option<WorkingCopy>,
    pub has_shell: bool,
    /// Whether a snapshot or a rollback had it frozen at its last greeting.
    pub was_frozen: bool,
    /// Whether it is the first sandbox of its task, and this opening made it.
    pub is_first: bool,
    /// Whether this opening made it, so that its mounts are as a new sandbox's.
    pub is_new: bool,
    pub has_had_a_command: Arc<AtomicBool>,
    /// Whether this opening made a temporary copy of the user's directory for it.
    pub has_fresh_copy: bool,
    pub memory: Arc<Mutex<MountMemory>>,
}

/// What a private sandbox's handle remembers of its mounts. A task has that in the state directory, and here only the watch that was last read.
#[derive(Default)]
pub struct MountMemory {
    watch: MountWatch,
    pub claim: Option<Claim>,
}

/// The copy of the user's directory that a boot is known to have.
#[derive(Clone)]
pub enum WorkingCopy {
    /// Its marker and its baseline are in the task's directory.
    Stored,
    /// A private sandbox's, whose marker and baseline last as long as the handle.
    Temporary(CopyMarker, Arc<Mutex<Box<dyn Baseline<dyn BlockingGuest>>>>),
}

impl Attachment {
    pub fn new(link: Link, id: String, record: Record, seen: SeenBoot, welcome: &Welcome) -> Self {
        Self {
            link,
            engine: None,
            id,
            record,
            seen,
            guest_version: welcome.guest_version(),
            copy: None,
            has_shell: true,
            was_frozen: welcome.frozen,
            is_first: false,
            is_new: false,
            has_had_a_command: Arc::default(),
            has_fresh_copy: false,
            memory: Arc::default(),
        }
    }

    pub fn memory(&self) -> MutexGuard<'_, MountMemory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What is remembered of this boot's mounts.
    pub fn watch(&self, context: &Context) -> Result<MountWatch> {
        if self.record.metadata.private {
            return Ok(self.last_watch());
        }
        let stored = records::load_state(context)?.watch;
        let watch = stored.filter(|watch| watch.boot == self.seen.boot).unwrap_or_default();
        self.memory().watch.clone_from(&watch);
        Ok(watch)
    }

    /// What [`watch`](Self::watch) last gave. Another caller may have changed it since.
    pub fn last_watch(&self) -> MountWatch {
        self.memory().watch.clone()
    }

    /// If the change cannot be stored, the next command only looks again.
    pub fn update_watch(&self, context: &Context, change: impl Fn(&mut MountWatch)) {
        if self.record.metadata.private {
            return change(&mut self.memory().watch);
        }
        records::update_state(context, |state| {
            state.watch.take_if(|watch| watch.boot != self.seen.boot);
            change(state.watch.get_or_insert_with(|| MountWatch {
                boot: self.seen.boot.clone(),
                ..MountWatch::default()
            }));
        });
    }

    /// Warns of mounts that expose more than a new sandbox's would. Every caller is told.
    pub fn warnings(&self, protected: &ProtectedPaths) -> Vec<Notice> {
        drift::exposures(&self.record.metadata, &self.seen.mounted, &protected.env_files)
    }

    /// Adds this sandbox's runtime and id to the current call's span.
    pub fn log_identity(&self) {
        logging::note_sandbox(self.record.metadata.runtime, &self.id);
    }

    /// Says which sandbox this is, for a relay or a gate.
    pub fn address(&self) -> SandboxAddress {
        SandboxAddress { id: self.id.clone(), record: self.record.clone() }
    }

    /// The sandbox's engine, which is reached only now if the link goes through a relay.
    pub async fn reach_engine(&self, context: &Context) -> Result<Arc<dyn Engine>> {
        match &self.engine {
            Some(engine) => Ok(engine.clone()),
            None => select::recorded_engine(context, &self.record).await,
        }
    }

    /// Whether the sandbox's network is off, so that only a gate leads out of it.
    pub fn is_offline(&self) -> bool {
        self.record.metadata.effective().network == Network::Off
    }

    pub fn require_shell(&self) -> Result<()> {
        // Its own program needs none, and a command that does is told so.
        if self.record.metadata.is_sidecar() {
            return Ok(());
        }
        if self.has_shell {
            return Ok(());
        }
        let hint = "use an image that has `sh` or `bash`; if a command deleted it, roll back, or use {remove} and start afresh";
        Err(Error::new(ErrorKind::StartFailed, "the image has no shell", hint))
    }

    /// Whether a stop would end any process. `None` if that cannot be told.
    pub async fn is_busy(&self) -> Option<bool> {
        if let Some(survey) = self.inspect([].iter()).await {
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

    /// Asks the guest whether it is busy, and which file is at each of these targets. `None` if it cannot say.
    pub async fn inspect(&self, targets: impl Iterator<Item = &String>) -> Option<Survey> {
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
        if let Err(error) = ask(&self.link, &Request::Checkpoint { id: id.into() }).await {
            tracing::debug!(%error, "the guest made no checkpoint");
        }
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
