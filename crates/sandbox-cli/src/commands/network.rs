//! `net`: a task's network rules, and its log of connections.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use clap::{ArgMatches, Args, Subcommand};
use sandbox::internal::printable;
use sandbox::{Allowlist, Connection, Decision, Network, Notice, Result, Rules, Settings};
use serde_json::json;

use crate::console::{Console, first_few, or_dash, time};

const POLL_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Subcommand)]
pub enum NetAction {
    /// List the task's rules, and its secrets by name
    Ls,
    /// Replace the rules and the secrets at once; with none, the sandbox is offline
    Set(NewRules),
    /// Keep the rules, and add these
    Add(NewRules),
    /// Take away hosts, secrets or rules
    Rm {
        /// A host, a secret's name, or a rule as `net ls` lists it
        #[arg(value_name = "RULE", required = true)]
        rules: Vec<String>,
    },
    /// Ask about each host that was refused: allow it, always allow it, or skip it. With --json, only list them
    Approve {
        /// Keep asking as more are refused
        #[arg(short, long, conflicts_with = "json")]
        follow: bool,
    },
    /// Say which rule decides for a host or a request, and exit with 1 if it is refused; it connects to nothing
    Check {
        /// The usual port is 443
        #[arg(value_name = "[METHOD] HOST[:PORT][/PATH]", required = true, num_args = 1..=2)]
        target: Vec<String>,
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
    /// As --allow takes them; --secret, --deny, --allow-request and the like give the others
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
        if let Some(requests) = given("allow_requests") {
            rules = rules.allow_requests(requests.filter(|rule| !rule.is_empty()));
        }
        if let Some(commands) = given("secret_commands") {
            rules = rules.secret_commands(commands.filter(|command| !command.is_empty()));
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
            report_change(&network, &notices, console).await?;
        }
        NetAction::Add(new) => {
            let notices = network.add(new.of_flags.allow(new.words)).await?;
            report_change(&network, &notices, console).await?;
        }
        NetAction::Rm { rules } => {
            let notices = network.remove(rules).await?;
            report_change(&network, &notices, console).await?;
        }
        NetAction::Approve { .. } if console.json => console.print_json(&network.refused().await?),
        NetAction::Approve { follow } => approve(&network, follow, console).await?,
        NetAction::Check { target } => {
            let decision = network.check(&target.join(" ")).await?;
            if console.json {
                console.print_json(&decision);
            } else {
                console.text(printable(&describe(&decision), false));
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

/// Prints the rules that are in force after a change.
async fn report_change(network: &Network, notices: &[Notice], console: &Console) -> Result<()> {
    let rules = network.list().await?;
    console.result(json!(rules), notices, None);
    console.confirm(format_args!("the hosts that it may reach now: {}", hosts(&rules)));
    Ok(())
}

/// The hosts that `rules` allow, in one line.
pub fn hosts(Allowlist { network, allow, secrets, .. }: &Allowlist) -> String {
    if network != "off" {
        return format!("all (network = {network})");
    }
    let mut hosts = Vec::from_iter(allow.iter().map(String::as_str));
    for (_, of_secret) in secrets.iter().filter_map(|secret| secret.split_once('@')) {
        for host in of_secret.split(',') {
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }
    }
    if hosts.is_empty() { "none, so it is offline".into() } else { first_few(&hosts) }
}

fn describe(decision: &Decision) -> String {
    let Decision { host, port, method, path, requests, .. } = decision;
    let method = method.as_ref().map(|method| format!("{method} ")).unwrap_or_default();
    let target = format!("{method}{host}:{port}{}", path.as_deref().unwrap_or_default());
    match &decision.rule {
        Some(rule) if path.is_none() && !requests.is_empty() => {
            format!("{target} is allowed by {rule}, but only for {}", requests.join(", "))
        }
        Some(rule) => format!("{target} is allowed by {rule}"),
        None => format!("{target} is refused: {}", decision.reason.as_deref().unwrap_or_default()),
    }
}

/// Asks about each refused host, until stdin ends or, without `follow`, none is left.
async fn approve(network: &Network, follow: bool, console: &Console) -> Result<()> {
    let mut asked = HashSet::new();
    loop {
        let Some(rule) = network.refused().await?.into_iter().find(|it| !asked.contains(it)) else {
            if follow {
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            }
            if asked.is_empty() {
                console.remark("no refused host waits for an answer");
            }
            return Ok(());
        };
        let question =
            format!("{rule} was refused. Allow it? [y]es, [a]lways for every agent, [s]kip:");
        let notices = match console.ask(&question).await.as_deref() {
            None => return Ok(()),
            Some("y" | "yes" | "allow") => network.add(Rules::new().allow([&rule])).await?,
            Some("a" | "always" | "always allow") => network.always_allow(&rule).await?,
            Some("" | "s" | "skip" | "n" | "no") => {
                asked.insert(rule);
                continue;
            }
            Some(_) => continue,
        };
        console.notices(&notices);
        console.confirm(format_args!("allowed {rule}"));
        asked.insert(rule);
    }
}

fn list(
    Allowlist {
        network, allow, deny, allow_private, secrets, allow_requests, secret_commands, ..
    }: Allowlist,
    console: &Console,
) {
    if network != "off" {
        console.remark(format_args!("the sandbox has network = {network}, and reaches every host"));
    } else if allow.is_empty() && secrets.is_empty() {
        console.remark("no rule allows anything, so the sandbox is offline");
    }
    for (kind, entries) in [
        ("allow", allow),
        ("deny", deny),
        ("allow_private", allow_private),
        ("secret", secrets),
        ("command", secret_commands),
        ("request", allow_requests),
    ] {
        entries
            .iter()
            .for_each(|entry| console.text(format_args!("{kind:<13} {}", printable(entry, false))));
    }
}

fn row(entry: &Connection) -> [String; 7] {
    let result = match (entry.allowed, &entry.reason) {
        (false, _) => "refused",
        (true, Some(_)) => "failed",
        (true, None) => "allowed",
    };
    let bytes = |count: u64| {
        if entry.open || entry.method.is_some() { "-".into() } else { count.to_string() }
    };
    let mut why = entry.reason.clone().or(entry.rule.clone()).unwrap_or_default();
    if entry.unlogged > 0 {
        why += &format!(" (after {} that were not logged)", entry.unlogged);
    }
    [
        time(entry.time),
        match entry.method.as_ref().zip(entry.path.as_ref()) {
            Some((method, path)) => format!("{method} {}{path}", entry.host),
            None => entry.host.clone(),
        },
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
