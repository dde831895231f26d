//! Starting a sandbox: its cgroups, its socket and log, and then its first process.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixListener;

use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use sandbox_domain::runtime::instance::Started;
use sandbox_domain::settings::Network;
use sandbox_domain::{Error, ErrorKind, Result};

use crate::errors::failed;
use crate::init_process::InitProcess;
use crate::jail::Jail;
use crate::limits::limiter::{Limiter, Placement};
use crate::limits::systemd;
use crate::sandbox_dir::SandboxDir;
use crate::setup::child::PausedChild;
use crate::setup::script::{Access, IdMappedMount, Script};
use crate::setup::step::set_attributes;

/// Starts a sandbox that does not run. `without` are the targets of the mounts to leave out this time.
pub fn start(dir: &SandboxDir, without: &[String]) -> Result<Started> {
    let description = &dir.description;
    let io_failed = |error: io::Error| failed(&dir.path, error);
    dir.end(false)?;
    let (groups, manager) = match Limiter::find().place(&description.id, &description.limits)? {
        Placement::Groups(groups) => (groups, None),
        Placement::Scope(manager) => (Vec::new(), Some(manager)),
    };
    let paths: Vec<_> = groups.iter().map(|group| group.path.clone()).collect();
    // Each thing is written down before it exists, so that a crash here leaves nothing that a removal would miss.
    let log = File::create(dir.path.join("log")).map_err(io_failed)?;
    let save = |pid| InitProcess::new(pid, paths.clone())?.save(&dir.path);
    save(None).map_err(io_failed)?;
    tracing::debug!(id = description.id, ?paths, "making cgroups");
    let mut cgroups = Vec::new();
    for group in groups {
        let members =
            group.create(&description.limits).map_err(|error| failed(&group.path, error))?;
        cgroups.push((group, members));
    }
    // If an old socket stays, the bind says so.
    let _ = std::fs::remove_file(dir.socket());
    let listener = UnixListener::bind(dir.socket()).map_err(io_failed)?;
    let stdout = if manager.as_ref().is_some_and(|manager| manager.needs_session) {
        systemd::hold_session(&log).map_err(crate::probe::forbidden)?
    } else {
        File::options().write(true).open("/dev/null").map_err(io_failed)?.into()
    };

    let ids = dir.ids();
    let stdio = [listener.as_raw_fd(), stdout.as_raw_fd(), log.as_raw_fd()];
    let jail = Jail { dir, without, ids, cgroups: &cgroups, has_scope: manager.is_some(), stdio };
    let mut script = match jail.script() {
        Ok(script) => script,
        Err(error) => return broken(error),
    };
    let child = PausedChild::spawn(&mut script, ids, description.network == Network::Off)
        .map_err(crate::probe::forbidden)?;
    if let Some(manager) = manager {
        tracing::debug!(id = description.id, "asking systemd for a scope");
        manager.start_scope(&description.id, child.pid, &description.limits).map_err(no_scope)?;
    }
    shift_all(&script.shifted, dir, child.pid)?;
    save(Some(child.pid)).map_err(io_failed)?;
    match child.run() {
        Ok(()) => Ok(Started::Running(description.id.clone())),
        Err(error) => dir.end(false).and_then(|()| broken(error)),
    }
}

/// The error for a scope that systemd did not give. The sandbox does not start without its limits, and is not broken either.
fn no_scope(error: io::Error) -> Error {
    let is_silent = matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut);
    let reason = if is_silent { "it does not answer".into() } else { error.to_string() };
    Error::new(
        ErrorKind::EngineUnavailable,
        format!("systemd gave the sandbox no scope for its limits: {reason}"),
        "see systemd's journal, and try again; a sandbox made with {set memory=0} and {set pids=0} needs no scope",
    )
    .caused_by(error)
}

/// The outcome of a failed set-up: the sandbox is broken, unless the machine is at fault.
fn broken(error: io::Error) -> Result<Started> {
    crate::probe::try_namespaces()?;
    let reason = error.to_string();
    let message = format!("the sandbox did not start: {reason}");
    let error =
        Error::new(ErrorKind::StartFailed, message, "").caused_by_text(&reason).caused_by(error);
    if error.machine_fault().is_some() { Err(error) } else { Ok(Started::Broken(reason)) }
}

/// Id-maps each mount for the sandbox `pid`. Another user's directory gets a map of its own, from a namespace that is made just for that.
fn shift_all(mounts: &[IdMappedMount], dir: &SandboxDir, pid: Pid) -> Result<()> {
    let mut namespaces = BTreeMap::new();
    for mount in mounts {
        let found =
            rustix::fs::fstat(&mount.tree).map_err(|error| failed(&mount.path, error.into()))?;
        if found.st_uid == 0 || mount.access.is_ours() || !dir.description.acts_as_owner {
            shift(mount, pid)?;
            continue;
        }
        let owner = (found.st_uid, found.st_gid);
        if let Entry::Vacant(entry) = namespaces.entry(owner) {
            let child =
                PausedChild::spawn(&mut Script::default(), dir.ids().with_root_as(owner), false);
            entry.insert(child.map_err(crate::probe::forbidden)?);
        }
        shift(mount, namespaces[&owner].pid)?;
    }
    Ok(())
}

/// Id-maps a mount, which then shows the caller's files as the sandbox's own, and stores the sandbox's as the caller's.
fn shift(IdMappedMount { tree, path, access }: &IdMappedMount, pid: Pid) -> Result<()> {
    let users = File::open(format!("/proc/{}/ns/user", pid.as_raw_nonzero()))
        .map_err(|error| failed(path, error))?;
    match set_attributes(tree.as_fd(), c"", MountAttrFlags::MOUNT_ATTR_IDMAP, Some(users.as_fd())) {
        Err(error) if *access == Access::Writable => {
            let message = format!(
                "cannot mount {} writable for root's sandbox: its file system has no id-mapped mounts ({error})",
                path.display()
            );
            let hint = "run sandbox as an ordinary user, mount it read-only, or use {set image} to run on an engine";
            Err(Error::unsupported(message, hint))
        }
        Err(error) => {
            // It still gives what any user of the host has, which is enough or at least safe.
            tracing::debug!(?path, %error, "a mount is not id-mapped");
            Ok(())
        }
        Ok(()) => Ok(()),
    }
}
