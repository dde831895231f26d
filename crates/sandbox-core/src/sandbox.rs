//! The handle to an open sandbox, which mends its link between operations.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use sandbox_domain::instance::State;
use sandbox_domain::opening;
use sandbox_domain::{Error, Notice, Result};
use tokio::time::timeout;

use crate::attach::{Attachment, greet};
use crate::closing::{Removal, stop_and_remove};
use crate::opening::Opening;
use crate::relay::{Destination, QUICK_ANSWER};
use crate::task::Task;

/// A link heard from this recently is used as it is. Otherwise it is checked first, since a
/// command sent into a dead link could never be sent again.
const RECENT: Duration = Duration::from_millis(10);

/// An open sandbox. Clones share one connection, and any number of operations may run at once.
///
/// A sandbox found stopped or gone before an operation is started or made again, with a
/// [`Notice`] of what was lost. A command that may have started is never sent again.
///
/// Dropping the last clone leaves a long-lived sandbox running, and lets a private one end.
#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    task: Task,
    connection: tokio::sync::Mutex<Connection>,
    notices: Mutex<Vec<Notice>>,
}

struct Connection {
    attachment: Attachment,
    closed: bool,
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sandbox")
            .field("task", &self.0.task.identity.task.as_str())
            .finish_non_exhaustive()
    }
}

impl Task {
    pub async fn open(self) -> Result<Sandbox> {
        self.open_with(true).await
    }

    /// Unless it `may_create`, a task that has no sandbox, and had none, is `not_found`.
    pub async fn open_with(self, may_create: bool) -> Result<Sandbox> {
        let mut notices = self.call.notices.clone();
        let attachment = match self.through_relay().await {
            Some(attachment) => attachment,
            None => {
                // Boxed, since callers would otherwise carry this large future on the quick path too.
                let attachment =
                    Box::pin(Opening::new(&self, None, may_create, &mut notices).run()).await?;
                if let Some(shortcut) = &self.shortcut {
                    shortcut.offer(Destination {
                        id: attachment.id.clone(),
                        record: attachment.record.clone(),
                    });
                }
                attachment
            }
        };
        let connection = tokio::sync::Mutex::new(Connection { attachment, closed: false });
        Ok(Sandbox(Arc::new(Shared { task: self, connection, notices: Mutex::new(notices) })))
    }
}

impl Sandbox {
    /// Takes the notices that no command's [`Output`](crate::Output) has carried yet.
    pub fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.0.notices.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Whether it ends when it is closed, as with `open_private` or with the `reuse` setting off.
    pub fn is_private(&self) -> bool {
        self.task().call.private
    }

    /// Disconnects. A long-lived sandbox runs on, background processes and all. A private one is
    /// stopped and removed. It is bounded in time, and safe to call twice.
    pub async fn close(&self) -> Result<()> {
        let mut connection = self.0.connection.lock().await;
        connection.closed = true;
        let attachment = &connection.attachment;
        attachment.link.close();
        match &attachment.engine {
            Some(engine) if attachment.record.stamp.private => {
                stop_and_remove(&**engine, &attachment.id).await
            }
            _ => Ok(()),
        }
    }

    /// Closes, and removes even a long-lived sandbox, whoever else uses it. Its settings are forgotten; its durable folders stay.
    pub async fn close_and_remove(&self) -> Result<()> {
        self.close().await?;
        if !self.task().call.private {
            self.task().remove(Removal::KeepFolders).await?;
        }
        Ok(())
    }

    pub(crate) fn task(&self) -> &Task {
        &self.0.task
    }

    pub(crate) fn add_notices(&self, notices: impl IntoIterator<Item = Notice>) {
        self.0.notices.lock().unwrap_or_else(PoisonError::into_inner).extend(notices);
    }

    /// A link whose guest has just been heard from.
    pub(crate) async fn attachment(&self) -> Result<Attachment> {
        let mut connection = self.0.connection.lock().await;
        if connection.closed {
            return Err(Error::invalid("this sandbox has been closed", "open it again"));
        }
        let old = &connection.attachment;
        if old.link.failure().is_none() && (old.link.silence() < RECENT || self.answers(old).await)
        {
            return Ok(old.clone());
        }
        let mut notices = Vec::new();
        let reopened = Box::pin(async {
            if let Some(engine) = old.engine.as_ref().filter(|_| old.record.stamp.private) {
                engine.remove(&old.id, true).await?;
            }
            Opening::new(self.task(), Some(&old.record), true, &mut notices).run().await
        })
        .await;
        self.add_notices(notices);
        connection.attachment = reopened?;
        Ok(connection.attachment.clone())
    }

    async fn answers(&self, attachment: &Attachment) -> bool {
        let mut greeting = std::pin::pin!(greet(&attachment.link, false));
        if let Ok(answer) = timeout(QUICK_ANSWER, &mut greeting).await {
            return answer.is_ok();
        }
        let Some(engine) = &attachment.engine else { return false };
        match engine.inspect(&attachment.id).await {
            Ok(Some(instance)) if instance.state == State::Paused => {
                if engine.start(&instance, &Default::default()).await.is_ok() {
                    self.add_notices([opening::resumed()]);
                }
            }
            Ok(Some(instance)) if instance.state == State::Running => {}
            Ok(_) => return false,
            // A busy engine is no reason to give up a link, least of all a private sandbox's.
            Err(_) => {}
        }
        greeting.await.is_ok()
    }
}
