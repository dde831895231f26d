//! Keeping what the user never committed. To git in the sandbox it is clutter, which a `stash` or a `clean` takes away.

use super::merge::OnClash;
use super::skip_reason::SkipReason;
use super::three_way::{Step, Verdict, Write, merge_files};
use super::{Contents, FileVersion, InnerPath, listed};
use crate::{Notice, Result};

/// Amends a step so that it takes back none of the user's edits since `committed`. True if that changed it.
///
/// A line of the user's that the sandbox has rewritten is an edit like any other.
pub fn keep(
    step: &mut Step,
    committed: Option<FileVersion>,
    contents: &dyn Contents,
) -> Result<bool> {
    let Some(write) = step.write().filter(|write| write.before != committed) else {
        return Ok(false);
    };
    let kept = match (committed, write.before, write.after) {
        (_, before, None) => before,
        (_, before, after) if after == committed => before,
        (Some(_), Some(before), Some(after)) => {
            let merged = merge_files(committed, before, after, OnClash::TakeTheirs, contents)?;
            Some(merged.map_or(after, |(merged, _)| merged))
        }
        (_, _, after) => after,
    };
    if kept == write.after {
        return Ok(false);
    }
    if kept == write.before {
        step.verdict = Verdict::LeaveOut(SkipReason::Uncommitted);
        return Ok(true);
    }
    step.verdict = Verdict::Write(Write { after: kept, ..write });
    // The part that was held back stays a difference, so that naming the path can still apply it.
    if write.before == step.difference.old {
        step.difference.new = kept;
    }
    Ok(true)
}

/// A committed text with the line ends that its checkout has, if git converts those. `None` if they are the same.
pub fn with_line_ends_of(committed: &[u8], checkout: &[u8]) -> Option<Vec<u8>> {
    let has_crlf = |text: &[u8]| text.windows(2).any(|pair| pair == b"\r\n");
    let lines = committed.split(|byte| *byte == b'\n');
    (has_crlf(checkout) && !has_crlf(committed))
        .then(|| lines.collect::<Vec<_>>().join(&b"\r\n"[..]))
}

pub fn notice(paths: &[&InnerPath]) -> Option<Notice> {
    let what = "the sandbox has deleted or reverted work that you never committed, which stays as you have it";
    let notice = || Notice::skipped(format!("{what}: {}", listed(paths, ", ")));
    (!paths.is_empty()).then(|| notice().with_hint("to apply that too, name the path"))
}
