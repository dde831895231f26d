//! What each session has changed since its user's login: on disk, and the latest in memory too.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;

use sandbox_protocol::{Failure, FailureKind, Finding, Text};

use super::dump::Key;
use super::forwarded::Forwarded;
use super::program::Changes;
use crate::best_effort::best_effort;
use crate::storage::state_files::{self, Loaded};
use crate::users::user::User;

/// Beyond this many bytes, the sessions that were used longest ago are kept on disk alone.
const MAX_IN_MEMORY: usize = 8 << 20;
/// The most that is kept in memory for want of a disk that takes it.
const MAX_UNSAVED: usize = 24 << 20;

type SessionId = (u32, String);

pub enum Change {
    Set(Text),
    /// It stays removed, although the login or the `env` setting has it.
    Remove,
    /// The session no longer says anything of it.
    Forget,
}

struct Session {
    changes: Changes,
    /// About how much memory it takes.
    memory_size: usize,
    is_saved: bool,
    last_use: u64,
    /// The keys that were reported as left out for want of a forwarded value.
    reported_missing: HashSet<Key>,
}

pub struct Sessions {
    dir: PathBuf,
    /// Whether sessions must outlast the guest. If not, they go to disk only to make room.
    is_persistent: bool,
    in_memory: RefCell<HashMap<SessionId, Session>>,
    uses: Cell<u64>,
}

fn memory_size(changes: &Changes) -> usize {
    let entries = changes.values().map(|value| 128 + value.as_ref().map_or(0, |text| text.0.len()));
    2048 + entries.sum::<usize>()
}

fn skipped(what: impl Into<String>) -> Finding {
    Finding::Skipped { what: what.into() }
}

impl Sessions {
    pub fn new(dir: PathBuf, is_persistent: bool) -> Self {
        Self { dir, is_persistent, in_memory: RefCell::default(), uses: Cell::new(0) }
    }

    /// What the session has changed, without whatever holds a value that is not `forwarded` now.
    pub fn changes(
        &self,
        user: &User,
        name: &str,
        forwarded: &Forwarded,
        findings: &mut Vec<Finding>,
    ) -> Result<Changes, Failure> {
        let id = (user.uid, name.to_owned());
        let mut session = self.take(&id, findings)?;
        let mut changes = session.changes.clone();
        changes.retain(|key, statement| {
            let Some(Err(variable)) = statement.as_mut().map(|statement| forwarded.fill_in(statement))
            else {
                return true;
            };
            if session.reported_missing.insert(key.clone()) {
                let name = key.name();
                findings.push(skipped(format!(
                    "{name}, which holds the value of {variable}: only a call that forwards {variable}, with that value, has it"
                )));
            }
            false
        });
        self.put(id, session);
        Ok(changes)
    }

    /// Where the session's last `cd` led.
    pub fn dir(&self, user: &User, name: &str) -> Option<String> {
        let (id, mut findings) = ((user.uid, name.to_owned()), Vec::new());
        let session = self.take(&id, &mut findings).ok()?;
        let dir = session.changes.get(&Key::Directory).cloned().flatten();
        // Damage is left for the next command to find and report.
        if findings.is_empty() {
            self.put(id, session);
        }
        dir.map(|dir| String::from_utf8_lossy(&dir.0).into_owned())
    }

    /// Records what a command changed. Gives a finding if that could not be saved.
    pub fn update(&self, user: &User, name: &str, updates: Vec<(Key, Change)>) -> Option<Finding> {
        if updates.is_empty() {
            return None;
        }
        let id = (user.uid, name.to_owned());
        let mut session = match self.take(&id, &mut Vec::new()) {
            Ok(session) => session,
            Err(failure) => return Some(skipped(format!("saving the shell state: {failure}"))),
        };
        let others: usize = self.in_memory.borrow().values().map(|other| other.memory_size).sum();
        if others > MAX_UNSAVED {
            self.put(id, session);
            return Some(skipped(
                "saving the shell state, for which neither the disk nor the memory has room",
            ));
        }
        for (key, change) in updates {
            match change {
                Change::Set(value) => session.changes.insert(key, Some(value)),
                Change::Remove => session.changes.insert(key, None),
                Change::Forget => session.changes.remove(&key),
            };
        }
        session.memory_size = memory_size(&session.changes);
        session.is_saved = false;
        let saved = if self.is_persistent { self.save(&id, &mut session) } else { Ok(()) };
        self.put(id, session);
        let error = saved.err()?;
        Some(skipped(format!(
            "writing the shell state to disk ({error}); it lasts until the sandbox stops"
        )))
    }

    /// Writes again all that is in memory, after its files were deleted.
    pub fn save_all(&self) {
        for (id, session) in self.in_memory.borrow_mut().iter_mut() {
            session.is_saved = false;
            if self.is_persistent {
                best_effort(self.save(id, session));
            }
        }
    }

    /// Writes all that is only in memory, for a snapshot.
    pub fn save_unsaved(&self) {
        for (id, session) in self.in_memory.borrow_mut().iter_mut().filter(|(_, it)| !it.is_saved) {
            best_effort(self.save(id, session));
        }
    }

    fn take(&self, id: &SessionId, findings: &mut Vec<Finding>) -> Result<Session, Failure> {
        if let Some(session) = self.in_memory.borrow_mut().remove(id) {
            return Ok(session);
        }
        let loaded = state_files::load::<(String, Vec<_>)>(&self.path(id))
            .map_err(|error| Failure::io("cannot read the saved shell state", error))?;
        let changes: Changes = match loaded {
            Loaded::Found((name, entries)) if name == id.1 => entries.into_iter().collect(),
            Loaded::Found(_) | Loaded::Missing => Changes::new(),
            Loaded::Damaged => {
                findings.push(skipped(
                    "the saved shell state, which was damaged; this session starts afresh",
                ));
                Changes::new()
            }
            Loaded::Newer => {
                return Err(Failure::new(
                    FailureKind::Unsupported,
                    "this session's saved state has a newer format, and is left as it is",
                ));
            }
        };
        Ok(Session {
            memory_size: memory_size(&changes),
            changes,
            is_saved: true,
            last_use: 0,
            reported_missing: HashSet::new(),
        })
    }

    /// Keeps `session` in memory, and makes room for it.
    fn put(&self, id: SessionId, session: Session) {
        let mut sessions = self.in_memory.borrow_mut();
        let mut total =
            session.memory_size + sessions.values().map(|other| other.memory_size).sum::<usize>();
        while total > MAX_IN_MEMORY
            && let Some((oldest, other)) =
                sessions.iter_mut().min_by_key(|(_, other)| (!other.is_saved, other.last_use))
            && (other.is_saved || self.save(oldest, other).is_ok())
        {
            total -= other.memory_size;
            let oldest = oldest.clone();
            sessions.remove(&oldest);
        }
        sessions
            .insert(id, Session { last_use: self.uses.replace(self.uses.get() + 1), ..session });
    }

    fn save(&self, id: &SessionId, session: &mut Session) -> io::Result<()> {
        state_files::save(&self.path(id), &(&id.1, session.changes.iter().collect::<Vec<_>>()))?;
        session.is_saved = true;
        Ok(())
    }

    /// A session's file. The hash is FNV-1a, which unlike the standard library's will be the same in a later guest.
    fn path(&self, id: &SessionId) -> PathBuf {
        let hash = id.1.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        self.dir.join(format!("session-{}-{hash:016x}.json", id.0))
    }
}
