//! docs/reference.md, from the commands' and settings' own declarations.

use clap::{Arg, Command};
use sandbox::internal::{SETTINGS, Scope, Setting, Shape};

use super::page::{check, flags_and_value, help, own_arguments};
use crate::help::{GROUPS, members};

/// The heading and the first sentence for the settings of each scope.
const SCOPES: [(Scope, &str, &str); 3] = [
    (Scope::Creation, "Of the sandbox", "Changing one of these needs a new sandbox."),
    (Scope::Task, "Of the task", "These change with no new sandbox."),
    (Scope::Call, "Of each call", "Each call may give others."),
];

fn name_of(argument: &Arg) -> String {
    let (flags, value) = flags_and_value(argument);
    format!("`{}`", format!("{flags} {value}").trim())
}

fn item(argument: &Arg) -> String {
    format!("- {}: {}\n", name_of(argument), help(argument))
}

fn is_setting(argument: &Arg) -> bool {
    SETTINGS.iter().any(|setting| argument.get_id() == setting.key)
}

/// Describes a command. An option whose item is among the `described` is only named.
fn section(prefix: &str, command: &Command, described: &mut Vec<String>) -> String {
    let name = format!("{prefix} {}", command.get_name());
    if command.has_subcommands() {
        return command.get_subcommands().map(|inner| section(&name, inner, described)).collect();
    }
    let (mut items, mut repeated) = (String::new(), Vec::new());
    for argument in own_arguments(command) {
        let item = item(argument);
        match argument.get_long() {
            Some(long) if described.contains(&item) => repeated.push(format!("`--{long}`")),
            _ => items += &item,
        }
        described.push(item);
    }
    if !repeated.is_empty() {
        items += &format!("- {}: As above\n", repeated.join(", "));
    }
    let gap = if items.is_empty() { "" } else { "\n" };
    format!("\n### `{name}`\n\n{}.\n{gap}{items}", command.get_about().unwrap())
}

fn row(setting: &Setting) -> String {
    let value = match setting.row.shape {
        Shape::Switch => "boolean".into(),
        Shape::One(name) => format!("`{name}`"),
        Shape::Many(name) => format!("`{name}`…"),
        Shape::NoFlag => "a table; no flag".into(),
    };
    let hermes = match setting.row.hermes {
        "" => String::new(),
        key => format!(" (Hermes: `{key}`)"),
    };
    let (key, default, help) = (setting.key, setting.row.default, setting.row.help);
    format!("| `{key}` | {value} | {default} | {help}{hermes} |\n")
}

fn page() -> String {
    let root = crate::commands::command(None);
    let mut page = String::from(
        "<!-- Written by `cargo xtask docs` from the source. -->\n# Commands and options\n\n\
         Every command takes these after its name, and each [setting](#settings) as a flag.\n\n",
    );
    let shared = root.find_subcommand("ls").unwrap().get_arguments();
    page.extend(shared.filter(|it| it.get_help_heading().is_some() && !is_setting(it)).map(item));
    let mut described = Vec::new();
    for (title, names) in GROUPS {
        page += &format!("\n## {title}\n");
        page.extend(members(&root, names).map(|it| section("sandbox", it, &mut described)));
    }
    page += "\n## Settings\n\n\
        A key's flag has dashes for underscores, and its variable is `SANDBOX_` and the key in capitals. A value with `…` is a\n\
        list. The flags of `volumes` (`-v`), `secrets`, `secret_commands` and `allow_requests` are in the singular.\n\
        [Settings](settings.md) describes the file.\n";
    for (scope, title, sentence) in SCOPES {
        page += &format!(
            "\n### {title}\n\n{sentence}\n\n| key | value | default | meaning |\n|---|---|---|---|\n"
        );
        page.extend(SETTINGS.iter().filter(|setting| setting.scope == scope).map(row));
    }
    page
}

#[test]
fn the_reference_is_what_the_source_declares() {
    check("reference.md", &page());
}
