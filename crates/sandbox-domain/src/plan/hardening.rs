//! The hardening that every sandbox gets. An adapter translates each measure, or refuses the plan.

use serde::{Deserialize, Serialize};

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
pub fn measures(changes_user: bool) -> Vec<Measure> {
    let mut kept =
        vec![LinuxCapability::DacOverride, LinuxCapability::Chown, LinuxCapability::Fowner];
    if changes_user {
        kept.extend([LinuxCapability::Setuid, LinuxCapability::Setgid, LinuxCapability::Kill]);
    }
    vec![Measure::KeepOnly(kept), Measure::NoNewPrivileges, Measure::SystemCallFilter]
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
        }
    }
}
