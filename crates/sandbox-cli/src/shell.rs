//! `shell`: the user's terminal, joined to one in the sandbox.

use rustix::stdio::{stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use sandbox::{Command, Result, Settings};
use tokio::signal::unix::SignalKind;

use crate::arguments::Context;
use crate::console::Console;
use crate::signals::{listen, with_sandbox};
use crate::{exec, stdio};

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

pub async fn run(context: &Context, settings: &Settings, console: &Console) -> Result<u8> {
    let terminal_type = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
    let options = exec::in_context(Command::shell("").env("TERM", &terminal_type), context)?;
    with_sandbox(exec::open(context, settings), console, async |sandbox, signals| {
        console.notices(&sandbox.take_notices());
        let mut resized = listen(SignalKind::window_change())?;
        let (rows, columns) = size();
        let process = sandbox.terminal(options, rows, columns).await?;
        let raw = RawMode::enter();
        let control = process.control();
        tokio::spawn(stdio::feed(control.clone()));
        tokio::spawn(async move {
            while resized.recv().await.is_some() {
                let (rows, columns) = size();
                control.resize(rows, columns).await;
            }
        });
        let ended = tokio::select! {
            output = exec::stream(process, console) => output.map(|output| output.ok_or(crate::FAILED)),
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
