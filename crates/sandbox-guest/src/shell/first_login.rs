//! What a fresh command starts from: the state that the default user's profile left before anything could edit it.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use sandbox_protocol::{Failure, FailureKind, Finding};
use tokio::sync::OnceCell;

use super::dump::State;
use super::profile;
use crate::guest::Guest;
use crate::storage::{self, Loaded};
use crate::users::User;

pub struct FirstLogin {
    file: PathBuf,
    /// Whether it must outlast a stop. A private sandbox has only what its snapshot had.
    lasting: bool,
    state: OnceCell<Rc<State>>,
}

impl FirstLogin {
    pub fn new(folder: &Path, lasting: bool) -> Self {
        Self { file: folder.join("first-login.json"), lasting, state: OnceCell::new() }
    }

    /// Must come before whatever may change a file. If it fails, the next fresh command says why.
    pub async fn keep(&self, guest: &Rc<Guest>) {
        let _ = self.of_default_user(guest, &mut Vec::new()).await;
    }

    /// As [`keep`](Self::keep), with no second reading if `login` is the default user's.
    pub async fn keep_or_take(&self, guest: &Rc<Guest>, user: &User, login: &Rc<State>) {
        if guest.users.is_default(user) {
            let _ = self.settle(async || Ok(login.clone())).await;
        } else {
            self.keep(guest).await;
        }
    }

    /// Another user gets the image's variables alone. Its own profile may have been edited by now,
    /// and the default user's may name folders that it should not trust.
    pub async fn state(
        &self,
        guest: &Rc<Guest>,
        user: &User,
        findings: &mut Vec<Finding>,
    ) -> Result<Rc<State>, Failure> {
        if guest.users.is_default(user) {
            return self.of_default_user(guest, findings).await;
        }
        self.keep(guest).await;
        Ok(Rc::new(profile::unread(guest, user)))
    }

    /// If the disk does not take it, it lasts until the sandbox stops.
    pub fn save_again(&self) {
        if let Some(state) = self.state.get() {
            self.save(state);
        }
    }

    async fn of_default_user(
        &self,
        guest: &Rc<Guest>,
        findings: &mut Vec<Finding>,
    ) -> Result<Rc<State>, Failure> {
        let user = guest.users.resolve(None)?;
        self.settle(async || profile::read(guest, &user, findings).await.map(Rc::new)).await
    }

    async fn settle(
        &self,
        read: impl AsyncFnOnce() -> Result<Rc<State>, Failure>,
    ) -> Result<Rc<State>, Failure> {
        let load_or_read = async || {
            if let Some(saved) = self.load()? {
                return Ok(Rc::new(saved));
            }
            read().await.inspect(|state| self.save(state))
        };
        self.state.get_or_try_init(load_or_read).await.cloned()
    }

    fn load(&self) -> Result<Option<State>, Failure> {
        let subject = "cannot read the state that a fresh command starts from";
        match storage::load::<Vec<_>>(&self.file).map_err(|error| Failure::io(subject, error))? {
            Loaded::Found(entries) => Ok(Some(entries.into_iter().collect())),
            Loaded::Missing => Ok(None),
            Loaded::Damaged | Loaded::Newer => Err(Failure::new(
                FailureKind::Unsupported,
                format!("{subject}: it is damaged, or has a newer format"),
            )),
        }
    }

    fn save(&self, state: &State) {
        if self.lasting {
            let _ = storage::save(&self.file, &state.iter().collect::<Vec<_>>());
        }
    }
}
