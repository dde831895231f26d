//! `diff` and `apply`.

use std::io::IsTerminal;
use std::path::PathBuf;

use base64::Engine;
use sandbox::internal::{change_summary, printable};
use sandbox::{Change, Changes, Result, Sandbox, Settings};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::console::Console;
use crate::stdio::quietly_without_reader;
use crate::with_sandbox::interruptible;

fn changes_in(sandbox: &Sandbox, paths: Vec<PathBuf>) -> Changes {
    paths.into_iter().fold(sandbox.changes(), Changes::path)
}

pub async fn diff(
    paths: Vec<PathBuf>,
    from: Option<String>,
    stat: bool,
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    interruptible(settings.open_existing(), console, async |sandbox| {
        let mut changes = changes_in(sandbox, paths);
        if let Some(snapshot) = from {
            changes = changes.since(snapshot);
        }
        if stat {
            report(&changes.list().await?, json!({}), sandbox, console);
        } else if console.json {
            let mut patch = Vec::new();
            let changes = changes.diff(&mut patch).await?;
            let mut json = json!({ "patch": String::from_utf8_lossy(&patch) });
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

pub async fn apply(
    paths: Vec<PathBuf>,
    dry_run: bool,
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    interruptible(settings.open_existing(), console, async |sandbox| {
        let changes = changes_in(sandbox, paths).dry_run(dry_run).apply().await?;
        report(&changes, json!({ "dry_run": dry_run }), sandbox, console);
        if !console.json && (dry_run || changes.is_empty()) {
            console.remark(if changes.is_empty() {
                "there is nothing to apply"
            } else {
                "this was a dry run, and nothing was written"
            });
        }
        Ok(0)
    })
    .await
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
