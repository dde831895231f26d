//! The tools for snapshots. None of them writes to the user's own directory.

use sandbox::internal::{printable, snapshot_notices, snapshot_row};
use sandbox::{Result, Snapshots};

use crate::reply::{listing, notices};

pub async fn save(snapshots: &Snapshots, name: &str) -> Result<String> {
    let saved = snapshots.save(name).await?;
    Ok(format!("Saved the snapshot {name:?}.\n{}", notices(saved.notices())))
}

pub async fn list(snapshots: &Snapshots) -> Result<String> {
    let saved = snapshots.list().await?;
    let rows = saved.iter().map(|snapshot| printable(&snapshot_row(snapshot).join("  "), false));
    let notices = notices(&snapshot_notices(&saved));
    Ok(format!("{}\n{notices}", listing(rows, "There are no snapshots.")).trim_end().into())
}

pub async fn roll_back(snapshots: &Snapshots, name: &str) -> Result<String> {
    let notices = notices(&snapshots.rollback(name).await?);
    Ok(format!("Rolled back to {name:?}. All processes have ended.\n{notices}"))
}
