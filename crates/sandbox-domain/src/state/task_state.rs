//! What this host keeps about a task that can change without a new sandbox.

use serde::{Deserialize, Serialize};

use super::identity::digest;
use super::versioned;
use crate::lifecycle::losses::SeenBoot;
use crate::{Notice, NoticeKind, Result};

pub const STATE_FORMAT: u32 = 1;
/// Beyond these, the oldest are forgotten.
const MAX_SESSIONS: usize = 1024;
const MAX_DUE: usize = 64;

/// One user's session. Each has shell state of its own to lose.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SessionId(String);

impl SessionId {
    pub fn new(user: Option<&str>, session: &str) -> Self {
        Self(digest(&[user.unwrap_or_default().as_bytes(), session.as_bytes()])[..12].into())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskState {
    pub seen: Option<SeenBoot>,
    /// Those that have run a command.
    sessions: Vec<SessionId>,
    due: Vec<PendingNotice>,
}

/// A notice that has not reached all whom it concerns.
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

    fn is_for(&self, reader: &SessionId) -> bool {
        self.unseen || self.for_next_command || self.waiting.contains(reader)
    }
}

/// A loss concerns every session. Any other notice needs only one reader.
pub fn is_loss(notice: &Notice) -> bool {
    matches!(notice.kind(), NoticeKind::Restarted | NoticeKind::Recreated | NoticeKind::RolledBack)
}

impl TaskState {
    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(STATE_FORMAT, self)
    }

    /// `None` if it is damaged, an error if it is from a newer release.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        versioned::decode(STATE_FORMAT, "the task's state", bytes)
    }

    /// Makes `notice` due. The same one twice is told once.
    pub fn post(&mut self, notice: &Notice) {
        let (message, hint) = notice.parts();
        self.due.retain(|due| due.notice().parts() != (message, hint));
        self.due.push(PendingNotice {
            kind: notice.kind(),
            message: message.into(),
            hint: hint.into(),
            unseen: true,
            for_next_command: is_loss(notice),
            waiting: if is_loss(notice) { self.sessions.clone() } else { Vec::new() },
        });
        self.due.drain(..self.due.len().saturating_sub(MAX_DUE));
    }

    pub fn has_unseen(&self) -> bool {
        self.due.iter().any(|due| due.unseen)
    }

    /// For a caller that runs no command. A loss stays due to the sessions.
    pub fn take_unseen(&mut self) -> Vec<Notice> {
        let unseen = self.due.iter().filter(|due| due.unseen).map(PendingNotice::notice).collect();
        self.due.iter_mut().for_each(|due| due.unseen = false);
        self.forget_the_delivered();
        unseen
    }

    /// False if [`take_for`](Self::take_for) would give and change nothing.
    pub fn concerns(&self, reader: &SessionId) -> bool {
        !self.sessions.contains(reader) || self.due.iter().any(|due| due.is_for(reader))
    }

    /// For a command of `reader`'s whose result is being handed over.
    pub fn take_for(&mut self, reader: &SessionId) -> Vec<Notice> {
        let notices =
            self.due.iter().filter(|due| due.is_for(reader)).map(PendingNotice::notice).collect();
        if !self.sessions.contains(reader) {
            self.sessions.push(reader.clone());
            self.sessions.drain(..self.sessions.len().saturating_sub(MAX_SESSIONS));
        }
        for due in &mut self.due {
            (due.unseen, due.for_next_command) = (false, false);
            due.waiting.retain(|waiting| waiting != reader);
        }
        self.forget_the_delivered();
        notices
    }

    fn forget_the_delivered(&mut self) {
        self.due.retain(|due| due.unseen || due.for_next_command || !due.waiting.is_empty());
    }
}
