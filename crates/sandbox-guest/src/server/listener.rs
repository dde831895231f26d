//! `guest boot`: accepts streams from hosts until the sandbox is to stop, and then ends every process.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use sandbox_protocol::Link;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use super::dispatch::serve_channel;
use super::socket;
use crate::guest::Guest;

#[derive(Clone, Copy, PartialEq)]
pub enum SocketSource {
    /// A socket inside the sandbox, which `guest connect` joins.
    Own,
    /// A socket that the host made, out of the sandbox's sight, and passed as stdin.
    OnStdin,
}

pub fn run(kind: SocketSource) -> io::Result<()> {
    // Commands of the guest's own uid must not read its memory, where others' secrets pass.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        let mut terminate = signal(SignalKind::terminate())?;
        let guest = Guest::start()?;
        let listener = match kind {
            SocketSource::Own => guest.own_files.listen()?,
            SocketSource::OnStdin => inherited_listener()?,
        };
        if guest.logins.is_pristine
            && let Ok(user) = guest.users.resolve(None)
        {
            // Whatever comes first needs a shell, if only for the profile. It starts while the host greets the guest.
            guest.shells.add_spare(&user, &Rc::default());
        }
        let reaper = guest.clone();
        spawn_local(async move {
            let reaped = || {
                reaper.lifetime.touch();
                reaper.own_files.after_exit(&reaper.sessions);
            };
            reaper.processes.reap(reaped).await
        });
        tokio::select! {
            () = accept(&guest, listener, kind) => {}
            () = guest.lifetime.expired(|| guest.has_processes()) => {}
            () = guest.pause.until_stop(|| guest.shells.spare_pids()) => {}
            _ = terminate.recv() => {}
        }
        // Streams go first: a command ended by a stop has no result that a host should believe.
        guest.lifetime.stop();
        tokio::task::yield_now().await;
        guest.shells.close();
        guest.processes.terminate_all().await;
        // Where no daemon watches, the time of this line is the time of the stop.
        let _ = io::Write::write_all(&mut io::stderr(), b"stopped\n");
        Ok(())
    })
}

fn inherited_listener() -> io::Result<UnixListener> {
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

async fn accept(guest: &Rc<Guest>, mut listener: UnixListener, kind: SocketSource) {
    let me = rustix::process::geteuid().as_raw();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            next = guest.own_files.next_listener() => {
                listener = next;
                continue;
            }
        };
        let Ok((stream, _)) = accepted else {
            // Out of descriptors, most likely, until some command ends.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        if kind == SocketSource::OnStdin
            || stream.peer_cred().is_ok_and(|peer| [0, me].contains(&peer.uid()))
        {
            spawn_local(serve_stream(guest.clone(), stream, kind));
        }
    }
}

async fn serve_stream(guest: Rc<Guest>, stream: UnixStream, kind: SocketSource) {
    if kind == SocketSource::OnStdin && guest.network.interface.take_sockets(&stream).await {
        return;
    }
    let (link, mut incoming) = Link::server(socket::with_reliable_eof(stream));
    let serve = async {
        while let Some(channel) = incoming.recv().await {
            spawn_local(serve_channel(guest.clone(), link.clone(), channel));
        }
    };
    tokio::select! {
        () = serve => {}
        () = guest.lifetime.stopped() => link.close(),
    }
}
