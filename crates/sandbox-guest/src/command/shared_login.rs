//! A login that sandboxes share, so that each need not run the same profile to the same result.
//!
//! A profile may do more than set the shell's state. So a login is offered only if the profile has changed no file, left
//! no process and set nothing that looks like a time. The host uses one only after two sandboxes have offered the same.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use rustix::fs::StatVfsMountFlags;
use sandbox_fs::{Step, Walk, fingerprint};
use sandbox_protocol::{Exec, Failure, FailureKind, Reply, Request, Text};

use super::login;
use crate::guest::Guest;
use crate::shell::dump::{self, Key, State};
use crate::snapshot::trees::Trees;
use crate::storage::state_files::BOOT;
use crate::users::user::User;

const MAX_SIZE: usize = 1 << 20;
const MAX_FILES: usize = 100_000;

/// A hash of what the profile started from, and the state that it left.
type SharedLogin = (u64, Vec<(Key, Text)>);

/// Counts a request that may change what a profile would find. If it is the first, its login becomes its session's.
pub fn note_request(guest: &Guest, request: &Request) {
    match request {
        Request::Hello { .. }
        | Request::Usage
        | Request::Survey { .. }
        | Request::Prepare { .. } => return,
        // The files of the snapshot that it starts from.
        Request::Trees { action, .. } if !action.is_for_diff() => return,
        Request::Exec(exec) if guest.logins.uses.get() == 0 => _ = adopt(guest, exec),
        _ => {}
    }
    guest.logins.uses.update(|uses| uses + 1);
}

fn adopt(guest: &Guest, exec: &Exec) -> Option<()> {
    let login = exec.login.as_ref().filter(|_| !exec.fresh)?;
    let (start, state): SharedLogin = serde_json::from_str(login).ok()?;
    let user = guest.users.resolve(None).ok().filter(|user| start == start_of(guest, user))?;
    guest.logins.of_session(&user, &exec.session).set(Rc::new(State::from_iter(state))).ok()
}

fn start_of(guest: &Guest, user: &User) -> u64 {
    fingerprint::of((&guest.env, &guest.start, user.uid, &user.name, &user.home))
}

/// Serves [`Request::SessionLogin`].
pub async fn offer(guest: &Guest, session: &str) -> Result<Reply, Failure> {
    let is_only_use = || {
        let used = || Failure::new(FailureKind::Conflict, "the sandbox has been used");
        (guest.logins.uses.get() == 1).then_some(()).ok_or_else(used)
    };
    is_only_use()?;
    let user = guest.users.resolve(None)?;
    let files = written_files().ok();
    let mut findings = Vec::new();
    let state = login::for_session(guest, &user, session, &mut findings).await;
    let went_well = findings.is_empty();
    guest.logins.left_out.borrow_mut().append(&mut findings);
    let state = state?;
    is_only_use()?;

    let is_repeatable = went_well
        && !guest.has_processes()
        && dump::size(&state) <= MAX_SIZE
        && !has_new_number(guest, &state)
        && files.is_some()
        && files == written_files().ok();
    if !is_repeatable {
        return Ok(Reply::Done);
    }
    let login: SharedLogin = (start_of(guest, &user), (*state).clone().into_iter().collect());
    serde_json::to_string(&login)
        .map(|login| Reply::Login { login })
        .map_err(|error| Failure::io("the login", error))
}

/// Whether a variable has what may be a date or a time, which two sandboxes can agree on by chance. The image's own do not count.
fn has_new_number(guest: &Guest, state: &State) -> bool {
    let is_new = |number: &str| guest.env.values().all(|value| !value.contains(number));
    let mut variables = state.iter().filter(|(key, _)| matches!(key, Key::Variable(_)));
    variables.any(|(_, text)| long_numbers(&String::from_utf8_lossy(&text.0)).any(is_new))
}

/// The runs of four digits or more, with what may stand between those of a date or a time.
fn long_numbers(text: &str) -> impl Iterator<Item = &str> {
    const SEPARATORS: [char; 3] = [':', '-', '/'];
    let runs = text.split(|it: char| !it.is_ascii_digit() && !SEPARATORS.contains(&it));
    let long = runs.filter(|run| run.bytes().filter(u8::is_ascii_digit).count() >= 4);
    long.map(|run| run.trim_matches(SEPARATORS))
}

/// A hash that changes with each file that is made, changed or deleted on a writable mount.
///
/// Each of those is new, or an overlay. There the first change beneath a directory changes the directory, so an older one is skipped.
fn written_files() -> io::Result<u64> {
    let created = std::fs::metadata(BOOT)?.ctime();
    let mounts = Trees::new(Vec::new()).map_err(io::Error::other)?;
    let is_writable = |top: &&Path| {
        let flags = rustix::fs::statvfs(*top).map(|disk| disk.f_flag);
        !top.starts_with("/proc") && flags.is_ok_and(|it| !it.contains(StatVfsMountFlags::RDONLY))
    };
    let (mut sum, mut count) = (0_u64, 0);
    for top in mounts.mount_points().filter(is_writable) {
        let mut walk = Walk::at(top);
        while let Some(step) = walk.step()? {
            let Step::Entry(entry) = step else { continue };
            if walk.depth() > 0 && mounts.is_mount_point(walk.path()) {
                continue;
            }
            let stat = walk.dir().stat(&entry.name)?.ok_or(io::ErrorKind::NotFound)?;
            sum = sum.wrapping_add(fingerprint::of_file(&stat));
            count += 1;
            if count > MAX_FILES {
                return Err(io::ErrorKind::QuotaExceeded.into());
            }
            if entry.is_dir() && (walk.depth() == 0 || stat.st_ctime >= created) {
                walk.enter(&entry)?;
            }
        }
    }
    Ok(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_long_number_and_a_version_or_a_colour_is_not() {
        let text =
            "/opt/python3.11:/java-17/bin di=01;34:ln=38;5;196 at 12:30 on 2027-01-04/x 1799";
        assert_eq!(Vec::from_iter(long_numbers(text)), ["12:30", "2027-01-04", "1799"]);
    }
}
