//! How the CLI and the MCP server spell what a hint tells their reader to reach for.

use sandbox::internal::{Action, Means, SETTINGS, Shape};

/// For a person at a shell: commands and flags.
pub fn for_shell(means: Means<'_>) -> String {
    match means {
        Means::Recreate => "--recreate".into(),
        Means::Force => "--force".into(),
        Means::Discard => "`sandbox rollback --discard`".into(),
        Means::Action(action) => format!("`sandbox {}`", command(action)),
        Means::Setting(key, value) => {
            let flag = format!("--{}", key.replace('_', "-"));
            let is_switch = SETTINGS
                .iter()
                .any(|setting| setting.key == key && setting.row.shape == Shape::Switch);
            match value {
                None => flag,
                Some(value) if is_switch => format!("{flag}={value}"),
                Some(value) => format!("{flag} {value}"),
            }
        }
    }
}

/// For a model, which has only its tools and must ask its operator for all else.
pub fn for_model(means: Means<'_>) -> String {
    match means {
        Means::Action(Action::ListJobs) => "list_jobs".into(),
        Means::Action(Action::ListSnapshots) => "list_snapshots".into(),
        Means::Action(Action::Put) => "write_file".into(),
        Means::Action(Action::Open) => "exec".into(),
        _ => format!("the operator's {}", for_shell(means)),
    }
}

fn command(action: Action) -> &'static str {
    match action {
        Action::Open => "exec",
        Action::Put => "put",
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
