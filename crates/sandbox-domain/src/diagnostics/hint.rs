//! Hints that each front end words in its own terms.
//!
//! A hint names what the user should use in braces: an action such as `{stop}`, or a setting
//! such as `{set image}` or `{set network=host}`. The CLI turns these into commands and flags, and
//! the library into its methods and keys.

use std::path::Path;

/// One term of a hint: a setting, an option or an action that the user is told to use.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HintTerm<'a> {
    /// A setting, by its key, and the value to give it.
    Setting(&'a str, Option<&'a str>),
    Recreate,
    Force,
    Discard,
    Action(Action),
}

/// An operation that a hint can name: a command of the CLI, and a method of the library.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Open,
    Put,
    Get,
    Diff,
    ApplyMarkers,
    ApplyBranch,
    ApplyTo,
    Sync,
    SyncMarkers,
    ListJobs,
    ListSnapshots,
    SetRules,
    List,
    Status,
    Plan,
    Doctor,
    Stop,
    Remove,
    Purge,
}

/// How one front end spells a term.
pub type Wording = fn(HintTerm<'_>) -> String;

impl<'a> HintTerm<'a> {
    fn parse(term: &'a str) -> Option<Self> {
        if let Some(setting) = term.strip_prefix("set ") {
            return Some(match setting.split_once('=') {
                Some((key, value)) => Self::Setting(key, Some(value)),
                None => Self::Setting(setting, None),
            });
        }
        Some(Self::Action(match term {
            "recreate" => return Some(Self::Recreate),
            "force" => return Some(Self::Force),
            "discard" => return Some(Self::Discard),
            "snapshots" => Action::ListSnapshots,
            "rules" => Action::SetRules,
            "open" => Action::Open,
            "put" => Action::Put,
            "get" => Action::Get,
            "diff" => Action::Diff,
            "apply markers" => Action::ApplyMarkers,
            "apply branch" => Action::ApplyBranch,
            "apply to" => Action::ApplyTo,
            "sync" => Action::Sync,
            "sync markers" => Action::SyncMarkers,
            "jobs" => Action::ListJobs,
            "list" => Action::List,
            "status" => Action::Status,
            "plan" => Action::Plan,
            "doctor" => Action::Doctor,
            "stop" => Action::Stop,
            "remove" => Action::Remove,
            "purge" => Action::Purge,
            _ => return None,
        }))
    }
}

/// Escapes a path for a hint, so that no part of it is taken for a term.
pub fn literal(path: &Path) -> String {
    path.to_string_lossy().replace('{', "{{")
}

/// Replaces each term in `hint` by its wording. `{{` becomes `{`, and other text in braces stays as it is.
pub fn spell(hint: &str, wording: Wording) -> String {
    let (mut spelled, mut rest) = (String::new(), hint);
    while let Some((before, after)) = rest.split_once('{') {
        spelled += before;
        let braced = after.split_once('}').filter(|(term, _)| !term.contains('{'));
        if let Some((term, after)) = braced
            && let Some(term) = HintTerm::parse(term)
        {
            spelled += &wording(term);
            rest = after;
        } else {
            spelled.push('{');
            rest = after.strip_prefix('{').unwrap_or(after);
        }
    }
    spelled + rest
}

/// The library's own wording.
pub fn for_library(term: HintTerm<'_>) -> String {
    let method = match term {
        HintTerm::Setting(key, Some(value)) => return format!("the setting `{key} = {value}`"),
        HintTerm::Setting(key, None) => return format!("the setting `{key}`"),
        HintTerm::Recreate => "Settings::recreate",
        HintTerm::Force => "Snapshots::force",
        HintTerm::Discard => "Snapshots::discard",
        HintTerm::Action(Action::ListSnapshots) => "Snapshots::list",
        HintTerm::Action(Action::SetRules) => "Network::set",
        HintTerm::Action(Action::Open) => "Settings::open",
        HintTerm::Action(Action::Put) => "Files::put",
        HintTerm::Action(Action::Get) => "Files::get",
        HintTerm::Action(Action::Diff) => "Changes::diff",
        HintTerm::Action(Action::ApplyMarkers) => "Changes::markers",
        HintTerm::Action(Action::ApplyBranch) => "Changes::apply_to_branch",
        HintTerm::Action(Action::ApplyTo) => "Changes::to",
        HintTerm::Action(Action::Sync) => "Changes::sync",
        HintTerm::Action(Action::SyncMarkers) => "Changes::markers(true).sync()",
        HintTerm::Action(Action::ListJobs) => "Sandbox::jobs",
        HintTerm::Action(Action::List) => "Manager::list",
        HintTerm::Action(Action::Status) => "Manager::status",
        HintTerm::Action(Action::Plan) => "Manager::plan",
        HintTerm::Action(Action::Doctor) => "Manager::doctor",
        HintTerm::Action(Action::Stop) => "Manager::stop",
        HintTerm::Action(Action::Remove) => "Manager::remove",
        HintTerm::Action(Action::Purge) => "Manager::purge",
    };
    format!("`{method}`")
}
