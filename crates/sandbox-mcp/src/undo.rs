//! The tools for snapshots, and `diff`. None of them writes to the user's own directory.

use sandbox::internal::{change_summary, printable, snapshot_notices, snapshot_row};
use sandbox::tools::DEFAULT_MAX_BYTES;
use sandbox::{Result, Sandbox, Snapshots};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::results::{listing, notices};

pub async fn save(snapshots: &Snapshots, name: &str) -> Result<String> {
    let saved = snapshots.save(name).await?;
    Ok(format!("Saved the snapshot {name:?}.\n{}", notices(saved.notices())))
}

pub async fn list(snapshots: &Snapshots) -> Result<String> {
    let saved = snapshots.list().await?;
    let rows = saved.iter().map(|snapshot| printable(&snapshot_row(snapshot).join("  "), false));
    let told = notices(&snapshot_notices(&saved));
    Ok(format!("{}\n{told}", listing(rows, "There are no snapshots.")).trim_end().into())
}

pub async fn roll_back(snapshots: &Snapshots, name: &str) -> Result<String> {
    let told = notices(&snapshots.rollback(name).await?);
    Ok(format!("Rolled back to {name:?}. All processes have ended.\n{told}"))
}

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
