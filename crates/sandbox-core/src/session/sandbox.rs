//! The handle to an open sandbox: opening it, and closing it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::stored_rules::StoredRules;
use sandbox_domain::repository::crossing;
use sandbox_domain::settings::remembered::Remembered;
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_protocol::Exec;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::notice_queue::NoticeQueue;
use crate::context::Context;
use crate::guest::attachment::{Attachment, WorkingCopy};
use crate::guest::connect::{ConnectOutcome, connect};
use crate::guest::relay_client::through_relay;
use crate::lifecycle::find::Located;
use crate::lifecycle::leftovers;
use crate::lifecycle::open::{IfAbsent, Opening};
use crate::lifecycle::remove::{self, release_root, stop_and_remove};
use crate::lifecycle::start::discard;
use crate::network::handle::Network;
use crate::network::{gate, rule_store};
use crate::repository::carry;
use crate::services;
use crate::stack::boxed;
use crate::state::records;
use crate::working_copy::provide::provide_copy;

/// How long closing waits for an interrupted copy to remove what it had begun to write.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long closing a private sandbox waits for its last commits to reach the host.
const CARRY_TIMEOUT: Duration = Duration::from_secs(60);

/// An open sandbox. Clones share one connection, and any number of operations may run at once.
///
/// A sandbox found stopped or gone before an operation is started or made again, with a
/// [`Notice`] of what was lost. A command that may have started is never sent again.
///
/// Dropping the last clone leaves a long-lived sandbox running, and lets a private one end.
#[derive(Clone)]
pub struct Sandbox(pub(super) Arc<Shared>);

pub(super) struct Shared {
    context: Context,
    pub attachment: tokio::sync::Mutex<Arc<Attachment>>,
    /// A private sandbox's rules for the network. A task's are stored.
    pub own_rules: Option<StoredRules>,
    /// Whether this is another handle's private sandbox, which this one neither reopens nor removes.
    pub is_borrowed: bool,
    /// Whether it is borrowed only to stay with one boot of a long-lived sandbox.
    pub is_pinned: bool,
    /// Whether its link is that handle's too, and so stays open when this one is closed.
    shares_link: bool,
    pub closed: CancellationToken,
    /// The name of the sandbox that it had last. A private one that is made again gets another.
    pub name: watch::Sender<String>,
    /// The boot that is known to have had its `setup` and `on_start`.
    pub prepared_boot: watch::Sender<String>,
    /// The handles of a private sandbox's sidecars, which end with it.
    pub sidecars: Mutex<Vec<Sandbox>>,
    /// What serves the `ports` of its services from this process, each with the name of its lock. Dropping one ends it.
    pub published: Mutex<Vec<(String, Box<dyn Send>)>>,
    notice_queue: Mutex<NoticeQueue>,
    /// Each copy's thread holds it for reading.
    copies: Arc<RwLock<()>>,
}

impl Shared {
    fn new(context: Context, attachment: Attachment) -> Self {
        Self {
            context,
            name: watch::Sender::new(attachment.record.metadata.name.clone()),
            attachment: Arc::new(attachment).into(),
            own_rules: None,
            is_borrowed: false,
            is_pinned: false,
            shares_link: false,
            closed: CancellationToken::new(),
            prepared_boot: watch::Sender::default(),
            sidecars: Mutex::default(),
            published: Mutex::default(),
            notice_queue: Mutex::default(),
            copies: Arc::default(),
        }
    }
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sandbox")
            .field("task", &self.0.context.identity.task.as_str())
            .finish_non_exhaustive()
    }
}

