//! All the flags, JSON fields, exit codes and MCP tools of a release are still there.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::Version::{New, Old};
use super::{Pair, Version, ensure};
use crate::Result;

/// The fields whose text programs act on. Any other text is for people, and may change.
const WORDS: &[&str] =
    &["kind", "outcome", "state", "runtime", "stdout", "stderr", "cwd", "log", "task", "type"];

/// In order, on one task. JOB is the id of the last job that was started.
const CALLS: &[&[&str]] = &[
    &["status"],
    &["job", "ls"],
    &["plan"],
    &["exec", "echo out; echo error >&2; exit 3"],
    &["exec", r"printf '\377'; printf '\377' >&2"],
    &["exec", "--max-output", "1k", "yes | head -c 9000 >/dev/null; kill -9 $$"],
    &["exec", "--timeout", "0.2", "sleep 60"],
    &["exec", "mkdir gone; cd gone; rmdir ../gone"],
    &["exec", "true"],
    &["exec", "--network", "host", "true"],
    &["exec", "--memory", "lots", "true"],
    &["exec", "--no-such-flag", "true"],
    &["run", "echo private"],
    &["exec", "-d", r"printf 'log\377'; exit 4"],
    &["job", "wait", "JOB"],
    &["job", "logs", "JOB"],
    &["exec", "-d", "sleep 60"],
    &["job", "wait", "--timeout", "0.1", "JOB"],
    &["job", "kill", "JOB"],
    &["job", "ls"],
    &["put", "/etc/passwd", "copy"],
    &["get", "copy", "copy"],
    &["get", "nothing", "copy"],
    &["status"],
    &["ls"],
    &["doctor"],
    &["stop"],
    &["exec", "true"],
    &["stop"],
    &["reap", "--older-than", "0", "--dry-run"],
    &["reap", "--older-than", "0"],
    &["exec", "true"],
    &["rm"],
    &["rm", "--purge"],
    &["rm", "--purge"],
];

pub fn flags(pair: &Pair) -> Result {
    flags_of(pair, &[])
}

fn flags_of(pair: &Pair, command: &[&str]) -> Result {
    let help = |version| pair.ok(version, &[command, &["--help"]].concat());
    let (old, new) = (help(Old)?, help(New)?);
    let (old_names, new_names) = (names(&old), names(&new));
    ensure(old_names.contains("--help"), format!("no flags were found in {old}"))?;
    let gone: Vec<_> = old_names.difference(&new_names).collect();
    ensure(gone.is_empty(), format!("{command:?} has lost {gone:?}"))?;
    let listed = old.lines().skip_while(|line| *line != "Commands:").skip(1);
    listed
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .try_for_each(|name| flags_of(pair, &[command, &[name]].concat()))
}

/// The flags that a page of help lists, and the variables that it names.
fn names(help: &str) -> BTreeSet<&str> {
    let is_in_a_name = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let words = help.split(|c| !is_in_a_name(c));
    let variables = words.filter(|word| word.starts_with("SANDBOX_"));
    let flags = help
        .lines()
        .flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
    flags.filter_map(|flag| flag.split(|c| !is_in_a_name(c)).next()).chain(variables).collect()
}

pub fn json(pair: &Pair) -> Result {
    let results = |version| -> Result<Vec<(Option<i32>, Value)>> {
        let (mut results, mut job) = (Vec::new(), String::new());
        for call in CALLS {
            let call: Vec<&str> =
                call.iter().map(|word| if *word == "JOB" { &job } else { *word }).collect();
            let (code, result) = pair.json(version, &call)?;
            if call.contains(&"-d") {
                job = result["id"].as_str().ok_or("a job has no id")?.into();
            }
            results.push((code, result));
        }
        Ok(results)
    };
    for ((call, old), new) in CALLS.iter().zip(results(Old)?).zip(results(New)?) {
        ensure(
            old.0 == new.0 && is_kept(&old.1, &new.1),
            format!("{call:?} gave {old:?}, and now {new:?}"),
        )?;
    }
    Ok(())
}

/// Whether `new` has every field of `old`, with the same type.
fn is_kept(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().all(|(key, old)| {
            let is_word = old.is_string() && WORDS.contains(&key.as_str());
            new.get(key).is_some_and(|new| if is_word { old == new } else { is_kept(old, new) })
        }),
        (Value::Array(old), Value::Array(new)) => {
            old.iter().all(|old| new.iter().any(|new| is_kept(old, new)))
        }
        (Value::Bool(_), _) => old == new,
        _ => std::mem::discriminant(old) == std::mem::discriminant(new),
    }
}

pub fn tools(pair: &Pair) -> Result {
    let (old, new) = (list_tools(pair, Old)?, list_tools(pair, New)?);
    ensure(!old.is_empty(), "the release lists no tools")?;
    for old in old {
        let new = new.iter().find(|new| new["name"] == old["name"]);
        let needs_the_same =
            |new: &Value| new["inputSchema"]["required"] == old["inputSchema"]["required"];
        ensure(
            new.is_some_and(|new| is_kept(&old, new) && needs_the_same(new)),
            format!("{old} is now {new:?}"),
        )?;
    }
    Ok(())
}

fn list_tools(pair: &Pair, version: Version) -> Result<Vec<Value>> {
    let mut server =
        pair.command(version, &["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = server.stdin.take().zip(server.stdout.take()).ok_or("no pipes")?;
    let client = json!({ "name": "compat", "version": "1" });
    let hello =
        json!({ "protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": client });
    for message in [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/list" }),
    ] {
        writeln!(input, "{message}")?;
    }
    let answer = BufReader::new(output).lines().nth(1).ok_or("the server did not answer")??;
    drop(input);
    server.wait()?;
    let answer: Value = serde_json::from_str(&answer)?;
    Ok(answer["result"]["tools"].as_array().cloned().unwrap_or_default())
}
