//! docs/reference.md, from the commands' and settings' own declarations.

use sandbox::internal::{SETTINGS, Scope, Shape};

use super::page::{check, flags_and_value, help, own_arguments};

fn row(argument: &clap::Arg) -> String {
    let (flags, value) = flags_and_value(argument);
    format!("| `{}` | {} |\n", format!("{flags} {value}").trim(), help(argument))
}

fn is_setting(argument: &clap::Arg) -> bool {
    SETTINGS.iter().any(|setting| argument.get_id() == setting.key)
}

fn section(prefix: &str, command: &clap::Command) -> String {
    let name = format!("{prefix} {}", command.get_name());
    if command.has_subcommands() {
        return command.get_subcommands().map(|inner| section(&name, inner)).collect();
    }
    let rows: String = own_arguments(command).map(row).collect();
    let table =
        if rows.is_empty() { rows } else { format!("\n| argument | meaning |\n|---|---|\n{rows}") };
    format!("\n### `{name}`\n\n{}.\n{table}", command.get_about().unwrap())
}

fn page() -> String {
    let root = crate::commands::command(None);
    let common = root
        .find_subcommand("ls")
        .unwrap()
        .get_arguments()
        .filter(|argument| argument.get_help_heading().is_some() && !is_setting(argument));
    let settings = SETTINGS.iter().map(|setting| {
        let value = match setting.row.shape {
            Shape::Switch => "true or false".into(),
            Shape::One(name) => format!("`{name}`"),
            Shape::Many(name) => format!("any number of `{name}`"),
            Shape::NoFlag => "a table; it has no flag".into(),
        };
        let hermes = if setting.row.hermes.is_empty() {
            String::new()
        } else {
            format!("`{}`", setting.row.hermes)
        };
        let scope = match setting.scope {
            Scope::Creation => "sandbox",
            Scope::Task => "task",
            Scope::Call => "call",
        };
        format!(
            "| `{}` | {value} | {} | {scope} | {} | {hermes} |\n",
            setting.key, setting.row.default, setting.row.help
        )
    });
    format!(
        "<!-- Written by `cargo xtask docs` from the source. -->\n# Reference\n\n\
         [Using sandboxes](using.md) has the exit statuses and the JSON, and [Settings](settings.md) the files and variables.\n\n\
         ## Commands\n\nEvery command takes these after its name, and each [setting](#settings) as a flag.\n\n| option | meaning |\n|---|---|\n{}{}\n\
         ## Settings\n\nA key's flag has dashes for underscores (`-v` or `--volume` for `volumes`, `--secret` for `secrets`), and its variable is `SANDBOX_` and the key in capitals.\n\n\
         | key | value | default | belongs to | meaning | key in Hermes Agent |\n|---|---|---|---|---|---|\n{}",
        common.map(row).collect::<String>(),
        root.get_subcommands().map(|command| section("sandbox", command)).collect::<String>(),
        settings.collect::<String>(),
    )
}

#[test]
fn the_reference_is_what_the_source_declares() {
    check("reference.md", &page());
}
