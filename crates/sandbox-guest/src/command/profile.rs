//! Reading a user's profile as a terminal would, and doing with less where that goes wrong.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use sandbox_protocol::{Ending, Exec, Failure, FailureKind, Finding, Variables};

use super::run::{self, ShellExit};
use crate::best_effort::best_effort;
use crate::guest::Guest;
use crate::process::stream::Stream;
use crate::shell::dump::{Key, State, is_name};
use crate::shell::launch::{Launch, exports};
use crate::shell::pool::Shell;
use crate::shell::preload::Preload;
use crate::users::user::User;

const TIMEOUT_MS: u64 = 10_000;
/// The timeout of the second try, which may hang just as the first did.
const SHORT_TIMEOUT_MS: u64 = 3_000;
/// How login.sh ends.
const FINISHED: Ending = Ending::Exited(70);
const READ_INPUT: Ending = Ending::Exited(71);
/// Variables that serve only a person at a prompt.
const PROMPT_VARIABLES: [&str; 13] = [
    "PS0",
    "PS1",
    "PS2",
    "PS3",
    "PROMPT_COMMAND",
    "COLUMNS",
    "LINES",
    "MAILCHECK",
    "HISTCONTROL",
    "HISTFILE",
    "HISTFILESIZE",
    "HISTSIZE",
    "HISTTIMEFORMAT",
];

/// Runs the profile, and gives the state that it leaves. What went wrong is added to `findings`.
pub async fn read(
    guest: &Guest,
    user: &Rc<User>,
    findings: &mut Vec<Finding>,
) -> Result<State, Failure> {
    read_with_start(guest, user, findings).await.map(|(_, state)| state)
}

/// As [`read`], but first gives the state from before the profile.
pub async fn read_with_start(
    guest: &Guest,
    user: &Rc<User>,
    findings: &mut Vec<Finding>,
) -> Result<(Rc<State>, State), Failure> {
    let mut skipped = |what: String| findings.push(Finding::ImageSkipped { what });
    let shell = guest.shells.interactive(user)?;
    // The command that waits for the profile gets this one.
    if guest.shells.spare_pids().is_empty() {
        guest.shells.add_spare(user, &Rc::default());
    }
    let mut exit = run(guest, user, shell, TIMEOUT_MS).await;
    if let Some(problem) = problem(&exit) {
        // What hangs or starts another shell is mostly behind a test for an interactive one.
        exit =
            run(guest, user, guest.shells.take(user, &Preload::default())?, SHORT_TIMEOUT_MS).await;
        skipped(match exit.report.after {
            Some(_) => format!(
                "the login profile's part for terminals, such as ~/.bashrc, which {problem}"
            ),
            None => format!("the login profile, which {problem}"),
        });
    } else if exit.finished.ending == READ_INPUT {
        skipped("an answer to the login profile, which read its input".into());
    }
    let broken = || Failure::new(FailureKind::NotStarted, "the image's shell does not work");
    let mut state = exit.report.after.or(exit.start.as_deref().cloned()).ok_or_else(broken)?;
    state.retain(|key, _| match key {
        Key::Directory | Key::Alias(_) => false,
        Key::Variable(name) => {
            !PROMPT_VARIABLES.contains(&name.as_str()) || guest.env.contains_key(name)
        }
        _ => true,
    });
    Ok((exit.start.unwrap_or_default(), state))
}

/// Why the profile did not finish, if it did not.
fn problem(exit: &ShellExit) -> Option<&'static str> {
    match exit.finished.ending {
        FINISHED | READ_INPUT if exit.report.after.is_some() => None,
        Ending::TimedOut => Some("did not finish in 10 s"),
        _ => Some("did not finish: it ended its shell, or started another in its place"),
    }
}

/// The state of a shell that has read no profile.
pub fn without_profile(guest: &Guest, user: &User) -> State {
    exports(&variables(guest, user).0).collect()
}

fn variables(guest: &Guest, user: &User) -> Variables {
    let mut env = (*guest.env).clone();
    env.retain(|name, _| {
        is_name(name.as_bytes()) && !["PWD", "OLDPWD", "SHLVL", "_"].contains(&name.as_str())
    });
    env.extend(
        [("HOME", &user.home), ("USER", &user.name), ("LOGNAME", &user.name)]
            .map(|(name, value)| (name.into(), value.clone())),
    );
    Variables(env.into_iter().collect())
}

async fn run(guest: &Guest, user: &Rc<User>, shell: Shell, timeout_ms: u64) -> ShellExit {
    let exec = Exec {
        // A terminal starts there too, and a profile may name a file from there.
        cwd: if is_open_to(user, &guest.start) { guest.start.clone() } else { "/".into() },
        stdin: true,
        env: variables(guest, user),
        timeout_ms: Some(timeout_ms),
        ..Exec::default()
    };
    let mut launch =
        Launch::bare(guest.shells.kind(), user.clone(), exec, include_bytes!("login.sh").to_vec());
    let input = async |stdin: Stream| best_effort(stdin.write_all(b" ").await);
    let ignore = async |_: &[u8]| {};
    run::run(guest, &mut launch, shell, input, ignore, ignore, std::future::pending()).await
}

fn is_open_to(user: &User, dir: &str) -> bool {
    let is_open = |dir: &Path| {
        dir.metadata().is_ok_and(|found| {
            found.is_dir() && ([0, found.uid()].contains(&user.uid) || found.mode() & 1 != 0)
        })
    };
    Path::new(dir).ancestors().all(is_open)
}
