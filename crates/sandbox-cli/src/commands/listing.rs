//! `ls`: a table of sandboxes.

use std::path::Path;

use sandbox::internal::ago;
use sandbox::{Info, Listing, Manager, Result};

use crate::console::{Console, or_dash, size};

type Cell = fn(&Info) -> Option<String>;

/// A column is left out if no sandbox has a value for it.
const COLUMNS: [(&str, Cell); 12] = [
    ("TASK", |info| Some(task(info))),
    ("PROFILE", |info| Some(info.profile().into())),
    ("STATE", |info| Some(info.state().to_string())),
    ("LAST USED", |info| info.last_used().map(ago)),
    ("DIRECTORY", |info| info.directory().map(from_home)),
    ("RUNTIME", |info| Some(info.runtime().to_string())),
    ("IMAGE", |info| info.image().map(String::from)),
    ("MEMORY", |info| info.usage().memory_bytes.map(size)),
    ("CPU", |info| info.usage().cpu_seconds.map(|seconds| format!("{seconds:.1} s"))),
    ("PIDS", |info| info.usage().pids.map(|pids| pids.to_string())),
    ("DISK", |info| info.usage().disk_bytes.map(size)),
    ("NAME", |info| Some(info.name().into())),
];

pub async fn list(manager: &Manager, listing: Listing, console: &Console) -> Result<u8> {
    let infos = manager.list_with(listing).await?;
    if console.json {
        console.print_json(&infos);
    } else {
        print_sandboxes(&infos, console);
    }
    Ok(0)
}

pub fn print_sandboxes(infos: &[Info], console: &Console) {
    let is_shown = |(title, cell): &(&str, Cell)| match *title {
        "TASK" | "STATE" => true,
        "PROFILE" => infos.iter().any(|info| info.profile() != "default"),
        _ => infos.iter().any(|info| cell(info).is_some()),
    };
    let (header, cells): (Vec<_>, Vec<_>) = COLUMNS.into_iter().filter(is_shown).unzip();
    let row = |info| cells.iter().map(|cell| or_dash(cell(info))).collect();
    console.table(&header, infos.iter().map(row));
}

pub fn task(info: &Info) -> String {
    format!("{}{}", info.task(), if info.is_private() { " (private)" } else { "" })
}

/// A path, with `~` for the user's home.
pub fn from_home(path: &Path) -> String {
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    match home.and_then(|home| path.strip_prefix(home).ok()) {
        Some(inside) => Path::new("~").join(inside).display().to_string(),
        None => path.display().to_string(),
    }
}
