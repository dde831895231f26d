//! Remembering whether the task's `setup` has succeeded here, and whether this boot has started its `on_start`.
//!
//! The host runs both. The guest knows for all of its callers, and its mark goes with a snapshot.

use std::path::PathBuf;

use sandbox_protocol::{Channel, Failure, Input, Reply};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::best_effort::best_effort;
use crate::storage::state_files::{self, Loaded};

pub struct Preparation {
    file: PathBuf,
    /// This sandbox's incarnation, with no script yet.
    here: SetupMark,
    /// Its holder is the one caller that prepares the sandbox.
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The digest of the script that is known to have succeeded.
    setup: Option<String>,
    has_started: bool,
}

/// Which script succeeded, and in which sandbox that was last known.
#[derive(Clone, Serialize, Deserialize)]
struct SetupMark {
    setup: String,
    incarnation: String,
}

impl Preparation {
    pub fn new(dir: &std::path::Path, incarnation: &str) -> Self {
        let here = SetupMark { setup: String::new(), incarnation: incarnation.into() };
        Self { file: dir.join("setup.json"), here, progress: Mutex::default() }
    }

    pub async fn serve(
        &self,
        setup: String,
        is_lost_at_stop: bool,
        waits: bool,
        channel: &mut Channel,
    ) -> Result<Reply, Failure> {
        if !waits && self.progress.try_lock().is_err() {
            return Ok(Reply::Due { setup: true, on_start: false });
        }
        let mut progress = self.progress.lock().await;
        let mark = SetupMark { setup, ..self.here.clone() };
        if progress.setup.is_none() {
            let stored = state_files::load::<SetupMark>(&self.file);
            let stored = stored.map_err(|error| Failure::io("the mark of `setup`", error))?;
            // Another incarnation's mark has come with a snapshot, and so has the script's work.
            if let Loaded::Found(stored) = stored
                && stored.setup == mark.setup
                && !(is_lost_at_stop && stored.incarnation == mark.incarnation)
            {
                self.note_set_up(&mark, &mut progress);
            }
        }
        let is_set_up = progress.setup.as_ref() == Some(&mark.setup);
        let due = Reply::Due { setup: !is_set_up, on_start: !progress.has_started };
        best_effort(channel.sender.message(&due).await);
        loop {
            match channel.receiver.message().await {
                Ok(Input::SetUp) => self.note_set_up(&mark, &mut progress),
                Ok(Input::Started) => progress.has_started = true,
                _ => return Ok(Reply::Done),
            }
        }
    }

    fn note_set_up(&self, mark: &SetupMark, progress: &mut Progress) {
        progress.setup = Some(mark.setup.clone());
        // Without the file, the script runs once more after a stop.
        best_effort(state_files::save(&self.file, mark));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_of_format_1_is_read() {
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/v1/setup.json");
        let Ok(Loaded::Found(mark)) = state_files::load::<SetupMark>(sample.as_ref()) else {
            panic!("the sample was not read");
        };
        assert_eq!((&*mark.setup, &*mark.incarnation), ("9f86d081884c7d65", "a1b2c3"));
    }
}
