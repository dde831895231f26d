//! `shell`: the user's terminal, joined to one in the sandbox.

use rustix::stdio::{stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use sandbox::{Command, Result, Settings};
use tokio::signal::unix::SignalKind;

use super::exec::{self, ShellOptions};
use crate::console::Console;
use crate::exit_code::FAILED;
use crate::signals::listen;
use crate::stdio;
use crate::with_sandbox::with_sandbox;

/// Turns off what a program that was cut off may have left on: the alternate screen, mouse reports and bracketed paste.
const RESET: &[u8] = b"\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1006l\x1b[?2004l\x1b[?25h\x1b[0m\r\n";

/// Keeps the terminal in raw mode, so that every key goes to the sandbox, Ctrl-C included.
///
/// Errors are ignored: without a terminal, or with one that has hung up, there is no mode to set.
struct RawMode(Option<Termios>);

impl RawMode {
    fn enter() -> Self {
        let before = tcgetattr(stdin()).ok();
        if let Some(mut raw) = before.clone() {
            raw.make_raw();
            let _ = tcsetattr(stdin(), OptionalActions::Now, &raw);
        }
        Self(before)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            let _ = tcsetattr(stdin(), OptionalActions::Now, before);
        }
    }
}

/// The rows and columns of our terminal.
fn size() -> (u16, u16) {
    let size = tcgetwinsize(stdout())
        .or_else(|_| tcgetwinsize(stdin()))
        .ok()
        .filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

pub async fn run(shell: &ShellOptions, settings: &Settings, console: &Console) -> Result<u8> {
    let terminal_type = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
    let command = shell.apply_to(Command::shell("").env("TERM", &terminal_type))?;
    with_sandbox(shell.open(settings), console, async |sandbox, signals| {
        console.notices(&sandbox.take_notices());
        let mut resized = listen(SignalKind::window_change())?;
        let (rows, columns) = size();
        let process = sandbox.terminal(command, rows, columns).await?;
        let raw = RawMode::enter();
        let control = process.control();
        tokio::spawn(stdio::forward_stdin(control.clone()));
        tokio::spawn(async move {
            while resized.recv().await.is_some() {
                let (rows, columns) = size();
                control.resize(rows, columns).await;
            }
        });
        let (result, early_code) = tokio::select! {
            result = exec::stream(process, console) => (result, FAILED),
            code = signals.next() => (Ok(None), code),
        };
        if raw.0.is_some() && !matches!(result, Ok(Some(_))) {
            // A terminal that has hung up needs no reset.
            let _ = stdio::write_all(stdout(), RESET);
        }
        drop(raw);
        let Some(output) = result? else { return Ok(early_code) };
        console.notices(output.notices());
        Ok(output.exit_code())
    })
    .await
}
