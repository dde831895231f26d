//! The tools for snapshots, and `diff`. None of them writes to the user's own folder.

use sandbox::internal::printable;
use sandbox::{Result, Sandbox, Snapshots};
use tokio::io::AsyncReadExt;

use super::results::{BUDGET, listing, notices};
use crate::changes::summary;

pub async fn save(snapshots: &Snapshots, name: &str) -> Result<String> {
    let saved = snapshots.save(name).await?;
    Ok(format!("Saved the snapshot {name:?}.\n{}", notices(saved.notices())))
}

pub async fn list(snapshots: &Snapshots) -> Result<String> {
    let saved = snapshots.list().await?;
    let rows =
        saved.iter().map(|snapshot| printable(&crate::snapshots::row(snapshot).join("  "), false));
    Ok(listing(rows, "There are no snapshots."))
}

pub async fn roll_back(snapshots: &Snapshots, name: &str) -> Result<String> {
    let told = notices(&snapshots.rollback(name).await?);
    Ok(format!(
        "Rolled back to {name:?}. All processes have ended. To undo this, roll back to \"before-rollback\".\n{told}"
    ))
}

/// A patch that is too long gives way to the list of its files.
pub async fn diff(sandbox: &Sandbox) -> Result<String> {
    let ((mut reader, writer), mut patch) = (tokio::io::duplex(64 << 10), Vec::new());
    let keep_the_start = async {
        let _ = (&mut reader).take(BUDGET as u64 + 1).read_to_end(&mut patch).await;
        let _ = tokio::io::copy(&mut reader, &mut tokio::io::sink()).await;
    };
    let changes = sandbox.changes();
    let changes = tokio::join!(changes.diff(writer), keep_the_start).0?;
    if !changes.is_empty() && patch.len() <= BUDGET {
        return Ok(String::from_utf8_lossy(&patch).into_owned());
    }
    let preface = if changes.is_empty() {
        ""
    } else {
        "The patch is over 50 KB, so here are only its files.\n"
    };
    Ok(preface.to_owned() + &listing(changes.iter().map(summary), "Nothing has been changed."))
}
