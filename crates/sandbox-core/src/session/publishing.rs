//! Serving a service's `ports` on the host's loopback: from this process, or for a task from one that lasts as long as the sandbox.

use std::sync::PoisonError;
use std::time::Duration;

use futures_util::future::try_join_all;
use sandbox_domain::compose::Service;
use sandbox_domain::{Notice, NoticeKind, Result};
use tokio::time::sleep;

use super::forward::Forward;
use super::sandbox::Sandbox;
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::guest::connect::{ConnectOutcome, connect};
use crate::ports::SandboxAddress;
use crate::runtime::select;

const PAUSE: Duration = Duration::from_millis(5);
const MAX_TRIES: u32 = 1000;

/// The lock that the process which serves a sandbox's ports holds.
fn lock_name(address: &SandboxAddress) -> String {
    format!(
        "ports-{}-{}",
        address.record.metadata.name,
        address.record.boot.as_deref().unwrap_or_default()
    )
}

/// Listens on each port. No forward holds a handle that owns the sandbox, which would then never be dropped.
async fn listen(
    context: &Context,
    attachment: Attachment,
    ports: &[(u16, u16)],
) -> Result<Vec<Forward>> {
    let mut context = context.clone();
    context.call.is_helper = true;
    let borrowed = Sandbox::borrowing(context, attachment, true);
    try_join_all(ports.iter().map(|(local, port)| borrowed.forward(*local, *port))).await
}

impl Sandbox {
    /// Publishes the ports of `member`, which is this sandbox or a sidecar of it, unless that is done.
    pub(super) async fn publish(&self, member: &Self, service: &Service) -> Result<()> {
        let (context, attachment) = (self.context(), member.current().await);
        let (address, published) = (attachment.address(), || {
            self.0.published.lock().unwrap_or_else(PoisonError::into_inner)
        });
        let name = lock_name(&address);
        if published().iter().any(|(done, _)| *done == name) {
            return Ok(());
        }
        let Some(lock) = context.host.try_lock(&name)? else { return Ok(()) };
        let forwards = listen(context, (*attachment).clone(), &service.ports).await;
        let forwards = forwards
            .map_err(|error| error.within(format_args!("the service {}: ports", service.name)))?;
        let ports: Vec<_> = forwards
            .iter()
            .zip(&service.ports)
            .map(|(it, (_, port))| (it.address().port(), *port))
            .collect();
        let notice = |(local, port): &(u16, u16)| {
            Notice::new(
                NoticeKind::Published,
                format!("port {port} of the service {} is at 127.0.0.1:{local}", service.name),
            )
        };
        self.notice_queue().add(ports.iter().map(notice));
        let Some(publish) = context.call.publish.as_ref().filter(|_| !self.is_private()) else {
            published().push((name, Box::new((forwards, lock))));
            return Ok(());
        };
        // They were opened to choose the ports, and to fail here if one is taken.
        for forward in forwards {
            forward.close().await;
        }
        drop(lock);
        publish(address, ports);
        for _ in 0..MAX_TRIES {
            if context.host.try_lock(&name)?.is_none() {
                break;
            }
            sleep(PAUSE).await;
        }
        published().push((name, Box::new(())));
        Ok(())
    }
}

pub async fn serve(
    context: &Context,
    address: &SandboxAddress,
    ports: &[(u16, u16)],
) -> Result<()> {
    let engine = select::recorded_engine(context, &address.record).await?;
    let ConnectOutcome::Connected(attachment) =
        connect(&engine, &address.id, &address.record.metadata, false).await?
    else {
        return Ok(());
    };
    let link = attachment.link.clone();
    let _forwards = listen(context, *attachment, ports).await?;
    // Only now, since the caller takes it for the sign that the ports are open. That may hold it for a moment, to look.
    for _ in 0..MAX_TRIES {
        if let Some(_lock) = context.host.try_lock(&lock_name(address))? {
            link.ended().await;
            break;
        }
        sleep(PAUSE).await;
    }
    Ok(())
}
