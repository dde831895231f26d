//! One request to the guest, and the errors that can come of it.

use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::lifecycle::losses;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::state::identity::readable;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::{
    Channel, Exec, Failure, FailureKind, FileAction, LinkError, Mode, Packet, Receiver, Reply,
    Request, Sender,
};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, Span};

use super::login::{login_of_image, shared_login};
use super::reconnect::Precondition;
use super::sandbox::Sandbox;
use crate::guest::attachment::Attachment;
use crate::guest::errors::{guest_error, lost, pid_limit, unexpected_reply};
use crate::logging::call_span;
use crate::snapshot::store;
use crate::stack::boxed;

/// How long a guest that lives may leave an operation without any progress.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Awaits the next reply of `$exchange`, and takes `$value` from it. A reply that does not match `$reply` is an error.
macro_rules! expect_reply {
    ($exchange:ident, $reply:pat => $value:expr) => {
        match $exchange.reply(Some($crate::session::exchange::STALL_TIMEOUT)).await? {
            $reply => Ok($value),
            _ => Err($exchange.unexpected().await),
        }
    };
}
pub(super) use expect_reply;

/// A request that has been sent, and the channel that its replies come on.
pub(crate) struct Exchange {
    pub sandbox: Sandbox,
    pub attachment: Arc<Attachment>,
    pub sender: Sender,
    pub receiver: Receiver,
    /// Whether the request may have changed anything, should it break off.
    may_change: bool,
    /// The span of the call that this is a part of.
    pub span: Span,
    /// The remedy if what the request names is not there.
    if_missing: &'static str,
}

impl Sandbox {
    /// Sends `request` and `body`. They are sent again only after the guest has said that it is frozen, and did nothing.
    pub(crate) async fn exchange(&self, request: Request, body: &[u8]) -> Result<Exchange> {
        let context = self.context();
        if !context.call.private && matches!(request, Request::Exec(_) | Request::File { .. }) {
            context.host.note_use(&context.identity.name());
        }
        let span = match request {
            Request::Exec(_) => call_span!(context, "exec"),
            Request::File { .. } => call_span!(context, "file"),
            Request::Connect { .. } | Request::Listeners => call_span!(context, "port"),
            _ => call_span!(context, "job"),
        };
        self.send_when_admitted(request, body).instrument(span).await
    }

    async fn send_when_admitted(&self, request: Request, body: &[u8]) -> Result<Exchange> {
        let needs = precondition(&request);
        loop {
            let attachment = self.attachment(needs, request.min_version()).await?;
            attachment.log_identity();
            if needs != Precondition::Mounts
                || attachment.guest_version < Request::AwaitThaw.min_version()
            {
                let request = self.complete(&attachment, request).await?;
                return self.send(attachment, &request, body).await;
            }
            if !attachment.was_frozen {
                let request = Box::new(self.complete(&attachment, request.clone()).await?);
                let request = Request::UnlessFrozen { request };
                let mut exchange = self.send(attachment.clone(), &request, body).await?;
                match exchange.reply(Some(STALL_TIMEOUT)).await? {
                    Reply::Admitted => return Ok(exchange),
                    Reply::Frozen => {}
                    _ => return Err(exchange.unexpected().await),
                }
            }
            tracing::debug!("waiting for a snapshot or a rollback to end");
            tokio::select! {
                () = attachment.await_thaw() => {}
                error = store::wait_timeout(self.context()) => return Err(error),
            }
        }
    }

    /// Adds to `request` what depends on the sandbox that it goes to.
    async fn complete(&self, attachment: &Attachment, mut request: Request) -> Result<Request> {
        if let Request::Exec(Exec { cwd, .. })
        | Request::File { cwd, .. }
        | Request::Watch { cwd, .. } = &mut request
            && cwd.is_empty()
        {
            cwd.push_str(attachment.record.metadata.start_dir());
        }
        if let Request::Exec(exec) = &mut request {
            if let Some(service) = attachment.record.metadata.choices.given.service() {
                exec.env.0.splice(..0, service.environment.clone());
            }
            self.sync_gate(attachment, exec).await?;
            let repositories = &attachment.record.metadata.repositories;
            exec.git_dirs =
                repositories.iter().map(|repository| repository.git_dir.clone()).collect();
            if matches!(exec.mode, Mode::Terminal { .. }) {
                exec.prompt = readable(attachment.record.metadata.task.as_str());
            }
            let programs = &attachment.record.metadata.programs;
            exec.programs =
                programs.clone().into_iter().chain(std::mem::take(&mut exec.programs)).collect();
            if exec.fresh {
                let metadata = &attachment.record.metadata;
                exec.login = boxed(|| login_of_image(self.context(), metadata)).await?;
            } else if self.is_private() {
                exec.login = boxed(|| shared_login(self.context(), attachment, exec)).await;
            }
        }
        Ok(request)
    }