impl Sandbox {
    /// Attaches through the relay or opens the task, and then sets up its rules, its working copy and its gate.
    pub(crate) async fn open(context: Context, if_absent: IfAbsent) -> Result<Self> {
        let of_commands = boxed(|| gate::check_call(&context)).await?;
        let (call, rules) = (&context.call, &context.call.rules);
        let changes_rules =
            rules.of_agent.is_some() || (call.recreate && rules.needs_the_gate().is_some());
        let version = if changes_rules {
            gate::min_guest_version(&rules.with_additions(&Policy::default()))
        } else {
            1
        };
        let own_rules = match (context.call.private, &context.call.from) {
            (true, _) if call.inherited_rules.is_some() || call.from_task.is_some() => {
                call.inherited_rules.clone()
            }
            (true, Some(_)) => gate::rules_for_fork(&context).await?,
            (true, None) => rule_store::initial(&context),
            (false, _) => None,
        };
        let (mut attachment, mut notices) =
            match through_relay(&context).await.filter(|it| it.guest_version >= version) {
                Some(attachment) => {
                    tracing::debug!("reached the guest through the relay");
                    let warnings = attachment.warnings(&context.call.protected);
                    (attachment, warnings)
                }
                // Boxed, since callers would otherwise carry this large future on the quick path too.
                None => {
                    let opening =
                        || Opening::new(&context, None, if_absent).needing_guest(version).run();
                    let opened = boxed(opening).await;
                    if opened.is_err() && context.call.private {
                        // It may have made git directories, which hold nothing.
                        boxed(|| leftovers::recover_for(&context, &[])).await;
                    }
                    opened?
                }
            };
        attachment.log_identity();
        if let (Some(relay), Some(engine)) = (&context.relay, &attachment.engine)
            && !engine.traits().has_no_daemon
        {
            relay.offer(attachment.address());
        }
        let set_up = async {
            let mut notices = Vec::new();
            let rules = if context.call.private {
                own_rules.clone()
            } else {
                boxed(|| gate::check_rules(&context, &attachment, &mut notices)).await?
            };
            let mounted = &attachment.record.metadata.repositories;
            if !mounted.is_empty() {
                notices.extend(boxed(|| leftovers::recover_for(&context, mounted)).await);
            }
            notices.extend(provide_copy(&context, &mut attachment).await?);
            if let Some(rules) = &rules {
                notices
                    .extend(boxed(|| gate::sync(&context, &attachment, rules, of_commands)).await?);
            }
            Ok::<_, Error>(notices)
        };
        match set_up.await {
            Ok(more) => notices.extend(more),
            Err(error) => {
                if let Some(engine) = attachment.engine.as_ref().filter(|_| context.call.private) {
                    discard(&**engine, &attachment.id).await;
                    boxed(|| leftovers::release(&context, &attachment, true)).await;
                }
                return Err(error);
            }
        }
        let mut notice_queue = NoticeQueue::default();
        notice_queue.add(context.call.notices.clone());
        notice_queue.after_opening(&context, notices);
        if let Some(given) = context.call.to_remember.as_ref().filter(|_| !call.private) {
            let sets_up = attachment.is_first || call.recreate || rules.of_agent.is_some();
            let after = |stored: &Remembered| {
                stored.clone().after_call(given, call.settings_file.as_deref(), sets_up)
            };
            if after(notice_queue.remembered()) != *notice_queue.remembered() {
                records::update_state(&context, |state| {
                    state.remembered = after(&state.remembered)
                });
            }
        }
        let notice_queue = notice_queue.into();
        Ok(Self(Arc::new(Shared { own_rules, notice_queue, ..Shared::new(context, attachment) })))
    }

    /// Attaches to a private sandbox that another handle owns.
    pub(crate) async fn join_private(mut context: Context, located: &Located) -> Result<Self> {
        let Located { engine, sandbox } = located;
        context.call.private = true;
        let outcome = connect(engine, &sandbox.instance.id, &sandbox.metadata, false).await?;
        let ConnectOutcome::Connected(attachment) = outcome else { return Err(private_is_gone()) };
        Ok(Self::borrowing(context, *attachment, false))
    }

    /// A handle to one boot of a sandbox, which it neither reopens nor removes.
    pub(crate) fn borrowing(context: Context, attachment: Attachment, shares_link: bool) -> Self {
        Self(Arc::new(Shared {
            is_borrowed: true,
            shares_link,
            ..Shared::new(context, attachment)
        }))
    }

    /// A handle to this very boot. Once that is over it fails, where another would wake the sandbox or make a new one.
    #[doc(hidden)]
    pub async fn pinned(&self) -> Self {
        let attachment =
            Attachment { was_frozen: false, ..Attachment::clone(&*self.current().await) };
        let shared = Shared::new(self.context().clone(), attachment);
        Self(Arc::new(Shared { is_borrowed: true, is_pinned: true, shares_link: true, ..shared }))
    }

    /// The name by which another process finds it, also if it is private.
    pub fn id(&self) -> String {
        self.0.name.borrow().clone()
    }

    /// Takes the notices that no command's [`Output`](crate::Output) has carried yet.
    pub fn take_notices(&self) -> Vec<Notice> {
        self.context().call.word(self.notice_queue().take(self.context()))
    }

    /// Says for which task and on what, if opening this handle gave the task its first sandbox.
    #[doc(hidden)]
    pub async fn first_of_its_task(&self) -> Option<String> {
        let attachment = self.0.attachment.lock().await;
        let metadata = attachment.is_first.then_some(&attachment.record.metadata)?;
        let image = metadata.choices.given.image.as_ref();
        let root = image.map_or("this machine's own programs", |image| &image.0);
        Some(format!("task {:?}, on {root} (runtime {})", metadata.task.as_str(), metadata.runtime))
    }

    /// Whether it is private and has git directories, which must be carried should this process die.
    #[doc(hidden)]
    pub async fn has_private_git(&self) -> bool {
        self.current().await.memory().claim.is_some()
    }

    /// Whether it is private and has networks or volumes, which must be removed should this process die.
    #[doc(hidden)]
    pub async fn has_private_services(&self) -> bool {
        let attachment = self.current().await;
        self.is_private() && attachment.record.metadata.shared() != Default::default()
    }

    /// Whether it ends when it is closed, as with `open_private` or with the `reuse` setting off.
    pub fn is_private(&self) -> bool {
        self.context().call.private
    }

