//! The ports of the machine that the caller is on, one for each job.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;

use super::engine::{Records, Stream};
use crate::mounts::host_paths::{FileId, PathKind, PathTrace, SafePath, Symlink};
use crate::repository::guard::Guard;
use crate::{Error, Notice, Result};

/// All the host's ports together.
pub trait Host:
    Machine + Locks + Documents + Directories + Logs + HostPaths + PathLedger + Transfers
{
}
impl<T: Machine + Locks + Documents + Directories + Logs + HostPaths + PathLedger + Transfers> Host
    for T
{
}

/// Facts about the machine and the calling process.
pub trait Machine: Send + Sync {
    /// The time, in milliseconds since 1970.
    fn now(&self) -> u64;
    /// Twelve random hex digits.
    fn token(&self) -> String;
    /// The caller's uid and gid, on a platform that has them.
    fn user(&self) -> Option<(u32, u32)>;
    fn state_dir(&self) -> &Path;
    /// The guest's program: the file at `path`, or else the one that is built in.
    fn guest(&self, path: Option<&SafePath>) -> Result<Cow<'static, [u8]>>;
    /// A container's bytes of memory, milliseconds of CPU and pids, as far as its cgroup on this machine tells.
    fn cgroup_usage(&self, id: &str) -> [Option<u64>; 3];
}

/// A lock that is held. It is released when dropped, and when its process dies.
pub type Lock = Box<dyn Send + Sync>;

/// One wait for a lock. It is given the time waited so far, and fails with the reason to give up.
pub type LockWait = Box<dyn FnMut(Duration) -> Result<(), String> + Send>;

/// Locks among this host's processes.
pub trait Locks {
    /// Takes the lock with this name. `None` if it is held.
    fn try_lock(&self, name: &str) -> Result<Option<Lock>>;
    /// Begins a wait for the lock on `file`. It gives up after `timeout`, or sooner if the holder is suspended.
    fn begin_wait(&self, file: &Path, timeout: Duration) -> LockWait;
}

/// A change to a document. It is given the stored one, if any, and gives what is to replace it, if anything.
pub type Edit<'a> = &'a mut dyn FnMut(Option<Vec<u8>>) -> Option<Vec<u8>>;

/// The small documents in the state directory: records, task states and caches.
pub trait Documents: Records {
    /// Every record, with the name of its task.
    fn all_records(&self) -> Result<Vec<(String, Vec<u8>)>>;
    /// Every tombstone, with the name of its task.
    fn all_tombstones(&self) -> Result<Vec<(String, Vec<u8>)>>;
    fn load_state(&self, name: &str) -> Result<Option<Vec<u8>>>;
    /// Edits a task's state. No other process's change comes between the reading and the writing.
    fn change_state(&self, name: &str, edit: Edit<'_>) -> Result<()>;
    fn delete_state(&self, name: &str) -> Result<()>;
    /// Notes that a task with a state is used now. This comes before every command, so it must be quick.
    fn note_use(&self, name: &str);
    /// When the task was last used, in milliseconds since 1970.
    fn last_use(&self, name: &str) -> Option<u64>;
    /// The names of the private sandboxes that have git directories.
    fn private_names(&self) -> Vec<String>;
    fn load_private(&self, name: &str) -> Result<Option<Vec<u8>>>;
    /// Replaces such a sandbox's document without a sync or, with `None`, deletes it.
    fn save_private(&self, name: &str, content: Option<&[u8]>) -> Result<()>;
    /// Reads a cache's file. One that cannot be read is a miss.
    fn load_cached(&self, file: &Path) -> Option<Vec<u8>>;
    /// Replaces a cache's file, without a sync.
    fn save_cached(&self, file: &Path, content: &[u8]) -> Result<()>;
}

/// The tasks' directories in the state directory.
#[async_trait]
pub trait Directories {
    /// Creates a directory that every user of a sandbox can write, unless it is there.
    fn make_durable_dir(&self, path: &Path) -> Result<()>;
    /// Renames a directory, in one step.
    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()>;
    /// Deletes a directory with all in it. False if files remain that the caller may not delete.
    async fn delete_dir(&self, path: &Path) -> Result<bool>;
    /// Deletes a directory if it is empty, and otherwise does nothing.
    fn delete_if_empty(&self, path: &Path);
    /// Whether a directory is empty or absent.
    fn is_empty(&self, dir: &Path) -> Result<bool>;
    /// The names of the tasks that have a directory.
    fn task_dirs(&self) -> Vec<String>;
    /// The space that all in `dir` takes. `None` if it is not there, or not all of it could be seen in good time.
    async fn size_of(&self, dir: &Path) -> Option<u64>;
}

/// A task's history, and its gate's log of connections.
pub trait Logs {
    /// Adds a line to the history in `dir`, which is created if need be.
    fn add_to_history(&self, dir: &Path, line: &str) -> Result<()>;
    /// The lines of the history in `dir`, the oldest first.
    fn history(&self, dir: &Path) -> Result<Vec<u8>>;
    /// The lines of the gate's log in `dir`, the oldest first. `with_summary` puts the summary of rotated lines before them.
    fn connections(&self, dir: &Path, with_summary: bool) -> Result<Vec<u8>>;
}

/// The user's own files, which may lie where a sandbox can write. Paths are absolute.
pub trait HostPaths {
    /// `path` as seen from the caller's current directory. It may be relative.
    fn absolute(&self, path: &Path) -> Result<PathBuf>;
    /// Follows `path`, and notes each link in it.
    fn trace(&self, path: &Path) -> Result<PathTrace>;
    /// What `path` names, through any links. It is quick, and good only for noticing a change.
    fn identify(&self, path: &Path) -> Result<Option<FileId>>;
    /// The ctimes from the outermost directory that a sandbox could write down to `path`.
    fn change_times(&self, path: &Path) -> Result<Vec<i128>>;
    fn mount_points(&self) -> Vec<PathBuf>;
    /// The uid that owns `path`.
    fn owner(&self, path: &Path) -> Option<u32>;
    /// Reads a small, regular file. It follows no link.
    fn read_small(&self, path: &Path) -> Option<Vec<u8>>;
    /// The first bytes of a regular file that may be executed. It follows no link.
    fn program_start(&self, path: &Path) -> Option<Vec<u8>>;

