//! The `sandbox` command: it parses, calls the library, and prints.
//!
//! Start at `commands/mod.rs`, which declares every command and names the function that runs it.

mod arguments;
mod commands;
mod console;
#[cfg(test)]
mod docs;
mod exit_code;
mod flags;
mod help;
mod logging;
mod signals;
mod stdio;
mod terminal;
mod usage;
mod with_sandbox;
mod wording;

use std::ffi::OsString;
use std::path::PathBuf;

use sandbox::internal::{BACKGROUND_ARGUMENT, run_background_job, setup_error, with_helper};

use crate::arguments::Invocation;
use crate::console::Console;

/// Runs the command for `words`, the first of which is the program's name, and gives its exit code.
///
/// It takes over the process's signals and standard streams: call it once, and then exit.
pub fn main(words: &[OsString]) -> u8 {
    main_of(std::env::current_exe().ok(), words)
}

/// As [`main`], with the `program` that runs this command again for background jobs.
#[doc(hidden)]
pub fn main_of(program: Option<PathBuf>, words: &[OsString]) -> u8 {
    let is_background = words.len() == 2 && words[1] == BACKGROUND_ARGUMENT;
    if is_background {
        stdio::detach_from_caller();
    }
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return Console::default().fail(&setup_error("start", error)),
    };
    let code = if is_background {
        runtime.block_on(commands::boxed(run_background_job))
    } else {
        runtime.block_on(run(program, words))
    };
    // A read of stdin may never return.
    runtime.shutdown_background();
    code
}

async fn run(program: Option<PathBuf>, words: &[OsString]) -> u8 {
    let Invocation { action, mut settings, console } = match arguments::parse(words) {
        Ok(invocation) => invocation,
        Err(code) => return code,
    };
    logging::start(&console);
    if let Some(program) = program {
        settings = with_helper(settings, program);
    }
    let result = commands::run(action, &settings, &console).await;
    let code = result.unwrap_or_else(|error| console.fail(&error));
    stdio::check_printed().map_or_else(|error| Console::default().fail(&error), |()| code)
}
