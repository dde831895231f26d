//! Opening a sandbox for one command, and closing it however the command ends.

use std::io::IsTerminal;
use std::time::Duration;

use sandbox::internal::printable;
use sandbox::{Result, Sandbox};

use crate::console::Console;
use crate::signals::Signals;

/// How long a creation may go on after a signal, so that nothing half made is left to the reaper.
const INTERRUPTED_OPEN_TIMEOUT: Duration = Duration::from_secs(2);

/// Opens a sandbox, does `work` in it and closes it. However the work ends, every notice is printed.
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
        code = signals.next() => match tokio::time::timeout(INTERRUPTED_OPEN_TIMEOUT, open).await {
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
    console.notices(&sandbox.take_notices());
    Ok(code)
}

/// As [`with_sandbox`], but a signal drops `work`.
pub async fn interruptible(
    open: impl Future<Output = Result<Sandbox>>,
    console: &Console,
    work: impl AsyncFnOnce(&Sandbox) -> Result<u8>,
) -> Result<u8> {
    with_sandbox(open, console, async |sandbox, signals| {
        if !console.json {
            console.notices(&sandbox.take_notices());
        }
        tokio::select! {
            result = work(sandbox) => result,
            code = signals.next() => Ok(code),
        }
    })
    .await
}
