//! Handing each request to the module that serves it.

use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::Duration;

use sandbox_protocol::{
    Channel, Exec, Failure, FailureKind, Link, Reply, Request, Survey, VERSION, Welcome,
};

use crate::best_effort::best_effort;
use crate::command::{exec, login, login_path, shared_login};
use crate::guest::Guest;
use crate::ports::{forward, listening};
use crate::process::signals;
use crate::resources::usage;
use crate::users::accounts;
use crate::{detached, files, jobs, network, service};

/// Reads a channel's request, serves it, and sends the reply.
pub async fn serve_channel(guest: Rc<Guest>, link: Link, mut channel: Channel) {
    let Ok(mut request) = channel.receiver.message().await else { return };
    // A status keeps no sandbox awake.
    let is_work = !matches!(request, Request::Gate | Request::Usage | Request::JobList);
    let _busy = is_work.then(|| guest.lifetime.busy());
    let mut in_flight = None;
    if let Request::UnlessFrozen { request: inner } = request {
        if guest.freezer.is_frozen() {
            best_effort(channel.sender.message(&Reply::Frozen).await);
            return;
        }
        in_flight = Some(guest.freezer.admit());
        if channel.sender.message(&Reply::Admitted).await.is_err() {
            return;
        }
        request = *inner;
    }
    if let Request::Exec(Exec { cwd, .. })
    | Request::File { cwd, .. }
    | Request::Watch { cwd, .. } = &mut request
    {
        if cwd.is_empty() {
            cwd.clone_from(&guest.start);
        }
        if in_flight.is_none() {
            guest.freezer.thawed().await;
        }
        guest.own_files.before_work(&guest.sessions);
    }
    shared_login::note_request(&guest, &request);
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
                is_leased: guest.pause.is_leased(),
            }))
        }
        Request::Exec(mut exec) => {
            let git_dirs = std::mem::take(&mut exec.git_dirs);
            let mut reply = exec::serve(&guest, exec, &mut channel).await;
            if let Ok(Reply::Finished(finished)) = &mut reply {
                finished.git_fingerprints = git_fingerprints(&git_dirs);
            }
            reply
        }
        Request::GitFingerprints { dirs } => {
            Ok(Reply::GitFingerprints { fingerprints: git_fingerprints(&dirs) })
        }
        Request::Git { arguments } => {
            guest.freezer.thawed().await;
            guest.own_files.before_work(&guest.sessions);
            files::requests::serve_git(&guest, &arguments, &mut channel).await
        }
        Request::File { user, cwd, path, action, privileged } => {
            let user = user.as_deref();
            files::requests::serve(&guest, user, privileged, &cwd, &path, action, &mut channel)
                .await
        }
        Request::Watch { user, cwd, path, recursive, follow } => {
            let path = guest.users.resolve(user.as_deref()).map(|user| user.path(&cwd, &path));
            let follower = follow.then_some(&channel.sender);
            async { guest.watches.serve(&guest.boot_id, path?, recursive, follower).await }.await
        }
        Request::WatchEvents { id } => guest.watches.take_events(&id),
        Request::Unwatch { id } => guest.watches.remove(&id),
        Request::DetachedList => Ok(Reply::Detached { commands: guest.detached.running() }),
        Request::Detached { pid, action } => {
            detached::requests::serve(&guest, pid, action, &mut channel).await
        }
        Request::Pause => {
            guest.freezer.thawed().await;
            guest.pause.pause(|| guest.shells.spare_pids()).await;
            Ok(Reply::Done)
        }
        Request::Resume => {
            guest.freezer.thawed().await;
            guest.pause.resume();
            Ok(Reply::Done)
        }
        Request::SetDeadline { after_ms, pauses } => {
            guest.pause.set_deadline(Duration::from_millis(after_ms), pauses);
            Ok(Reply::Done)
        }
        Request::AddUser { name } => {
            login_path::install();
            accounts::add(&name).map(|()| Reply::Done)
        }
        Request::Freeze { drain } => {
            guest.own_files.before_work(&guest.sessions);
            let Guest { freezer, processes, lifetime, .. } = &*guest;
            return freezer.serve(processes, lifetime, drain, &channel.sender).await;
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
        Request::JobAttach { id, rows, columns } => {
            jobs::attach::to_existing(&guest, &id, (rows, columns), &mut channel).await
        }
        Request::Whereabouts { cwd, session } => whereabouts(&guest, &cwd, &session),
        Request::JobWait { id } => jobs::requests::wait(&guest, &id, false, &channel.sender).await,
        Request::JobKill { id } => jobs::requests::wait(&guest, &id, true, &channel.sender).await,
        Request::Connect { port } => return forward::serve(&guest, port, channel).await,
        Request::Gate => return network::gate::serve(&guest, link, channel).await,
        Request::Prepare { setup, is_lost_at_stop, waits } => {
            guest.preparation.serve(setup, is_lost_at_stop, waits, &mut channel).await
        }
        Request::Main { process, until } => {
            service::serve(&guest, process, until, &channel.sender).await
        }
        Request::Hosts { names } => {
            network::hosts::set(&guest.network, names).map(|()| Reply::Done)
        }
        Request::KillProcesses => {
            signals::kill_all_but(&guest.processes, || guest.main_job.processes())
                .await
                .map(|()| Reply::Done)
        }
        Request::Signal { pid, signal } => guest.signals.send(pid, signal).map(|()| Reply::Done),
        Request::Note { finding } => {
            guest.network.refusals.keep(finding);
            Ok(Reply::Done)
        }
        Request::Survey { paths } => Ok(Reply::Survey(survey(&guest, &paths))),
        Request::Usage => Ok(Reply::Usage(usage::usage())),
        Request::Listeners => Ok(Reply::Listeners { listeners: listening::listeners() }),
        Request::Login => {
            login::for_another_sandbox(&guest).await.map(|login| Reply::Login { login })
        }
        Request::SessionLogin { session } => {
            guest.freezer.thawed().await;
            shared_login::offer(&guest, &session).await
        }
        Request::UnlessFrozen { .. } | Request::Unknown => Err(Failure::new(
            FailureKind::Unsupported,
            "this sandbox runs an older guest, which cannot do that",
        )),
    };
    if !guest.lifetime.is_stopped() {
        best_effort(channel.sender.message(&result.unwrap_or_else(Reply::Failed)).await);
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

fn git_fingerprints(dirs: &[String]) -> Vec<u64> {
    dirs.iter().map(|dir| sandbox_fs::fingerprint::of_git_dir(dir.as_ref())).collect()
}
