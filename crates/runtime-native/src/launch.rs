//! Starting a process in new namespaces, and having it run a script.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::process::{Pid, WaitOptions, waitpid};
use sandbox_domain::runtime::instance::Started;
use sandbox_domain::settings::Network;
use sandbox_domain::{Error, ErrorKind, Result};

use crate::dir::Directory;
use crate::ids::Ids;
use crate::jail::Jail;
use crate::limiter::{Limiter, Placement};
use crate::process::Process;
use crate::steps::{Access, Script, Shifted, checked, set_attributes};
use crate::{failed, systemd};

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS;
const PATIENCE: Duration = Duration::from_secs(30);

/// `without` are the targets of the mounts to leave out this time.
pub fn start(dir: &Directory, without: &[String]) -> Result<Started> {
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
    Process::new(None, paths.clone())
        .and_then(|process| process.save(&dir.path))
        .map_err(io_failed)?;
    let mut cgroups = Vec::new();
    for group in groups {
        let members =
            group.create(&description.limits).map_err(|error| failed(&group.path, error))?;
        cgroups.push((group, members));
    }
    let _ = std::fs::remove_file(dir.socket());
    let listener = UnixListener::bind(dir.socket()).map_err(io_failed)?;
    let stdout = if manager.as_ref().is_some_and(|manager| manager.needs_session) {
        systemd::hold_session().map_err(crate::probe::forbidden)?
    } else {
        File::options().write(true).open("/dev/null").map_err(io_failed)?.into()
    };

    let ids = dir.ids();
    let jail = Jail {
        dir,
        without,
        ids,
        cgroups: &cgroups,
        has_scope: manager.is_some(),
        stdio: [listener.as_raw_fd(), stdout.as_raw_fd(), log.as_raw_fd()],
    };
    let mut script = match jail.script() {
        Ok(script) => script,
        Err(error) => return broken(error),
    };
    let newborn = Newborn::spawn(&mut script, ids, description.network == Network::Off)
        .map_err(crate::probe::forbidden)?;
    if let Some(manager) = manager {
        manager.start_scope(&description.id, newborn.pid, &description.limits).map_err(no_scope)?;
    }
    for shifted in &script.shifted {
        shift(shifted, newborn.pid)?;
    }
    Process::new(Some(newborn.pid), paths)
        .and_then(|process| process.save(&dir.path))
        .map_err(io_failed)?;
    match newborn.run(&script) {
        Ok(()) => Ok(Started::Running(description.id.clone())),
        Err(error) => dir.end(false).and_then(|()| broken(error)),
    }
}

/// The sandbox does not start without its limits, and is not broken either.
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

/// A fault of the machine says nothing against the sandbox.
fn broken(error: io::Error) -> Result<Started> {
    let reason = error.to_string();
    let error = Error::invalid(format!("the sandbox did not start: {reason}"), "")
        .caused_by_words(&reason)
        .caused_by(error);
    if error.machine_fault().is_some() { Err(error) } else { Ok(Started::Broken(reason)) }
}

/// Shows the caller's files as the sandbox's own, and stores the sandbox's as the caller's.
fn shift(Shifted { tree, path, access }: &Shifted, pid: Pid) -> Result<()> {
    let users = File::open(format!("/proc/{}/ns/user", pid.as_raw_nonzero()))
        .map_err(|error| failed(path, error))?;
    match set_attributes(tree.as_fd(), c"", MountAttrFlags::MOUNT_ATTR_IDMAP, Some(users.as_fd())) {
        // Unmapped, the others still give what any user of the host has, which is enough or at least safe.
        Err(error) if *access == Access::Writable => {
            let message = format!(
                "cannot mount {} writable for root's sandbox: its file system has no id-mapped mounts ({error})",
                path.display()
            );
            Err(Error::unsupported(
                message,
                "run sandbox as an ordinary user, mount it read-only, or use {set image} to run on an engine",
            ))
        }
        _ => Ok(()),
    }
}

/// A process in its new namespaces that waits for the word to go on. Dropped before that, it exits.
pub struct Newborn {
    pub pid: Pid,
    line: UnixStream,
}

/// fork(2) with namespaces, and without the C library's handlers.
fn clone(flags: i32) -> Result<Option<Pid>, Errno> {
    // SAFETY: with no stack of its own the child gets a copy of this one, as with fork. It goes on to
    // make only system calls, and ends in exec or `_exit`.
    let pid = checked(unsafe {
        libc::syscall(
            libc::SYS_clone,
            libc::c_long::from(flags | libc::SIGCHLD),
            0usize,
            0usize,
            0usize,
            0usize,
        )
    })?;
    Ok(Pid::from_raw(pid as i32))
}

fn exit(code: i32) -> ! {
    // SAFETY: it ends the process without running anything that belongs to the parent.
    unsafe { libc::_exit(code) }
}

impl Newborn {
    pub fn spawn(script: &mut Script, ids: Ids, own_network: bool) -> io::Result<Self> {
        let (mut line, theirs) = UnixStream::pair()?;
        line.set_read_timeout(Some(PATIENCE))?;
        // A go-between that exits at once hands the sandbox to init, so it is no child of the caller's.
        let Some(go_between) = clone(0)? else {
            drop(line);
            sandbox_engine::rlimits::shed();
            let news = match clone(NAMESPACES | if own_network { libc::CLONE_NEWNET } else { 0 }) {
                Ok(None) => follow(script, &theirs),
                Ok(pid) => Pid::as_raw(pid),
                Err(error) => -error.raw_os_error(),
            };
            let _ = rustix::io::write(&theirs, &news.to_ne_bytes());
            exit(0)
        };
        drop(theirs);
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(go_between), WaitOptions::empty()));
        let mut news = [0; 4];
        line.read_exact(&mut news)?;
        let news = i32::from_ne_bytes(news);
        let pid = Pid::from_raw(news.max(0)).ok_or_else(|| io::Error::from_raw_os_error(-news))?;
        ids.map(pid)?;
        Ok(Self { pid, line })
    }

    /// Lets it run the script. Its end of the line closes at exec, and otherwise says which step failed.
    pub fn run(mut self, script: &Script) -> io::Result<()> {
        self.line.write_all(b"!")?;
        let mut report = Vec::new();
        self.line.read_to_end(&mut report)?;
        let [step, code] = report.as_chunks().0 else { return Ok(()) };
        let error = io::Error::from_raw_os_error(i32::from_ne_bytes(*code));
        let purpose = script
            .steps
            .get(i32::from_ne_bytes(*step) as usize)
            .map_or("go on", |(purpose, _)| purpose);
        Err(io::Error::new(error.kind(), format!("cannot {purpose}: {error}")))
    }
}

/// The new process's whole life before exec.
fn follow(script: &mut Script, line: &UnixStream) -> ! {
    if rustix::io::retry_on_intr(|| rustix::io::read(line, &mut [0u8; 1])) != Ok(1) {
        exit(1);
    }
    for (index, (_, step)) in script.steps.iter().enumerate() {
        if let Err(error) = step.run(&mut script.trees) {
            let _ = rustix::io::write(
                line,
                [(index as i32).to_ne_bytes(), error.raw_os_error().to_ne_bytes()].as_flattened(),
            );
            exit(1);
        }
    }
    exit(0)
}
