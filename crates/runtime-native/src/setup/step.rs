//! The steps of a set-up, as data, and the system calls that each makes.
//!
//! They run in the memory of a process that may have other threads, or in a copy of that, where it is not safe to allocate
//! or to take a lock. So all is worked out beforehand, and a step is only system calls.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags,
    MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};
use seccompiler::BpfProgram;

const CLONE_TREE: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_RECURSIVE);

const PRIVATE_TREE: MountPropagationFlags =
    MountPropagationFlags::PRIVATE.union(MountPropagationFlags::REC);

pub fn c_string(path: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(path.as_ref().as_bytes())?)
}

/// One step. A `slot` is an index among the detached mounts of its script.
pub enum Step {
    JoinCgroup(RawFd),
    OwnCgroupNamespace,
    NewSession,
    PrivateMounts,
    /// Makes a detached copy of the mounts at `source`, for a later `Attach`.
    CloneTree {
        source: CString,
        slot: usize,
        attributes: MountAttrFlags,
        resolve: ResolveFlags,
    },
    /// Opens a directory in this mount namespace, as a descriptor whose number was reserved.
    Reopen {
        path: CString,
        fd: RawFd,
    },
    NewProc {
        slot: usize,
    },
    SetIds {
        ids: (u32, u32),
        drop_groups: bool,
    },
    Mount {
        kind: CString,
        target: CString,
        flags: MountFlags,
        options: CString,
    },
    PivotRoot(CString),
    /// Makes this open directory the root.
    Chroot(RawFd),
    /// Deletes what is there, unless that is a directory.
    Unlink(CString),
    /// Runs a step whose failure is only the sandbox's own loss.
    Optional(Box<Step>),
    Mkdir(CString),
    EmptyFile(CString),
    Write(CString, Vec<u8>),
    Link {
        path: CString,
        target: CString,
    },
    Attach {
        slot: usize,
        target: CString,
    },
    Bind {
        source: CString,
        target: CString,
    },
    ReadOnly(CString),
    Hostname(String),
    Loopback,
    /// Lets any process listen on any port.
    LowPorts,
    /// Makes these stdin, stdout and stderr, has all other descriptors closed at exec, and resets the signals.
    ResetInherited([RawFd; 3]),
    KeepOnly(CapabilitySet),
    NoNewPrivileges,
    Seccomp(BpfProgram),
    Exec(Program),
}

/// The most arguments that a program has, counting its name.
const MAX_ARGUMENTS: usize = 4;

/// The program that a script ends in.
pub struct Program {
    /// Its open file. With none, the first argument is its path.
    pub file: Option<RawFd>,
    pub arguments: Vec<CString>,
    /// Its only environment variable.
    pub variable: Option<&'static CStr>,
}

impl Program {
    /// Replaces this process. It allocates nothing, and returns only if it fails.
    pub fn exec(&self) -> Result<(), Errno> {
        let mut arguments = [std::ptr::null(); MAX_ARGUMENTS + 1];
        for (pointer, argument) in arguments[..MAX_ARGUMENTS].iter_mut().zip(&self.arguments) {
            *pointer = argument.as_ptr();
        }
        let env = [self.variable.map_or(std::ptr::null(), CStr::as_ptr), std::ptr::null()];
        let (at, path, flags) = self.file.map_or((libc::AT_FDCWD, arguments[0], 0), |file| {
            (file, c"".as_ptr(), libc::AT_EMPTY_PATH)
        });
        // SAFETY: both arrays end in a null pointer, and their strings outlive the call.
        checked(unsafe {
            libc::syscall(libc::SYS_execveat, at, path, arguments.as_ptr(), env.as_ptr(), flags)
        })
        .map(drop)
    }
}

/// The result of a C call, or `errno` if that is negative.
pub fn checked(result: impl Into<i64>) -> Result<i64, Errno> {
    Some(result.into())
        .filter(|result| *result >= 0)
        .ok_or_else(|| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::INVAL))
}

