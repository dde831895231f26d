//! The notices of an opening, which are stored together with the boot that it found.

use sandbox_domain::lifecycle::losses::{Inspection, RestartCause, SeenBoot, Transition};
use sandbox_domain::state::record::ManagedSandbox;
use sandbox_domain::state::task_state::is_loss;
use sandbox_domain::{Notice, Result};

use super::locked_task::LockedTask;
use super::records;
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::mounts::binds::PreparedMounts;

/// The notices that an opening has gathered, and the facts from which it tells what was lost.
#[derive(Default)]
pub struct OpenNotices {
    /// Why the sandbox is about to be, or has been, started again or replaced.
    pub cause: RestartCause,
    inspection: Inspection,
    unrecorded: Vec<Notice>,
    recorded: Vec<Notice>,
}

impl OpenNotices {
    pub fn add(&mut self, notice: Notice) {
        if !self.unrecorded.contains(&notice) {
            self.unrecorded.push(notice);
        }
    }

    /// Adds a notice that is already pending in the task's state.
    pub fn add_recorded(&mut self, notice: Notice) {
        self.recorded.push(notice);
    }

    /// Adds what a start found of the sandbox's mounts.
    pub fn add_start(&mut self, mounts: &PreparedMounts) {
        // A directory that an earlier try had to make is there for this one, and was lost all the same.
        self.inspection.missing.extend(mounts.inspection.missing.iter().cloned());
        self.inspection.present.clone_from(&mounts.inspection.present);
        mounts.notices.iter().for_each(|notice| self.add(notice.clone()));
    }

    /// Stores the boot `now` with the notices. `old` is the sandbox that this opening restarted or replaced, if any.
    pub async fn record(
        &mut self,
        context: &Context,
        task: &LockedTask,
        old: Option<&ManagedSandbox>,
        now: &Attachment,
    ) -> Result<()> {
        let earlier = last_seen_boot(task, old);
        if let Some(loss) = earlier.and_then(|earlier| self.loss(context, &earlier, now)) {
            self.add(loss);
        }
        // The state first: dying between the two then tells nothing twice, and leaves nothing untold.
        if !self.unrecorded.is_empty() || task.state.seen.as_ref() != Some(&now.seen) {
            records::save_boot(context, &task.lock, &now.seen, &self.unrecorded)?;
        }
        self.recorded.append(&mut self.unrecorded);
        if let Some(engine) = &now.engine
            && task.record.as_ref().is_none_or(|record| record.boot != now.record.boot)
        {
            records::save_on_engine(context, &task.lock, &**engine, Some(&now.record)).await?;
        }
        if task.local_record.as_ref() != Some(&now.record) {
            records::save_local(context, &task.lock, Some(&now.record)).await?;
        }
        Ok(())
    }

    /// The notices for this caller. A handle hears what it lost since `last`, even if another process found that first.
    pub fn for_caller(
        &self,
        context: &Context,
        last: Option<&Attachment>,
        now: &Attachment,
    ) -> Vec<Notice> {
        let mut notices = [&self.recorded[..], &self.unrecorded].concat();
        if let Some(own) = last.and_then(|last| self.loss(context, &last.seen, now))
            && !is_covered_by(&own, &notices)
        {
            notices.push(own);
        }
        notices
    }

    /// The notice of what was lost between two boots, if anything.
    fn loss(&self, context: &Context, earlier: &SeenBoot, now: &Attachment) -> Option<Notice> {
        // A private sandbox leaves nothing that would say when it stopped.
        let has_expired = context.call.private && earlier.had_expired(context.host.now());
        let cause = if has_expired { &RestartCause::Expired } else { &self.cause };
        let change = Transition { earlier, now: &now.seen, cause, inspection: &self.inspection };
        let metadata = &now.record.metadata;
        let keeps_root = context.runtime_is(Some(metadata.runtime), |traits| traits.keeps_root);
        change.notice(metadata, keeps_root)
    }
}

fn last_seen_boot(task: &LockedTask, old: Option<&ManagedSandbox>) -> Option<SeenBoot> {
    let is_known = task.record.is_some() || task.found.iter().any(ManagedSandbox::is_long_lived);
    let recorded = || {
        let record = task.record.as_ref()?;
        Some(SeenBoot::new(&record.metadata, record.boot.as_ref()?, Vec::new()))
    };
    let of_old = || old.map(|old| SeenBoot::new(&old.metadata, "", Vec::new()));
    task.state.seen.clone().filter(|_| is_known).or_else(recorded).or_else(of_old)
}

/// Whether one of `others` is `notice`, or another account of the same kind of loss.
pub fn is_covered_by(notice: &Notice, others: &[Notice]) -> bool {
    others.iter().any(|other| other == notice || (is_loss(notice) && other.kind() == notice.kind()))
}
