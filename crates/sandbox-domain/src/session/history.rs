//! What was run in a task: one JSON object a line, at a command's start and at its end.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::settings::Given;
use crate::state::identity::Identity;
use crate::state::record::CreationMetadata;

/// The directory in the state directory that holds every history.
pub const DIR: &str = "history";
/// A history's files. The older of the two files comes first. The 1 is the format.
pub const FILES: [&str; 2] = ["1.old.jsonl", "1.jsonl"];
/// The size at which the newer file takes the place of the older.
pub const MAX_FILE_SIZE: u64 = 2 << 20;
const MAX_COMMAND: usize = 4096;
/// The shortest value that is hidden. A shorter one, such as `1`, is in most commands by chance.
const MIN_HIDDEN: usize = 4;

/// A command that was sent to a sandbox. It serializes as `sandbox history --json` prints it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PastCommand {
    /// Its id in the history. A job's is the job's id.
    pub id: String,
    /// `command`, `job`, or `shell` for an interactive one, whose typing is not kept.
    pub kind: String,
    /// The first 4 KiB of its script, with `<hidden>` for each forwarded value.
    pub command: String,
    /// When it began, in seconds since 1970.
    pub time: u64,
    /// Who ran it. `None` is the sandbox's default user.
    pub user: Option<String>,
    /// The session that it ran in. `None` for a fresh command.
    pub session: Option<String>,
    /// As a result's `outcome`, or `lost`. `None` while it runs, and if nobody saw its end.
    pub outcome: Option<String>,
    /// Its exit code. `None` unless its end was seen.
    pub exit_code: Option<u8>,
    /// How long it ran. `None` unless its end was seen.
    pub duration_ms: Option<u64>,
}

/// Whether a call's commands go into the history. The call's own setting counts, and otherwise the sandbox's.
pub fn is_kept(call: &Given, metadata: &CreationMetadata) -> bool {
    call.history.or(metadata.choices.given.history).unwrap_or(false)
}

/// The directory that holds the histories of all the profile's tasks.
pub fn profile_dir(state_dir: &Path, identity: &Identity) -> PathBuf {
    let of_any_task = Identity { task: Default::default(), ..identity.clone() };
    state_dir.join(DIR).join(of_any_task.hash())
}

pub fn task_dir(state_dir: &Path, identity: &Identity) -> PathBuf {
    profile_dir(state_dir, identity).join(identity.name())
}

/// Shortens `script` for the history, and hides each of `values`, which the caller's shell may have put in, quoted or not.
pub fn redacted(script: &[u8], values: &[&str]) -> String {
    let mut forms: Vec<String> = values
        .iter()
        .filter(|value| value.len() >= MIN_HIDDEN)
        .flat_map(|value| [value.to_string(), value.replace('\'', r"'\''")])
        .collect();
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    let (mut kept, mut rest) = (Vec::new(), script);
    while let Some((first, after)) = rest.split_first() {
        if kept.len() >= MAX_COMMAND {
            kept.extend("…".bytes());
            break;
        }
        if let Some(after_value) = forms.iter().find_map(|form| rest.strip_prefix(form.as_bytes()))
        {
            kept.extend(b"<hidden>");
            rest = after_value;
        } else {
            kept.push(*first);
            rest = after;
        }
    }
    String::from_utf8_lossy(&kept).into_owned()
}

/// Parses a history. A line with no kind is the end of an earlier command, and a torn line is skipped.
pub fn read(text: &[u8]) -> Vec<PastCommand> {
    let (mut all, mut places) = (Vec::<PastCommand>::new(), HashMap::new());
    for line in text.split(|byte| *byte == b'\n') {
        let Ok(entry) = serde_json::from_slice::<PastCommand>(line) else { continue };
        if !entry.kind.is_empty() {
            places.insert(entry.id.clone(), all.len());
            all.push(entry);
        } else if let Some(begun) = places.get(&entry.id).map(|place| &mut all[*place]) {
            (begun.outcome, begun.exit_code, begun.duration_ms) =
                (entry.outcome, entry.exit_code, entry.duration_ms);
        }
    }
    all
}
