//! The settings of a call that its task remembers: which variables are forwarded, and from which file. Never a value.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::environment::EnvName;
use super::table::Draft;

const ENV_FILE: &str = "env_file";

/// Some of `forward_env`, `passthrough_env`, `blocked_env` and `env_file`, by their keys.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Remembered(BTreeMap<String, Entry>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    /// The names, or the one path.
    words: Vec<String>,
    /// The settings file that gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<PathBuf>,
}

fn lists(draft: &mut Draft) -> [(&'static str, &mut Option<BTreeSet<EnvName>>); 3] {
    [
        ("forward_env", &mut draft.forward_env),
        ("passthrough_env", &mut draft.passthrough_env),
        ("blocked_env", &mut draft.blocked_env),
    ]
}

impl Remembered {
    /// What a call gives. `file_of` names the settings file, for a key that came from it. An env file counts if it `lasts`.
    pub fn given(
        draft: &mut Draft,
        file_of: impl Fn(&str) -> Option<PathBuf>,
        lasts: impl Fn(&Path) -> bool,
    ) -> Self {
        let mut given = Self::default();
        let mut add =
            |key: &str, words| given.0.insert(key.into(), Entry { words, file: file_of(key) });
        if let Some(path) = draft.env_file.as_ref().filter(|path| lasts(path)) {
            add(ENV_FILE, Vec::from_iter(path.to_str().map(String::from)));
        }
        for (key, names) in lists(draft) {
            if let Some(names) = names {
                add(key, names.iter().map(|name| name.as_str().into()).collect());
            }
        }
        given
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets what came from `file`, which a call has just read, and which has the last word on that.
    pub fn apart_from(mut self, file: Option<&Path>) -> Self {
        self.0.retain(|_, entry| entry.file.is_none() || entry.file.as_deref() != file);
        self
    }

    /// What the task remembers after a call that read `file`, and gave `given`.
    ///
    /// Only a call that `sets_up` the task adds anything. A name that one later command needs must not reach all the others.
    pub fn after_call(self, given: &Self, file: Option<&Path>, sets_up: bool) -> Self {
        let is_taken = |key: &String, entry: &Entry| {
            let follows_its_file =
                entry.file.is_some() && self.0.get(key).is_some_and(|old| old.file == entry.file);
            sets_up || follows_its_file
        };
        let taken: Vec<_> = given.0.iter().filter(|(key, entry)| is_taken(key, entry)).collect();
        let mut next = self.clone().apart_from(file);
        next.0.extend(taken.into_iter().map(|(key, entry)| (key.clone(), entry.clone())));
        next.0.retain(|_, entry| !entry.words.is_empty());
        next
    }

    /// Gives `draft` those that it leaves out. An env file that no longer `lasts` is passed over.
    pub fn fill_in(&self, draft: &mut Draft, lasts: impl Fn(&Path) -> bool) {
        for (key, names) in lists(draft) {
            if let Some(entry) = self.0.get(key).filter(|_| names.is_none()) {
                *names = Some(entry.words.iter().filter_map(|word| word.parse().ok()).collect());
            }
        }
        let path = self.0.get(ENV_FILE).and_then(|entry| entry.words.first()).map(PathBuf::from);
        draft.env_file = draft.env_file.take().or(path.filter(|path| lasts(path)));
    }
}
