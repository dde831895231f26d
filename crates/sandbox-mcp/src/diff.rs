//! The tool `diff`.

use sandbox::internal::change_summary;
use sandbox::tools::DEFAULT_MAX_BYTES;
use sandbox::{Result, Sandbox};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::reply::listing;

/// The patch of the copy. If that is too long, the files that fit, and then a list of all.
pub async fn diff(sandbox: &Sandbox) -> Result<String> {
    let (reader, writer) = tokio::io::duplex(64 << 10);
    let changes = sandbox.changes().unseen_by_user();
    let (changes, (patch, is_whole)) = tokio::join!(changes.diff(writer), files_that_fit(reader));
    let changes = changes?;
    let patch = String::from_utf8_lossy(&patch);
    if is_whole && !changes.is_empty() {
        return Ok(patch.into_owned());
    }
    let preface = if is_whole {
        ""
    } else {
        "[The patch is over 50 KB, so some files are left out above. These are all:]\n"
    };
    let list = listing(changes.iter().map(change_summary), "Nothing has been changed.");
    Ok(format!("{patch}{preface}{list}"))
}

/// The patches of the files that fit in one reply, and whether those are all.
async fn files_that_fit(patch: impl AsyncRead + Unpin) -> (Vec<u8>, bool) {
    let mut lines = BufReader::new(patch).split(b'\n');
    let (mut kept, mut is_whole) = (Vec::new(), true);
    // Where the file at hand begins, unless it is being left out.
    let mut start = None;
    while let Ok(Some(line)) = lines.next_segment().await {
        if line.starts_with(b"diff --git ") {
            start = Some(kept.len());
        }
        if let Some(at) = start.take_if(|_| kept.len() + line.len() >= DEFAULT_MAX_BYTES) {
            kept.truncate(at);
            is_whole = false;
        }
        if start.is_some() {
            kept.extend(line.into_iter().chain([b'\n']));
        }
    }
    (kept, is_whole)
}
