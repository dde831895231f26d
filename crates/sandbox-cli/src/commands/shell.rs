//! `shell`: an interactive shell, or one command, on a terminal in the sandbox.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use sandbox::{Command, Result, Settings};

use super::exec::{self, ShellOptions};
use crate::console::Console;
use crate::terminal::{self, Terminal};
use crate::with_sandbox::with_sandbox;

pub async fn run(
    shell: &ShellOptions,
    words: &[OsString],
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    let command = match words {
        [] => Command::shell(""),
        words => Command::words(words.iter().map(|word| word.as_bytes())),
    };
    let command = shell.apply_to(terminal::describe_to(command))?;
    with_sandbox(shell.open(settings), console, async |sandbox, signals| {
        console.notices(&sandbox.take_notices());
        let terminal = Terminal::new()?;
        let process = if words.is_empty() {
            sandbox.terminal(command, terminal.rows, terminal.columns).await?
        } else {
            sandbox.spawn_on_terminal(command, terminal.rows, terminal.columns).await?
        };
        Ok(exec::report_ending(terminal.join(process, signals).await?, console))
    })
    .await
}
