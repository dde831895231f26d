//! The user's terminal, joined to one in the sandbox.

use rustix::stdio::{stdin, stdout};
use rustix::termios::{OptionalActions, Termios, isatty, tcgetattr, tcgetwinsize, tcsetattr};
use sandbox::{Command, Control, Event, Output, Process, Result};
use tokio::signal::unix::{Signal, SignalKind};

use crate::exit_code::READER_GONE;
use crate::signals::{Signals, listen};
use crate::stdio;

/// Turns off what a program that was cut off may have left on: the alternate screen, a scroll region, reports of the
/// mouse, the focus and the colour scheme, bracketed paste, and other codes for keys. It ends on the last line.
const RESET: &[u8] = b"\x1b[<9u\x1b[>4m\x1b[?1047l\x1b[r\x1b[?1;1000;1002;1003;1004;1006;2004;2026;2031l\x1b>\x1b[?25h\x1b[0m\x1b[999;1H\r\n";

/// The keys that detach: Ctrl-\, and Ctrl-Z, since no shell is inside to wake an agent that has suspended itself.
const DETACH_KEYS: [u8; 2] = [b'\\', b'z'];

/// How a terminal's session ended.
pub enum Ending {
    Finished(Output),
    /// The user pressed the key that detaches.
    Detached,
    /// We got a signal, or the terminal is gone. This is the exit code.
    Interrupted(u8),
}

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

/// Whether a person is at both ends: the keyboard and the screen.
pub fn is_interactive() -> bool {
    isatty(stdin()) && isatty(stdout())
}

/// Gives `command` the variables that say what kind of terminal ours is.
pub fn describe_to(command: Command) -> Command {
    let command = command.env("TERM", std::env::var("TERM").unwrap_or_else(|_| "xterm".into()));
    match std::env::var("COLORTERM") {
        Ok(colours) => command.env("COLORTERM", colours),
        Err(_) => command,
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

/// Our terminal, before it is joined to a process.
pub struct Terminal {
    pub rows: u16,
    pub columns: u16,
    /// Whether keys are passed on.
    pub has_input: bool,
    /// Whether the [`DETACH_KEYS`] end the session.
    pub can_detach: bool,
    resized: Signal,
}

impl Terminal {
    pub fn new() -> Result<Self> {
        let resized = listen(SignalKind::window_change())?;
        let (rows, columns) = size();
        Ok(Self { rows, columns, has_input: true, can_detach: false, resized })
    }

    /// Passes keys, sizes and output until `process` ends or is left. The terminal is then as it was.
    pub async fn join(mut self, mut process: Process, signals: &mut Signals) -> Result<Ending> {
        let _raw = self.has_input.then(RawMode::enter);
        let control = process.control();
        let input = async {
            match (self.has_input, self.can_detach) {
                (true, true) => return forward_until_detached(&control).await,
                (true, false) => stdio::forward_stdin(control.clone()).await,
                (false, _) => {}
            }
            std::future::pending().await
        };
        let sizes = async {
            while self.resized.recv().await.is_some() {
                let (rows, columns) = size();
                control.resize(rows, columns).await;
            }
            std::future::pending().await
        };
        let ending = tokio::select! {
            ending = show(&mut process) => ending,
            ending = input => Ok(ending),
            ending = sizes => ending,
            code = signals.next() => Ok(Ending::Interrupted(code)),
        };
        let has_exited = |output: &Output| output.outcome() == sandbox::Outcome::Exited;
        if isatty(stdout()) && !matches!(&ending, Ok(Ending::Finished(it)) if has_exited(it)) {
            // A terminal that has hung up needs no reset.
            let _ = stdio::write_all(stdout(), RESET);
        }
        ending
    }
}

async fn show(process: &mut Process) -> Result<Ending> {
    loop {
        let bytes = match process.next().await? {
            Event::Finished(output) => return Ok(Ending::Finished(output)),
            Event::Stdout(bytes) | Event::Stderr(bytes) => bytes,
            _ => continue,
        };
        if stdio::write(stdout(), bytes).await.is_err() {
            return Ok(Ending::Interrupted(READER_GONE));
        }
    }
}

/// Each of those with Ctrl: as a byte, and as xterm's and kitty's protocols report it, also under Caps Lock and Num Lock.
fn detach_codes() -> Vec<Vec<u8>> {
    let codes_of = |key: u8| {
        let of_kitty =
            ["5", "5:1", "69", "133", "197"].map(|with| format!("\x1b[{key};{with}u").into());
        [vec![key & 0x1f], format!("\x1b[27;5;{key}~").into()].into_iter().chain(of_kitty)
    };
    DETACH_KEYS.into_iter().flat_map(codes_of).collect()
}

async fn forward_until_detached(control: &Control) -> Ending {
    let codes = detach_codes();
    while let Some(keys) = stdio::read_stdin().await {
        let is_detach_key = |at: &usize| codes.iter().any(|code| keys[*at..].starts_with(code));
        let detach_at = (0..keys.len()).find(is_detach_key);
        // It fails only once the job is over, which its next event tells.
        let _ = control.write(&keys[..detach_at.unwrap_or(keys.len())]).await;
        if detach_at.is_some() {
            return Ending::Detached;
        }
    }
    std::future::pending().await
}
