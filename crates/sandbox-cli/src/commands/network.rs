//! `net`: a task's network rules, and its log of connections.

use std::collections::HashMap;
use std::time::Duration;

use clap::{ArgMatches, Args, Subcommand};
use sandbox::internal::printable;
use sandbox::{Allowlist, Connection, Network, Result, Rules, Settings};
use serde_json::json;

use crate::console::{Console, or_dash, time};

const POLL_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Subcommand)]
pub enum NetAction {
    /// List the task's rules, and its secrets by name
    Ls,
    /// Replace the rules and the secrets at once; with none, the sandbox is offline
    Set(NewRules),
    /// Keep the rules, and add these
    Add(NewRules),
    /// Say which rule decides for a host, and exit with 1 if it is refused; it connects to nothing
    Check {
        /// The usual port is 443
        #[arg(value_name = "HOST[:PORT]")]
        target: String,
    },
    /// Show the connections and the refusals
    Log {
        /// Keep printing; with --json, one object a line
        #[arg(short, long)]
        follow: bool,
        /// Print the fewest rules for all that was reached, ready for `net set`
        #[arg(long, conflicts_with = "follow")]
        rules: bool,
    },
}

#[derive(Args)]
pub struct NewRules {
    /// As --allow takes them; --secret, --deny and --allow-private give the others
    #[arg(value_name = "RULE")]
    words: Vec<String>,
    #[arg(skip)]
    of_flags: Rules,
}

impl NetAction {
    /// Takes the rules of the flags, since only the command line is a change. A file's or a variable's rules are for a new task.
    pub fn take_flags(&mut self, matches: &ArgMatches) {
        let (Self::Set(new) | Self::Add(new)) = self else { return };
        let given = |key| matches.get_many::<String>(key);
        let mut rules = Rules::new().allow(given("allow").into_iter().flatten());
        // A list that is given empty differs from one that is left out.
        if let Some(secrets) = given("secrets") {
            rules = rules.secrets(secrets);
        }
        if let Some(hosts) = given("deny") {
            rules = rules.deny(hosts);
        }
        if let Some(networks) = given("allow_private") {
            rules = rules.allow_private(networks);
        }
        new.of_flags = rules;
    }
}

pub async fn run(action: NetAction, settings: &Settings, console: &Console) -> Result<u8> {
    let network = settings.manager()?.network();
    match action {
        NetAction::Ls if console.json => console.print_json(&network.list().await?),
        NetAction::Ls => list(network.list().await?, console),
        NetAction::Set(new) => {
            let notices = network.set(new.of_flags.allow(new.words)).await?;
            console.result(json!(network.list().await?), &notices, None);
        }
        NetAction::Add(new) => {
            let notices = network.add(new.of_flags.allow(new.words)).await?;
            console.result(json!(network.list().await?), &notices, None);
        }
        NetAction::Check { target } => {
            let decision = network.check(&target).await?;
            let (host, port) = (&decision.host, decision.port);
            match (&decision.rule, &decision.reason) {
                _ if console.json => console.print_json(&decision),
                (Some(rule), _) => console.text(format_args!("{host}:{port} is allowed by {rule}")),
                (_, reason) => console.text(format_args!(
                    "{host}:{port} is refused: {}",
                    reason.as_deref().unwrap_or_default()
                )),
            }
            return Ok((!decision.allowed).into());
        }
        NetAction::Log { rules: true, .. } if console.json => {
            console.print_json(&network.reached().await?)
        }
        NetAction::Log { rules: true, .. } => {
            network.reached().await?.iter().for_each(|rule| console.text(rule))
        }
        NetAction::Log { follow: true, .. } => return follow(&network, console).await,
        NetAction::Log { .. } => {
            let header = ["TIME", "HOST", "PORT", "RESULT", "SENT", "RECEIVED", "RULE OR REASON"];
            console.list(&network.log().await?, header, row);
        }
    }
    Ok(0)
}

fn list(
    Allowlist { network, allow, deny, allow_private, secrets, .. }: Allowlist,
    console: &Console,
) {
    if network != "off" {
        console.remark(format_args!("the sandbox has network = {network}, and reaches every host"));
    } else if allow.is_empty() && secrets.is_empty() {
        console.remark("no rule allows anything, so the sandbox is offline");
    }
    for (kind, entries) in
        [("allow", allow), ("deny", deny), ("allow_private", allow_private), ("secret", secrets)]
    {
        entries.iter().for_each(|entry| console.text(format_args!("{kind:<13} {entry}")));
    }
}

fn row(entry: &Connection) -> [String; 7] {
    let result = match (entry.allowed, &entry.reason) {
        (false, _) => "refused",
        (true, Some(_)) => "failed",
        (true, None) => "allowed",
    };
    let bytes = |count: u64| if entry.open { "-".into() } else { count.to_string() };
    let mut why = entry.reason.clone().or(entry.rule.clone()).unwrap_or_default();
    if entry.unlogged > 0 {
        why += &format!(" (after {} that were not logged)", entry.unlogged);
    }
    [
        time(entry.time),
        entry.host.clone(),
        or_dash(entry.port),
        result.into(),
        bytes(entry.bytes_sent),
        bytes(entry.bytes_received),
        why,
    ]
}

/// Prints the log as it grows. A connection that is seen while it is open is printed again at its end.
async fn follow(network: &Network, console: &Console) -> Result<u8> {
    let mut printed = HashMap::new();
    while !crate::stdio::has_no_reader() {
        let log = network.log().await?;
        for entry in log.iter().filter(|entry| printed.get(&entry.id) != Some(&entry.open)) {
            if console.json {
                console.print_json(entry);
            } else {
                console.text(printable(&row(entry).join("  "), false));
            }
        }
        printed = log.into_iter().map(|entry| (entry.id, entry.open)).collect();
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(0)
}
