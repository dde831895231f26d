//! A sandbox's users, and an image's /etc/passwd and /etc/group.
//!
//! A user who is only a number is given a name, unless the root is read-only.

use serde::{Deserialize, Serialize};

use crate::mounts::directories::HOME;
use crate::{Notice, NoticeKind};

/// Who the sandbox's first process is.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunAs {
    /// Root. The guest then gives each command its own user.
    Root,
    /// The image's `USER`, since a kept entrypoint must not gain rights that its image withholds.
    ImageUser,
    HostUser {
        uid: u32,
        gid: u32,
    },
}

/// Whether `user`, spelled as an image's `USER` is, means root.
pub fn is_root(user: &str) -> bool {
    user.split(':').all(|part| matches!(part, "" | "0" | "root"))
}

/// The notice for a sandbox that has no ids but root's. `own_user` is the image's.
pub fn only_root_notice(own_user: Option<String>) -> Notice {
    // To run as root what its image would not is a protection lost, and so a warning.
    let (kind, instead) = match own_user {
        Some(user) => (
            NoticeKind::NotEnforced,
            format!("commands run as root and not as the image's {user}, "),
        ),
        None => (NoticeKind::Fallback, String::new()),
    };
    let message = format!(
        "you have no subordinate ids, so the sandbox has only its root: {instead}`chown` changes nothing, and `su`, `--user` and packages that add a user fail. So does `apt-get`, unless it is given `-o APT::Sandbox::User=root`"
    );
    let hint =
        "to fix that, install uidmap, and give your user 65536 ids in /etc/subuid and /etc/subgid";
    Notice::new(kind, message).with_hint(hint)
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect::<Vec<_>>()).filter(|row| row.len() >= 3)
}

/// The home that `passwd` gives `user`, which is spelled as an image's `USER` is.
pub fn home_of(passwd: &str, user: &str) -> Option<String> {
    let who = user.split(':').next()?;
    Some((*rows(passwd).find(|row| row[0] == who || row[2] == who)?.get(5)?).into())
}

/// `passwd` with a name for this user. `None` if it has one.
pub fn with_user(passwd: &str, uid: u32, gid: u32) -> Option<String> {
    with_row(passwd, uid, &format!("{gid}::{HOME}:/bin/sh"))
}

/// `groups` with a name for this group. `None` if it has one.
pub fn with_group(groups: &str, gid: u32) -> Option<String> {
    with_row(groups, gid, "")
}

fn with_row(table: &str, id: u32, rest: &str) -> Option<String> {
    if rows(table).any(|row| row[2] == id.to_string()) {
        return None;
    }
    let is_taken = rows(table).any(|row| row[0] == "user");
    let name = if is_taken { format!("user{id}") } else { "user".into() };
    let lines = table.lines().map(|line| format!("{line}\n")).collect::<String>();
    Some(format!("{lines}{name}:x:{id}:{rest}\n"))
}
