//! Checking the link before each operation, and reconnecting or reopening the sandbox if need be.

use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::lifecycle::{losses, open};
use sandbox_domain::runtime::instance::State;
use sandbox_domain::{Error, Result};
use sandbox_protocol::Welcome;
use tokio::time::timeout;

use super::sandbox::{Sandbox, private_is_gone};
use crate::guest::attachment::Attachment;
use crate::guest::errors::lost;
use crate::guest::relay_client::QUICK_ANSWER_TIMEOUT;
use crate::guest::request::greet;
use crate::lifecycle::leftovers;
use crate::lifecycle::open::{IfAbsent, Opening};
use crate::mounts::binds;
use crate::repository::watch::{self, Readiness};
use crate::snapshot::remount::remount;
use crate::stack::boxed;
use crate::state::records;
use crate::working_copy::provide::{lacks_copy, provide_copy};

/// How long a link may have been silent and still be used unchecked. No engine stops a sandbox this quickly.
const MAX_SILENCE: Duration = Duration::from_millis(10);

/// What an operation needs of the sandbox.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Precondition {
    /// A guest, mounts that still match their host paths, and the working copy if there is to be one. For what may touch files.
    Mounts,
    /// Only a guest that answers. If the sandbox is gone, a new one is made.
    Guest,
    /// As `Guest`, but it is no reason to bring back a task that was removed.
    GuestUnlessRemoved,
}

impl Sandbox {
    /// Returns a live link to a guest of at least protocol `version`. It reopens the sandbox if that or `needs` calls for it.
    pub(crate) async fn attachment(
        &self,
        needs: Precondition,
        version: u32,
    ) -> Result<Arc<Attachment>> {
        tokio::select! {
            biased;
            () = self.0.closed.cancelled() => Err(Error::invalid("this sandbox has been closed", "open it again")),
            attachment = self.check_or_reopen(needs, version) => attachment,
        }
    }

    /// Whether any process runs in it. One that cannot say counts as busy.
    pub(crate) async fn is_busy(&self) -> Result<bool> {
        Ok(self.attachment(Precondition::Guest, 1).await?.is_busy().await != Some(false))
    }

    async fn check_or_reopen(&self, needs: Precondition, version: u32) -> Result<Arc<Attachment>> {
        let mut current = self.0.attachment.lock().await;
        // The end of a link may have arrived, and not have been read yet.
        tokio::task::yield_now().await;
        if current.guest_version < version && self.is_private() {
            return Err(open::outdated_guest(&current.record.metadata));
        }
        if self.0.is_borrowed {
            return match current.link.failure() {
                None => Ok(current.clone()),
                Some(error) if self.0.is_pinned => Err(lost(error)),
                Some(_) => Err(private_is_gone()),
            };
        }
        if current.link.failure().is_some()
            || current.guest_version < version
            || (needs_greeting(&current) && !self.check_link(&mut current).await)
        {
            if let Some(engine) = current.engine.as_ref().filter(|_| self.is_private()) {
                engine.remove(&current.id, true).await?;
                let notices = boxed(|| leftovers::release(self.context(), &current, false)).await;
                self.notice_queue().add(notices);
            }
            let if_absent = if needs == Precondition::GuestUnlessRemoved {
                IfAbsent::CreateIfRecorded
            } else {
                IfAbsent::Create
            };
            let opening = Opening::new(self.context(), Some(&current), if_absent);
            *current = self.reopen(opening.needing_guest(version)).await?;
        }
        if needs == Precondition::Mounts
            && let Some((stale, is_missing)) =
                binds::find_stale(self.context(), &current.seen.mounted)?
        {
            if self.is_private() {
                open::may_restart(stale, is_missing, &current.record.metadata, None)?;
            }
            let opening = Opening::new(self.context(), Some(&current), IfAbsent::Create);
            *current = self.reopen(opening.checking_mounts()).await?;
        }
        if needs == Precondition::Mounts && !self.check_repositories(&current).await? {
            let notices = boxed(|| remount(self.context(), &current)).await?;
            self.notice_queue().add(notices);
            let opening = Opening::new(self.context(), Some(&current), IfAbsent::Create);
            *current = self.reopen(opening).await?;
            Arc::make_mut(&mut current).is_new = true;
            self.check_repositories(&current).await?;
        }
        if needs == Precondition::Mounts && lacks_copy(&current) {
            let notices = provide_copy(self.context(), Arc::make_mut(&mut current)).await?;
            self.notice_queue().add(notices);
        }
        Ok(current.clone())
    }

    /// Brings the host's git state in. False if the sandbox needs other mounts first.
    async fn check_repositories(&self, attachment: &Attachment) -> Result<bool> {
        let mut notices = Vec::new();
        let readiness =
            boxed(|| watch::before_command(self.context(), attachment, &mut notices)).await;
        self.notice_queue().add_once(notices);
        Ok(matches!(readiness?, Readiness::Ready))
    }

    async fn reopen(&self, opening: Opening<'_>) -> Result<Arc<Attachment>> {
        let (attachment, notices) = boxed(|| opening.run()).await?;
        self.notice_queue().after_opening(self.context(), notices);
        self.0.name.send_replace(attachment.record.metadata.name.clone());
        Ok(Arc::new(attachment))
    }

    /// Greets the guest, and takes note of a freeze or of files that it has restored. False if it does not answer.
    async fn check_link(&self, attachment: &mut Arc<Attachment>) -> bool {
        let Some(Welcome { repairs, frozen, .. }) = self.greet_or_resume(attachment).await else {
            return false;
        };
        if frozen != attachment.was_frozen {
            Arc::make_mut(attachment).was_frozen = frozen;
        }
        if repairs > attachment.seen.repairs {
            Arc::make_mut(attachment).seen.repairs = repairs;
            self.notice_queue().add([losses::guest_files_restored()]);
            if !self.is_private() {
                let boot = &attachment.seen.boot;
                records::update_state(self.context(), |state| {
                    if let Some(seen) = state.seen.as_mut().filter(|seen| seen.boot == *boot) {
                        seen.repairs = repairs;
                    }
                });
            }
        }
        true
    }

    /// Greets the guest. If that is slow because the sandbox is paused, it resumes the sandbox.
    async fn greet_or_resume(&self, attachment: &Attachment) -> Option<Welcome> {
        let mut greeting = std::pin::pin!(greet(&attachment.link, false));
        if let Ok(answer) = timeout(QUICK_ANSWER_TIMEOUT, &mut greeting).await {
            return answer.ok();
        }
        let engine = attachment.engine.as_ref()?;
        match engine.inspect(&attachment.id).await {
            Ok(Some(instance)) if instance.state == State::Paused => {
                if engine.start(&instance, &Default::default()).await.is_ok() {
                    self.notice_queue().add([losses::resumed()]);
                }
            }
            Ok(Some(instance)) if instance.state == State::Running => {}
            Ok(_) => return None,
            // A busy engine is no reason to give up a link, least of all a private sandbox's.
            Err(_) => {}
        }
        greeting.await.ok()
    }
}

/// Whether the link must be checked first, since a command sent into a dead one could never be sent again. It need not
/// be if it was heard from too recently for a stop. An engineless runtime stops at once, so it is always checked.
fn needs_greeting(attachment: &Attachment) -> bool {
    let is_engineless =
        attachment.engine.as_ref().is_some_and(|engine| engine.traits().is_engineless);
    is_engineless || attachment.was_frozen || attachment.link.silence() >= MAX_SILENCE
}
