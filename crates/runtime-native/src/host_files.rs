//! Which of the host's files a sandbox sees, which are masked, and which it gets its own versions of.
//!
//! With no image, the sandbox also gets the list of CPUs from `/sys`.

use std::path::{Path, PathBuf};

use sandbox_domain::network::RESOLVER;
use sandbox_domain::plan::HOSTNAME;
use sandbox_domain::settings::Network;

use crate::setup::id_map::IdMap;

const RESOLVERS: &str = "/etc/resolv.conf";
/// The host's system directories.
pub const DIRS: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store"];
pub const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
pub const LINKS: [(&str, &str); 7] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/etc/mtab", "/proc/self/mounts"),
    ("/var/run", "/run"),
];
/// What Docker masks in /proc, with `key-users` and `sysrq-trigger`. These describe the host's keys,
/// memory, devices and timing.
const HIDDEN_IN_PROC: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/key-users",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/sysrq-trigger",
    "/proc/timer_list",
    "/proc/timer_stats",
];
/// The kernel's settings, which Docker also mounts read-only.
pub const READ_ONLY_IN_PROC: [&str; 4] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys"];

/// What is shared of /etc. It is public data alone: the linker's cache, alternatives, trusted certificates, tables of names, and what
/// tools in /usr keep here of their own. Never a file in which credentials are kept, as in Maven's `settings.xml`.
#[rustfmt::skip]
const ETC: &[&str] = &[
    "alternatives", "ca-certificates", "crypto-policies", "debian_version", "dpkg/origins", "emacs", "fonts",
    "gai.conf", "gdb", "ghostscript", "groff", "inputrc", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "libreoffice",
    "locale.alias", "localtime", "lsb-release", "magic", "manpath.config", "maven/logging", "maven/m2.conf",
    "maven/toolchains.xml", "mime.types", "nanorc", "os-release", "papersize", "perl",
    "pki/ca-trust", "pki/java", "pki/tls/cert.pem", "pki/tls/certs", "pki/tls/openssl.cnf", "protocols",
    "R/Makeconf", "R/Renviron", "R/ldpaths", "R/repositories", "services", "sgml", "shells", "ssl/cert.pem",
    "ssl/certs", "ssl/openssl.cnf", "terminfo", "texmf", "timezone", "vim", "xml",
];
/// The directories in /etc that are named for a version, to which /usr has links.
const ETC_PREFIXES: [&str; 3] = ["ImageMagick", "java", "python3"];
/// What is shared of /sys: how many CPUs there are and of what kind, which programs size themselves by.
pub const IN_SYS: [&str; 2] = ["/sys/devices/system/cpu", "/sys/devices/system/node"];

/// The paths to mask in /proc and /sys, where the host has them.
///
/// A CPU's throttling counters are a side channel. Docker's other masks in /sys are outside [`IN_SYS`].
pub fn hidden() -> impl Iterator<Item = String> {
    let entries = std::fs::read_dir(IN_SYS[0]).into_iter().flatten().flatten();
    let cpus = entries
        .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("cpu")?.parse::<u32>().ok());
    let throttling = cpus.map(|cpu| format!("{}/cpu{cpu}/thermal_throttle", IN_SYS[0]));
    HIDDEN_IN_PROC.into_iter().map(String::from).chain(throttling)
}

/// All that a sandbox with no image has of the host's.
pub fn shared(network: Network) -> Vec<PathBuf> {
    let listed = std::fs::read_dir("/etc").into_iter().flatten().flatten();
    let versioned = listed.filter(|entry| {
        let name = entry.file_name();
        ETC_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    });
    let names = ETC.iter().chain((network == Network::Host).then_some(&"resolv.conf"));
    DIRS.into_iter()
        .map(PathBuf::from)
        .chain(names.map(|name| PathBuf::from("/etc").join(name)))
        .chain(versioned.map(|entry| entry.path()))
        .filter(|path| path.exists())
        .collect()
}

/// The files that a sandbox with no image gets in /etc. The host's own would list its users and its neighbours.
pub fn own_etc(ids: &IdMap, network: Network) -> Vec<(&'static str, String)> {
    let (uid, gid) = ids.inside;
    // Some programs start the shell that is named here, and not `$SHELL`.
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let (user, group) = if uid == 0 {
        Default::default()
    } else {
        (format!("user:x:{uid}:{gid}::/root:{shell}\n"), format!("user:x:{gid}:\n"))
    };
    let mut files = vec![
        (
            "/etc/passwd",
            format!(
                "root:x:0:0:root:/root:{shell}\n{user}nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
            ),
        ),
        ("/etc/group", format!("root:x:0:\n{group}nogroup:x:65534:\n")),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
    ];
    // With the host's network, the host's own file is mounted, which follows a change of network.
    let is_wanted = |path| network == Network::Off || path != RESOLVERS;
    files.extend(network_files(network, HOSTNAME).into_iter().filter(|(path, _)| is_wanted(*path)));
    files
}

/// The paths and contents of the files that resolve host names.
pub fn network_files(network: Network, hostname: &str) -> [(&'static str, String); 3] {
    let of_host = |path| {
        (network == Network::Host).then(|| std::fs::read_to_string(path).unwrap_or_default())
    };
    let hosts = of_host("/etc/hosts").unwrap_or_default();
    [
        ("/etc/hostname", format!("{hostname}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost {hostname}\n::1 localhost\n{hosts}")),
        (RESOLVERS, of_host(RESOLVERS).unwrap_or(format!("nameserver {RESOLVER}\n"))),
    ]
}
