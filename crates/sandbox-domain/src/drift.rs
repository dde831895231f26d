//! Comparing what a caller asks for with what a sandbox was made with.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use crate::record::Stamp;
use crate::settings::{Choices, CwdMount};
use crate::{Error, ErrorKind};

/// These say how to create or reach a sandbox, not what it is like.
const NEVER_DRIFT: [&str; 2] = ["allow_unenforced", "kube_enforces_network_policy"];

#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    pub key: &'static str,
    pub is: String,
    pub wanted: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}, but {} was asked for", self.key, self.is, self.wanted)
    }
}

/// The settings for a sandbox that follows `old`: the caller's, and those that it inherits.
///
/// Not inherited are a setting since taken out of the same file, and a current folder that the
/// caller, who is in `here`, has left.
pub fn inherit(caller: &Choices, old: &Choices, here: Option<&Path>) -> Choices {
    let same_file = caller.file.is_some() && caller.file == old.file;
    let left_folder = matches!(&old.given.mount_cwd, Some(CwdMount::At(folder)) if !here.is_some_and(|here| here.starts_with(folder)));
    let inherited = |key: &str| {
        !(same_file && old.from_file.contains(key) || key == "mount_cwd" && left_folder)
    };
    let given = caller.given.shown();
    let kept = |keys: &BTreeSet<String>| {
        keys.iter()
            .filter(|key| !given.contains_key(key.as_str()) && inherited(key))
            .cloned()
            .collect::<BTreeSet<_>>()
    };
    let (file, from_file) = match caller.from_file.is_empty() && !same_file {
        true => (old.file.clone(), kept(&old.from_file)),
        false => (caller.file.clone(), caller.from_file.clone()),
    };
    Choices {
        given: caller.given.or(&old.given, inherited),
        file,
        from_file,
        implied: &caller.implied | &kept(&old.implied),
    }
}

/// Where the sandbox that `stamp` describes differs from what the caller would get.
pub fn differences(caller: &Choices, stamp: &Stamp, here: Option<&Path>) -> Vec<Difference> {
    let wanted = inherit(caller, &stamp.choices, here).given;
    let is = stamp.effective().shown();
    let mut wanted_shown = wanted.effective(stamp.runtime, stamp.private).shown();
    wanted_shown.extend(wanted.runtime.map(|runtime| ("runtime", runtime.to_string())));
    let keys: BTreeSet<&'static str> = is.keys().chain(wanted_shown.keys()).copied().collect();
    let same = |key: &str| match (key, is.get(key), wanted_shown.get(key)) {
        ("image", Some(a), Some(b)) => {
            a.trim_end_matches(":latest") == b.trim_end_matches(":latest")
        }
        (_, a, b) => a == b,
    };
    let differing = keys.into_iter().filter(|key| !NEVER_DRIFT.contains(key) && !same(key));
    let shown = |value: Option<&String>| value.cloned().unwrap_or_else(|| "unset".into());
    differing
        .map(|key| match key {
            // Raw flags may hold a secret.
            "extra_args" => Difference { key, is: "one list".into(), wanted: "another".into() },
            "mount_cwd" if caller.given.mount_cwd.is_none() => Difference {
                key,
                is: shown(is.get(key)),
                wanted: "false, from outside that folder or with the setting taken out,".into(),
            },
            _ => Difference { key, is: shown(is.get(key)), wanted: shown(wanted_shown.get(key)) },
        })
        .collect()
}

pub fn refusal(stamp: &Stamp, differences: &[Difference]) -> Error {
    let list: String = differences.iter().map(|difference| format!("\n  {difference}")).collect();
    let message = format!(
        "the sandbox of task {:?} was created with other settings:{list}",
        stamp.task.as_str()
    );
    let replace = "use {recreate} to replace it and keep its durable folders, or use another task";
    let hint = match (&stamp.choices.given.mount_cwd, differences) {
        (Some(CwdMount::At(folder)), [Difference { key: "mount_cwd", .. }]) => {
            format!(
                "to use it as it is, call from {} with `mount_cwd`; else {replace}",
                folder.display()
            )
        }
        _ => replace.into(),
    };
    Error::new(ErrorKind::Drift, message, hint)
}
