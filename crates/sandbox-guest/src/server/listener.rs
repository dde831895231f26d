//! `guest boot`: accepts streams and hands each request to the module that does it.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::Duration;

use sandbox_protocol::{
    Channel, Exec, Failure, FailureKind, FileAction, Link, Reply, Request, Survey, VERSION, Welcome,
};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use super::socket;
use crate::command::{exec, login};
use crate::guest::Guest;
use crate::ports::{forward, listening};
use crate::resources::usage;
use crate::{files, jobs, network};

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
            spawn_local(serve_stream(guest.clone(), stream));
        }
    }
}

async fn serve_stream(guest: Rc<Guest>, stream: UnixStream) {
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

async fn serve_channel(guest: Rc<Guest>, link: Link, mut channel: Channel) {
    let Ok(mut request) = channel.receiver.message().await else { return };
    let _busy = (!matches!(request, Request::Gate | Request::Usage)).then(|| guest.lifetime.busy());
    let mut in_flight = None;
    if let Request::UnlessFrozen { request: inner } = request {
        if guest.freezer.is_frozen() {
            let _ = channel.sender.message(&Reply::Frozen).await;
            return;
        }
        in_flight = Some(guest.freezer.admit());
        if channel.sender.message(&Reply::Admitted).await.is_err() {
            return;
        }
        request = *inner;
    }
    if let Request::Exec(Exec { cwd, .. }) | Request::File { cwd, .. } = &mut request {
        if cwd.is_empty() {
            cwd.clone_from(&guest.start);
        }
        if in_flight.is_none() {
            guest.freezer.thawed().await;
        }
        guest.own_files.before_work(&guest.sessions);
    }
    let result = match request {
        Request::Hello { owner, .. } => {
            if owner {
                guest.lifetime.end_with(link);
            }
            Ok(Reply::Welcome(Welcome {
                version: VERSION,
                boot: guest.boot_id.clone(),
                has_shell: guest.shells.exist(),
                features: Vec::new(),
                repairs: guest.own_files.repairs.get(),
                limits: guest.cgroup_limits.clone(),
                ends_at: guest.lifetime.ends_at,
                frozen: guest.freezer.is_frozen(),
            }))
        }
        Request::Exec(exec) => exec::serve(&guest, exec, &mut channel).await,
        Request::File { user, cwd, path, action } => {
            if matches!(
                action,
                FileAction::Write
                    | FileAction::Replace { .. }
                    | FileAction::Unpack
                    | FileAction::Remove { .. }
            ) {
                login::keep_first(&guest).await;
            }
            files::requests::serve(&guest, user.as_deref(), &cwd, &path, action, &mut channel).await
        }
        Request::Freeze { drain } => {
            guest.own_files.before_work(&guest.sessions);
            return guest
                .freezer
                .serve(&guest.processes, &guest.lifetime, drain, &channel.sender)
                .await;
        }
        Request::Checkpoint { id } => {
            // A process that has a file mapped can write to it without changing its times.
            if !guest.has_processes() {
                guest.checkpoints.record(id);
            }
            Ok(Reply::Done)
        }
        Request::RootUnchanged { id } => guest.checkpoints.check(&id).await,
        Request::AwaitThaw => {
            guest.freezer.thawed().await;
            Ok(Reply::Done)
        }
        Request::Trees { trees, action } => {
            if action.is_for_diff() {
                guest.freezer.thawed().await;
                guest.own_files.before_work(&guest.sessions);
            }
            files::requests::serve_trees(&guest, &trees, action, &mut channel).await
        }
        Request::JobList => Ok(Reply::Jobs { jobs: guest.jobs.list() }),
        Request::JobLog { id, follow, from } => {
            jobs::requests::send_log(&guest, &id, follow, from, &channel.sender).await
        }
        Request::JobInput { id, text } => jobs::requests::send_input(&guest, &id, &text).await,
        Request::Whereabouts { cwd, session } => whereabouts(&guest, &cwd, &session),
        Request::JobWait { id } => jobs::requests::wait(&guest, &id, false, &channel.sender).await,
        Request::JobKill { id } => jobs::requests::wait(&guest, &id, true, &channel.sender).await,
        Request::Connect { port } => return forward::serve(&guest, port, channel).await,
        Request::Gate => return network::gate::serve(&guest, link, channel).await,
        Request::Survey { paths } => Ok(Reply::Survey(survey(&guest, &paths))),
        Request::Usage => Ok(Reply::Usage(usage::usage())),
        Request::Listeners => Ok(Reply::Listeners { listeners: listening::listeners() }),
        Request::Login => {
            login::for_another_sandbox(&guest).await.map(|login| Reply::Login { login })
        }
        Request::UnlessFrozen { .. } | Request::Unknown => Err(Failure::new(
            FailureKind::Unsupported,
            "this sandbox runs an older guest, which cannot do that",
        )),
    };
    if !guest.lifetime.is_stopped() {
        let _ = channel.sender.message(&result.unwrap_or_else(Reply::Failed)).await;
    }
}

fn whereabouts(guest: &Guest, cwd: &str, session: &str) -> Result<Reply, Failure> {
    let user = guest.users.resolve(None)?;
    let start = user.expand(if cwd.is_empty() { &guest.start } else { cwd });
    let shell = guest.sessions.dir(&user, session).unwrap_or_else(|| start.clone());
    Ok(Reply::Whereabouts { start, home: user.home.clone(), shell })
}

fn survey(guest: &Guest, paths: &[String]) -> Survey {
    let file = |path| std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    Survey { busy: guest.has_processes(), files: paths.iter().map(file).collect() }
}
