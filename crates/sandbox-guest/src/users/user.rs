//! A user, as `/etc/passwd` and `/etc/group` have it. They are read directly, since a static program cannot use NSS.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use rustix::process::{Gid, Uid, getegid, geteuid};
use sandbox_protocol::{Failure, FailureKind};

use super::impersonate::{IdKind, Impersonation, impersonate};
use crate::storage::state_files;

#[derive(Debug, Clone, PartialEq)]
pub struct Ids {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

#[derive(Debug, PartialEq)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub home: String,
    /// The ids to take, unless they are the guest's own.
    pub switch: Option<Ids>,
}

impl User {
    pub fn of_the_guest() -> Self {
        Self { name: "the guest".into(), uid: geteuid().as_raw(), home: "/".into(), switch: None }
    }

    /// Adds an account for a user who is only a number, since many programs fail for one.
    pub fn with_account(mut self) -> Self {
        let Self { uid, home, .. } = &self;
        let name = if *uid == 0 { "root".into() } else { format!("user{uid}") };
        let gid = self.switch.as_ref().map_or(getegid(), |ids| ids.gid).as_raw();
        if self.name == uid.to_string()
            && add_account("/etc/passwd", *uid, &format!("{name}:x:{uid}:{gid}::{home}:/bin/sh"))
        {
            add_account("/etc/group", gid, &format!("{name}:x:{gid}:"));
            self.name = name;
        }
        self
    }

    /// Makes what the guest creates this user's, until the result is dropped.
    /// Under gVisor, only a pipe's maker can open it again by a path.
    pub fn impersonate(&self) -> Option<Impersonation> {
        // Ids that cannot be taken make the start of the process fail, which says so.
        self.switch.as_ref().and_then(|ids| impersonate(IdKind::Effective, ids.uid, ids.gid).ok())
    }

    /// Where `path` leads from `cwd`. Either may start with `~`.
    pub fn path(&self, cwd: &str, path: &str) -> PathBuf {
        Path::new(&self.expand(cwd)).join(self.expand(path))
    }

    /// Resolves a leading `~`.
    pub fn expand(&self, path: &str) -> String {
        match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                format!("{}{rest}", self.home)
            }
            _ => path.to_owned(),
        }
    }
}

/// Adds `row` to a table of accounts, unless it has that id. False if the guest may not write it.
pub fn add_account(path: &str, id: u32, row: &str) -> bool {
    let append = || {
        let ends_a_line =
            state_files::read(path.as_ref())?.last().is_none_or(|byte| *byte == b'\n');
        let mut file = state_files::open_file(fs::File::options().append(true), path.as_ref())?;
        writeln!(file, "{}{row}", if ends_a_line { "" } else { "\n" })
    };
    read_accounts(path).iter().any(|row| row[2] == id.to_string()) || append().is_ok()
}

pub fn read_accounts(path: &str) -> Vec<Vec<String>> {
    let text = state_files::read(path.as_ref()).unwrap_or_default();
    String::from_utf8_lossy(&text)
        .lines()
        .map(|line| line.split(':').map(str::to_owned).collect::<Vec<_>>())
        .filter(|row| row.len() >= 4)
        .collect()
}

/// Reads `name`, `uid`, or either with `:group` or `:gid`.
pub fn look_up(spec: &str) -> Result<User, Failure> {
    let (who, group) = spec.split_once(':').map_or((spec, None), |(who, group)| (who, Some(group)));
    let number = |text: &str| text.parse::<u32>().ok().filter(|id| *id != u32::MAX);
    let unknown = |what, name| {
        Failure::new(FailureKind::NotFound, format!("the sandbox has no {what} {name:?}"))
    };
    let (users, groups) = (read_accounts("/etc/passwd"), read_accounts("/etc/group"));
    let row =
        users.iter().find(|row| row[0] == who).or_else(|| users.iter().find(|row| row[2] == who));
    let uid = number(row.map_or(who, |row| &row[2]))
        .or((who == "root").then_some(0))
        .ok_or_else(|| unknown("user", who))?;
    let gid = match group {
        Some(group) => {
            number(groups.iter().find(|row| row[0] == group).map_or(group, |row| &row[2]))
                .ok_or_else(|| unknown("group", group))?
        }
        None => row.and_then(|row| number(&row[3])).unwrap_or(uid),
    };
    let name = row.map_or(who, |row| &row[0]).to_owned();
    let same = uid == geteuid().as_raw() && (gid == getegid().as_raw() || group.is_none());
    if !same && !may_become(uid) {
        let message = if may_become(1) {
            format!("cannot run as {spec:?}: {uid} is beyond the ids that this sandbox was lent")
        } else {
            format!("cannot run as {spec:?}: this sandbox has the one user {}", geteuid().as_raw())
        };
        return Err(Failure::new(FailureKind::Unsupported, message));
    }
    let member_of = groups
        .iter()
        .filter(|row| row[3].split(',').any(|member| member == name))
        .filter_map(|row| number(&row[2]));
    let switch = (!same).then(|| Ids {
        uid: Uid::from_raw(uid),
        gid: Gid::from_raw(gid),
        groups: member_of.chain([gid]).map(Gid::from_raw).collect(),
    });
    let home = row.and_then(|row| row.get(5).cloned()).unwrap_or_default();
    Ok(User { home, name, uid, switch })
}

/// Only root can switch, and in a user namespace only to an id that is mapped.
fn may_become(uid: u32) -> bool {
    let covers = |line: &str| {
        let numbers: Vec<u64> =
            line.split_whitespace().filter_map(|field| field.parse().ok()).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&uid.into()))
    };
    geteuid().is_root()
        && fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.lines().any(covers))
}
