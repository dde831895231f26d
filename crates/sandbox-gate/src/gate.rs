//! One gate, and its link to a guest.
//!
//! A gate does not keep its sandbox awake. That of a private sandbox is a part of its caller, and on Kubernetes the
//! gate runs in the worker. It carries 1,024 connections at once and takes up 4,000 new ones or lookups a second, and
//! more wait. A connection that has ended in one direction is freed after two to four quiet minutes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sandbox_domain::network::gate_config::{GateConfig, GateReport, ProxySettings};
use sandbox_domain::network::hostnames::excerpt;
use sandbox_domain::ports::Stream;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::gate::Setup;
use sandbox_protocol::{
    Channel, Incoming, Link, LinkError, Reply, Request, Share, VERSION, Variables,
};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tracing::{info, warn};

use crate::connection;
use crate::state::Shared;

const REPLY_TIMEOUT: Duration = Duration::from_secs(12);
/// The most lookups and connections that are taken up in a second.
const MAX_PER_SECOND: u32 = 4000;

/// The egress proxy of one sandbox. Dropping it cuts all its connections.
pub struct Gate {
    shared: Arc<Shared>,
    session: Option<Session>,
}

struct Session {
    link: Link,
    control: Channel,
    /// What the guest has in force, and any problem that it had with that.
    applied: Option<(SetupVersion, Option<String>)>,
    _accepting: JoinSet<()>,
}

/// All that a guest's setup depends on: the rules' version, the placeholders and the proxy settings.
type SetupVersion = ((String, u64), Variables, ProxySettings);

/// Why a gate no longer serves its guest.
#[derive(Debug, PartialEq)]
pub enum Ending {
    /// The guest has another gate, or has broken the protocol.
    Dismissed,
    /// The sandbox has stopped, or the stream to it broke.
    Lost,
}

fn unreachable_guest(error: LinkError) -> Error {
    let message = format!("the gate cannot reach the sandbox: {}", excerpt(&error.to_string()));
    warn!("{message}");
    Error::new(ErrorKind::EngineUnavailable, message, "try again")
}

impl Gate {
    /// Makes a gate that allows nothing yet. It keeps its log and its authority's key in `dir`. With none, it stores nothing.
    pub fn new(dir: Option<&Path>) -> Self {
        info!(?dir, "the gate starts");
        Self { shared: Arc::new(Shared::new(dir)), session: None }
    }

    /// Replaces the rules. Open connections that they forbid are closed. [`update_guest`](Self::update_guest) must follow.
    pub fn configure(&self, config: GateConfig) {
        self.shared.configure(config);
    }

    pub fn is_attached(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.link.failure().is_none())
    }

    /// Serves the guest at the other end of `stream`, if it is in this very boot.
    pub async fn attach(&mut self, stream: Stream, boot: Option<&str>) -> Result<()> {
        self.session = None;
        let (link, incoming) = Link::gate(stream.compat());
        let greet = async {
            let mut greeting = link.open(Share::Greetings).await;
            greeting.sender.message(&Request::Hello { version: VERSION, owner: false }).await?;
            match greeting.receiver.message().await? {
                Reply::Welcome(welcome) if Some(&*welcome.boot) == boot => {}
                _ => return Err(LinkError::Ended("the sandbox has been started again".into())),
            }
            let control = link.open(Share::Operations).await;
            control.sender.message(&Request::Gate).await.map(|()| control)
        };
        let control = timeout(REPLY_TIMEOUT, greet)
            .await
            .unwrap_or(Err(LinkError::Silent))
            .map_err(unreachable_guest)?;
        info!(boot, "the gate serves its guest");
        self.shared.link.send_replace(Some(link.clone()));
        let mut accepting = JoinSet::new();
        accepting.spawn(accept(self.shared.clone(), incoming));
        self.session = Some(Session { link, control, applied: None, _accepting: accepting });
        Ok(())
    }

    /// Sends the guest the present placeholders and root certificates. Once this returns, a new command has them.
    pub async fn update_guest(&mut self) -> Result<GateReport> {
        // A placeholder has its value's shape, so a command must have run by now.
        let commands = self.shared.config().commands.clone();
        let renewals = join_all(commands.unsettled().map(|name| self.shared.renew(name))).await;
        if !self.shared.config().policy.secrets.is_empty() {
            self.shared.change_vault(|vault, _, _| vault.note_handed_out());
        }
        let active = self.shared.config();
        let mut session =
            self.session.take().ok_or_else(|| unreachable_guest(LinkError::ChannelClosed))?;
        let placeholders = Variables(active.vault.placeholders());
        let version =
            (active.rules_version.clone(), placeholders.clone(), active.outbound.settings.clone());
        if session
            .applied
            .as_ref()
            .is_none_or(|(applied, problem)| *applied != version || problem.is_some())
        {
            let mut roots = Vec::new();
            if active.policy.needs_authority() {
                roots.push(self.shared.authority.certificate()?);
            }
            if !roots.is_empty() || active.outbound.settings.may_need_extra_roots() {
                roots.extend(active.outbound.roots().iter().cloned());
            }
            let setup = Setup { placeholders, roots: roots.iter().map(|root| pem(root)).collect() };
            let exchange = async {
                session.control.sender.message(&setup).await?;
                session.control.receiver.message().await
            };
            let problem = match timeout(REPLY_TIMEOUT, exchange)
                .await
                .unwrap_or(Err(LinkError::Silent))
                .map_err(unreachable_guest)?
            {
                Reply::Failed(failure) => Some(excerpt(&failure.message)),
                _ => None,
            };
            if let Some(problem) = &problem {
                warn!(problem, "the guest cannot apply all of the gate's setup");
            }
            session.applied = Some((version, problem));
        }
        let of_guest = session.applied.iter().filter_map(|(_, problem)| problem.clone());
        let of_commands =
            renewals.into_iter().filter_map(|renewal| Some(renewal.err()?.to_string()));
        let problems = of_guest.chain(of_commands).collect();
        self.session = Some(session);
        let mut without_value = active.vault.without_value();
        without_value.retain(|name| !commands.has(name));
        Ok(GateReport { without_value, problems, revision: active.rules_version.1 })
    }

    /// Waits until it no longer serves its guest, and for ever if it has none.
    pub async fn ended(&self) -> Ending {
        let Some(session) = &self.session else { return std::future::pending().await };
        session.control.sender.interrupted().await;
        let failure = session.link.failure();
        let ending = match failure {
            Some(LinkError::Ended(_) | LinkError::Silent) => Ending::Lost,
            _ => Ending::Dismissed,
        };
        let cause = failure.map(|failure| excerpt(&failure.to_string()));
        info!(?ending, cause, "the gate's link to its guest has ended");
        ending
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.link.close();
    }
}

fn pem(certificate: &[u8]) -> String {
    use base64::Engine;
    let lines: Vec<String> = certificate
        .chunks(48)
        .map(|line| base64::engine::general_purpose::STANDARD.encode(line))
        .collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

/// Serves each channel that the guest opens. The link bounds how many channels are held, and this how fast they are served.
async fn accept(shared: Arc<Shared>, mut incoming: Incoming) {
    let mut serving = JoinSet::new();
    loop {
        let second_ends = Instant::now() + Duration::from_secs(1);
        for _ in 0..MAX_PER_SECOND {
            let Some(channel) = incoming.recv().await else { return };
            while serving.try_join_next().is_some() {}
            serving.spawn(connection::serve(shared.clone(), channel));
        }
        sleep_until(second_ends).await;
    }
}
