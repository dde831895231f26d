//! Answering a command line that runs nothing: a request for help, or a mistake.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Command};
use sandbox::Error;
use sandbox::internal::spelling;

use crate::commands::command;
use crate::console::Console;
use crate::exit_code::FAILED;
use crate::help;

/// The built-in agents, whose names people type in place of a command.
const AGENTS: [&str; 2] = ["claude", "codex"];

/// Prints the help that `words` ask for, or clap's `error` in our own form. Gives the exit code.
pub fn answer(error: clap::Error, words: &[OsString]) -> u8 {
    let has = |flag| words.iter().take_while(|word| *word != "--").any(|word| word == flag);
    let error = match error.kind() {
        ErrorKind::DisplayVersion => error,
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            let mut root = help::grouped(command(None));
            if !has("--help") && !has("help") {
                root = help::short(root);
            }
            root.try_get_matches_from(words).err().unwrap_or(error)
        }
        _ => {
            let console = Console { json: has("--json"), ..Console::default() };
            return console.fail(&Error::invalid(message(&error), hint(&error, words)));
        }
    };
    // A reader that has gone, as with `--help | head`, is no failure.
    let _ = error.print();
    if error.use_stderr() { FAILED } else { 0 }
}

/// Clap's message without its tips, which offer names that are far off and a `--` that would not help.
fn message(error: &clap::Error) -> String {
    let text = error.to_string();
    let mut message = text.trim_start_matches("error: ");
    for trailer in ["\n\n  tip:", "\n\nUsage:", "\n\nFor more"] {
        message = message.split_once(trailer).map_or(message, |(before, _)| before);
    }
    message.trim_end().replace("\n\n", "\n")
}

fn hint(error: &clap::Error, words: &[OsString]) -> String {
    let root = command(None);
    let (mut named, mut path) = (&root, String::from("sandbox"));
    for word in words.iter().skip(1) {
        let Some(inner) = named.find_subcommand(word) else { break };
        path = format!("{path} {}", inner.get_name());
        named = inner;
    }
    let typed = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let advice = match error.kind() {
        ErrorKind::InvalidSubcommand => {
            command_meant(&typed(ContextKind::InvalidSubcommand), named)
                .map(|meant| format!("did you mean `{path} {meant}`?"))
        }
        ErrorKind::UnknownArgument => {
            let for_an_agent = "put -- before the agent's own arguments, as in `sandbox agent claude -- -p PROMPT`";
            flag_advice(&typed(ContextKind::InvalidArg), named)
                .or((named.get_name() == "agent").then(|| for_an_agent.into()))
        }
        _ => None,
    };
    let listed = if named.has_subcommands() { "commands" } else { "options" };
    advice.unwrap_or_else(|| format!("`{path} --help` lists the {listed}"))
}

/// The command of `parent` that has `typed` as its next word, if only one has, or else the one that `typed` is near.
fn command_meant(typed: &str, parent: &Command) -> Option<String> {
    let with_that_word = |inner: &Command| {
        let name = inner.get_name();
        let is_a_switch = |flag: &Arg| {
            flag.get_long() == Some(typed) && matches!(flag.get_action(), ArgAction::SetTrue)
        };
        if inner.find_subcommand(typed).is_some() || (name == "agent" && AGENTS.contains(&typed)) {
            return Some(format!("{name} {typed}"));
        }
        inner.get_arguments().any(is_a_switch).then(|| format!("{name} --{typed}"))
    };
    if let [only] = &Vec::from_iter(parent.get_subcommands().filter_map(with_that_word))[..] {
        return Some(only.clone());
    }
    let names = Vec::from_iter(parent.get_subcommands().map(Command::get_name));
    spelling::meant(typed, &names).map(String::from)
}

fn flag_advice(typed: &str, command: &Command) -> Option<String> {
    let name = typed.strip_prefix("--")?;
    if command.has_subcommands() {
        return takes(command, name).then(|| format!("put {typed} after the command's name"));
    }
    let shown = command.get_arguments().filter(|argument| !argument.is_hide_set());
    let names = Vec::from_iter(shown.filter_map(Arg::get_long));
    spelling::meant(name, &names).map(|meant| format!("did you mean --{meant}?"))
}

/// Whether `command`, or any beneath it, has the flag with this long name.
fn takes(command: &Command, name: &str) -> bool {
    command.get_arguments().any(|argument| argument.get_long() == Some(name))
        || command.get_subcommands().any(|inner| takes(inner, name))
}
