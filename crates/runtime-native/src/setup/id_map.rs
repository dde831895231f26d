//! Who the sandbox's users are on the host.
//!
//! Started by root, a sandbox has all ids below 2^27. With a user's subordinate ids, it has all below 65,536.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use rustix::process::{Pid, getegid, geteuid};

/// The start of the range that systemd leaves unused, above those of accounts and of other containers.
const UNUSED: u32 = 0x7000_0000;
const RANGE: u32 = 65_536;
/// Root can spare more, for an image with a user such as 100000. They end within that unused range.
const ROOTS_RANGE: u32 = 1 << 27;
const NOBODY: u32 = 65_534;

/// The mapping of a user namespace's ids to the host's.
#[derive(Clone, Copy)]
pub struct IdMap {
    /// The first uid and gid as the sandbox sees them, which its guest has.
    pub inside: (u32, u32),
    outside: (u32, u32),
    pub count: u32,
    /// Whether the caller is root, so that the sandbox is someone else, and sees the caller's files through id-mapped mounts.
    pub shifted: bool,
    /// The first of the caller's subordinate uids and gids, if those stand for all but the sandbox's root.
    pub subordinate: Option<(u32, u32)>,
    /// For a mount's map, the uid and gid that change places with root's.
    owner: (u32, u32),
}

impl IdMap {
    /// The map for a sandbox with no image. An ordinary user can map only itself. Root must not: it would own the host's files and /proc/sys.
    pub fn for_caller(host_user: Option<(u32, u32)>) -> Self {
        if !geteuid().is_root() {
            return Self {
                inside: host_user.unwrap_or((0, 0)),
                outside: (geteuid().as_raw(), getegid().as_raw()),
                count: 1,
                shifted: false,
                subordinate: None,
                owner: (0, 0),
            };
        }
        // Root in a container may itself have only a few ids.
        let (first, count) = if has_all_ids() { (UNUSED, ROOTS_RANGE) } else { (NOBODY, 1) };
        Self {
            inside: (0, 0),
            outside: (first, first),
            count,
            shifted: true,
            subordinate: None,
            owner: (0, 0),
        }
    }

    /// The map for an image, which has users of its own. For those an ordinary caller lends its subordinate ids, if it has any.
    pub fn for_images() -> Self {
        static OWN: OnceLock<Option<(u32, u32)>> = OnceLock::new();
        let ids = Self::for_caller(None);
        if ids.shifted { ids } else { ids.with(*OWN.get_or_init(subordinate)) }
    }

    pub fn with(self, subordinate: Option<(u32, u32)>) -> Self {
        subordinate.map_or(self, |_| Self { subordinate, count: RANGE, ..self })
    }

    /// The map for work in a durable directory. Root's sandboxes see those through id-mapped mounts, so their files have the plain ids.
    pub fn unshifted(self) -> Self {
        if self.shifted { Self { outside: (0, 0), ..self } } else { self }
    }

    /// The map for a mount whose `owner` is to be the sandbox's root.
    pub fn with_root_as(self, owner: (u32, u32)) -> Self {
        Self { owner, ..self }
    }

    /// A name that differs for two maps that would give an image's files different owners on the host.
    pub fn name(&self) -> String {
        let (uid, gid) = self.subordinate.unwrap_or(self.outside);
        format!("{uid}-{gid}-{}", self.count.min(RANGE))
    }

