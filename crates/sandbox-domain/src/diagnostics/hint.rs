//! Hints that each front end words in its own terms.
//!
//! A hint names what the user should reach for in braces: an action such as `{stop}`, or a setting
//! such as `{set image}` or `{set network=host}`. The CLI turns these into commands and flags, and
//! the library into its methods and keys.

/// What a hint tells the user to reach for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Means<'a> {
    /// A setting, by its key, and the value to give it.
    Setting(&'a str, Option<&'a str>),
    Recreate,
    Force,
    Discard,
    Action(Action),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Open,
    Put,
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

/// How one front end spells a means.
pub type Wording = fn(Means<'_>) -> String;

impl<'a> Means<'a> {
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

/// `hint` with each means spelled out. Other text in braces stays as it is.
pub fn spell(hint: &str, wording: Wording) -> String {
    let mut pieces = hint.split('{');
    let mut spelled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let term = piece.split_once('}');
        match term.and_then(|(term, rest)| Some((Means::parse(term)?, rest))) {
            Some((means, rest)) => spelled += &(wording(means) + rest),
            None => spelled += &format!("{{{piece}"),
        }
    }
    spelled
}

/// The library's own wording.
pub fn for_library(means: Means<'_>) -> String {
    let method = match means {
        Means::Setting(key, Some(value)) => return format!("the setting `{key} = {value}`"),
        Means::Setting(key, None) => return format!("the setting `{key}`"),
        Means::Recreate => "Settings::recreate",
        Means::Force => "Snapshots::force",
        Means::Discard => "Snapshots::discard",
        Means::Action(Action::ListSnapshots) => "Snapshots::list",
        Means::Action(Action::SetRules) => "Network::set",
        Means::Action(Action::Open) => "Settings::open",
        Means::Action(Action::Put) => "Files::put",
        Means::Action(Action::ListJobs) => "Sandbox::jobs",
        Means::Action(Action::List) => "Manager::list",
        Means::Action(Action::Status) => "Manager::status",
        Means::Action(Action::Plan) => "Manager::plan",
        Means::Action(Action::Doctor) => "Manager::doctor",
        Means::Action(Action::Stop) => "Manager::stop",
        Means::Action(Action::Remove) => "Manager::remove",
        Means::Action(Action::Purge) => "Manager::purge",
    };
    format!("`{method}`")
}