    /// Disconnects. A long-lived sandbox runs on, background processes and all. A private one is
    /// stopped and removed. It is bounded in time, and safe to call twice.
    pub async fn close(&self) -> Result<()> {
        self.0.closed.cancel();
        let attachment = self.0.attachment.lock().await;
        let mut is_carried = false;
        // A job may have committed in its own git directories.
        if self.is_private() && !self.0.is_borrowed && attachment.link.failure().is_none() {
            let carrying = boxed(|| carry::carry(self.context(), &attachment));
            if let Ok(notices) = timeout(CARRY_TIMEOUT, carrying).await {
                is_carried = attachment.link.failure().is_none()
                    && !notices.iter().any(crossing::is_failure);
                self.notice_queue().add(notices);
            }
        }
        if !self.0.shares_link {
            attachment.link.close();
        }
        self.0.published.lock().unwrap_or_else(PoisonError::into_inner).clear();
        // A copy that takes longer leaves at most a temporary file.
        let _ = timeout(CLEANUP_TIMEOUT, self.0.copies.write()).await;
        if let Some(engine) =
            attachment.engine.as_ref().filter(|_| self.is_private() && !self.0.is_borrowed)
        {
            let (own, sidecars) =
                tokio::join!(stop_and_remove(&**engine, &attachment.id), self.close_sidecars());
            own.and(sidecars)?;
            boxed(|| {
                services::remove_shared(
                    self.context(),
                    &**engine,
                    &attachment.record.metadata,
                    false,
                )
            })
            .await?;
            release_root(self.context(), &**engine, &attachment.record.metadata).await;
            let releasing = boxed(|| leftovers::release(self.context(), &attachment, is_carried));
            let notices = timeout(CARRY_TIMEOUT, releasing).await.unwrap_or_default();
            self.notice_queue().add_once(notices);
        }
        Ok(())
    }

    /// It leads back to [`close`](Self::close), so its future needs a type that can be named.
    pub(super) fn close_sidecars(&self) -> BoxFuture<'static, Result<()>> {
        let sidecars =
            std::mem::take(&mut *self.0.sidecars.lock().unwrap_or_else(PoisonError::into_inner));
        Box::pin(
            async move { join_all(sidecars.iter().map(Self::close)).await.into_iter().collect() },
        )
    }

    /// Closes, and removes even a long-lived sandbox, whoever else uses it. Its settings are forgotten; its durable directories stay.
    pub async fn close_and_remove(&self) -> Result<()> {
        self.carry_git_state().await;
        self.close().await?;
        if !self.is_private() {
            remove::remove_task(self.context(), Removal::KeepDirectories).await?;
        }
        Ok(())
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    /// The attachment as it is, unchecked.
    pub(crate) async fn current(&self) -> Arc<Attachment> {
        self.0.attachment.lock().await.clone()
    }

    pub(crate) async fn has_temporary_copy(&self) -> bool {
        matches!(self.current().await.copy, Some(WorkingCopy::Temporary(..)))
    }

    /// Carries what jobs have done in the sandbox's own git directories.
    pub(crate) async fn carry_git_state(&self) {
        if !self.0.is_borrowed {
            let attachment = self.current().await;
            let notices = boxed(|| carry::carry(self.context(), &attachment)).await;
            self.notice_queue().add_once(notices);
        }
    }

    pub(crate) fn notice_queue(&self) -> MutexGuard<'_, NoticeQueue> {
        self.0.notice_queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the gate this moment's secrets, and keeps their values out of `exec`.
    pub(crate) async fn sync_gate(&self, attachment: &Attachment, exec: &mut Exec) -> Result<()> {
        if !attachment.is_offline() {
            return Ok(());
        }
        let mut notices = Vec::new();
        let stored = if self.is_private() {
            None
        } else {
            boxed(|| gate::current_rules(self.context(), attachment, &mut notices)).await?
        };
        let Some(rules) = stored.as_ref().or(self.0.own_rules.as_ref()) else { return Ok(()) };
        // A line may have been deleted from their settings file.
        if rules.has_outside_source() {
            Network::new(self.context().clone())
                .share_with_sidecars(&attachment.record.metadata)
                .await?;
        }
        for variables in [&mut exec.env, &mut exec.overrides] {
            variables.0.retain(|(name, _)| rules.current.passes_variable(name));
        }
        exec.forwarded.retain(|name| rules.current.passes_variable(name));
        notices.extend(
            boxed(|| gate::sync(self.context(), attachment, rules, Default::default())).await?,
        );
        self.notice_queue().add_once(notices);
        Ok(())
    }

    /// A guard for the thread of a copy. Closing waits a moment for whoever holds one.
    pub(crate) async fn copying(&self) -> OwnedRwLockReadGuard<()> {
        self.0.copies.clone().read_owned().await
    }
}

pub(super) fn private_is_gone() -> Error {
    let hint = "{list} shows whether it is still there, and it can be removed by its name";
    Error::new(ErrorKind::NotFound, "that private sandbox has ended, or does not answer", hint)
}
