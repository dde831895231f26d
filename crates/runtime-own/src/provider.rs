//! What the author of a runtime writes.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::spec::Spec;

/// Starts and stops boxes, each with the guest as its first process.
///
/// The library remembers the boxes, and gives each call the [`Spec`] of one. The calls for one box may
/// come from several processes, so keep what you must know of it in [`Spec::folder`], not in memory.
///
/// Methods that are added later will have defaults.
pub trait Provider: Send + Sync + 'static {
    /// A stream to a box's guest.
    type Stream: AsyncRead + AsyncWrite + Send + 'static;

    /// Tells its boxes from another provider's, so it must never change. Use lower-case letters, digits and dashes.
    fn name(&self) -> &str;

    /// What it can do beyond the least. A setting that needs anything else is refused, or told as not enforced.
    fn abilities(&self) -> &[Ability] {
        &[]
    }

    /// Makes the box as `spec` says, and starts the guest in it. The box must outlive this process.
    ///
    /// Its processes see no others, can gain no privileges, and have no variable of the caller's. If
    /// anything in `spec` cannot be done, fail with [`io::ErrorKind::Unsupported`]. A box that has
    /// stopped is started by this too, and keeps nothing but its mounts.
    fn start(&self, spec: &Spec) -> impl Future<Output = io::Result<()>> + Send;

    /// Whether its guest lives. A guest ends by itself when it is idle. In doubt, fail: a box that does not run may be removed.
    fn is_running(&self, spec: &Spec) -> impl Future<Output = io::Result<bool>> + Send;

    /// Opens one more stream to the guest: see [`Spec::guest_command`].
    fn connect(&self, spec: &Spec) -> impl Future<Output = io::Result<Self::Stream>> + Send;

    /// Sends the guest `SIGTERM`, kills what is left after 10 s, and frees all that `start` took.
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
    /// It offers [`Network::On`](crate::Network::On), which is then the default.
    NetworkOn,
    /// It offers [`Network::Host`](crate::Network::Host).
    HostNetwork,
    /// It enforces [`Spec::cpus`].
    CpuLimit,
    /// It enforces [`Spec::memory`].
    MemoryLimit,
    /// It enforces [`Spec::pids`].
    PidLimit,
    /// It keeps programs from running in a folder in memory that is not marked `exec`.
    NoExec,
    /// It allows only the system calls of Docker's default profile, or fewer.
    SystemCallFilter,
}