    /// Makes a directory that the sandbox's root owns.
    pub fn make_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
        std::os::unix::fs::chown(path, Some(self.outside.0), Some(self.outside.1))
    }

    /// Writes the map of the user namespace that `pid` is in.
    pub fn map(&self, pid: Pid) -> io::Result<()> {
        if let Some((uids, gids)) = self.subordinate {
            let mappers =
                [("newuidmap", self.outside.0, uids), ("newgidmap", self.outside.1, gids)];
            let started =
                mappers.map(|(program, own, first)| start_mapper(program, pid, own, first));
            return started.map(|child| finish_mapper(child?)).into_iter().collect();
        }
        let write = |file, content: String| {
            fs::write(format!("/proc/{}/{file}", pid.as_raw_nonzero()), content)
        };
        if !self.shifted {
            write("setgroups", "deny".into())?;
        }
        write("uid_map", self.ranges(self.inside.0, self.outside.0, self.owner.0))?;
        write("gid_map", self.ranges(self.inside.1, self.outside.1, self.owner.1))
    }

    /// The lines of a uid or gid map.
    fn ranges(&self, inside: u32, outside: u32, owner: u32) -> String {
        if owner == 0 {
            return format!("{inside} {outside} {}", self.count);
        }
        let mut ranges = vec![(owner, 0, 1), (1, 1, owner.min(self.count) - 1)];
        if owner < self.count {
            ranges.extend([(0, owner, 1), (owner + 1, owner + 1, self.count - owner - 1)]);
        }
        let ranges = ranges.into_iter().filter(|(_, _, count)| *count > 0);
        ranges.map(|(id, offset, count)| format!("{id} {} {count}\n", outside + offset)).collect()
    }
}

/// Whether this process's user namespace is the machine's own.
pub fn has_all_ids() -> bool {
    static HAS_ALL: OnceLock<bool> = OnceLock::new();
    let read = || fs::read_to_string("/proc/self/uid_map").map(|map| map.contains("4294967295"));
    // A failure to read may pass, and is not remembered.
    HAS_ALL.get().copied().unwrap_or_else(|| read().is_ok_and(|has| *HAS_ALL.get_or_init(|| has)))
}

fn system_program(program: &str) -> Option<PathBuf> {
    let paths = ["/usr/bin", "/run/wrappers/bin"].map(|dir| Path::new(dir).join(program));
    paths.into_iter().find(|path| path.exists())
}

fn start_mapper(program: &str, pid: Pid, own: u32, first: u32) -> io::Result<Child> {
    let missing = format!("{program} is not installed, and this sandbox needs subordinate ids");
    let numbers = [pid.as_raw_nonzero().get().unsigned_abs(), 0, own, 1, 1, first, RANGE - 1]
        .map(|number| number.to_string());
    Command::new(system_program(program).ok_or(io::Error::other(missing))?)
        .args(numbers)
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
}

fn finish_mapper(child: Child) -> io::Result<()> {
    let output = child.wait_with_output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
    }
}

/// The first of the caller's subordinate uids and gids, if it has enough and can map them.
fn subordinate() -> Option<(u32, u32)> {
    let uid = geteuid().as_raw().to_string();
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let passwd = read("/etc/passwd");
    let row = passwd.lines().find(|row| row.split(':').nth(2) == Some(&uid));
    let name =
        row.and_then(|row| row.split(':').next()).map(String::from).or_else(name_by_id_program);
    let name = name.as_deref();
    let first = |table| first_range(&read(table), &[Some(&uid), name]);
    // Under no-new-privileges, as in another sandbox, the mappers would have no rights.
    system_program("newuidmap")
        .and(system_program("newgidmap"))
        .filter(|_| rustix::thread::no_new_privs() == Ok(false))?;
    first("/etc/subuid").zip(first("/etc/subgid"))
}

/// The caller's name, where that comes from LDAP or the like. Only the system's own programs can ask every such source.
fn name_by_id_program() -> Option<String> {
    let output = Command::new(system_program("id")?)
        .arg("-un")
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .output()
        .ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
        .filter(|_| output.status.success())
}

/// The start of the first range of this user's that is large enough for every image.
fn first_range(table: &str, user: &[Option<&str>]) -> Option<u32> {
    table.lines().find_map(|row| {
        let [owner, first, count] = row.trim().split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        first.parse().ok().filter(|_| {
            user.contains(&Some(owner)) && count.parse().is_ok_and(|count: u32| count >= RANGE - 1)
        })
    })
}
