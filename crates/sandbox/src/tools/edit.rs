//! The editor: it reads a file, replaces text, and writes it back unless another writer came first.

use super::preview::{around, line_at};
use super::replacement::{EditRefusal, Matches, Replaced, replace};
use crate::{ErrorKind, Files, Result};

const MAX_ATTEMPTS: usize = 30;

/// How an [`edit`] ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "the edit may have been refused"]
pub enum EditOutcome {
    /// The file has the new text.
    Edited(Edited),
    /// The file is as it was.
    Refused(EditRefusal),
}

/// What an [`edit`] changed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edited {
    /// How many matches were replaced.
    pub count: usize,
    /// The line of the first change.
    pub line: usize,
    /// The numbered lines around the first five changes, in about 4 KB at most.
    pub preview: String,
}

/// Replaces `old` with `new` in a UTF-8 file. Unless `old` has a CR, an LF matches CRLF too, and the file keeps its line ends.
///
/// If another writer changes the file meanwhile, the edit starts again. After 30 tries it is a [`Conflict`](ErrorKind::Conflict).
pub async fn edit(
    files: &Files,
    path: &str,
    old: &str,
    new: &str,
    matches: Matches,
) -> Result<EditOutcome> {
    let mut attempts = 1;
    loop {
        let before = files.read(path).await?;
        let Replaced { content, places, count } = match replace(&before, old, new, matches) {
            Ok(replaced) => replaced,
            Err(refusal) => return Ok(EditOutcome::Refused(refusal)),
        };
        match files.replace(path, &before, content.as_bytes()).await {
            Ok(()) => {
                let line = places.first().map_or(1, |place| line_at(&content, place.start));
                let preview = around(&content, &places);
                return Ok(EditOutcome::Edited(Edited { count, line, preview }));
            }
            Err(error) if error.kind() == ErrorKind::Conflict && attempts < MAX_ATTEMPTS => {
                attempts += 1
            }
            Err(error) => return Err(error),
        }
    }
}
