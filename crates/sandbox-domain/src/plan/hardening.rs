//! The hardening that every sandbox gets. An adapter translates each measure, or refuses the plan.

use serde::{Deserialize, Serialize};

use crate::settings::Privileges;
use crate::{Notice, NoticeKind};

/// One restriction on a sandbox's processes.
#[derive(Debug, Clone, PartialEq)]
pub enum Measure {
    /// Every capability is dropped but these.
    KeepOnly(Vec<LinuxCapability>),
    NoNewPrivileges,
    /// The system calls of Docker's default profile, or fewer.
    SystemCallFilter,
}

/// The measures for one sandbox. Only one that `changes_user` can give each command a user of its own.
pub fn measures(privileges: Privileges, changes_user: bool) -> Vec<Measure> {
    use LinuxCapability::*;
    let mut kept = vec![DacOverride, Chown, Fowner];
    if changes_user || privileges == Privileges::Docker {
        kept.extend([Setuid, Setgid, Kill]);
    }
    if privileges == Privileges::Minimal {
        return vec![Measure::KeepOnly(kept), Measure::NoNewPrivileges, Measure::SystemCallFilter];
    }
    kept.extend([AuditWrite, Fsetid, Mknod, NetBindService, NetRaw, Setfcap, Setpcap, SysChroot]);
    vec![Measure::KeepOnly(kept), Measure::SystemCallFilter]
}

/// Whether Docker gives a container this capability unasked.
pub fn is_dockers_default(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let has = |kept: &[LinuxCapability]| {
        kept.iter().any(|it| it.name() == name.trim_start_matches("CAP_"))
    };
    matches!(&measures(Privileges::Docker, true)[0], Measure::KeepOnly(kept) if has(kept))
}

/// The notice for a `sudo` that could gain no rights.
pub fn sudo_notice() -> Notice {
    let message =
        "`sudo` cannot work here, since set-id programs gain no rights with privileges = minimal";
    let hint = "run the command as root, with `--user root`, or make the sandbox with {set privileges=docker}";
    Notice::new(NoticeKind::Protected, message).with_hint(hint)
}

/// The only capabilities that a sandbox ever has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum LinuxCapability {
    DacOverride,
    Chown,
    Fowner,
    Setuid,
    Setgid,
    Kill,
    AuditWrite,
    Fsetid,
    Mknod,
    NetBindService,
    NetRaw,
    Setfcap,
    Setpcap,
    SysChroot,
}

impl LinuxCapability {
    /// Its name in capabilities(7), without `CAP_`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DacOverride => "DAC_OVERRIDE",
            Self::Chown => "CHOWN",
            Self::Fowner => "FOWNER",
            Self::Setuid => "SETUID",
            Self::Setgid => "SETGID",
            Self::Kill => "KILL",
            Self::AuditWrite => "AUDIT_WRITE",
            Self::Fsetid => "FSETID",
            Self::Mknod => "MKNOD",
            Self::NetBindService => "NET_BIND_SERVICE",
            Self::NetRaw => "NET_RAW",
            Self::Setfcap => "SETFCAP",
            Self::Setpcap => "SETPCAP",
            Self::SysChroot => "SYS_CHROOT",
        }
    }

    /// What a sandbox needs it for.
    pub fn reason(self) -> &'static str {
        match self {
            Self::DacOverride | Self::Chown | Self::Fowner => {
                "package managers, and root writing to the user's directories"
            }
            Self::Setuid | Self::Setgid => "dropping privileges",
            Self::Kill => "ending processes that dropped privileges",
            _ => "privileges = docker",
        }
    }
}