    async fn send(
        &self,
        attachment: Arc<Attachment>,
        request: &Request,
        body: &[u8],
    ) -> Result<Exchange> {
        let crowded = |_| {
            let message = "the sandbox has had as many operations of this kind as it can take, for two minutes";
            let hint = "nothing was sent; try again when some have ended";
            Error::new(ErrorKind::LimitExceeded, message, hint)
        };
        let Channel { sender, receiver } =
            timeout(STALL_TIMEOUT, attachment.link.open(request.share())).await.map_err(crowded)?;
        let exchange = Exchange {
            sandbox: self.clone(),
            attachment,
            sender,
            receiver,
            may_change: may_change(request),
            if_missing: if_missing(request),
            span: Span::current(),
        };
        tracing::debug!("sending the request");
        let send = async {
            exchange.sender.message(request).await?;
            exchange.sender.data(body).await
        };
        match timeout(STALL_TIMEOUT, send).await.unwrap_or(Err(LinkError::Silent)) {
            // The guest may have refused already, and its reason is waiting.
            Ok(()) | Err(LinkError::ChannelClosed) => Ok(exchange),
            Err(error @ LinkError::TooLarge) => Err(Error::new(
                ErrorKind::LimitExceeded,
                error.to_string(),
                "pass fewer or shorter variables",
            )),
            Err(error) => Err(exchange.broken(error).await),
        }
    }
}

impl Exchange {
    /// Waits for the next packet. `limit` is `None` where only the command decides how long it takes.
    pub async fn next(&mut self, limit: Option<Duration>) -> Result<Packet> {
        let next = match limit {
            Some(limit) => {
                timeout(limit, self.receiver.next()).await.unwrap_or(Err(LinkError::Silent))
            }
            None => self.receiver.next().await,
        };
        match next {
            Ok(packet) => Ok(packet),
            Err(error) => Err(self.broken(error).await),
        }
    }

    /// Reads `packet` as a reply, of which a failure is an error.
    pub async fn decode(&self, packet: &Packet) -> Result<Reply> {
        match packet.message() {
            Ok(Reply::Failed(failure)) => Err(self.refusal(failure)),
            Ok(reply) => Ok(reply),
            Err(error) => Err(self.broken(error).await),
        }
    }

    fn refusal(&self, failure: Failure) -> Error {
        match failure.kind {
            FailureKind::NotFound => guest_error(failure).with_hint(self.if_missing),
            FailureKind::PidLimit => pid_limit(&self.attachment.record.metadata),
            _ => guest_error(failure),
        }
    }

    pub async fn reply(&mut self, limit: Option<Duration>) -> Result<Reply> {
        let packet = self.next(limit).await?;
        self.decode(&packet).await
    }

    pub async fn unexpected(&self) -> Error {
        self.broken(unexpected_reply()).await
    }

    /// The error for a link that failed during this request, with the cause if the engine knows it.
    pub async fn broken(&self, error: LinkError) -> Error {
        let cause = match error {
            LinkError::Violation(_) | LinkError::TooLarge => {
                self.attachment.link.close();
                None
            }
            _ if self.attachment.seen.had_expired(self.sandbox.context().host.now()) => {
                Some(format!("it {}", losses::expired(&self.attachment.record.metadata)))
            }
            _ => timeout(Duration::from_secs(5), Box::pin(self.cause()))
                .await
                .unwrap_or(Some("the engine does not answer".into())),
        };
        let cause = cause.unwrap_or_else(|| error.to_string());
        tracing::debug!(parent: &self.span, cause, "the sandbox was lost");
        if !self.may_change {
            return lost(cause);
        }
        let message = format!("the sandbox was lost while the command ran: {cause}");
        let hint = "it may have run in part or in whole, and was not sent again; check its effects before you repeat it";
        Error::new(ErrorKind::OutcomeUnknown, message, hint)
    }

    /// Asks the engine why the sandbox was lost. Its state trails the end of a stream, so it is given a moment.
    async fn cause(&self) -> Option<String> {
        let ask = async {
            let engine = self.attachment.reach_engine(self.sandbox.context()).await?;
            for wait in [50, 250, 500] {
                sleep(Duration::from_millis(wait)).await;
                return Ok(Some(match engine.inspect(&self.attachment.id).await? {
                    Some(instance) if instance.state == State::Running => continue,
                    Some(instance) if instance.state != State::Removing => {
                        let cause = instance.cause.unwrap_or_default();
                        format!("it is {}. {cause}", instance.state).trim().into()
                    }
                    _ => "it was removed".into(),
                }));
            }
            Ok(None)
        };
        ask.await.unwrap_or_else(|error: Error| Some(error.message().into()))
    }
}

fn may_change(request: &Request) -> bool {
    use FileAction::{Mkdir, Remove, Rename, Replace, Unpack, Write};
    match request {
        Request::UnlessFrozen { request } => may_change(request),
        Request::File { action, .. } => {
            matches!(
                action,
                Write | Replace { .. } | Unpack | Remove { .. } | Mkdir | Rename { .. }
            )
        }
        Request::Exec(_) | Request::JobInput { .. } | Request::JobAttach { .. } => true,
        Request::JobWait { .. } | Request::JobKill { .. } | Request::Detached { .. } => true,
        _ => false,
    }
}

fn precondition(request: &Request) -> Precondition {
    match request {
        Request::Exec(_) | Request::File { .. } => Precondition::Mounts,
        Request::Connect { .. } => Precondition::GuestUnlessRemoved,
        _ => Precondition::Guest,
    }
}

fn if_missing(request: &Request) -> &'static str {
    match request {
        Request::UnlessFrozen { request } => if_missing(request),
        Request::Exec(_) => {
            "name a directory and a user that the sandbox has; a uid needs no account"
        }
        Request::Detached { .. } => "it may have ended",
        Request::WatchEvents { .. } | Request::Unwatch { .. } => "start another watch",
        Request::File { .. } | Request::Watch { .. } => {
            "check the name; a relative path starts at the `cwd` setting"
        }
        Request::Connect { .. } => "start a server on that port in the sandbox",
        _ => "{jobs} lists the jobs",
    }
}
