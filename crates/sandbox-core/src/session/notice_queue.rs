//! A handle's notices, until they are handed to its caller.
//!
//! What an opening found is also due in the task's state, so a caller that dies uses nothing up, and
//! every session hears of a loss. A private sandbox has that state in memory alone.

use sandbox_domain::Notice;
use sandbox_domain::settings::remembered::Remembered;
use sandbox_domain::state::task_state::{SessionId, TaskState, is_loss};

use crate::context::Context;
use crate::state::notices::is_covered_by;
use crate::state::records;

/// The notices that a handle has yet to give its caller.
#[derive(Default)]
pub struct NoticeQueue {
    /// The task's state as it was last read, which tells whether it is worth reading again.
    state: TaskState,
    /// The notices for this handle's caller, whoever else is told.
    own: Vec<Notice>,
    /// Losses that the caller has taken with no command. Its next command does not repeat them.
    shown: Vec<Notice>,
    /// The sessions that have started a job, which has no result to carry their notices.
    job_sessions: Vec<SessionId>,
}

impl NoticeQueue {
    pub fn add(&mut self, notices: impl IntoIterator<Item = Notice>) {
        self.own.extend(notices);
    }

    /// Adds the notices that are not queued yet, for those that each command finds anew.
    pub fn add_once(&mut self, mut notices: Vec<Notice>) {
        notices.retain(|notice| !self.own.contains(notice));
        self.add(notices);
    }

    pub fn after_opening(&mut self, context: &Context, notices: Vec<Notice>) {
        if context.call.private {
            for loss in notices.iter().filter(|notice| is_loss(notice)) {
                self.state.post(loss);
            }
        } else if let Ok(state) = records::load_state(context) {
            self.state = state;
        }
        self.add(notices);
    }

    /// What the task remembered when its state was last read.
    pub fn remembered(&self) -> &Remembered {
        &self.state.remembered
    }

    pub fn add_job_session(&mut self, session_id: SessionId) {
        if !self.job_sessions.contains(&session_id) {
            self.job_sessions.push(session_id);
        }
    }

    /// Takes the notices for a caller that asks with no command.
    pub fn take(&mut self, context: &Context) -> Vec<Notice> {
        let mut due = Vec::new();
        if self.state.has_unseen() {
            due = self.take_from_state(context, TaskState::take_unseen);
        }
        for session_id in std::mem::take(&mut self.job_sessions) {
            let more = self.due_to(context, &session_id);
            due = merged(due, more);
        }
        let notices = merged(std::mem::take(&mut self.own), due);
        let losses = notices.iter().filter(|notice| is_loss(notice)).cloned().collect();
        self.shown = merged(std::mem::take(&mut self.shown), losses);
        notices
    }

    /// Takes the notices for the result of a command in this session.
    pub fn take_for(&mut self, context: &Context, session_id: &SessionId) -> Vec<Notice> {
        let due = self.due_to(context, session_id);
        self.shown.clear();
        merged(std::mem::take(&mut self.own), due)
    }

    fn due_to(&mut self, context: &Context, session_id: &SessionId) -> Vec<Notice> {
        if !self.state.concerns(session_id) {
            return Vec::new();
        }
        let mut due = self.take_from_state(context, |state| state.take_for(session_id));
        due.retain(|notice| !self.shown.contains(notice));
        due
    }

    fn take_from_state(
        &mut self,
        context: &Context,
        take: impl Fn(&mut TaskState) -> Vec<Notice>,
    ) -> Vec<Notice> {
        let stored =
            if context.call.private { None } else { records::update_state(context, &take) };
        let Some((state, notices)) = stored else { return take(&mut self.state) };
        self.state = state;
        notices
    }
}

/// Joins two lists. A handle may have its own, poorer account of a loss that is also `due`, and that one is dropped.
fn merged(mut own: Vec<Notice>, due: Vec<Notice>) -> Vec<Notice> {
    own.retain(|own| !is_covered_by(own, &due));
    own.extend(due);
    own
}
