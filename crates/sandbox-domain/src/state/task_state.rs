//! What this host keeps about a task that can change without a new sandbox.

use serde::{Deserialize, Serialize};

use super::identity::digest;
use super::versioned;
use crate::lifecycle::losses::SeenBoot;
use crate::repository::mounted::MountWatch;
use crate::settings::remembered::Remembered;
use crate::{Notice, NoticeKind, Result};

pub const STATE_FORMAT: u32 = 1;
/// The most sessions that are remembered. Beyond that the oldest go, as with notices.
const MAX_SESSIONS: usize = 1024;
const MAX_PENDING: usize = 64;

/// A hash that names one user's session. Each session has shell state of its own to lose.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SessionId(String);

impl SessionId {
    pub fn new(user: Option<&str>, session: &str) -> Self {
        Self(digest(&[user.unwrap_or_default().as_bytes(), session.as_bytes()])[..12].into())
    }
}

/// A task's last boot, and the notices that its callers have still to get.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskState {
    pub seen: Option<SeenBoot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<MountWatch>,
    #[serde(skip_serializing_if = "Remembered::is_empty")]
    pub remembered: Remembered,
    /// The incarnation in which `setup` has failed, and not succeeded since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup_failed_in: Option<String>,
    /// The sessions that have run a command.
    sessions: Vec<SessionId>,
    #[serde(rename = "due")]
    pending: Vec<PendingNotice>,
}

/// A notice that has not reached all whom it concerns.
///
/// A loss stays pending until a command's result carries it, once for each session that has run a command. A caller
/// that is killed before its result does not use it up, and neither does a forwarded connection. It is missed only if
/// the caller is killed between getting its result and printing it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct PendingNotice {
    kind: NoticeKind,
    message: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    hint: String,
    /// Nobody has been given it yet.
    unseen: bool,
    /// The next command gets it, whatever its session.
    for_next_command: bool,
    /// The next command of each of these gets it.
    waiting: Vec<SessionId>,
}

impl PendingNotice {
    fn notice(&self) -> Notice {
        Notice::new(self.kind, &self.message).with_hint(&self.hint)
    }

    fn is_for(&self, session: &SessionId) -> bool {
        self.unseen || self.for_next_command || self.waiting.contains(session)
    }
}

/// Whether the notice reports a loss, which every session must get. Any other goes to one caller.
pub fn is_loss(notice: &Notice) -> bool {
    matches!(notice.kind(), NoticeKind::Restarted | NoticeKind::Recreated | NoticeKind::RolledBack)
}

impl TaskState {
    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(STATE_FORMAT, self)
    }

    /// Reads a state. `None` if it is damaged, an error if it is from a newer release.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        versioned::decode(STATE_FORMAT, "the task's state", bytes)
    }

    /// Queues `notice`, in place of an equal one that is still pending.
    pub fn post(&mut self, notice: &Notice) {
        let (message, hint) = notice.parts();
        self.pending.retain(|pending| pending.notice().parts() != (message, hint));
        self.pending.push(PendingNotice {
            kind: notice.kind(),
            message: message.into(),
            hint: hint.into(),
            unseen: true,
            for_next_command: is_loss(notice),
            waiting: if is_loss(notice) { self.sessions.clone() } else { Vec::new() },
        });
        self.pending.drain(..self.pending.len().saturating_sub(MAX_PENDING));
    }

    pub fn has_unseen(&self) -> bool {
        self.pending.iter().any(|pending| pending.unseen)
    }

    /// Takes the notices that nobody has had, for a caller that runs no command. A loss stays pending for the sessions.
    pub fn take_unseen(&mut self) -> Vec<Notice> {
        let unseen = self
            .pending
            .iter()
            .filter(|pending| pending.unseen)
            .map(PendingNotice::notice)
            .collect();
        self.pending.iter_mut().for_each(|pending| pending.unseen = false);
        self.forget_the_delivered();
        unseen
    }

    /// Whether [`take_for`](Self::take_for) would give or change anything.
    pub fn concerns(&self, session: &SessionId) -> bool {
        !self.sessions.contains(session)
            || self.pending.iter().any(|pending| pending.is_for(session))
    }

    /// Takes the notices for a command of `session` whose result is being handed over.
    pub fn take_for(&mut self, session: &SessionId) -> Vec<Notice> {
        let notices = self
            .pending
            .iter()
            .filter(|pending| pending.is_for(session))
            .map(PendingNotice::notice)
            .collect();
        if !self.sessions.contains(session) {
            self.sessions.push(session.clone());
            self.sessions.drain(..self.sessions.len().saturating_sub(MAX_SESSIONS));
        }
        for pending in &mut self.pending {
            (pending.unseen, pending.for_next_command) = (false, false);
            pending.waiting.retain(|waiting| waiting != session);
        }
        self.forget_the_delivered();
        notices
    }

    fn forget_the_delivered(&mut self) {
        self.pending.retain(|pending| {
            pending.unseen || pending.for_next_command || !pending.waiting.is_empty()
        });
    }
}
