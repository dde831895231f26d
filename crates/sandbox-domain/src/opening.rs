//! What to do on finding, or not finding, a task's sandbox, and what to tell the user of it.

use crate::folders::{HOME, WORKSPACE};
use crate::instance::State;
use crate::record::{Known, Record, Stamp};
use crate::{Notice, NoticeKind};

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Create,
    Attach(&'a Known),
    Wake(&'a Known),
    /// It never ran: whoever created it died, or it would hold the task's lock.
    Discard(&'a Known),
    /// It is on its way out, or in a state that we do not know.
    Wait(&'a Known),
}

impl<'a> Step<'a> {
    /// The sandbox whose settings count.
    pub fn existing(&self) -> Option<&'a Known> {
        match self {
            Self::Attach(known) | Self::Wake(known) => Some(known),
            Self::Create | Self::Discard(_) | Self::Wait(_) => None,
        }
    }
}

pub fn next_step(found: &[Known]) -> Step<'_> {
    use State::*;
    let preferred = [Running, Starting, Paused, Stopped, Created, Removing, Unknown];
    let Some(best) = preferred.into_iter().find_map(|state| {
        found.iter().find(|known| !known.stamp.private && known.instance.state == state)
    }) else {
        return Step::Create;
    };
    match best.instance.state {
        Running => Step::Attach(best),
        Starting | Paused | Stopped => Step::Wake(best),
        Created => Step::Discard(best),
        Removing | Unknown => Step::Wait(best),
    }
}

/// Why a sandbox is not the one that was last seen.
#[derive(Debug, Clone, PartialEq)]
pub enum Cause {
    Gone,
    Drift(Vec<&'static str>),
    CannotStart(String),
}

fn kept(stamp: &Stamp) -> String {
    match stamp.lasting.is_empty() {
        true => "no folder".into(),
        false => stamp.lasting.join(", "),
    }
}

pub fn recreated(old: &Stamp, cause: &Cause) -> Notice {
    let why = match cause {
        Cause::Gone => "the sandbox was gone, and this is a new one".into(),
        Cause::CannotStart(reason) => {
            format!("the sandbox could not start ({reason}), and was replaced")
        }
        Cause::Drift(differences) => {
            format!("the sandbox was replaced to change {}", differences.join(", "))
        }
    };
    let remounts = |key: &&str| ["persistent", "mount_cwd", "volumes", "runtime"].contains(key);
    let moved = matches!(cause, Cause::Drift(differences) if differences.iter().any(remounts))
        && !old.lasting.is_empty();
    let kept = if moved {
        format!(
            "what was in {}, on disk, though the new settings may mount something else there",
            kept(old)
        )
    } else {
        kept(old)
    };
    Notice::new(
        NoticeKind::Recreated,
        format!(
            "{why}. Kept: {kept}. Lost: processes, jobs, shell state, installed packages and all other files"
        ),
    )
}

pub fn restarted(stamp: &Stamp, keeps_root: bool) -> Notice {
    let keeps_state = keeps_root || stamp.effective().persistent;
    let mut kept: Vec<&str> = stamp.lasting.iter().map(String::as_str).collect();
    let mut lost = vec!["running processes and jobs"];
    lost.extend([WORKSPACE, HOME].into_iter().filter(|folder| !kept.contains(folder)));
    for (what, stays) in [("shell state", keeps_state), ("installed packages", keeps_root)] {
        if stays { &mut kept } else { &mut lost }.push(what);
    }
    let message = format!(
        "the sandbox had stopped, and was started again. Kept: {}. Lost: {}, and files in /tmp and {}",
        if kept.is_empty() { "nothing".into() } else { kept.join(", ") },
        lost.join(", "),
        if keeps_root { "the other scratch folders" } else { "all other folders" },
    );
    Notice::new(NoticeKind::Restarted, message)
}

pub fn resumed() -> Notice {
    Notice::new(
        NoticeKind::Restarted,
        "the sandbox was paused, and was resumed. Nothing was lost, but its connections may have timed out",
    )
}

/// What has been lost between two sightings of a task's sandbox.
pub fn loss_since(last: &Record, now: &Record, keeps_root: bool) -> Option<Notice> {
    last.boot.as_ref()?;
    if last.stamp.incarnation != now.stamp.incarnation {
        return Some(recreated(&last.stamp, &Cause::Gone));
    }
    (last.boot != now.boot).then(|| restarted(&now.stamp, keeps_root))
}
