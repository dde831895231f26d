//! A runtime of your own, on bubblewrap: `cargo run --example own_runtime`. It needs `bwrap` 0.7 or later.
//!
//! It runs a command, and then puts the runtime through the checks.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use sandbox::Settings;
use sandbox::runtime::{Ability, Network, Provider, Source, Spec};
use tokio::net::UnixStream;

const NOT_ISOLATED: &str = "\
This example hides the host's files, processes and network, but for /usr and a few files of /etc.
It does not limit memory, CPU or processes, filter system calls, or stop programs in scratch directories.
It has no images, and no allowlist: its network is off, or the host's.
Started by root, its commands are the host's root, with few capabilities. For real work, use `native`.";

/// The host's, read-only, where it has them.
const SYSTEM: [&str; 10] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/etc/alternatives",
    "/etc/group",
    "/etc/ld.so.cache",
    "/etc/passwd",
    "/etc/ssl/certs",
];

pub struct Bubblewrap;

impl Provider for Bubblewrap {
    type Stream = UnixStream;

    fn name(&self) -> &str {
        "bubblewrap"
    }

    fn abilities(&self) -> &[Ability] {
        &[Ability::HostNetwork]
    }

    async fn start(&self, spec: &Spec) -> io::Result<()> {
        let dir = File::open(spec.folder())?;
        let _ = fs::remove_file(socket_in(&dir));
        let listener = UnixListener::bind(socket_in(&dir))?;
        let mut bwrap = bwrap(spec)?
            .stdin(OwnedFd::from(listener))
            .stdout(File::create(spec.folder().join("info"))?)
            .stderr(File::create(spec.folder().join("log"))?)
            // Ctrl-C ends this program, and must not end the sandbox.
            .process_group(0)
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot run bwrap: {error}")))?;
        while guest_pid(spec).is_none() {
            if bwrap.try_wait()?.is_some() {
                return Err(io::Error::other(fs::read_to_string(spec.folder().join("log"))?));
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        // Only so that it leaves no zombie.
        std::thread::spawn(move || bwrap.wait());
        Ok(())
    }

    /// Nothing listens once the guest has ended. A connection that is made just as it ends is reset.
    async fn is_running(&self, spec: &Spec) -> io::Result<bool> {
        let has_ended =
            [ErrorKind::NotFound, ErrorKind::ConnectionRefused, ErrorKind::ConnectionReset];
        match self.connect(spec).await {
            Ok(_) => Ok(true),
            Err(error) if has_ended.contains(&error.kind()) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn connect(&self, spec: &Spec) -> io::Result<UnixStream> {
        let dir = File::open(spec.folder())?;
        UnixStream::connect(socket_in(&dir)).await
    }

    async fn stop(&self, spec: &Spec) -> io::Result<()> {
        let mut signals = [(0, "TERM"), (1000, "KILL")].into_iter().peekable();
        for tick in 0..2000 {
            // While it runs, its pid cannot have passed to another process.
            if !self.is_running(spec).await? {
                return Ok(());
            }
            if let Some(pid) = guest_pid(spec)
                && let Some((_, signal)) = signals.next_if(|(due, _)| *due <= tick)
            {
                let kill = format!("kill -{signal} {pid}");
                Command::new("sh").args(["-c", &kill]).stderr(Stdio::null()).status()?;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Err(io::Error::other("the guest does not end"))
    }
}

/// A socket's path may have only 108 bytes, so it is named through its open directory.
fn socket_in(dir: &File) -> String {
    format!("/proc/self/fd/{}/socket", dir.as_raw_fd())
}

/// bwrap writes `{ "child-pid": 123, … }`.
fn guest_pid(spec: &Spec) -> Option<u32> {
    let info = fs::read_to_string(spec.folder().join("info")).ok()?;
    info.split_once("\"child-pid\":")?.1.split_once([',', '}'])?.0.trim().parse().ok()
}

fn bwrap(spec: &Spec) -> io::Result<Command> {
    let unsupported = |what: String| io::Error::new(ErrorKind::Unsupported, what);
    let (mut bwrap, (uid, gid)) = (Command::new("bwrap"), spec.user());
    bwrap.args(["--info-fd", "1", "--clearenv", "--new-session", "--as-pid-1"]);
    bwrap.args(["--unshare-all", "--unshare-user", "--hostname", "sandbox"]);
    bwrap.args(["--uid", &uid.to_string(), "--gid", &gid.to_string(), "--cap-drop", "ALL"]);
    for capability in spec.capabilities() {
        bwrap.args(["--cap-add", capability]);
    }
    match spec.network() {
        Network::Off => bwrap.args(["--dir", "/etc"]),
        Network::Host => {
            bwrap.args(["--share-net", "--ro-bind", "/etc/resolv.conf", "/etc/resolv.conf"])
        }
        other => return Err(unsupported(format!("the network {other:?}"))),
    };
    for path in SYSTEM {
        bwrap.args(["--ro-bind-try", path, path]);
    }
    bwrap.args(["--proc", "/proc", "--dev", "/dev"]);
    for mount in spec.mounts() {
        match &mount.source {
            Source::Host { path, .. } if mount.read_only => bwrap.arg("--ro-bind").arg(path),
            Source::Host { path, .. } => bwrap.arg("--bind").arg(path),
            Source::Memory { bytes, .. } => {
                bwrap.args(["--perms", "1777", "--size", &bytes.to_string(), "--tmpfs"])
            }
            other => return Err(unsupported(format!("the mount {other:?}"))),
        };
        bwrap.arg(&mount.target);
        if mount.read_only && !matches!(mount.source, Source::Host { .. }) {
            bwrap.args(["--remount-ro", &mount.target]);
        }
    }
    bwrap.args(["--remount-ro", "/", "--"]).args(spec.guest_command_on_socket());
    Ok(bwrap)
}

async fn say_hello(settings: &Settings) -> sandbox::Result<()> {
    let sandbox = settings.open_private().await?;
    sandbox.exec("cd /tmp && export WHO=bubblewrap").await?;
    let output = sandbox.exec("echo hello from $WHO in $PWD").await?;
    println!("{}", String::from_utf8_lossy(output.stdout()));
    sandbox.close().await
}

#[tokio::main]
async fn main() -> ExitCode {
    println!("{NOT_ISOLATED}\n");
    let settings = Settings::new().own_runtime(Bubblewrap);
    if let Err(error) = say_hello(&settings).await {
        eprintln!("{error}\nIs bubblewrap installed, and may it make user namespaces?");
        return ExitCode::FAILURE;
    }
    let checks = sandbox::runtime::check(&settings).await;
    checks.iter().for_each(|check| println!("{check}"));
    if checks.iter().any(|check| check.failure().is_some()) {
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