/// mount_setattr(2), which rustix lacks. An empty path is the whole detached tree.
pub fn set_attributes(
    at: BorrowedFd<'_>,
    path: &CStr,
    attributes: MountAttrFlags,
    users: Option<BorrowedFd<'_>>,
) -> Result<(), Errno> {
    let request: [u64; 4] = [
        attributes.bits().into(),
        0,
        MountPropagationFlags::PRIVATE.bits().into(),
        users.map_or(0, |users| users.as_raw_fd() as u64),
    ];
    let flags = if path.is_empty() { libc::AT_EMPTY_PATH | libc::AT_RECURSIVE } else { 0 };
    // SAFETY: `request` has the layout of `struct mount_attr`, and both pointers outlive the call.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            at.as_raw_fd(),
            path.as_ptr(),
            flags,
            request.as_ptr(),
            size_of_val(&request),
        )
    })
    .map(drop)
}

pub fn clone_tree(
    source: &CStr,
    attributes: MountAttrFlags,
    resolve: ResolveFlags,
) -> Result<OwnedFd, Errno> {
    let found =
        rustix::fs::openat2(CWD, source, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)?;
    let tree = mount::open_tree(found, c"", CLONE_TREE | OpenTreeFlags::AT_EMPTY_PATH)?;
    set_attributes(std::os::fd::AsFd::as_fd(&tree), c"", attributes, None)?;
    Ok(tree)
}

fn borrow(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: a script names only descriptors that its maker or an earlier step keeps open until exec.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

fn ignore_existing(result: Result<(), Errno>) -> Result<(), Errno> {
    result.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })
}

impl Step {
    pub fn mount(kind: &str, target: &str, flags: MountFlags, options: &str) -> io::Result<Self> {
        Ok(Self::Mount {
            kind: c_string(kind)?,
            target: c_string(target)?,
            flags,
            options: c_string(options)?,
        })
    }

