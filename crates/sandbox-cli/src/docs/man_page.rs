//! docs/sandbox.1, from the same declarations as `--help`.

use clap::{Arg, Command};
use roff::{Roff, bold, italic, roman};

use super::page::{check, flags_and_value, help, own_arguments};

const DESCRIPTION: &str = "A task has one long-lived sandbox, which behaves like a terminal left open. \
    Options go after the command's name. Each setting can also be given as a variable, SANDBOX_ and its name \
    in capitals, or as a key in the settings file.";
const EXIT_STATUSES: [(&str, &str); 5] = [
    ("124", "The command timed out."),
    ("125", "sandbox itself failed."),
    ("130", "The command was interrupted."),
    ("141", "The reader of its output went away."),
    ("any other", "The command's own, or 128 and the signal that killed it."),
];
const FILES: [(&str, &str); 2] = [
    ("~/.config/sandbox/config.toml", "The settings file."),
    ("~/.local/share/sandbox", "Durable directories, snapshots, images and records."),
];

fn argument(page: &mut Roff, argument: &Arg) {
    let (names, value) = flags_and_value(argument);
    let (joint, value) = match value {
        _ if argument.is_require_equals_set() => ("", format!("[={value}]")),
        _ if names.is_empty() || value.is_empty() => ("", value.into()),
        _ => (" ", value.into()),
    };
    page.control("TP", []).text([bold(names), roman(joint), italic(value)]);
    page.text([roman(help(argument))]);
}

fn command(page: &mut Roff, prefix: &str, of: &Command) {
    let name = format!("{prefix} {}", of.get_name());
    if of.has_subcommands() {
        return of.get_subcommands().for_each(|inner| command(page, &name, inner));
    }
    page.control("SS", [&*name]).text([roman(format!("{}.", of.get_about().unwrap()))]);
    own_arguments(of).for_each(|own| argument(page, own));
}

fn page() -> String {
    let (root, mut page) = (crate::commands::command(None), Roff::new());
    let version = concat!("sandbox ", env!("CARGO_PKG_VERSION"));
    page.control("TH", ["SANDBOX", "1", "\"\"", version]);
    page.control("SH", ["NAME"]).text([roman(format!("sandbox - {}", root.get_about().unwrap()))]);
    page.control("SH", ["SYNOPSIS"])
        .text([bold("sandbox"), roman(" COMMAND [OPTIONS] [ARGUMENTS]")]);
    page.control("SH", ["DESCRIPTION"]).text([roman(DESCRIPTION)]);
    page.control("SH", ["COMMANDS"]);
    root.get_subcommands().for_each(|inner| command(&mut page, "sandbox", inner));
    page.control("SH", ["OPTIONS"]);
    let mut last = None;
    for option in root.find_subcommand("ls").unwrap().get_arguments() {
        let Some(heading) = option.get_help_heading() else { continue };
        if last.replace(heading) != Some(heading) {
            page.control("SS", [heading]);
        }
        argument(&mut page, option);
    }
    for (title, entries) in [("EXIT STATUS", &EXIT_STATUSES[..]), ("FILES", &FILES)] {
        page.control("SH", [title]);
        for (name, meaning) in entries {
            page.control("TP", []).text([bold(*name)]).text([roman(*meaning)]);
        }
    }
    page.render()
}

#[test]
fn the_generated_man_page_is_what_the_source_declares() {
    check("sandbox.1", &page());
}
