//! Results as text, where more than one front end shows them alike.

use std::time::SystemTime;

use indicatif::{HumanBytes, HumanDuration};
use sandbox_domain::printable;
use serde_json::json;

use crate::{Change, ChangeKind, Job, Notice, Progress, Snapshot};

/// The activity, and how far it has come.
pub fn progress_text(Progress { activity, bytes, total, .. }: &Progress) -> String {
    match (*bytes, total) {
        (0, _) => activity.clone(),
        (bytes, None) => format!("{activity}: {}", HumanBytes(bytes)),
        (bytes, Some(total)) => {
            format!("{activity}: {} of {}", HumanBytes(bytes), HumanBytes(*total))
        }
    }
}

/// `running`, or how the job ended.
pub fn job_state(job: &Job) -> String {
    match (job.is_running(), job.outcome().zip(job.exit_code())) {
        (true, _) => "running".into(),
        (false, Some((outcome, code))) => {
            format!("{} ({code})", json!(outcome).as_str().unwrap_or_default())
        }
        (false, None) => "lost when the sandbox stopped".into(),
    }
}

/// One line with the kind of change, the counts of lines and the path.
pub fn change_summary(change: &Change) -> String {
    let kind = match change.kind() {
        ChangeKind::Added => "added",
        ChangeKind::Deleted => "deleted",
        _ => "modified",
    };
    let lines =
        change.lines().map_or("binary".into(), |(added, removed)| format!("+{added} -{removed}"));
    let shown = |path: &std::path::Path| printable(&path.to_string_lossy(), false);
    let from = change.moved_from().map(|from| format!("  (moved from {})", shown(from)));
    let mark = if change.runs_unasked() { "  (your tools may run this unasked)" } else { "" };
    format!("{kind:<8}  {lines:<11}  {}{}{mark}", shown(change.path()), from.unwrap_or_default())
}

/// A notice's kind, as JSON spells it, and its message.
pub fn notice_line(notice: &Notice) -> String {
    format!("{}: {notice}", json!(notice.kind()).as_str().unwrap_or_default())
}

/// The notices of all the snapshots, without repeats.
pub fn snapshot_notices(snapshots: &[Snapshot]) -> Vec<Notice> {
    let mut notices = Vec::new();
    for notice in snapshots.iter().flat_map(Snapshot::notices) {
        if !notices.contains(notice) {
            notices.push(notice.clone());
        }
    }
    notices
}

/// A snapshot's name, age and size.
pub fn snapshot_row(snapshot: &Snapshot) -> [String; 3] {
    [snapshot.name().into(), ago(snapshot.created()), HumanBytes(snapshot.size()).to_string()]
}

/// How long ago `time` was, as in `2 hours ago`.
pub fn ago(time: SystemTime) -> String {
    format!("{} ago", HumanDuration(time.elapsed().unwrap_or_default()))
}
