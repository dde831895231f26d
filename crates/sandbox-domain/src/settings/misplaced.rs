//! Settings that were written where they would have no effect, and variables that were misspelled.

use super::row::Shape;
use super::table::{SETTINGS, Setting};
use crate::diagnostics::spelling;
use crate::{Error, Notice, NoticeKind};

const PREFIX: &str = "SANDBOX_";
/// The variables that are read beside those of the settings, without the prefix.
const OTHER_VARIABLES: [&str; 3] = ["config", "profile", "task"];

/// Refuses `key` below the TOML header `[table]` if it is a setting's name.
pub fn below_a_header(key: &str, table: &str) -> Option<Error> {
    Setting::named(key)?;
    Some(Error::invalid(
        format!(
            "`{key}` stands below [{table}], so it would be an entry of `{table}`, and not the setting"
        ),
        format!(
            "move the line above the first [header]; if it is meant as an entry, write \"{key}\" in quotes"
        ),
    ))
}

/// Refuses `key` in a Hermes file if it is one of our settings, which Hermes does not know by that name.
pub fn in_a_hermes_file(key: &str) -> Option<Error> {
    let setting = Setting::named(key).filter(|setting| setting.row.hermes != key)?;
    let hint = match setting.row.hermes {
        "" => format!("set {} in the environment, or use a .toml file", setting.variable()),
        name => format!("write it as `{name}` under `terminal:`, or use a .toml file"),
    };
    let message =
        format!("`{key}` would have no effect, since a YAML file is read as Hermes Agent's");
    Some(Error::invalid(message, hint))
}

/// Refuses `key` if it is one of Hermes's settings for containers, found where `terminal:` is not its parent.
pub fn outside_the_terminal_block(key: &str) -> Option<Error> {
    let is_for_containers = key.starts_with("docker_") || key.starts_with("container_");
    (is_for_containers && SETTINGS.iter().any(|setting| setting.row.hermes == key)).then(|| {
        let hint = "indent it one level under `terminal:`";
        Error::invalid(format!("`{key}` would have no effect as a setting where it stands"), hint)
    })
}

/// Whether the setting's variable, if it is set and empty, is an empty list. Otherwise it counts as unset.
///
/// A list that forbids something is never emptied so, since a shell gives that for a name with no value.
pub fn is_emptied_by_an_empty_variable(setting: &Setting) -> bool {
    matches!(setting.row.shape, Shape::Many(_))
        && !["deny", "blocked_env", "allow_requests"].contains(&setting.key)
}

/// The error for a `key` that is no setting. It names the setting that was meant, if one is near.
pub fn unknown_key(key: &str) -> Error {
    let keys: Vec<_> = SETTINGS.iter().map(|setting| setting.key).collect();
    let of_hermes = SETTINGS.iter().find(|setting| !key.is_empty() && setting.row.hermes == key);
    let hint = match of_hermes.map(|setting| setting.key).or_else(|| spelling::meant(key, &keys)) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "the reference lists the settings".into(),
    };
    Error::invalid(format!("there is no setting {key:?}"), hint)
}

/// A notice if `variable` is not ours, but nearly. Other programs use the prefix too, so it must be very near.
pub fn near_miss(variable: &str) -> Option<Notice> {
    let (prefix, typed) = variable.split_at_checked(PREFIX.len())?;
    if !prefix.eq_ignore_ascii_case(PREFIX) {
        return None;
    }
    let ours = || SETTINGS.iter().map(|setting| setting.key).chain(OTHER_VARIABLES);
    // Each call comes here for each of our variables that is set, and need not measure those against every name.
    if prefix == PREFIX && ours().any(|key| key.to_ascii_uppercase() == typed) {
        return None;
    }
    let nearest = spelling::misspelled(typed, ours())?.to_ascii_uppercase();
    let message = format!("the variable {variable} is no setting, and has no effect");
    let notice = Notice::new(NoticeKind::SettingIgnored, message);
    Some(notice.with_hint(format!("did you mean {PREFIX}{nearest}?")))
}
