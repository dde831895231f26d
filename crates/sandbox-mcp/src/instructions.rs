//! What a model is told of the sandbox before its first call.

use sandbox::internal::{TaskSummary, printable};

/// How many rules or secrets are named. The others are only counted.
const MAX_NAMED: usize = 30;

pub fn instructions(summary: &TaskSummary) -> String {
    let image = match &summary.image {
        Some(image) => format!("Its image is {image}."),
        None => "It has no image: it sees the host's installed programs, read-only.".into(),
    };
    let dir = summary.dir.as_deref().unwrap_or("the image's own working directory");
    let files = if summary.is_mounted {
        " /workspace is your user's own directory, so what you change there is changed for them."
    } else if summary.is_a_copy {
        " /workspace is a copy of your user's directory: diff shows what you have changed, and only they can take that over."
    } else {
        ""
    };
    let timeout = match summary.timeout {
        Some(timeout) => format!(
            "A command times out after {} seconds unless you give a timeout.",
            timeout.as_secs_f64()
        ),
        None => "A command has no time-out unless you give one.".into(),
    };
    let text = format!(
        "These tools act in one isolated Linux sandbox that lasts between calls. {image} \
        The shell starts in {dir}, and so does a file tool's relative path, wherever the shell has gone.{files} {} {timeout}",
        network(summary)
    );
    printable(&text, false)
        + " The shell's directory, variables and functions carry over, and so do processes started with &. \
        But each command has a new shell, so `$!`, `%1` and `wait` last one command: to follow a process, set background. \
        The image, mounts, network and limits are fixed by your user. \
        A line that starts with [notice] says that something was lost or refused: read it before you go on."
}

fn network(summary: &TaskSummary) -> String {
    let Some(allowed) = &summary.allowed else { return "The network is on.".into() };
    let mut text = match &allowed[..] {
        [] if summary.secrets.is_empty() => "The network is off.".into(),
        [] => "The network reaches only the hosts of these secrets.".into(),
        rules if rules.iter().any(|rule| rule == "public") => {
            format!("The network reaches public web hosts, under the rules {}.", first_few(rules))
        }
        rules => format!("The network reaches only {}.", first_few(rules)),
    };
    if !summary.secrets.is_empty() {
        text += &format!(
            " These variables hold a placeholder that works as the real token in the headers of HTTPS requests to the hosts after the @: {}.",
            first_few(&summary.secrets)
        );
    }
    text
}

fn first_few(all: &[String]) -> String {
    match all.split_at_checked(MAX_NAMED) {
        Some((named, others @ [_, ..])) => {
            format!("{} and {} more", named.join(", "), others.len())
        }
        _ => all.join(", "),
    }
}
