//! What each user's login profile leaves: the state that all of that user's sessions start from.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use sandbox_protocol::{Exec, Failure, FailureKind, Finding, Variables};
use tokio::sync::OnceCell;

use super::dump::{Key, State, is_name};
use super::launch::Launch;
use crate::command;
use crate::guest::Guest;
use crate::users::User;

const LOGIN_TIMEOUT_MS: u64 = 10_000;
/// With more users than this, a profile may be read again.
const MOST_USERS: usize = 64;

#[derive(Default)]
pub struct Logins(RefCell<HashMap<u32, Rc<OnceCell<Rc<State>>>>>);

impl Logins {
    /// The first caller runs the profile.
    pub async fn state(
        &self,
        guest: &Rc<Guest>,
        user: &Rc<User>,
        findings: &mut Vec<Finding>,
    ) -> Result<Rc<State>, Failure> {
        if self.0.borrow().len() > MOST_USERS {
            self.0.take();
        }
        let cell = self.0.borrow_mut().entry(user.uid).or_default().clone();
        cell.get_or_try_init(|| log_in(guest, user, findings)).await.cloned()
    }
}

async fn log_in(
    guest: &Rc<Guest>,
    user: &Rc<User>,
    findings: &mut Vec<Finding>,
) -> Result<Rc<State>, Failure> {
    let mut env = guest.env.clone();
    env.retain(|name, _| {
        is_name(name.as_bytes()) && !["PWD", "OLDPWD", "SHLVL", "_"].contains(&name.as_str())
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
    let mut launch = Launch::bare(guest, user.clone(), exec, include_bytes!("login.sh").to_vec());
    let shell = guest.shells.take(guest, user)?;
    let ignore = async |_: &[u8]| {};
    let ran = command::run(
        guest,
        &mut launch,
        shell,
        async |_| {},
        ignore,
        ignore,
        std::future::pending(),
    )
    .await;
    let Some(mut state) = ran.report.after else {
        findings.push(Finding::Skipped { what: "the login profile, which did not finish".into() });
        let broken = || Failure::new(FailureKind::NotStarted, "the image's shell does not work");
        return ran.start.ok_or_else(broken);
    };
    state.remove(&Key::Folder);
    Ok(Rc::new(state))
}
