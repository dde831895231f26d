//! What a fresh command starts from: the state that the default user's profile left before anything could edit it.

use std::rc::Rc;

use sandbox_protocol::{Exec, Failure, FailureKind, Finding, Text};
use tokio::sync::OnceCell;

use super::profile;
use crate::guest::Guest;
use crate::shell::dump::{Key, State};
use crate::users::setup::User;

pub struct FirstLogin {
    /// Otherwise an earlier command may have written the profile, and the host sends the image's.
    is_pristine: bool,
    state: OnceCell<Rc<State>>,
}

impl FirstLogin {
    pub fn new(is_pristine: bool) -> Self {
        Self { is_pristine, state: OnceCell::new() }
    }

    /// Must come before whatever may change a file. If it fails, the next fresh command says why.
    pub async fn keep(&self, guest: &Rc<Guest>) {
        if self.is_pristine {
            let _ = self.of_default_user(guest, &mut Vec::new()).await;
        }
    }

    /// As [`keep`](Self::keep), with no second reading if `login` is the default user's.
    pub async fn keep_or_take(&self, guest: &Rc<Guest>, user: &User, login: &Rc<State>) {
        if self.is_pristine && guest.users.is_default(user) {
            self.state.get_or_init(async || login.clone()).await;
        } else {
            self.keep(guest).await;
        }
    }

    /// Another user gets the image's variables alone. Its own profile may have been edited by now,
    /// and the default user's may name directories that it should not trust.
    pub async fn state(
        &self,
        guest: &Rc<Guest>,
        user: &User,
        exec: &Exec,
        findings: &mut Vec<Finding>,
    ) -> Result<Rc<State>, Failure> {
        let is_default = guest.users.is_default(user);
        if is_default && self.is_pristine {
            return self.of_default_user(guest, findings).await;
        }
        self.keep(guest).await;
        let mut state = profile::unread(guest, user);
        if let Some(login) = exec.login.as_ref().filter(|_| is_default) {
            let damaged = |_| {
                Failure::new(FailureKind::InvalidInput, "the image's remembered login is damaged")
            };
            for (key, value) in
                serde_json::from_str::<Vec<(Key, Option<Text>)>>(login).map_err(damaged)?
            {
                match value {
                    Some(value) => state.insert(key, value),
                    None => state.remove(&key),
                };
            }
        }
        Ok(Rc::new(state))
    }

    async fn of_default_user(
        &self,
        guest: &Rc<Guest>,
        findings: &mut Vec<Finding>,
    ) -> Result<Rc<State>, Failure> {
        let user = guest.users.resolve(None)?;
        let read = async || profile::read(guest, &user, findings).await.map(Rc::new);
        self.state.get_or_try_init(read).await.cloned()
    }
}

/// What the default user's profile changes, for the fresh commands of another sandbox.
///
/// A variable that it leaves alone is left out, since that sandbox has a host name and the like of its own.
pub async fn for_another_sandbox(guest: &Rc<Guest>) -> Result<String, Failure> {
    let user = guest.users.resolve(None)?;
    let (before, after) = profile::read_with_start(guest, &user, &mut Vec::new()).await?;
    let own = profile::unread(guest, &user);
    let is_changed = |key: &Key| !own.contains_key(key) || before.get(key) != after.get(key);
    let keys = after.keys().chain(own.keys().filter(|key| !after.contains_key(key)));
    let changes: Vec<_> =
        keys.filter(|key| is_changed(key)).map(|key| (key, after.get(key))).collect();
    serde_json::to_string(&changes).map_err(|error| Failure::io("the login", error))
}
