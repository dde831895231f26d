//! The command line.

use std::ffi::OsString;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgMatches, FromArgMatches};
use sandbox::internal::{SETTINGS, Shape, TimeSpan};
use sandbox::{Error, Settings};

use crate::commands::{Action, JobAction, command};
use crate::console::Console;
use crate::exit_code::FAILED;
use crate::flags::{self, Common};

pub struct Invocation {
    pub action: Action,
    pub settings: Settings,
    pub console: Console,
}

/// The invocation, or the exit status if all has been said already.
pub fn parse(words: &[OsString]) -> Result<Invocation, u8> {
    let usage = |error| {
        usage_error(
            &error,
            words.iter().take_while(|word| *word != "--").any(|word| word == "--json"),
        )
    };
    let matches = command(words.get(1).and_then(|word| word.to_str()))
        .try_get_matches_from(words)
        .map_err(usage)?;
    let mut leaf = &matches;
    while let Some((_, inner)) = leaf.subcommand() {
        leaf = inner;
    }
    let (mut action, common) = (
        Action::from_arg_matches(&matches).map_err(usage)?,
        Common::from_arg_matches(leaf).map_err(usage)?,
    );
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

/// Adds what the parser does not say of an action.
fn complete(action: &mut Action, words: &[OsString], matches: &ArgMatches) -> Result<(), Error> {
    let timeout_flag = || {
        let span = matches.get_one::<String>("timeout").map(|text| text.parse::<TimeSpan>());
        let span = span.transpose().map_err(|error| error.within("timeout"))?;
        Ok::<_, Error>(span.map(|span| Duration::from_millis(span.0)))
    };
    match action {
        Action::Exec(options) | Action::Run { options, .. } => {
            let before = words.iter().rev().nth(options.command.len());
            let before = before.and_then(|word| word.to_str()).unwrap_or_default();
            refuse_detached_value(before, &options.command)?;
            (options.after_dashes, options.timeout) = (before == "--", timeout_flag()?);
        }
        Action::Net(action) => action.take_flags(matches),
        Action::Job(JobAction::Wait { timeout, .. }) => *timeout = timeout_flag()?,
        _ => {}
    }
    Ok(())
}

/// `--mount-cwd false ls` would mount the directory, and run `false ls`.
fn refuse_detached_value(flag: &str, command: &[OsString]) -> Result<(), Error> {
    let key = flag.strip_prefix("--").unwrap_or_default().replace('-', "_");
    let is_switch =
        SETTINGS.iter().any(|setting| setting.key == key && setting.row.shape == Shape::Switch);
    match command {
        [word, _, ..]
            if is_switch
                && ["true", "false"].iter().any(|value| word.eq_ignore_ascii_case(value)) =>
        {
            let word = word.display();
            Err(Error::invalid(
                format!("`{word}` after {flag} would be the command, not the flag's value"),
                format!("write {flag}={word}, or put -- before the command"),
            ))
        }
        _ => Ok(()),
    }
}

fn usage_error(error: &clap::Error, json: bool) -> u8 {
    if matches!(
        error.kind(),
        ErrorKind::DisplayHelp
            | ErrorKind::DisplayVersion
            | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    ) {
        let _ = error.print();
        return if error.use_stderr() { FAILED } else { 0 };
    }
    let text = error.to_string();
    let message = text
        .trim_start_matches("error: ")
        .split("\n\nUsage:")
        .next()
        .unwrap_or_default()
        .split("\n\nFor more")
        .next()
        .unwrap_or_default();
    let hint = "options go after the command's name and before COMMAND; add --help to see them";
    Console { json, ..Console::default() }
        .fail(&Error::invalid(message.replace("\n\n", "\n"), hint))
}
