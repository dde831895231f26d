//! `diff`, `apply` and `sync`.

use std::io::IsTerminal;
use std::path::PathBuf;

use base64::Engine;
use clap::Args;
use sandbox::internal::{change_summary, printable};
use sandbox::{Change, Changes, Result, Sandbox, Settings};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::console::Console;
use crate::stdio::quietly_without_reader;
use crate::with_sandbox::interruptible;

/// Which changes a command takes.
#[derive(Args)]
struct Selection {
    /// Leave out what this pattern matches; it is written as in .gitignore
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Use this directory in place of the copied one, as when that has moved
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Only these files and directories
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Selection {
    fn of(self, sandbox: &Sandbox) -> Changes {
        let changes = self.paths.into_iter().fold(sandbox.changes(), Changes::path);
        let changes = self.exclude.into_iter().fold(changes, Changes::exclude);
        self.to.into_iter().fold(changes, Changes::to)
    }
}

#[derive(Args)]
pub struct DiffOptions {
    /// List the files, with the lines added and removed
    #[arg(long)]
    stat: bool,
    /// Compare with this snapshot instead; PATH is then one directory in the sandbox
    #[arg(long, value_name = "SNAPSHOT", conflicts_with = "to")]
    from: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Args)]
pub struct ApplyOptions {
    /// Only say what would be written
    #[arg(long)]
    dry_run: bool,
    /// Where lines clash, write conflict markers in place of refusing
    #[arg(long)]
    markers: bool,
    /// Take back the last apply; repeat it for the one before
    #[arg(long, conflicts_with_all = ["markers", "exclude", "paths"])]
    undo: bool,
    /// Write no file, and make this new branch: the sandbox's commits, and one more for what it has not committed
    #[arg(long, value_name = "NAME", conflicts_with_all = ["undo", "dry_run", "markers", "exclude", "paths"])]
    branch: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

pub async fn diff(options: DiffOptions, settings: &Settings, console: &Console) -> Result<u8> {
    let DiffOptions { stat, from, selection } = options;
    let has_snapshot = from.is_some();
    let open = async {
        if has_snapshot {
            settings.open_existing().await
        } else {
            settings.open_for_changes().await
        }
    };
    interruptible(open, console, async |sandbox| {
        let changes = from.into_iter().fold(selection.of(sandbox), Changes::since);
        let mut json = json!({});
        if !has_snapshot {
            let directory = directory_of(&changes, &mut json).await?;
            remark(&format!("changes for {directory}"), console);
        }
        if stat {
            report(&changes.list().await?, json, sandbox, console);
        } else if console.json {
            let mut patch = Vec::new();
            let changes = changes.diff(&mut patch).await?;
            json["patch"] = json!(String::from_utf8_lossy(&patch));
            if std::str::from_utf8(&patch).is_err() {
                json["patch_base64"] =
                    json!(base64::engine::general_purpose::STANDARD.encode(patch));
            }
            report(&changes, json, sandbox, console);
        } else if std::io::stdout().is_terminal() {
            let (reader, writer) = tokio::io::duplex(64 << 10);
            tokio::join!(changes.diff(writer), show(reader, console)).0?;
        } else {
            return quietly_without_reader(changes.diff(tokio::io::stdout()).await.map(|_| 0));
        }
        Ok(0)
    })
    .await
}

pub async fn apply(options: ApplyOptions, settings: &Settings, console: &Console) -> Result<u8> {
    let ApplyOptions { dry_run, markers, undo, branch, selection } = options;
    interruptible(settings.open_for_changes(), console, async |sandbox| {
        let changes = selection.of(sandbox).dry_run(dry_run).markers(markers);
        let mut json = json!({ "dry_run": dry_run });
        let directory = directory_of(&changes, &mut json).await?;
        let (written, done) = match &branch {
            Some(name) => {
                json["branch"] = json!(name);
                let done = format!("made the branch {} in", printable(name, false));
                (changes.apply_to_branch(name).await?, done)
            }
            None if undo => (changes.undo().await?, "took the last apply back in".into()),
            None => (changes.apply().await?, "applied to".into()),
        };
        report(&written, json, sandbox, console);
        if written.is_empty() && branch.is_none() && !undo {
            remark(&format!("there is nothing to apply to {directory}"), console);
        } else if dry_run {
            remark(&format!("this was a dry run, and nothing was written to {directory}"), console);
        } else {
            remark(&format!("{done} {directory}"), console);
        }
        Ok(0)
    })
    .await
}

pub async fn sync(markers: bool, settings: &Settings, console: &Console) -> Result<u8> {
    interruptible(settings.open_for_changes(), console, async |sandbox| {
        let changes = sandbox.changes().markers(markers);
        let mut json = json!({});
        let directory = directory_of(&changes, &mut json).await?;
        report(&changes.sync().await?, json, sandbox, console);
        remark(&format!("synced from {directory}"), console);
        Ok(0)
    })
    .await
}

/// Puts the user's directory in `json`, and gives it as it is shown.
async fn directory_of(changes: &Changes, json: &mut serde_json::Value) -> Result<String> {
    let directory = changes.directory().await?;
    json["directory"] = json!(directory.to_string_lossy());
    Ok(printable(&directory.to_string_lossy(), false))
}

fn remark(text: &str, console: &Console) {
    if !console.json {
        console.remark(text);
    }
}

/// Prints `changes` a line each, or as a field of `json`.
fn report(changes: &[Change], mut json: serde_json::Value, sandbox: &Sandbox, console: &Console) {
    if console.json {
        json["changes"] = json!(changes);
        return console.result(json, &sandbox.take_notices(), None);
    }
    changes.iter().for_each(|change| console.text(change_summary(change)));
}

/// Prints a patch for a person: in colour, with control characters escaped, and without binary content.
async fn show(patch: impl AsyncRead + Unpin, console: &Console) {
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut lines = BufReader::new(patch).split(b'\n');
    let mut part = Part::Header;
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        let colour = match (part, line.as_bytes()) {
            _ if line.starts_with("diff --git ") => {
                part = Part::Header;
                "1"
            }
            (Part::Binary, _) => continue,
            (Part::Header, b"GIT binary patch") => {
                part = Part::Binary;
                "1"
            }
            (_, [b'@', ..]) => {
                part = Part::Hunks;
                "36"
            }
            (Part::Header, _) => "1",
            (Part::Hunks, [b'+', ..]) => "32",
            (Part::Hunks, [b'-', ..]) => "31",
            (Part::Hunks, _) => "0",
        };
        let shown = escaped(&line);
        console.text(if has_colour { format!("\x1b[{colour}m{shown}\x1b[m") } else { shown });
    }
}

/// The part of a file's patch that a line is in.
#[derive(Clone, Copy)]
enum Part {
    Header,
    Hunks,
    Binary,
}

/// Escapes control characters and keeps the whole line, however long: what is not shown cannot be reviewed.
fn escaped(line: &str) -> String {
    let one = |character: char| {
        if character == '\t' {
            "\t".into()
        } else {
            printable(character.encode_utf8(&mut [0; 4]), false)
        }
    };
    line.chars().map(one).collect()
}
