//! Who a command runs as. The files are read directly: a static program cannot use NSS.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{Access, access};
use rustix::process::{DumpableBehavior, Gid, Uid, getegid, geteuid, set_dumpable_behavior};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};
use sandbox_protocol::{Boot, Failure, FailureKind};

use crate::storage::state_files::{self, HOMES};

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
    /// Many programs fail for a user who is only a number.
    fn named(mut self) -> Self {
        let Self { uid, home, .. } = &self;
        let (name, gid) = (
            if *uid == 0 { "root".into() } else { format!("user{uid}") },
            self.switch.as_ref().map_or(getegid(), |ids| ids.gid).as_raw(),
        );
        if self.name == uid.to_string()
            && enrol("/etc/passwd", *uid, &format!("{name}:x:{uid}:{gid}::{home}:/bin/sh"))
        {
            enrol("/etc/group", gid, &format!("{name}:x:{gid}:"));
            self.name = name;
        }
        self
    }

    /// What `make` creates is this user's. Under gVisor, only a pipe's maker can open it again by a path.
    pub fn as_owner<T>(&self, make: impl FnOnce() -> T) -> T {
        let Some(ids) = &self.switch else { return make() };
        let own = geteuid();
        let _ = set_thread_res_uid(None, ids.uid, None);
        let made = make();
        let _ = set_thread_res_uid(None, own, None);
        // A change of user has left this to the system's default.
        let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
        made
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

/// Runs `read` as the owner of `process`, a directory in `/proc`. A sandbox's root may not trace other
/// users, so only the owner can read a process's mappings and descriptors.
pub fn as_owner_of<T>(process: &Path, read: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let owner = process.metadata()?;
    let (uid, gid) = (geteuid(), getegid());
    set_thread_res_gid(None, Gid::from_raw(owner.gid()), None)?;
    let became = set_thread_res_uid(None, Uid::from_raw(owner.uid()), None);
    let result = became.map_err(io::Error::from).and_then(|()| read());
    set_thread_res_uid(None, uid, None)?;
    set_thread_res_gid(None, gid, None)?;
    // A change of user has left this to the system's default.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    result
}

pub struct Users {
    default: Result<Rc<User>, Failure>,
    sandbox_home: String,
}

impl Users {
    /// Finds the default user, and gives it the sandbox's home and workspace.
    pub fn prepare(boot: &Boot) -> Self {
        // An entrypoint may have dropped privileges already, and then its choice stands.
        let spec = boot.user.clone().filter(|_| geteuid().is_root()).map(with_engines_group);
        let spec = spec.unwrap_or_else(|| format!("{}:{}", geteuid().as_raw(), getegid().as_raw()));
        let default =
            look_up(&spec).map(|user| User { home: default_home(boot, &user), ..user }.named());
        if let Ok(User { switch: Some(ids), .. }) = &default {
            hand_over(&boot.mount_parents, ids);
        }
        if let (Ok(user), true) = (&default, boot.own_home) {
            if let Some(ids) = &user.switch {
                let _ = chown(&boot.home, Some(ids.uid.as_raw()), Some(ids.gid.as_raw()));
            }
            if geteuid().is_root()
                || fs::metadata(&boot.home).is_ok_and(|home| home.uid() == user.uid)
            {
                let _ = fs::set_permissions(&boot.home, Permissions::from_mode(0o700));
            }
        }
        if let Some(workspace) = &boot.own_workspace {
            let _ = fs::set_permissions(workspace, Permissions::from_mode(0o1777));
        }
        if boot.own_tmp {
            open_tmp();
        }
        let sandbox_home = default.as_ref().map_or(&boot.home, |user| &user.home).clone();
        Self { default: default.map(Rc::new), sandbox_home }
    }

    pub fn is_default(&self, user: &User) -> bool {
        self.default.as_ref().is_ok_and(|default| default.uid == user.uid)
    }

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
        Ok(Rc::new(user.named()))
    }
}

/// An image may lack `/tmp`, or have it closed. Where this fails, it stays as the image has it.
fn open_tmp() {
    const TMP: &str = "/tmp";
    let _ = fs::create_dir(TMP);
    if fs::symlink_metadata(TMP).is_ok_and(|tmp| tmp.is_dir() && tmp.mode() & 0o7777 != 0o1777) {
        let _ = fs::set_permissions(TMP, Permissions::from_mode(0o1777));
    }
}

/// An engine puts a uid that the image has no row for in group 0, and images for OpenShift rely on that.
fn with_engines_group(user: String) -> String {
    let is_unlisted =
        user.parse::<u32>().is_ok() && table("/etc/passwd").iter().all(|row| row[2] != user);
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

/// For a user who has no home of its own.
fn spare_home(user: &User) -> String {
    let home = format!("{HOMES}/{}", user.uid);
    state_files::make_homes();
    if DirBuilder::new().mode(0o700).create(&home).is_ok() {
        let _ = chown(&home, Some(user.uid), user.switch.as_ref().map(|ids| ids.gid.as_raw()));
    }
    home
}

/// A runtime makes the directories on the way to a mount as root. No command runs yet that could swap one for a link.
fn hand_over(dirs: &[String], ids: &Ids) {
    for dir in dirs.iter().map(Path::new) {
        if fs::canonicalize(dir).is_ok_and(|real| real == dir) {
            let _ = chown(dir, Some(ids.uid.as_raw()), Some(ids.gid.as_raw()));
        }
    }
}

/// Adds `row` to a table of accounts, unless it has that id. False if the guest may not write it.
fn enrol(path: &str, id: u32, row: &str) -> bool {
    let append = || {
        let ends_a_line =
            state_files::read(path.as_ref())?.last().is_none_or(|byte| *byte == b'\n');
        let mut file = state_files::open_file(fs::File::options().append(true), path.as_ref())?;
        writeln!(file, "{}{row}", if ends_a_line { "" } else { "\n" })
    };
    table(path).iter().any(|row| row[2] == id.to_string()) || append().is_ok()
}

fn table(path: &str) -> Vec<Vec<String>> {
    let text = state_files::read(path.as_ref()).unwrap_or_default();
    String::from_utf8_lossy(&text)
        .lines()
        .map(|line| line.split(':').map(str::to_owned).collect::<Vec<_>>())
        .filter(|row| row.len() >= 4)
        .collect()
}

/// Reads `name`, `uid`, or either with `:group` or `:gid`.
fn look_up(spec: &str) -> Result<User, Failure> {
    let (who, group) = spec.split_once(':').map_or((spec, None), |(who, group)| (who, Some(group)));
    let number = |text: &str| text.parse::<u32>().ok().filter(|id| *id != u32::MAX);
    let unknown = |what, name| {
        Failure::new(FailureKind::NotFound, format!("the sandbox has no {what} {name:?}"))
    };
    let (users, groups) = (table("/etc/passwd"), table("/etc/group"));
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
        let message =
            format!("cannot run as {spec:?}: this sandbox has the one user {}", geteuid().as_raw());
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
    Ok(User {
        home: row.and_then(|row| row.get(5).cloned()).unwrap_or_default(),
        name,
        uid,
        switch,
    })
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
