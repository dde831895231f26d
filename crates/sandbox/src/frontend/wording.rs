//! The terms of a hint, as the CLI's commands and flags.

use sandbox_domain::diagnostics::hint::{Action, HintTerm};
use sandbox_domain::settings::{SETTINGS, Shape};

/// Words a term for a person at a shell.
pub fn for_shell(term: HintTerm<'_>) -> String {
    match term {
        HintTerm::Recreate => "--recreate".into(),
        HintTerm::Force => "--force".into(),
        HintTerm::Discard => "`sandbox rollback --discard`".into(),
        HintTerm::Action(action) => format!("`sandbox {}`", command(action)),
        HintTerm::Setting(key, value) => {
            let singular = ["secrets", "secret_commands", "allow_requests"].contains(&key);
            let key = if singular { key.trim_end_matches('s') } else { key };
            let flag = format!("--{}", key.replace('_', "-"));
            match value {
                None => flag,
                Some(value) if is_switch(key) => format!("{flag}={value}"),
                Some(value) => format!("{flag} {value}"),
            }
        }
    }
}

/// Whether `key` names a setting that is true or false, whose flag takes a value only after `=`.
pub fn is_switch(key: &str) -> bool {
    SETTINGS.iter().any(|setting| setting.key == key && setting.row.shape == Shape::Switch)
}

fn command(action: Action) -> &'static str {
    match action {
        Action::Open => "exec",
        Action::Put => "put",
        Action::Get => "get",
        Action::Diff => "diff",
        Action::ApplyMarkers => "apply --markers",
        Action::ApplyBranch => "apply --branch NAME",
        Action::ApplyTo => "apply --to DIR",
        Action::Sync => "sync",
        Action::SyncMarkers => "sync --markers",
        Action::ListJobs => "job ls",
        Action::ListSnapshots => "snapshot ls",
        Action::SetRules => "net set",
        Action::List => "ls",
        Action::Status => "status",
        Action::Plan => "plan",
        Action::Doctor => "doctor",
        Action::Stop => "stop",
        Action::Remove => "rm",
        Action::Purge => "rm --purge",
    }
}
