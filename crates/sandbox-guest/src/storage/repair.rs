//! Putting back the guest's own files, which root in the sandbox can delete.

use std::cell::{Cell, RefCell};
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sandbox_fs::ReadOnlyDirs;
use tokio::net::UnixListener;
use tokio::sync::Notify;

use super::state_files::{self, BOOT, PROGRAM, SOCKET};
use crate::best_effort::best_effort;
use crate::shell::sessions::Sessions;

/// A file's type, mode and length. `None` if it is not there.
type FileSignature = Option<(u32, u64)>;

pub struct OwnFiles {
    boot_file: Vec<u8>,
    pub state: PathBuf,
    /// How the program, the boot file and the socket should be. Empty where they are out of commands' reach.
    expected: RefCell<Vec<(&'static str, FileSignature)>>,
    new_listener: Cell<Option<UnixListener>>,
    has_new_listener: Notify,
    in_use: Cell<bool>,
    /// How often something was put back since this boot. The host tells the user.
    pub repairs: Cell<u32>,
}

fn signature(path: &str) -> FileSignature {
    fs::symlink_metadata(path).ok().map(|file| (file.mode(), file.len()))
}

impl OwnFiles {
    pub fn new(boot_file: Vec<u8>, state: PathBuf) -> Self {
        Self {
            boot_file,
            state,
            expected: RefCell::default(),
            new_listener: Cell::default(),
            has_new_listener: Notify::new(),
            in_use: Cell::new(false),
            repairs: Cell::new(0),
        }
    }

    /// Listens on the socket that `guest connect` joins, and from then on watches all the files.
    pub fn listen(&self) -> io::Result<UnixListener> {
        best_effort(sandbox_fs::remove_all(SOCKET.as_ref(), ReadOnlyDirs::Unlock));
        let listener = UnixListener::bind(SOCKET)?;
        fs::set_permissions(SOCKET, Permissions::from_mode(0o600))?;
        self.expected.replace([PROGRAM, BOOT, SOCKET].map(|path| (path, signature(path))).into());
        Ok(listener)
    }

    /// The listener that takes the place of one whose socket was deleted.
    pub async fn next_listener(&self) -> UnixListener {
        loop {
            if let Some(listener) = self.new_listener.take() {
                return listener;
            }
            self.has_new_listener.notified().await;
        }
    }

    /// Repairs a lost socket after any process has exited: without it, no request could arrive to set off `before_work`.
    pub fn after_exit(&self, sessions: &Sessions) {
        if self.is_damaged(SOCKET) {
            self.repair(sessions);
        }
    }

    /// Repairs whatever is damaged, before a request that needs the files.
    pub fn before_work(&self, sessions: &Sessions) {
        // Not at boot: a sandbox on trial must leave its predecessor's state alone.
        if !self.in_use.replace(true) {
            state_files::remove_other_incarnations(&self.state);
        }
        if !self.state.is_dir() || [PROGRAM, BOOT, SOCKET].iter().any(|path| self.is_damaged(path))
        {
            self.repair(sessions);
        }
    }

    fn is_damaged(&self, path: &str) -> bool {
        self.expected.borrow().iter().any(|(known, was)| *known == path && signature(path) != *was)
    }

    /// Puts the files back. What cannot be put back now, as on a full disk, is tried again before the next request.
    fn repair(&self, sessions: &Sessions) {
        if self.restore().is_ok() {
            sessions.save_all();
            self.repairs.set(self.repairs.get().saturating_add(1));
        }
    }

    fn restore(&self) -> io::Result<()> {
        if self.is_damaged(PROGRAM) {
            write(PROGRAM, &fs::read("/proc/self/exe")?, 0o755)?;
        }
        if self.is_damaged(BOOT) {
            write(BOOT, &self.boot_file, 0o644)?;
        }
        if self.is_damaged(SOCKET) {
            make_parent(SOCKET.as_ref(), 0o700)?;
            self.new_listener.set(Some(self.listen()?));
            self.has_new_listener.notify_one();
        }
        self.expected.borrow_mut().iter_mut().for_each(|(path, was)| *was = signature(path));
        make_parent(&self.state, 0o700)?;
        state_files::prepare(&self.state)
    }
}

fn write(path: &str, content: &[u8], mode: u32) -> io::Result<()> {
    make_parent(path.as_ref(), 0o755)?;
    sandbox_fs::remove_all(path.as_ref(), ReadOnlyDirs::Unlock)?;
    fs::write(path, content)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn make_parent(path: &Path, mode: u32) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|parent| !parent.is_dir()) else { return Ok(()) };
    sandbox_fs::remove_all(parent, ReadOnlyDirs::Unlock)?;
    DirBuilder::new().mode(mode).create(parent)
}