    pub fn run(&self, trees: &mut [RawFd]) -> Result<(), Errno> {
        match self {
            Self::JoinCgroup(members) => rustix::io::write(borrow(*members), b"0").map(drop),
            // SAFETY: the hazard is in unsharing descriptors among threads, and this unshares none.
            Self::OwnCgroupNamespace => unsafe { thread::unshare_unsafe(UnshareFlags::NEWCGROUP) },
            Self::NewSession => rustix::process::setsid().map(drop),
            Self::PrivateMounts => mount::mount_change(c"/", PRIVATE_TREE),
            Self::CloneTree { source, slot, attributes, resolve } => {
                clone_tree(source, *attributes, *resolve)
                    .map(|tree| trees[*slot] = tree.into_raw_fd())
            }
            Self::Reopen { path, fd } => {
                let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
                let dir = rustix::fs::open(&**path, flags, Mode::empty())?;
                // SAFETY: duplicating a descriptor touches no memory, and the script owns the one that is replaced.
                checked(unsafe { libc::dup3(dir.as_raw_fd(), *fd, libc::O_CLOEXEC) }).map(drop)
            }
            Self::Chroot(dir) => {
                rustix::process::fchdir(borrow(*dir)).and_then(|()| rustix::process::chroot(c"."))
            }
            Self::Unlink(path) => rustix::fs::unlink(&**path).or_else(|error| {
                if [Errno::NOENT, Errno::ISDIR].contains(&error) { Ok(()) } else { Err(error) }
            }),
            Self::Optional(step) => step.run(trees).or(Ok(())),
            Self::NewProc { slot } => {
                let context = mount::fsopen(c"proc", FsOpenFlags::FSOPEN_CLOEXEC)?;
                mount::fsconfig_create(&context)?;
                let sealed = MountAttrFlags::MOUNT_ATTR_NOSUID
                    | MountAttrFlags::MOUNT_ATTR_NODEV
                    | MountAttrFlags::MOUNT_ATTR_NOEXEC;
                mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, sealed)
                    .map(|tree| trees[*slot] = tree.into_raw_fd())
            }
            Self::SetIds { ids, drop_groups } => {
                let (uid, gid) = (Uid::from_raw(ids.0), Gid::from_raw(ids.1));
                rustix::process::umask(Mode::from_raw_mode(0o022));
                if *drop_groups {
                    thread::set_thread_groups(&[])?;
                }
                thread::set_thread_res_gid(gid, gid, gid)?;
                thread::set_thread_res_uid(uid, uid, uid)
            }
            Self::Mount { kind, target, flags, options } => {
                mount::mount(&**kind, &**target, &**kind, *flags, &**options)
            }
            Self::PivotRoot(root) => {
                rustix::process::chdir(&**root)?;
                rustix::process::pivot_root(c".", c".")?;
                mount::unmount(c".", UnmountFlags::DETACH)?;
                rustix::process::chdir(c"/")
            }
            Self::Mkdir(path) => {
                ignore_existing(rustix::fs::mkdir(&**path, Mode::from_raw_mode(0o755)))
            }
            Self::EmptyFile(path) => {
                let mode = Mode::from_raw_mode(0o644);
                ignore_existing(rustix::fs::mknodat(CWD, &**path, FileType::RegularFile, mode, 0))
            }
            Self::Write(path, content) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = rustix::fs::open(&**path, flags, Mode::from_raw_mode(0o644))?;
                rustix::io::write(file, content).map(drop)
            }
            Self::Link { path, target } => rustix::fs::symlink(&**target, &**path),
            Self::Attach { slot, target } => mount::move_mount(
                borrow(trees[*slot]),
                c"",
                CWD,
                &**target,
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS,
            ),
            Self::Bind { source, target } => mount::mount_bind(&**source, &**target),
            Self::ReadOnly(path) => {
                set_attributes(CWD, path, MountAttrFlags::MOUNT_ATTR_RDONLY, None)
            }
            Self::Hostname(name) => rustix::system::sethostname(name.as_bytes()),
            Self::Loopback => loopback(),
            Self::LowPorts => {
                // Only the gate needs it, and the guest says so if a port is refused.
                let path = c"/proc/sys/net/ipv4/ip_unprivileged_port_start";
                let setting =
                    rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
                let _ = setting.and_then(|setting| rustix::io::write(setting, b"0"));
                Ok(())
            }
            Self::ResetInherited(stdio) => reset_inherited(stdio),
            Self::KeepOnly(kept) => keep_only(*kept),
            Self::NoNewPrivileges => thread::set_no_new_privs(true),
            Self::Seccomp(filter) => apply_filter(filter),
            Self::Exec(program) => program.exec(),
        }
    }
}

/// Installs a filter. The library's own call would also forbid new privileges.
fn apply_filter(filter: &BpfProgram) -> Result<(), Errno> {
    let program =
        libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: the library's instructions have the layout of `sock_filter`, and the kernel only reads them, during the call.
    checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program)
    })
    .map(drop)
}

fn keep_only(kept: CapabilitySet) -> Result<(), Errno> {
    // By number, so that capabilities newer than this code go too. The first unknown one ends the list.
    let all = (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|capability| !kept.contains(*capability)) {
        match thread::remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    let inheritable = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })
}

fn loopback() -> Result<(), Errno> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: this ioctl reads one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })
        .map(drop)
}

fn reset_inherited(stdio: &[RawFd; 3]) -> Result<(), Errno> {
    rustix::stdio::dup2_stdin(borrow(stdio[0]))?;
    rustix::stdio::dup2_stdout(borrow(stdio[1]))?;
    rustix::stdio::dup2_stderr(borrow(stdio[2]))?;
    // SAFETY: these calls change only this process's own descriptor flags and signal state, and the set is valid when zeroed.
    unsafe {
        checked(libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
        for signal in 1..=64 {
            // All zeroes is the default action. The C library would refuse the signals that it uses itself.
            libc::syscall(libc::SYS_rt_sigaction, signal, [0u64; 4].as_ptr(), 0usize, 8usize);
        }
        checked(libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()))
            .map(drop)
    }
}
