//! How the CLI and the MCP server spell what a hint tells their reader to reach for.

use sandbox::internal::{Action, HintTerm, SETTINGS, Shape};

/// For a person at a shell: commands and flags.
pub fn for_shell(means: HintTerm<'_>) -> String {
    match means {
        HintTerm::Recreate => "--recreate".into(),
        HintTerm::Force => "--force".into(),
        HintTerm::Discard => "`sandbox rollback --discard`".into(),
        HintTerm::Action(action) => format!("`sandbox {}`", command(action)),
        HintTerm::Setting(key, value) => {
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
pub fn for_model(means: HintTerm<'_>) -> String {
    match means {
        HintTerm::Action(Action::ListJobs) => "list_jobs".into(),
        HintTerm::Action(Action::ListSnapshots) => "list_snapshots".into(),
        HintTerm::Action(Action::Put) => "write_file".into(),
        HintTerm::Action(Action::Open) => "exec".into(),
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
