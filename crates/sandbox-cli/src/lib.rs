//! The `sandbox` command: it parses, calls the library, and prints.

mod arguments;
mod commands;
mod console;
#[cfg(test)]
mod docs;
mod exit_code;
mod flags;
mod signals;
mod stdio;
mod with_sandbox;

use std::ffi::OsString;
use std::path::PathBuf;

use sandbox::internal::{CHORE_ARGUMENT, run_chore, with_helper};

use crate::console::Console;

/// Runs the command for `words`, the first of which is the program's name, and gives its exit code.
///
/// It takes over the process's signals and standard streams: call it once, and then exit.
pub fn main(words: &[OsString]) -> u8 {
    main_of(std::env::current_exe().ok(), words)
}

/// As [`main`], where it is `program` that starts this command again, for its background work.
#[doc(hidden)]
pub fn main_of(program: Option<PathBuf>, words: &[OsString]) -> u8 {
    let is_background = words.len() == 2 && words[1] == CHORE_ARGUMENT;
    if is_background {
        stdio::detach_from_caller();
    }
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let code = if is_background {
                runtime.block_on(run_chore());
                0
            } else {
                runtime.block_on(run(program, words))
            };
            // A read of stdin may never return.
            runtime.shutdown_background();
            code
        }
        Err(error) => Console::default().fail(
            &sandbox::Error::invalid(
                format!("cannot start: {error}"),
                "check the limits on open files",
            )
            .caused_by(error),
        ),
    }
}

async fn run(program: Option<PathBuf>, words: &[OsString]) -> u8 {
    match arguments::parse(words) {
        Ok(mut invocation) => {
            if let Some(program) = program {
                invocation.settings = with_helper(invocation.settings, program);
            }
            let console = invocation.console.clone();
            console.start_logging();
            let code = commands::run(invocation.action, &invocation.settings, &console)
                .await
                .unwrap_or_else(|error| console.fail(&error));
            let lost = |error| {
                sandbox::Error::invalid(format!("cannot write the result: {error}"), "")
                    .caused_by(error)
                    .with_hint("all else was done; give the output a place with space")
            };
            stdio::take_write_error().map_or(code, |error| Console::default().fail(&lost(error)))
        }
        Err(code) => code,
    }
}
