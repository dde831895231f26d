//! Adding an account with a home, in an image that may have no tool for that.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::path::Path;

use sandbox_protocol::{Failure, FailureKind};

use super::user::{add_account, look_up, read_accounts};
use crate::best_effort::best_effort;

const FIRST_ID: u32 = 1000;

/// Adds the user `name`, who may use `sudo` where the image has that. One who is there is left as they are.
pub fn add(name: &str) -> Result<(), Failure> {
    match look_up(name) {
        Err(failure) if failure.kind == FailureKind::NotFound => {}
        found => return found.map(drop),
    }
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !(1..=32).contains(&name.len()) || !name.bytes().all(is_plain) {
        return Err(Failure::new(FailureKind::InvalidInput, format!("{name:?} is no user's name")));
    }
    let taken = [read_accounts("/etc/passwd"), read_accounts("/etc/group")].concat();
    let is_free = |id: &u32| taken.iter().all(|row| row[2] != id.to_string());
    let id = (FIRST_ID..).find(is_free).unwrap_or(FIRST_ID);
    look_up(&id.to_string())?;
    let home = format!("/home/{name}");
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let is_added = make_home(&home, id).is_ok()
        && add_account("/etc/passwd", id, &format!("{name}:*:{id}:{id}::{home}:{shell}"));
    if !is_added {
        let message = format!("cannot add the user {name:?}: /etc or /home cannot be written");
        return Err(Failure::new(FailureKind::Unsupported, message));
    }
    // An image may have no table of groups, and then the group is only a number.
    add_account("/etc/group", id, &format!("{name}:x:{id}:"));
    // Without it, `sudo` itself says that the user may not use it.
    best_effort(allow_sudo(name));
    Ok(())
}

fn make_home(home: &str, id: u32) -> io::Result<()> {
    fs::create_dir_all(home)?;
    chown(home, Some(id), Some(id))
}

fn allow_sudo(name: &str) -> io::Result<()> {
    fs::create_dir_all("/etc/sudoers.d")?;
    let path = format!("/etc/sudoers.d/{name}");
    let mut file = File::options().write(true).create_new(true).mode(0o440).open(path)?;
    writeln!(file, "{name} ALL=(ALL:ALL) NOPASSWD: ALL")
}
