//! `shell`: the user's terminal, joined to one in the sandbox.

use rustix::stdio::{stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use sandbox::{Command, Result, Settings};
use tokio::signal::unix::SignalKind;

use super::exec::{self, ShellOptions};
use crate::console::Console;
use crate::signals::listen;
use crate::stdio;
use crate::with_sandbox::with_sandbox;

/// While it lives, every key goes to the sandbox as it is typed, Ctrl-C included.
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

fn size() -> (u16, u16) {
    let size = tcgetwinsize(stdout())
        .or_else(|_| tcgetwinsize(stdin()))
        .ok()
        .filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

pub async fn run(shell: &ShellOptions, settings: &Settings, console: &Console) -> Result<u8> {
    let terminal_type = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
    let command = exec::with_options(Command::shell("").env("TERM", &terminal_type), shell)?;
    with_sandbox(exec::open(shell, settings), console, async |sandbox, signals| {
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
        let ended = tokio::select! {
            output = exec::stream(process, console) => output.map(|output| output.ok_or(crate::exit_code::FAILED)),
            code = signals.next() => Ok(Err(code)),
        };
        if raw.0.is_some() && !matches!(ended, Ok(Ok(_))) {
            // A program that was cut off may have left the alternate screen, mouse reports or bracketed paste on.
            let _ = stdio::write_all(
                stdout(),
                b"\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1006l\x1b[?2004l\x1b[?25h\x1b[0m\r\n",
            );
        }
        drop(raw);
        Ok(ended?.map_or_else(
            |code| code,
            |output| {
                console.notices(output.notices());
                output.exit_code()
            },
        ))
    })
    .await
}
