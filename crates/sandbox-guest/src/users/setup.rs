//! Choosing the default user at boot, and giving each user a home.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{Access, access};
use rustix::process::{getegid, geteuid};
use sandbox_protocol::{Boot, Failure};

use super::user::{Ids, User, look_up, read_accounts};
use crate::best_effort::best_effort;
use crate::storage::state_files::{self, HOMES};

pub struct Users {
    default: Result<Rc<User>, Failure>,
    /// The default user, as an image's `USER` spells it.
    default_spec: String,
    sandbox_home: String,
}

impl Users {
    /// Finds the default user, and gives it the sandbox's home and workspace.
    pub fn prepare(boot: &Boot) -> Self {
        // An entrypoint may have dropped privileges already, and then its choice stands.
        let spec = boot.user.clone().filter(|_| geteuid().is_root()).map(with_engines_group);
        let spec = spec.unwrap_or_else(|| format!("{}:{}", geteuid().as_raw(), getegid().as_raw()));
        let default = look_up(&spec)
            .map(|user| User { home: default_home(boot, &user), ..user }.with_account());
        if let Ok(User { switch: Some(ids), .. }) = &default {
            chown_mount_parents(&boot.mount_parents, ids);
        }
        if boot.own_home
            && let Ok(user) = &default
        {
            if let Some(ids) = &user.switch {
                best_effort(chown(&boot.home, Some(ids.uid.as_raw()), Some(ids.gid.as_raw())));
            }
            if geteuid().is_root()
                || fs::metadata(&boot.home).is_ok_and(|home| home.uid() == user.uid)
            {
                best_effort(fs::set_permissions(&boot.home, Permissions::from_mode(0o700)));
            }
        }
        if let Some(workspace) = &boot.own_workspace {
            best_effort(fs::set_permissions(workspace, Permissions::from_mode(0o1777)));
        }
        if boot.own_tmp {
            open_tmp();
        }
        let sandbox_home = default.as_ref().map_or(&boot.home, |user| &user.home).clone();
        Self { default: default.map(Rc::new), default_spec: spec, sandbox_home }
    }

    pub fn is_default(&self, user: &User) -> bool {
        self.default.as_ref().is_ok_and(|default| default.uid == user.uid)
    }

    /// As [`resolve`](Self::resolve), but with the home that the image gives that user. No account and no home is made.
    pub fn as_an_engine_would(&self, spec: Option<&str>) -> Result<Rc<User>, Failure> {
        let mut user = look_up(&with_engines_group(spec.unwrap_or(&self.default_spec).into()))?;
        if spec.is_none() {
            user.home.clone_from(&self.sandbox_home);
        } else if user.home.is_empty() {
            user.home = "/".into();
        }
        Ok(Rc::new(user))
    }

    /// The user that `spec` names, or the default one.
    pub fn resolve(&self, spec: Option<&str>) -> Result<Rc<User>, Failure> {
        let Some(spec) = spec else { return self.default.clone() };
        let mut user = look_up(spec)?;
        if self.is_default(&user) {
            user.home.clone_from(&self.sandbox_home);
        } else if user.home == self.sandbox_home
            || !fs::metadata(&user.home).is_ok_and(|home| home.uid() == user.uid)
        {
            // Never another user's home, whose profile would run as this one.
            user.home = spare_home(&user);
        }
        Ok(Rc::new(user.with_account()))
    }
}

/// Makes `/tmp` and opens it to all, since an image may lack it. Where this fails, it stays as the image has it.
fn open_tmp() {
    const TMP: &str = "/tmp";
    best_effort(fs::create_dir(TMP));
    if fs::symlink_metadata(TMP).is_ok_and(|tmp| tmp.is_dir() && tmp.mode() & 0o7777 != 0o1777) {
        best_effort(fs::set_permissions(TMP, Permissions::from_mode(0o1777)));
    }
}

/// Adds group 0 to a uid that the image has no row for, as an engine does. Images for OpenShift rely on that.
fn with_engines_group(user: String) -> String {
    let is_unlisted = user.parse::<u32>().is_ok()
        && read_accounts("/etc/passwd").iter().all(|row| row[2] != user);
    if is_unlisted { format!("{user}:0") } else { user }
}

fn default_home(boot: &Boot, user: &User) -> String {
    if !boot.image_layout {
        return boot.home.clone();
    }
    let of_image = boot.env.iter().find(|(name, _)| name == "HOME").map(|(_, home)| home.clone());
    // A runtime sets HOME for the user that it starts, and to the image's own if there is one.
    let of_runtime = || std::env::var("HOME").ok().filter(|_| user.switch.is_none());
    let homes = [of_image, of_runtime(), Some(user.home.clone())];
    let home =
        homes.into_iter().flatten().find(|home| !home.is_empty()).unwrap_or_else(|| "/".into());
    // A user that the image does not know has been given /root, which is not covered here.
    if home == boot.home
        && user.switch.is_none()
        && access(&home, Access::WRITE_OK).is_err()
        && user.uid != 0
    {
        return spare_home(user);
    }
    home
}

/// Makes a home for a user who has none.
fn spare_home(user: &User) -> String {
    let home = format!("{HOMES}/{}", user.uid);
    state_files::make_homes_dir();
    if DirBuilder::new().mode(0o700).create(&home).is_ok() {
        best_effort(chown(&home, Some(user.uid), user.switch.as_ref().map(|ids| ids.gid.as_raw())));
    }
    home
}

/// Gives the user the directories on the way to mounts, which a runtime makes as root. No command runs yet to swap in a link.
fn chown_mount_parents(dirs: &[String], ids: &Ids) {
    for dir in dirs.iter().map(Path::new) {
        if fs::canonicalize(dir).is_ok_and(|real| real == dir) {
            best_effort(chown(dir, Some(ids.uid.as_raw()), Some(ids.gid.as_raw())));
        }
    }
}
