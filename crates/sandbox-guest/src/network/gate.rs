//! Serving the gate's own channel, on which it sends a new set-up at each change.

use sandbox_protocol::gate::Setup;
use sandbox_protocol::{Channel, Failure, FailureKind, Link, Reply};

use super::resolver;
use super::system_bundle::SystemBundle;
use super::trust::Trust;
use crate::best_effort::best_effort;
use crate::guest::Guest;

/// Serves a gate until it goes, or another takes its place. That does not keep the sandbox awake.
pub async fn serve(guest: &Guest, link: Link, mut channel: Channel) {
    let network = &guest.network;
    network.replaced.notify_waiters();
    let mut replaced = std::pin::pin!(network.replaced.notified());
    network.link.replace(Some(link));
    loop {
        let setup = tokio::select! {
            setup = channel.receiver.message::<Setup>() => setup,
            () = &mut replaced => return,
        };
        let Ok(setup) = setup else { return network.listeners.forget_answers() };
        let reply = set_up(guest, setup).map_or_else(Reply::Failed, |()| Reply::Done);
        best_effort(channel.sender.message(&reply).await);
    }
}

fn set_up(guest: &Guest, setup: Setup) -> Result<(), Failure> {
    let network = &guest.network;
    network.listeners.forget_answers();
    network.placeholders.replace(setup.placeholders.0);
    let mut trust = (!setup.roots.is_empty()).then(|| Trust::new(&setup.roots, &guest.env));
    if network.is_build_step {
        trust = trust.map(Trust::by_variables_alone);
    }
    let written = trust.as_ref().map_or(Ok(()), Trust::write);
    if trust.is_none() {
        best_effort(SystemBundle::new(Vec::new()).update());
    }
    network.trust.replace(trust);
    resolver::ensure_started(network)
        .and_then(resolver::reserve_port)
        .map_err(|error| Failure::io("the name server's port, 53", error))?;
    written.map_err(|error| Failure::io("the certificates to trust", error))?;
    match resolver::other_name_server() {
        None => Ok(()),
        Some(server) if server == super::hosts::DOCKERS_NAME_SERVER => {
            super::hosts::use_own_name_server()
        }
        Some(server) => Err(Failure::new(
            FailureKind::Unsupported,
            format!("/etc/resolv.conf names the server {server}, and must name 127.0.0.1"),
        )),
    }
}
