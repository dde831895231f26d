//! `status`: what matters of one sandbox, in a few lines. `--json` has every setting.

use sandbox::internal::{Overview, PendingChanges, ago, printable};
use sandbox::{Allowlist, Info, Job, Manager, Result};

use super::listing::{from_home, task};
use super::network;
use crate::console::{Console, counted, first_few, size};
use crate::wording::{command, command_for};

/// How many jobs get a line each. With these, a status has at most 18 lines.
const MAX_JOBS_NAMED: usize = 3;
const MAX_COMMAND_CHARS: usize = 60;
const LIMITS: [&str; 4] = ["memory", "cpus", "pids", "disk"];

pub async fn status(manager: &Manager, id: Option<&str>, console: &Console) -> Result<u8> {
    if console.json {
        console.print_json(&match id {
            Some(id) => manager.status_by_id(id).await?,
            None => manager.status().await?,
        });
        return Ok(0);
    }
    let overview = manager.overview(id).await?;
    let task = overview.info.task();
    let next = |words: &str| match id {
        Some(_) => command_for(Some(task), words),
        None => command(words),
    };
    for (label, value) in rows(&overview, next) {
        if let Some(value) = value {
            console.text(format_args!("{label:<12} {}", printable(&value, false)));
        }
    }
    console.notices(overview.info.notices());
    Ok(0)
}

/// Each line's label, and its value if it has one. `next` words a command for this task.
fn rows(overview: &Overview, next: impl Fn(&str) -> String) -> Vec<(&'static str, Option<String>)> {
    let Overview { info, changes, jobs, rules, refused } = overview;
    let profile = Some(info.profile()).filter(|profile| *profile != "default");
    let last_used = info.last_used().map(|time| format!("last used {}", ago(time)));
    let image = info.image().unwrap_or("the host's system directories");
    let kind = if setting(info, "copy_cwd") == Some("false") { "mounted" } else { "a copy" };
    let changes = changes.as_ref().map(|changes| match changes {
        PendingChanges::Files(0) => "none".into(),
        PendingChanges::Files(count) => {
            format!("{} not applied: {}", counted(*count, "file"), next("diff"))
        }
        PendingChanges::Unknown => format!("not counted; {} lists them", next("diff --stat")),
    });
    let mut rows = vec![
        ("task", joined([Some(task(info)), profile.map(|name| format!("in the profile {name}"))])),
        ("state", joined([Some(info.state().to_string()), last_used])),
        ("runs on", Some(format!("{image} ({})", info.runtime()))),
        ("directory", info.directory().map(|dir| format!("{} ({kind})", from_home(dir)))),
        ("changes", changes),
    ];
    let mut label = "jobs";
    for line in job_lines(jobs.as_deref(), &next("job ls")) {
        rows.push((std::mem::take(&mut label), Some(line)));
    }
    let listed = |items: &[String]| (!items.is_empty()).then(|| first_few(items));
    let unenforced = LIMITS.into_iter().chain(["protect_git"]);
    let unenforced = unenforced.filter(|key| info.is_enforced(key) == Some(false));
    rows.extend([
        ("hosts", Some(hosts(info, rules.as_ref()))),
        ("refused", listed(refused).map(|hosts| format!("{hosts}: {}", next("net approve")))),
        ("secrets", rules.as_ref().and_then(|rules| listed(&rules.secrets))),
        ("mounts", setting(info, "volumes").filter(|mounts| *mounts != "[]").map(String::from)),
        ("limits", joined(LIMITS.map(|key| limit(info, key)))),
        ("NOT enforced", joined(unenforced.map(|key| Some(key.into())))),
        ("in use", usage(info)),
        ("name", Some(info.name().into())),
    ]);
    rows
}

fn job_lines(jobs: Option<&[Job]>, listing: &str) -> Vec<String> {
    let Some(jobs) = jobs else { return vec!["unknown, since the sandbox does not answer".into()] };
    let line = |job: &Job| format!("{}: {:.MAX_COMMAND_CHARS$}", job.id(), job.command());
    let mut lines = Vec::from_iter(jobs.iter().take(MAX_JOBS_NAMED).map(line));
    match jobs.len() {
        0 => lines.push("none running".into()),
        1..=MAX_JOBS_NAMED => {}
        count => lines.push(format!("and {} more: {listing}", count - MAX_JOBS_NAMED)),
    }
    lines
}

fn hosts(info: &Info, rules: Option<&Allowlist>) -> String {
    match (rules, setting(info, "network").unwrap_or_default()) {
        (Some(rules), _) => network::hosts(rules),
        (None, "off") => "only those that its owner has allowed".into(),
        (None, open) => format!("all (network = {open})"),
    }
}

fn setting<'a>(info: &'a Info, key: &str) -> Option<&'a str> {
    info.settings().find(|setting| setting.0 == key).map(|(_, value)| value)
}

/// The limit with this key, if one is set.
fn limit(info: &Info, key: &str) -> Option<String> {
    info.is_enforced(key).and(setting(info, key)).map(|value| format!("{key} {value}"))
}

fn usage(info: &Info) -> Option<String> {
    let usage = info.usage();
    joined([
        usage.memory_bytes.map(|bytes| format!("{} of memory", size(bytes))),
        usage.cpu_seconds.map(|seconds| format!("{seconds:.1} s of CPU")),
        usage.pids.map(|pids| format!("{pids} pids")),
        usage.disk_bytes.map(|bytes| format!("{} of disk", size(bytes))),
    ])
}

/// The parts that are there, with commas between them. `None` if none is.
fn joined(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| parts.join(", "))
}
