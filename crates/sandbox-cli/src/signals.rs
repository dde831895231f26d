//! Being told to stop.

use std::io::IsTerminal;
use std::time::Duration;

use sandbox::internal::printable;
use sandbox::{Error, Result, Sandbox};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::console::Console;

pub struct Signals(Vec<(Signal, u8)>);

/// As under `nohup`.
fn hangups_are_ignored() -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads the old one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| {
        Error::invalid(format!("cannot handle signals: {error}"), "check the limits on open files")
            .caused_by(error)
    })
}

impl Signals {
    pub fn new() -> Result<Self> {
        let one = |kind: SignalKind| Ok((listen(kind)?, 128 + kind.as_raw_value() as u8));
        let hangup = (!hangups_are_ignored()).then(SignalKind::hangup);
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()]
            .into_iter()
            .chain(hangup)
            .map(one)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The exit status for the next signal.
    pub async fn next(&mut self) -> u8 {
        std::future::poll_fn(|context| {
            let received = self
                .0
                .iter_mut()
                .find_map(|(signal, code)| signal.poll_recv(context).is_ready().then_some(*code));
            received.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
        .await
    }
}

/// Opens a sandbox, does `work` in it and closes it. However the work ends, no notice is left untold.
pub async fn with_sandbox(
    open: impl Future<Output = Result<Sandbox>>,
    console: &Console,
    work: impl AsyncFnOnce(&Sandbox, &mut Signals) -> Result<u8>,
) -> Result<u8> {
    let mut signals = Signals::new()?;
    let mut open = std::pin::pin!(open);
    let (sandbox, result) = tokio::select! {
        sandbox = &mut open => {
            let sandbox = sandbox?;
            // A person may have misspelt the task.
            if std::io::stderr().is_terminal() && let Some(what) = sandbox.first_of_its_task().await {
                console.remark(format_args!("created a sandbox for {}", printable(&what, false)));
            }
            let result = work(&sandbox, &mut signals).await;
            (sandbox, result)
        }
        // A moment more lets a creation finish, so that nothing half made is left to the reaper.
        code = signals.next() => match tokio::time::timeout(Duration::from_secs(2), open).await {
            Ok(Ok(sandbox)) => (sandbox, Ok(code)),
            _ => return Ok(code),
        },
    };
    let notices = sandbox.take_notices();
    let code = result.inspect(|_| console.notices(&notices));
    let code = code.unwrap_or_else(|error| console.fail_after(&notices, &error));
    tokio::select! {
        // The result stands. The sandbox ends with its stream, and the reaper takes what is left.
        closed = sandbox.close() => closed.unwrap_or_else(|error| Console::default().remark(format_args!("not cleaned up: {error}"))),
        _ = signals.next() => {}
    }
    Ok(code)
}
