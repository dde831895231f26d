//! The login state that a command starts from: what its user's profile left.
//!
//! A session starts from the profile as it was when the session was first used. A fresh command starts from
//! the first login: the default user's profile as it was before anything could edit it.

use std::rc::Rc;

use sandbox_protocol::{Exec, Failure, FailureKind, Finding, Text};

use super::profile;
use crate::guest::Guest;
use crate::shell::dump::{Key, State};
use crate::users::user::User;

/// The login of a session. The first caller runs the profile, and a new session runs it again if its files have changed.
pub async fn for_session(
    guest: &Guest,
    user: &Rc<User>,
    session: &str,
    findings: &mut Vec<Finding>,
) -> Result<Rc<State>, Failure> {
    findings.append(&mut guest.logins.left_out.borrow_mut());
    let read = async || profile::read(guest, user, findings).await.map(Rc::new);
    let login = guest.logins.of_session(user, session).get_or_try_init(read).await?.clone();
    if guest.logins.is_pristine && guest.users.is_default(user) {
        guest.logins.first.get_or_init(async || login.clone()).await;
    } else {
        keep_first(guest).await;
    }
    Ok(login)
}

/// The login of a fresh command. Any user but the default one gets the image's variables alone: its own profile
/// may have been edited by now, and the default user's may name directories that it should not trust.
pub async fn for_fresh_command(
    guest: &Guest,
    user: &User,
    exec: &Exec,
    findings: &mut Vec<Finding>,
) -> Result<Rc<State>, Failure> {
    let is_default = guest.users.is_default(user);
    if is_default && guest.logins.is_pristine {
        return first(guest, findings).await;
    }
    keep_first(guest).await;
    let mut state = profile::without_profile(guest, user);
    if let Some(login) = exec.login.as_ref().filter(|_| is_default) {
        let damaged =
            |_| Failure::new(FailureKind::InvalidInput, "the image's remembered login is damaged");
        let changes: Vec<(Key, Option<Text>)> = serde_json::from_str(login).map_err(damaged)?;
        for (key, value) in changes {
            match value {
                Some(value) => state.insert(key, value),
                None => state.remove(&key),
            };
        }
    }
    Ok(Rc::new(state))
}

/// Reads the first login, unless that is done. Call it before whatever may change a file.
pub async fn keep_first(guest: &Guest) {
    if guest.logins.is_pristine && guest.shells.exist() {
        // If it fails, the next fresh command says why.
        let _ = first(guest, &mut Vec::new()).await;
    }
}

async fn first(guest: &Guest, findings: &mut Vec<Finding>) -> Result<Rc<State>, Failure> {
    let user = guest.users.resolve(None)?;
    let read = async || profile::read(guest, &user, findings).await.map(Rc::new);
    guest.logins.first.get_or_try_init(read).await.cloned()
}

/// What the default user's profile changes, for the fresh commands of another sandbox.
///
/// A variable that it leaves alone is left out, since that sandbox has a host name and the like of its own.
pub async fn for_another_sandbox(guest: &Guest) -> Result<String, Failure> {
    let user = guest.users.resolve(None)?;
    let (before, after) = profile::read_with_start(guest, &user, &mut Vec::new()).await?;
    let own = profile::without_profile(guest, &user);
    let is_changed = |key: &Key| !own.contains_key(key) || before.get(key) != after.get(key);
    let keys = after.keys().chain(own.keys().filter(|key| !after.contains_key(key)));
    let changes: Vec<_> =
        keys.filter(|key| is_changed(key)).map(|key| (key, after.get(key))).collect();
    serde_json::to_string(&changes).map_err(|error| Failure::io("the login", error))
}
