//! Getting sockets that belong to a sandbox's network namespace, or to a new one beside it.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::{self, ThreadNameSpaceType, UnshareFlags};

use super::netlink::Netlink;
use crate::init_process::InitProcess;
use crate::sandbox_dir::SandboxDir;
use crate::setup::clone::{clone, exit};
use crate::setup::step::checked;

/// A network namespace, and the socket through which it is set up.
pub struct Namespace {
    pub file: OwnedFd,
    pub netlink: Netlink,
}

impl Namespace {
    pub fn of(sandbox: &SandboxDir) -> io::Result<Self> {
        enter(sandbox, false, &[])
    }

    /// Makes an empty namespace that belongs to the sandbox's users, with `count` TCP sockets. It lasts as long as any of those.
    pub fn beside(sandbox: &SandboxDir, count: usize) -> io::Result<(Self, Vec<OwnedFd>)> {
        let sockets = (0..count).map(|_| placeholder()).collect::<io::Result<Vec<_>>>()?;
        Ok((enter(sandbox, true, &sockets)?, sockets))
    }
}

/// A descriptor whose number a helper gives to another file.
fn placeholder() -> io::Result<OwnedFd> {
    File::open("/dev/null").map(OwnedFd::from)
}

/// Only a process with one thread may enter a user namespace. So a helper does, which shares this one's descriptors.
fn enter(sandbox: &SandboxDir, is_new: bool, sockets: &[OwnedFd]) -> io::Result<Namespace> {
    let first =
        InitProcess::load(&sandbox.path)?.map(|process| process.handle()).transpose()?.flatten();
    let first =
        first.ok_or(io::Error::other("its sandbox does not run, or cannot be seen from here"))?;
    let (file, netlink) = (placeholder()?, placeholder()?);
    let in_helper = || {
        thread::move_into_thread_name_spaces(
            first.as_fd(),
            ThreadNameSpaceType::USER | ThreadNameSpaceType::NETWORK,
        )?;
        if is_new {
            // SAFETY: the hazard is in unsharing descriptors among threads, and this unshares none.
            unsafe { thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
            set_to_zero(c"/proc/sys/net/ipv4/ip_unprivileged_port_start")?;
        }
        // A namespace starts with the host's value. Forwarding would join two services that share no network.
        set_to_zero(c"/proc/sys/net/ipv4/ip_forward")?;
        let socket =
            |family, kind| rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None);
        replace(&file, rustix::fs::open(c"/proc/self/ns/net", OFlags::CLOEXEC, Mode::empty())?)?;
        replace(&netlink, socket(AddressFamily::NETLINK, SocketType::RAW)?)?;
        sockets
            .iter()
            .try_for_each(|it| replace(it, socket(AddressFamily::INET, SocketType::STREAM)?))
    };
    // It sends no signal at its end, so that no handler of the caller's reaps it.
    let Some(helper) = clone(libc::CLONE_FILES)? else {
        exit(in_helper().map_or_else(Errno::raw_os_error, |()| 0))
    };
    let mut status = 0;
    rustix::io::retry_on_intr(|| {
        // SAFETY: `status` is a valid place for the answer.
        checked(unsafe { libc::waitpid(helper.as_raw_pid(), &raw mut status, libc::__WALL) })
    })?;
    match status {
        0 => Ok(Namespace { file, netlink: Netlink(netlink) }),
        _ if libc::WIFEXITED(status) => {
            Err(io::Error::from_raw_os_error(libc::WEXITSTATUS(status)))
        }
        _ => Err(io::ErrorKind::Interrupted.into()),
    }
}

fn replace(placeholder: &OwnedFd, file: OwnedFd) -> Result<(), Errno> {
    // SAFETY: duplicating a descriptor touches no memory, and the caller owns the one that is replaced.
    checked(unsafe { libc::dup3(file.as_raw_fd(), placeholder.as_raw_fd(), libc::O_CLOEXEC) })
        .map(drop)
}

fn set_to_zero(setting: &CStr) -> Result<(), Errno> {
    rustix::io::write(
        rustix::fs::open(setting, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
        b"0",
    )
    .map(drop)
}
