//! Parsing the command line into an action and its settings.

use std::ffi::OsString;
use std::time::Duration;

use clap::{ArgMatches, FromArgMatches};
use sandbox::internal::{TimeSpan, is_switch};
use sandbox::{Error, Settings};

use crate::commands::{Action, JobAction, RunOptions, command, frequent_command};
use crate::console::Console;
use crate::flags::{self, Common};
use crate::usage;

pub struct Invocation {
    pub action: Action,
    pub settings: Settings,
    pub console: Console,
}

/// Parses `words`. For bad usage, `--help` and `--version`, it prints the answer and gives the exit code.
pub fn parse(words: &[OsString]) -> Result<Invocation, u8> {
    let usage = |error| usage::answer(error, words);
    let name = words.get(1).and_then(|word| word.to_str());
    // Help and errors come from the whole command line, which has all their text.
    let frequent = name.and_then(frequent_command);
    let matches = match frequent.and_then(|command| command.try_get_matches_from(words).ok()) {
        Some(matches) => matches,
        None => command(name).try_get_matches_from(words).map_err(usage)?,
    };
    let mut leaf = &matches;
    while let Some((_, inner)) = leaf.subcommand() {
        leaf = inner;
    }
    let mut action = Action::from_arg_matches(&matches).map_err(usage)?;
    let common = Common::from_arg_matches(leaf).map_err(usage)?;
    let console = Console { json: common.json, quiet: common.quiet, verbose: common.verbose };
    if let (Action::Rm { .. } | Action::Stop(_), [earlier @ .., last]) = (&action, &common.task[..])
        && earlier.iter().any(|task| task != last)
    {
        console.remark(format_args!(
            "only the last --task counts, which is {last:?}; to name several, leave out --task, as in `sandbox rm a b`"
        ));
    }
    complete(&mut action, words, leaf).map_err(|error| console.fail(&error))?;
    Ok(Invocation { action, settings: flags::settings(common, leaf, &console), console })
}

/// Fills in the action's fields that clap skips.
fn complete(action: &mut Action, words: &[OsString], matches: &ArgMatches) -> Result<(), Error> {
    let timeout_flag = || {
        let span = matches.get_one::<String>("timeout").map(|text| text.parse::<TimeSpan>());
        let span = span.transpose().map_err(|error| error.within("timeout"))?;
        Ok::<_, Error>(span.map(|span| Duration::from_millis(span.0)))
    };
    match action {
        Action::Exec(options) | Action::Run(RunOptions { options, .. }) => {
            let before = words.iter().rev().nth(options.command.len());
            let before = before.and_then(|word| word.to_str()).unwrap_or_default();
            refuse_detached_value(before, &options.command)?;
            options.after_dashes = before == "--";
            options.timeout = timeout_flag()?;
        }
        Action::Agent(options) => options.timeout = timeout_flag()?,
        Action::Net(action) => action.take_flags(matches),
        Action::Job(JobAction::Wait { timeout, .. }) => *timeout = timeout_flag()?,
        _ => {}
    }
    Ok(())
}

/// Refuses a switch's value without its `=`: `--mount-cwd false ls` would mount the directory, and run `false ls`.
fn refuse_detached_value(flag: &str, command: &[OsString]) -> Result<(), Error> {
    let key = flag.strip_prefix("--").unwrap_or_default().replace('-', "_");
    let is_bool =
        |word: &OsString| word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false");
    match command {
        [word, _, ..] if is_switch(&key) && is_bool(word) => {
            let word = word.display();
            Err(Error::invalid(
                format!("`{word}` after {flag} would be the command, not the flag's value"),
                format!("write {flag}={word}, or put -- before the command"),
            ))
        }
        _ => Ok(()),
    }
}
