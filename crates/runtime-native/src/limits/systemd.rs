//! Asking systemd for a transient scope, which is the only way to a cgroup in the tree that it owns.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, geteuid};
use sandbox_domain::plan::limits::Limits;

use super::cgroupfs::{self, unified_group_of};
use super::dbus::{Call, Connection, Message, Value};
use crate::setup::child::PausedChild;
use crate::setup::id_map::IdMap;
use crate::setup::script::Script;
use crate::setup::step::{Program, Step, c_string, checked};

/// The timeout of systemd's own clients.
const CALL_TIMEOUT: Duration = Duration::from_secs(25);
const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";

/// The caller's service manager: the system's for root, and otherwise the user's.
pub struct Manager {
    stream: UnixStream,
    /// The controllers that it can give to a scope.
    pub controllers: Vec<&'static str>,
    /// Whether the caller is in a login session, on which the manager's own life depends.
    pub needs_session: bool,
}

impl Manager {
    /// Connects for a caller in the cgroup `own`. `None` if no manager runs, or it could not move a child of ours.
    ///
    /// It uses the socket that `systemctl` does, which needs no session bus and no variable.
    pub fn connect(own: &Path) -> Option<Self> {
        let uid = geteuid();
        let runtime_dir =
            if uid.is_root() { "/run".into() } else { format!("/run/user/{}", uid.as_raw()) };
        let stream = UnixStream::connect(format!("{runtime_dir}/systemd/private")).ok()?;
        // From another pid namespace it has no pid, and would take ours for other processes.
        let its_own = unified_group_of(peer_pid(&stream)?)?;
        let top = its_own.parent().filter(|_| its_own.ends_with("init.scope"))?;
        // A user's manager asks the system's to move a process that is outside its own tree.
        if !own.starts_with(top) && !Path::new(SYSTEM_BUS).exists() {
            return None;
        }
        let needs_session = own.file_name().is_some_and(|unit| {
            unit.as_encoded_bytes().starts_with(b"session-") && !own.starts_with(top)
        });
        let controllers =
            cgroupfs::listed_in(&Path::new(cgroupfs::ROOT).join(top), cgroupfs::AVAILABLE);
        Some(Self { stream, controllers, needs_session })
    }

    /// Puts the process into a new scope with these limits. The scope ends with its last process.
    pub fn start_scope(self, sandbox: &str, pid: Pid, limits: &Limits) -> io::Result<()> {
        let unit = unit_name(sandbox, pid);
        let description = format!("sandbox {sandbox}");
        let mut connection = Connection::authenticate(self.stream, Instant::now() + CALL_TIMEOUT)?;
        connection.call(&Call {
            path: "/org/freedesktop/systemd1",
            interface: "org.freedesktop.systemd1.Manager",
            member: "StartTransientUnit",
            arguments: vec![
                Value::String(&unit),
                Value::String("fail"),
                properties(&description, pid, limits),
                Value::Array("(sa(sv))", Vec::new()),
            ],
        })?;
        await_job(&mut connection, &unit)?;
        if unified_group_of(pid).is_some_and(|group| group.ends_with(&unit)) {
            Ok(())
        } else {
            Err(io::Error::other(format!("it did not move the sandbox into {unit}")))
        }
    }
}

/// The scope's name. The pid keeps it apart from the scope of an earlier start, which systemd may not have collected yet.
fn unit_name(sandbox: &str, pid: Pid) -> String {
    // systemd would escape a leading `_`, or a name such as `cpu.x`, in the cgroup's name.
    let words = sandbox.split(|letter: char| !letter.is_ascii_alphanumeric());
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    name.truncate(200);
    format!("{name}-{}.scope", pid.as_raw_nonzero())
}

fn properties<'a>(description: &'a str, pid: Pid, limits: &Limits) -> Value<'a> {
    let pid = pid.as_raw_nonzero().get().unsigned_abs();
    let mut properties = vec![
        ("Description", Value::String(description)),
        ("PIDs", Value::Array("u", vec![Value::U32(pid)])),
        ("CollectMode", Value::String("inactive-or-failed")),
        // Otherwise systemd stops the whole scope when one process is killed for its memory.
        ("Delegate", Value::Bool(true)),
        // Left out, it would be systemd's default, and not "none".
        ("TasksMax", Value::U64(limits.pids.map_or(u64::MAX, u64::from))),
    ];
    if let Some(memory) = limits.memory {
        properties.push(("MemoryMax", Value::U64(memory.0)));
        properties.push(("MemorySwapMax", Value::U64(0)));
    }
    if let Some(cpus) = limits.cpus {
        properties.push(("CPUQuotaPerSecUSec", Value::U64(u64::from(cpus.0) * 1000)));
    }
    let property =
        |(name, value)| Value::Struct(vec![Value::String(name), Value::Variant(Box::new(value))]);
    Value::Array("(sv)", properties.into_iter().map(property).collect())
}

/// Waits until the unit has started, since the reply only says that a job is queued. A direct connection gets every signal unasked.
fn await_job(connection: &mut Connection, unit: &str) -> io::Result<()> {
    loop {
        match connection.receive()? {
            Message::Error { name, texts } => {
                return Err(io::Error::other(texts.into_iter().next().unwrap_or(name)));
            }
            Message::Signal { member, texts } if member == "JobRemoved" => match &texts[..] {
                [_job, its, result] if its == unit && result == "done" => return Ok(()),
                [_job, its, result] if its == unit => {
                    let message = format!("the start of {unit} ended as {result:?}");
                    return Err(io::Error::other(message));
                }
                _ => {}
            },
            _ => {}
        }
    }
}

/// The peer's pid. `None` if it is outside our pid namespace, an answer that rustix cannot give.
fn peer_pid(stream: &UnixStream) -> Option<Pid> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the call writes at most `length` bytes to `peer`, and both outlive it.
    checked(unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut length,
        )
    })
    .ok()?;
    Pid::from_raw(peer.pid.max(0))
}

/// Leaves a process in the caller's login session until every copy of the result is closed. Its errors go to `log`.
///
/// A user's manager stops, with all its scopes, when the last process of the user's last session has
/// ended. With this a sandbox outlasts a logout just where a `nohup` would.
pub fn hold_session(log: &fs::File) -> io::Result<OwnedFd> {
    let (reader, writer) = io::pipe()?;
    let stdio = [reader.as_raw_fd(), log.as_raw_fd(), log.as_raw_fd()];
    // As the first process of its namespace it would ignore these signals, and hold up a shutdown.
    let arguments = ["/bin/sh", "-c", "trap exit HUP TERM; cd /; read -r end_of_sandbox"];
    let arguments = arguments.into_iter().map(c_string).collect::<io::Result<_>>()?;
    let mut script = Script::new(false);
    script.then("leave the caller's terminal", Step::NewSession);
    script.then("reset the caller's descriptors and signals", Step::ResetInherited(stdio));
    script.then("start /bin/sh", Step::Exec(Program { file: None, arguments, variable: None }));
    PausedChild::spawn(&mut script, IdMap::for_caller(None), false)?.run()?;
    Ok(writer.into())
}
