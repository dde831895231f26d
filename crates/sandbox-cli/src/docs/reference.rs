//! docs/reference.md, from the commands' and settings' own declarations.

use sandbox::internal::{SETTINGS, Scope, Shape};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.md");

fn row(argument: &clap::Arg) -> String {
    let flags = argument
        .get_short()
        .map(|short| format!("-{short}"))
        .into_iter()
        .chain(argument.get_long().map(|long| format!("--{long}")));
    let value = argument
        .get_value_names()
        .filter(|_| argument.get_action().takes_values())
        .map(|names| names[0].to_string())
        .unwrap_or_default();
    format!(
        "| `{}` | {} |\n",
        format!("{} {value}", flags.collect::<Vec<_>>().join(", ")).trim(),
        argument.get_help().unwrap()
    )
}

fn is_setting(argument: &clap::Arg) -> bool {
    SETTINGS.iter().any(|setting| argument.get_id() == setting.key)
}

fn section(prefix: &str, command: &clap::Command) -> String {
    let name = format!("{prefix} {}", command.get_name());
    if command.has_subcommands() {
        return command.get_subcommands().map(|inner| section(&name, inner)).collect();
    }
    let rows: String = command
        .get_arguments()
        .filter(|argument| argument.get_help_heading().is_none() && !argument.is_hide_set())
        .map(row)
        .collect();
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
    if std::env::var_os("SANDBOX_WRITE_DOCS").is_some() {
        std::fs::write(PATH, page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(PATH).unwrap() == page(),
        "docs/reference.md is out of date: run `cargo xtask docs`"
    );
}
