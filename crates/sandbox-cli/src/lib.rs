//! The `sandbox` command: it parses, calls the library, and prints.

mod arguments;
mod changes;
mod console;
mod exec;
mod flags;
mod images;
mod jobs;
#[cfg(test)]
mod man_page;
mod manage;
mod mcp;
mod network;
mod ports;
#[cfg(test)]
mod reference;
mod removal;
mod session;
mod shell;
mod signals;
mod snapshots;
mod stdio;

use std::ffi::OsString;
use std::path::PathBuf;

use sandbox::internal::{CHORE_ARGUMENT, run_chore, with_helper};
use sandbox::{Listing, Result};

use arguments::{Action, Invocation};
use console::Console;
use exec::Place;
use removal::Deed;

/// Any failure of `sandbox` itself, as opposed to the command's.
const FAILED: u8 = 125;

/// Runs the command for `words`, the first of which is the program's name, and gives its exit code.
///
/// It takes over the process's signals and standard streams: call it once, and then exit.
pub fn main(words: &[OsString]) -> u8 {
    main_of(std::env::current_exe().ok(), words)
}

/// As [`main`], where it is `program` that starts this command again, for its background work.
#[doc(hidden)]
pub fn main_of(program: Option<PathBuf>, words: &[OsString]) -> u8 {
    let is_chore = words.len() == 2 && words[1] == CHORE_ARGUMENT;
    if is_chore {
        stdio::leave_caller();
    }
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let code = if is_chore {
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
            let code = dispatch(invocation).await.unwrap_or_else(|error| console.fail(&error));
            let lost = |error| {
                sandbox::Error::invalid(format!("cannot write the result: {error}"), "")
                    .caused_by(error)
                    .with_hint("all else was done; give the output a place with space")
            };
            stdio::lost_result().map_or(code, |error| Console::default().fail(&lost(error)))
        }
        Err(code) => code,
    }
}

async fn dispatch(Invocation { action, settings, console }: Invocation) -> Result<u8> {
    let (settings, console) = (&settings, &console);
    match action {
        Action::Exec(options) => exec::run(options, Place::Task, settings, console).await,
        Action::Run { from, options } => {
            exec::run(options, Place::Private { from }, settings, console).await
        }
        Action::Diff { stat, from, paths } => {
            changes::diff(paths, from, stat, settings, console).await
        }
        Action::Apply { dry_run, paths } => changes::apply(paths, dry_run, settings, console).await,
        Action::Snapshot(action) => snapshots::run(action, settings, console).await,
        Action::Rollback { name, discard } => {
            snapshots::rollback(&name, discard, settings, console).await
        }
        Action::Fork { from, force, new_tasks } => {
            snapshots::fork(from.as_deref(), new_tasks, force, settings, console).await
        }
        Action::Shell(options) => shell::run(&options, settings, console).await,
        Action::Put { local, remote, user } => {
            session::put(&local, &remote, user, settings, console).await
        }
        Action::Get { remote, local, user, safe_links } => {
            session::get(&remote, &local, user, safe_links, settings, console).await
        }
        Action::Job(action) => jobs::run(action, settings, console).await,
        Action::Image(action) => images::run(action, settings, console).await,
        Action::Ports => ports::list(settings, console).await,
        Action::Forward { ports } => ports::forward(&ports, settings, console).await,
        Action::Net(action) => network::run(action, settings, console).await,
        Action::Ls { all_profiles, stored, usage } => {
            let listing = Listing::default().all_profiles(all_profiles).stored(stored).usage(usage);
            manage::list(&settings.manager()?, listing, console).await
        }
        Action::History => manage::history(&settings.manager()?, console).await,
        Action::Status { by } => {
            manage::status(&settings.manager()?, by.id.as_deref(), console).await
        }
        Action::Stop(targets) => removal::run(Deed::Stop, targets, settings, console).await,
        Action::Rm { id: Some(id), .. } => {
            Ok(removal::report(Deed::Remove, settings.manager()?.remove_by_id(&id).await?, console))
        }
        Action::Rm { targets, purge, yes, id: None } => {
            let deed = if purge { Deed::Purge { is_agreed: yes } } else { Deed::Remove };
            removal::run(deed, targets, settings, console).await
        }
        Action::Reap { older_than, dry_run, all_profiles } => {
            manage::reap(&settings.manager()?, older_than, dry_run, all_profiles, console).await
        }
        Action::Plan => manage::plan(&settings.manager()?, console).await,
        Action::Doctor => Ok(manage::doctor(&settings.manager()?, console).await),
        Action::Mcp(options) => mcp::serve(options, settings).await,
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut arguments::command(None), "sandbox", &mut script);
            console.text(String::from_utf8_lossy(&script).trim_end());
            Ok(0)
        }
    }
}
