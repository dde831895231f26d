//! The host's end of `put`, `get` and a forwarded port.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io::{self, BufRead};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use async_trait::async_trait;
use sandbox_core::on_the_host;
use sandbox_domain::mounts::host_paths::SafePath;
use sandbox_domain::ports::{Listener, Packer, PathLedger, Stream, Transfer, Transfers};
use sandbox_domain::repository::guard::Guard;
use sandbox_domain::{Notice, NoticeKind, Result};
use sandbox_fs::tree::{self, Paths, Totals, Unpacking};
use sandbox_protocol::{Failure, FailureKind};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::compat::TokioAsyncReadCompatExt;

use super::state_dir::LocalHost;

impl Transfers for LocalHost {
    fn open_tree(&self, source: &SafePath, named: &Path) -> Result<Packer> {
        let opened = sandbox_fs::open_without_links(source.as_path())
            .map_err(|error| on_the_host(Failure::io(named.display(), error)))?;
        let named = named.to_owned();
        Ok(Box::new(move |mut out| outcome(tree::pack_opened(opened, &named, &mut out), false)))
    }

    fn unpack_tree(
        &self,
        mut input: &mut dyn BufRead,
        destination: &Path,
        name: &OsStr,
        safe_links: bool,
        guard: Guard<'_>,
    ) -> Result<Transfer> {
        // Such a link is as much the sandbox's as one that it made in a mount.
        let on_outward_link = |top: &Path| {
            if !safe_links {
                self.note_writable(top)
                    .map_err(|error| Failure::new(FailureKind::Other, error.message()))?;
            }
            Ok(!safe_links)
        };
        let guarded = RefCell::new((guard, Paths::default(), true));
        let admits = |path: &Path, is_dir| {
            let (guard, refused, is_top) = &mut *guarded.borrow_mut();
            let is_admitted = guard.admits(path, is_dir, std::mem::take(is_top));
            let is_admitted =
                is_admitted.map_err(|it| Failure::new(FailureKind::Other, it.message()))?;
            if !is_admitted {
                refused.add(path.display());
            }
            Ok(is_admitted)
        };
        let options = Unpacking {
            admits: Some(&admits),
            expected: Some(name),
            resolved: true,
            on_outward_link: Some(&on_outward_link),
        };
        let mut transfer = outcome(tree::unpack(&mut input, destination, &options), safe_links)?;
        let (_, refused, _) = guarded.into_inner();
        if let (Transfer::Done { notices, .. }, 1..) = (&mut transfer, refused.count) {
            let message =
                format!("these were left out, since your git would run what they say: {refused}");
            notices.push(
                Notice::skipped(message)
                    .with_hint("a file is written there if you name that very file"),
            );
        }
        Ok(transfer)
    }

    fn listen(&self, port: u16, backlog: u32) -> io::Result<Box<dyn Listener>> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        Ok(Box::new(Loopback(socket.listen(backlog)?)))
    }
}

/// Words what a packing or an unpacking left out, or why it failed.
fn outcome(result: Result<Totals, Failure>, safe_links: bool) -> Result<Transfer> {
    let Totals { bytes, skipped, changed, outward_links } = match result {
        Ok(totals) => totals,
        Err(failure) => {
            let is_cut_short = failure.kind == FailureKind::CutShort;
            let error = on_the_host(failure).within("on the host");
            return if is_cut_short { Ok(Transfer::CutShort(error)) } else { Err(error) };
        }
    };
    let (kind, fate) = if safe_links {
        (NoticeKind::Skipped, "were left out")
    } else {
        (NoticeKind::Exposed, "were copied, so a write to one would land there")
    };
    let mut notices = Vec::new();
    if skipped > 0 {
        let message = format!("{skipped} sockets, pipes or devices were not copied");
        notices.push(Notice::new(NoticeKind::Skipped, message));
    }
    if changed.count > 0 {
        let message = format!("these vanished or shrank while they were copied: {changed}");
        notices.push(Notice::new(NoticeKind::Skipped, message));
    }
    if outward_links.count > 0 {
        let message = format!("these links lead out of the copy, and {fate}: {outward_links}");
        notices.push(Notice::new(kind, message));
    }
    Ok(Transfer::Done { bytes, notices })
}

/// A forwarded port's listener.
struct Loopback(TcpListener);

#[async_trait]
impl Listener for Loopback {
    fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    async fn accept(&self) -> io::Result<Stream> {
        let (socket, _) = self.0.accept().await?;
        // Without it, the connection is only slower.
        let _ = socket.set_nodelay(true);
        Ok(Box::pin(socket.compat()))
    }
}
