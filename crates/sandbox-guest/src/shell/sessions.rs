//! Saved shell state: what each user's login left, and what each session has changed since.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::hash::RandomState;
use std::path::PathBuf;
use std::rc::Rc;

use sandbox_protocol::{Exec, Failure, FailureKind, Finding, Text, Variables};
use tokio::sync::OnceCell;

use super::dump::{Key, Report, State, is_name};
use super::launch::Launch;
use crate::command;
use crate::guest::Guest;
use crate::storage::{self, Loaded};
use crate::users::User;

const LOGIN_TIMEOUT_MS: u64 = 10_000;

/// `None` is something that the session removed.
pub type Changes = BTreeMap<Key, Option<Text>>;
type SessionId = (u32, String);

pub struct Sessions {
    /// `None` where nothing needs to outlast the guest.
    folder: Option<PathBuf>,
    logins: RefCell<HashMap<u32, Rc<OnceCell<Rc<State>>>>>,
    changes: RefCell<HashMap<SessionId, Changes>>,
    /// The last state that a shell started in, by its launch's fingerprint. Most commands change
    /// nothing, so the next one usually starts in it too, and is spared a dump.
    last_start: RefCell<Option<(u64, State)>>,
    fingerprint_keys: RandomState,
}

impl Sessions {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self {
            folder,
            logins: RefCell::default(),
            changes: RefCell::default(),
            last_start: RefCell::default(),
            fingerprint_keys: RandomState::new(),
        }
    }

    /// The state that the user's login profile leaves. The first caller runs it.
    pub async fn login(
        &self,
        guest: &Rc<Guest>,
        user: &Rc<User>,
        findings: &mut Vec<Finding>,
    ) -> Result<Rc<State>, Failure> {
        let cell = self.logins.borrow_mut().entry(user.uid).or_default().clone();
        let run = async || {
            let mut env = guest.env.clone();
            env.retain(|name, _| {
                is_name(name.as_bytes())
                    && !["PWD", "OLDPWD", "SHLVL", "_"].contains(&name.as_str())
            });
            env.extend(
                [("HOME", &user.home), ("USER", &user.name), ("LOGNAME", &user.name)]
                    .map(|(name, value)| (name.into(), value.clone())),
            );
            let exec = Exec {
                cwd: "/".into(),
                env: Variables(env.into_iter().collect()),
                timeout_ms: Some(LOGIN_TIMEOUT_MS),
                ..Exec::default()
            };
            let launch =
                Launch::bare(guest, user.clone(), exec, include_bytes!("login.sh").to_vec());
            let shell = guest.shells.take(guest, user)?;
            let (_, report) = command::run(
                guest,
                &launch,
                shell,
                async |_| {},
                async |_| {},
                async |_| {},
                std::future::pending(),
            )
            .await;
            if report.after.is_none() {
                findings.push(Finding::Skipped {
                    what: "the login profile, which did not finish".into(),
                });
            }
            let mut state = report.after.or(report.before).ok_or_else(|| {
                Failure::new(FailureKind::Other, "the image's shell does not work")
            })?;
            state.remove(&Key::Folder);
            Ok(Rc::new(state))
        };
        cell.get_or_try_init(run).await.cloned()
    }

    pub fn changes(
        &self,
        user: &User,
        session: &str,
        findings: &mut Vec<Finding>,
    ) -> Result<Changes, Failure> {
        let id = (user.uid, session.to_owned());
        if let Some(changes) = self.changes.borrow().get(&id) {
            return Ok(changes.clone());
        }
        let changes: Changes = match self
            .path(&id)
            .map_or(Ok(Loaded::Missing), |path| storage::load::<(String, Vec<_>)>(&path))
            .map_err(|error| Failure::io("cannot read the saved shell state", error))?
        {
            Loaded::Found((name, entries)) if name == session => entries.into_iter().collect(),
            Loaded::Found(_) | Loaded::Missing => Changes::new(),
            Loaded::Damaged => {
                findings.push(Finding::Skipped {
                    what: "the saved shell state, which was damaged; this session starts afresh"
                        .into(),
                });
                Changes::new()
            }
            Loaded::Newer => {
                return Err(Failure::new(
                    FailureKind::Unsupported,
                    "this session's saved state has a newer format, and is left as it is",
                ));
            }
        };
        self.changes.borrow_mut().insert(id, changes.clone());
        Ok(changes)
    }

    pub fn known_start(&self, launch: &Launch) -> Option<State> {
        let fingerprint = launch.fingerprint(&self.fingerprint_keys)?;
        self.last_start
            .borrow()
            .as_ref()
            .filter(|(last, _)| *last == fingerprint)
            .map(|(_, state)| state.clone())
    }

    /// A forwarded value is not kept even here.
    pub fn note_start(&self, launch: &Launch, report: &Report) {
        let mut start = report.before.clone();
        start.iter_mut().for_each(|start| start.retain(|key, _| !launch.is_overridden(key)));
        self.last_start.replace(launch.fingerprint(&self.fingerprint_keys).zip(start));
    }

    /// Saves what one command changed, and nothing that belonged to that command alone.
    pub fn commit(&self, launch: &Launch, report: &Report) -> Option<Finding> {
        if report.too_large {
            return Some(Finding::Skipped {
                what: "saving the shell state, which is over 8 MiB".into(),
            });
        }
        let (before, after) = (report.before.as_ref()?, report.after.as_ref()?);
        let changed = after
            .iter()
            .filter(|(key, value)| before.get(key) != Some(value))
            .map(|(key, value)| (key, Some(value.clone())));
        let removed = before.keys().filter(|key| !after.contains_key(key)).map(|key| (key, None));
        let mut news = changed
            .chain(removed)
            .filter(|(key, _)| !launch.is_temporary(key))
            .map(|(key, value)| (key.clone(), value))
            .peekable();
        news.peek()?;
        self.update(&launch.user, &launch.exec.session, news)
    }

    pub fn update(
        &self,
        user: &User,
        session: &str,
        news: impl Iterator<Item = (Key, Option<Text>)>,
    ) -> Option<Finding> {
        let id = (user.uid, session.to_owned());
        let path = self.path(&id);
        let mut sessions = self.changes.borrow_mut();
        let changes = sessions.entry(id).or_default();
        changes.extend(news);
        let error = storage::save(&path?, &(session, changes.iter().collect::<Vec<_>>())).err()?;
        Some(Finding::Skipped {
            what: format!(
                "writing the shell state to disk ({error}); it lasts until the sandbox stops"
            ),
        })
    }

    /// The hash is FNV-1a, which unlike the standard library's will be the same in a later guest.
    fn path(&self, id: &SessionId) -> Option<PathBuf> {
        let hash = id.1.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        Some(self.folder.as_ref()?.join(format!("session-{}-{hash:016x}.json", id.0)))
    }
}
