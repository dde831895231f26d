//! `history`, `reap`, `plan` and `doctor`, which look at sandboxes from outside.

use std::time::Duration;

use sandbox::internal::{TimeSpan, printable};
use sandbox::{Checkup, Manager, PastCommand, Reap, Result};
use serde_json::json;

use super::listing::print_sandboxes;
use crate::console::{Console, or_dash, time};
use crate::exit_code::FAILED;
use crate::wording::for_this_call;

pub async fn history(manager: &Manager, console: &Console) -> Result<u8> {
    let commands = manager.history().await?;
    if commands.is_empty() && !console.json {
        console.remark("the task has no history; it is kept for commands that run with --history");
        return Ok(0);
    }
    console.list(&commands, ["TIME", "USER", "SESSION", "EXIT", "TOOK", "COMMAND"], |past| {
        let PastCommand { user, session, kind, command, .. } = past;
        let took = past.duration_ms.map(|millis| format!("{:.2} s", millis as f64 / 1000.0));
        let ending = past.exit_code.map(|code| code.to_string()).or(past.outcome.clone());
        let command =
            if kind == "command" { command.clone() } else { format!("({kind}) {command}") };
        let [user, session, ending, took] =
            [user, session, &ending, &took].map(|cell| or_dash(cell.as_ref()));
        [time(past.time), user, session, ending, took, command]
    });
    Ok(0)
}

pub async fn reap(
    manager: &Manager,
    older_than: Option<TimeSpan>,
    dry_run: bool,
    all_profiles: bool,
    console: &Console,
) -> Result<u8> {
    let mut options = Reap::default().dry_run(dry_run).all_profiles(all_profiles);
    if let Some(age) = older_than {
        options = options.older_than(Duration::from_millis(age.0));
    }
    let mut reaped = manager.reap(options).await;
    for failure in &mut reaped.failures {
        *failure = failure.worded(for_this_call);
    }
    if console.json {
        let mut json = json!(reaped);
        json["dry_run"] = json!(dry_run);
        if let Some(first) = reaped.failures.first() {
            json["error"] = json!(first);
        }
        console.print_json(&json);
    } else {
        if !reaped.removed.is_empty() {
            print_sandboxes(&reaped.removed, console);
        }
        let verb = if dry_run { "would remove" } else { "removed" };
        console.remark(format_args!("{verb} {}", reaped.removed.len()));
        for volume in &reaped.volumes {
            let volume = printable(volume, false);
            console.remark(format_args!("{verb} the volume {volume}, whose sandbox was gone"));
        }
        for image in &reaped.images {
            let image = printable(image, false);
            console.remark(format_args!("{verb} the image {image}, whose snapshot was gone"));
        }
        reaped.failures.iter().for_each(|failure| _ = console.fail(failure));
    }
    Ok(if reaped.failures.is_empty() { 0 } else { FAILED })
}

pub async fn plan(manager: &Manager, console: &Console) -> Result<u8> {
    let preview = manager.plan().await?;
    if console.json {
        console.print_json(&preview);
    } else {
        console.text(preview.to_string().trim_end());
        console.notices(preview.notices());
    }
    Ok(0)
}

pub async fn doctor(manager: &Manager, console: &Console) -> u8 {
    let mut checkups = manager.doctor().await;
    for error in checkups.iter_mut().filter_map(|checkup| checkup.error.as_mut()) {
        *error = error.worded(for_this_call);
    }
    if console.json {
        console.print_json(&checkups);
    } else {
        console.text(checkups.iter().map(describe).collect::<Vec<_>>().join("\n\n"));
    }
    if checkups.iter().any(|checkup| checkup.works) { 0 } else { FAILED }
}

fn describe(checkup: &Checkup) -> String {
    let Checkup { runtime, engine, .. } = checkup;
    let engine = printable(engine, false);
    let mut text = match &checkup.error {
        Some(error) => {
            return format!(
                "{runtime}: does not work\n  why:    {error}\n  remedy: {}",
                error.hint()
            );
        }
        None if checkup.tried => format!("{runtime}: works ({engine})"),
        None => format!(
            "{runtime}: answers ({engine}); to try a sandbox on it, add --runtime {runtime} --image IMAGE"
        ),
    };
    for (title, names) in
        [("enforces:", &checkup.enforces), ("does not:", &checkup.does_not_enforce)]
    {
        if !names.is_empty() {
            text += &format!("\n  {title} {}", names.join(", "));
        }
    }
    if let Some(remedy) = checkup.limits_remedy {
        text += &format!("\n  for limits: {remedy}");
    }
    text
}
