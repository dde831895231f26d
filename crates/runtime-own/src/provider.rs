//! What the author of a runtime writes.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::spec::Spec;

/// Starts and stops boxes, each with the guest as its first process.
///
/// The library remembers the boxes, and gives each call the [`Spec`] of one. The calls for one box may
/// come from several processes, so keep what you must know of it in [`Spec::folder`], not in memory.
///
/// A call may be dropped half way, at its deadline or when its process ends. Methods that are added later will have defaults.
pub trait Provider: Send + Sync + 'static {
    /// A stream to a box's guest.
    type Stream: AsyncRead + AsyncWrite + Send + 'static;

    /// Its name, which sets its boxes apart from another provider's, so it must never change. Use up to 32 lower-case letters, digits and dashes.
    fn name(&self) -> &str;

    /// What it can do beside mounts, a user, and a network that is off. A setting that needs any other ability is refused, or reported as not enforced.
    fn abilities(&self) -> &[Ability] {
        &[]
    }

    /// Makes the box as `spec` says, and starts the guest in it. The box must outlive this process.
    ///
    /// Return once `is_running` would say so. It may take up to 30 minutes, as for a pull.
    ///
    /// Its processes see no others, can gain no privileges, and have no variable of the caller's. If
    /// anything in `spec` cannot be done, fail with [`io::ErrorKind::Unsupported`]. A box that has
    /// stopped is started by this too, and keeps nothing but its mounts.
    fn start(&self, spec: &Spec) -> impl Future<Output = io::Result<()>> + Send;

    /// Whether its guest lives. A guest ends by itself when it is idle. If you cannot tell, return an error: after `false`, the box may be removed.
    fn is_running(&self, spec: &Spec) -> impl Future<Output = io::Result<bool>> + Send;

    /// Opens one more stream to the guest: see [`Spec::guest_command`].
    fn connect(&self, spec: &Spec) -> impl Future<Output = io::Result<Self::Stream>> + Send;

    /// Sends the guest `SIGTERM`, on which it ends its processes within 5 s. Kills what is left after 10 s,
    /// and frees all that `start` took.
    ///
    /// It is also called for a box that has ended, was half started, or never ran, and must succeed then.
    fn stop(&self, spec: &Spec) -> impl Future<Output = io::Result<()>> + Send;
}

/// Something that a [`Provider`] may do without.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// It can make [`Spec::image`] a box's root.
    Images,
    /// It offers [`Network::On`](crate::Network::On).
    NetworkOn,
    /// It offers [`Network::Host`](crate::Network::Host).
    HostNetwork,
    /// It enforces [`Spec::cpus`].
    CpuLimit,
    /// It enforces [`Spec::memory`].
    MemoryLimit,
    /// It enforces [`Spec::pids`].
    PidLimit,
    /// It keeps programs from running in a directory in memory that is not marked `exec`.
    NoExec,
    /// It allows only the system calls of Docker's default profile, or fewer.
    SystemCallFilter,
}