    /// The names in a directory that are UTF-8. One that cannot be read has none.
    fn names_in(&self, dir: &Path) -> Vec<String>;

    /// Replaces a file in one step, and creates its directories. It follows no link.
    fn write_small(&self, path: &SafePath, content: &[u8]) -> Result<()>;
    /// Creates an empty file or directory, and those above it, unless they are there. It follows no link.
    fn make_empty(&self, path: &Path, kind: PathKind) -> Result<()>;
    /// Deletes a file or directory if it is empty, and otherwise does nothing. It follows no link.
    fn delete_empty(&self, path: &Path);
    /// Makes `link` lead to `source` or, with none, to something empty of this kind.
    fn point_link(&self, link: &Path, source: Option<&Path>, kind: PathKind) -> Result<()>;
}

/// The host's permanent record of where sandboxes could write, which tells their links from the user's.
pub trait PathLedger {
    /// Remembers that a sandbox could write beneath `dir`.
    fn note_writable(&self, dir: &Path) -> Result<()>;
    /// Remembers that `link` is the user's own.
    fn note_trusted(&self, link: &Symlink) -> Result<()>;
}

/// How the host's half of a `put` or a `get` ended.
pub enum Transfer {
    Done {
        bytes: u64,
        notices: Vec<Notice>,
    },
    /// The stream broke. The sandbox's half has the cause, and this error serves only if it has none.
    CutShort(Error),
}

/// Writes a tree that is open already to a stream. It blocks.
pub type Packer = Box<dyn FnOnce(&mut dyn Write) -> Result<Transfer> + Send>;

/// The host's end of what passes to and from a sandbox: trees of files, and connections to a port.
pub trait Transfers {
    /// Opens the tree at `source`, which the user called `named`.
    fn open_tree(&self, source: &SafePath, named: &Path) -> Result<Packer>;
    /// Writes the tree called `name` from `input` into `destination`. `safe_links` leaves out links that lead out of it. It blocks.
    fn unpack_tree(
        &self,
        input: &mut dyn BufRead,
        destination: &Path,
        name: &OsStr,
        safe_links: bool,
        guard: Guard<'_>,
    ) -> Result<Transfer>;
    /// Listens on the loopback. A `port` of 0 takes any free one.
    fn listen(&self, port: u16, backlog: u32) -> io::Result<Box<dyn Listener>>;
}

/// A TCP socket of the host's that listens.
#[async_trait]
pub trait Listener: Send + Sync {
    fn address(&self) -> io::Result<core::net::SocketAddr>;
    /// Waits for a connection. None is lost if the future is dropped.
    async fn accept(&self) -> io::Result<Stream>;
}
