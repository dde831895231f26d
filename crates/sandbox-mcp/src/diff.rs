//! The tool `diff`.

use sandbox::internal::change_summary;
use sandbox::tools::DEFAULT_MAX_BYTES;
use sandbox::{Result, Sandbox};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::reply::listing;

/// Of a patch that is too long, it gives the files that fit, and then the list of all.
pub async fn diff(sandbox: &Sandbox) -> Result<String> {
    let ((reader, writer), changes) = (tokio::io::duplex(64 << 10), sandbox.changes());
    let (changes, (patch, is_whole)) = tokio::join!(changes.diff(writer), files_that_fit(reader));
    let (patch, changes) = (String::from_utf8_lossy(&patch), changes?);
    if is_whole && !changes.is_empty() {
        return Ok(patch.into_owned());
    }
    let preface = if is_whole {
        ""
    } else {
        "[The patch is over 50 KB, so some files are left out above. These are all:]\n"
    };
    Ok(format!(
        "{patch}{preface}{}",
        listing(changes.iter().map(change_summary), "Nothing has been changed.")
    ))
}

/// Also says whether that is all of them.
async fn files_that_fit(patch: impl AsyncRead + Unpin) -> (Vec<u8>, bool) {
    let (mut lines, mut kept, mut is_whole) =
        (BufReader::new(patch).split(b'\n'), Vec::new(), true);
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
