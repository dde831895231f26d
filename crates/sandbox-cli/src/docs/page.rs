//! What the two generated pages share.

use clap::{Arg, Command};

/// Checks that the file `name` in docs/ has `content`. Under `cargo xtask docs`, it writes the file first.
pub fn check(name: &str, content: &str) {
    let path = format!("{}/../../docs/{name}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("SANDBOX_WRITE_DOCS").is_some() {
        std::fs::write(&path, content).unwrap();
    }
    let found = std::fs::read_to_string(path).unwrap();
    assert!(found == content, "docs/{name} is out of date: run `cargo xtask docs`");
}

/// An argument's flags, as in `-u, --user`, and the name of its value. Either may be empty.
pub fn flags_and_value(argument: &Arg) -> (String, &str) {
    let short = argument.get_short().map(|short| format!("-{short}"));
    let long = argument.get_long().map(|long| format!("--{long}"));
    let flags: Vec<_> = [short, long].into_iter().flatten().collect();
    let value = argument.get_value_names().filter(|_| argument.get_action().takes_values());
    (flags.join(", "), value.map_or("", |names| names[0].as_str()))
}

/// The arguments that `command` does not share with all the others.
pub fn own_arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|own| own.get_help_heading().is_none() && !own.is_hide_set())
}

/// What `--help` says of an argument.
pub fn help(argument: &Arg) -> String {
    let default =
        argument.get_default_values().first().filter(|_| argument.get_action().takes_values());
    let default = default.map(|value| format!(" [default: {}]", value.display()));
    format!("{}{}", argument.get_help().unwrap(), default.unwrap_or_default())
}
