//! The notice that tells a caller of a refused connection, and how to allow it.
//!
//! When an allowed name is tried on a port other than its own, 22, 80 or 443, the connection is refused with no notice,
//! since the guest does not listen there.

use super::hostnames::{HostName, excerpt};
use super::refusals::Refusal;
use super::rules::{HTTPS, Rule};
use crate::diagnostics::shell_word;
use crate::settings::Runtime;
use crate::state::record::CreationMetadata;
use crate::{Notice, NoticeKind};

/// The notice for a connection that was not made.
/// `refusal`, `host` and `port` came through the guest, so no part of them goes into a command or a hint unparsed.
pub fn notice(
    refusal: &Refusal,
    host: &str,
    port: Option<u16>,
    metadata: &CreationMetadata,
) -> Notice {
    let name = host.parse::<HostName>().ok();
    // The command quotes the task's and the profile's names, which may hold braces, so it is no part of the hint.
    let mut command = String::new();
    let hint = match (refusal, &name) {
        (Refusal::NoRule | Refusal::Offline, Some(name)) => {
            let rule = Rule::for_one(name, port.unwrap_or(HTTPS)).to_string();
            let other = if port.is_none() { " (with :PORT, unless that is 80 or 443)" } else { "" };
            let open = if metadata.runtime == Runtime::Native { "host" } else { "on" };
            if !metadata.private {
                command = format!("; to allow it, {}{other}", net_add(metadata, &rule));
            }
            match refusal {
                _ if metadata.private => format!("to allow it, add {{set allow={rule}}}{other}"),
                Refusal::Offline => format!(
                    "a new task takes {{set allow={rule}}}, or {{set network={open}}} for every host"
                ),
                _ => String::new(),
            }
        }
        (Refusal::NotPublic(address), _) => {
            format!("if that is meant, put {address} in `allow_private`")
        }
        (Refusal::NoValue(_), _) => "any call that has the variable set supplies it".into(),
        (Refusal::Request { .. }, _) => "only a rule in {set allow_requests} lets it pass".into(),
        (Refusal::RecordType(_), _) => "name the server and its port, and allow that".into(),
        (Refusal::OtherName(other), _) if other.is_empty() => {
            "any other port carries any protocol, also one that a rule leads to this port".into()
        }
        _ => String::new(),
    };
    let host = name.map_or_else(|| format!("{:?}", excerpt(host)), |name| name.to_string());
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    if let Refusal::Placeholder { .. } = refusal {
        let message = format!("{host}{port} got a placeholder and not the value, since {refusal}");
        return Notice::new(NoticeKind::GateDegraded, message)
            .with_hint("a value is put only into the headers of a request by HTTPS");
    }
    let verb =
        if matches!(refusal, Refusal::Failed(_)) { "could not be reached" } else { "was refused" };
    Notice::new(NoticeKind::NetworkDenied, format!("{host}{port} {verb}: {refusal}{command}"))
        .with_hint(hint)
}

/// Says which command allows `rule`, for the person at the host.
fn net_add(metadata: &CreationMetadata, rule: &str) -> String {
    let flag = if rule.starts_with('-') { "--allow=" } else { "" };
    let mut command = format!("run `sandbox net add {flag}{rule}");
    for (flag, name) in [("task", &metadata.task), ("profile", &metadata.profile)] {
        if *name != Default::default() {
            command += &format!(" --{flag} {}", shell_word(name.as_str()));
        }
    }
    command + "` on the host"
}
