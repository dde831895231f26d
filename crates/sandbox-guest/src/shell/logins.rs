//! The cached results of running each user's profile.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use sandbox_protocol::Finding;
use tokio::sync::OnceCell;

use super::dump::State;
use crate::storage::state_files::{self, LEFT_OUT};
use crate::users::user::User;

/// Beyond any of these, a session may start from a later run of the profile than it did before.
const MAX_USERS: usize = 64;
const MAX_RUNS: usize = 4;
const MAX_SESSIONS: usize = 4096;

/// The files whose change makes a new session run the profile again. A relative path is in the user's home.
const PROFILES: [&str; 7] = [
    "/etc/profile",
    "/etc/profile.d",
    "/etc/bash.bashrc",
    ".bash_profile",
    ".bash_login",
    ".profile",
    ".bashrc",
];

/// One run of one user's profile.
struct ProfileRun {
    /// A hash of its files' metadata.
    files: u64,
    state: Rc<OnceCell<Rc<State>>>,
    /// The hashes of the names of the sessions that start from it.
    sessions: HashSet<u64>,
}

pub struct Logins {
    /// The runs for each uid, with the latest first.
    runs: RefCell<HashMap<u32, VecDeque<ProfileRun>>>,
    keys: RandomState,
    /// How many requests there have been that may change what a profile finds.
    pub uses: Cell<u64>,
    /// What a pod's set-up or an early login left out, for the first command to report.
    pub left_out: RefCell<Vec<Finding>>,
    /// Whether no command can have written the profile before this boot. Otherwise the host sends the image's login.
    pub is_pristine: bool,
    /// The default user's first login, for fresh commands.
    pub first: OnceCell<Rc<State>>,
}

impl Logins {
    pub fn new(is_pristine: bool) -> Self {
        let lines = state_files::read(LEFT_OUT.as_ref()).unwrap_or_default();
        let finding = |line: &str| Finding::ImageSkipped { what: line.into() };
        Self {
            runs: RefCell::default(),
            is_pristine,
            uses: Cell::new(0),
            first: OnceCell::new(),
            keys: RandomState::new(),
            left_out: RefCell::new(
                String::from_utf8_lossy(&lines).lines().take(8).map(finding).collect(),
            ),
        }
    }

    /// The cell for a session's login. It is empty if the profile has yet to be run.
    pub fn of_session(&self, user: &User, session: &str) -> Rc<OnceCell<Rc<State>>> {
        let mut users = self.runs.borrow_mut();
        let session = self.keys.hash_one(session);
        if users.len() > MAX_USERS {
            users.clear();
        }
        let runs = users.entry(user.uid).or_default();
        if let Some(run) = runs.iter().find(|run| run.sessions.contains(&session)) {
            return run.state.clone();
        }
        let files = self.keys.hash_one(PROFILES.map(|name| {
            let file = Path::new(&user.home).join(name).metadata().ok()?;
            Some((file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
        }));
        if runs.front().is_none_or(|latest| latest.files != files) {
            runs.push_front(ProfileRun { files, state: Rc::default(), sessions: HashSet::new() });
            runs.truncate(MAX_RUNS);
        }
        if runs[0].sessions.len() < MAX_SESSIONS {
            runs[0].sessions.insert(session);
        }
        runs[0].state.clone()
    }
}
