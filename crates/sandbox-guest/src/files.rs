//! File operations. Each runs in a helper process, which has the given user's rights and may block.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use sandbox_protocol::{Channel, Failure, FailureKind, FileAction, Reply};

use crate::guest::Guest;
use crate::storage::PROGRAM;
use crate::streams::{Stream, read_input};

pub async fn serve(
    guest: &Guest,
    user: Option<&str>,
    cwd: &str,
    path: &str,
    action: FileAction,
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let user = guest.users.resolve(user)?;
    let path = std::path::Path::new(&user.expand(cwd)).join(user.expand(path));
    let failed = |error| Failure::io(path.display(), error);
    let (stdin, child_stdin) = Stream::to_child().map_err(failed)?;
    let (stdout, child_stdout) = Stream::from_child().map_err(failed)?;
    let (stderr, child_stderr) = Stream::from_child().map_err(failed)?;
    let mut command = Command::new(PROGRAM);
    let action = serde_json::to_string(&action).map_err(|error| failed(error.into()))?;
    command
        .arg("file")
        .arg(action)
        .arg(&path)
        .env_clear()
        .stdin(child_stdin)
        .stdout(child_stdout)
        .stderr(child_stderr);
    let child = guest.processes.spawn(command, &user, &[], false)?;

    let Channel { sender, receiver } = channel;
    // The helper's input comes in counted chunks, so that it can tell an end from an interruption.
    let input = async move {
        let chunk = async |bytes: &[u8]| {
            stdin.write_all(&(bytes.len() as u32).to_le_bytes()).await?;
            stdin.write_all(bytes).await
        };
        if read_input(
            receiver,
            async |bytes| if bytes.is_empty() { Ok(()) } else { chunk(bytes).await },
        )
        .await
        {
            let _ = chunk(&[]).await;
        }
        drop(stdin);
        std::future::pending().await
    };
    let output = async {
        while let bytes @ [_, ..] = &stdout.read().await[..] {
            sender.data(bytes).await.ok()?;
        }
        let mut verdict = Vec::new();
        while let bytes @ [_, ..] = &stderr.read().await[..] {
            verdict.extend_from_slice(bytes);
        }
        serde_json::from_slice::<Reply>(&verdict).ok()
    };
    let verdict = tokio::select! {
        verdict = input => verdict,
        verdict = output => verdict,
        () = sender.interrupted() => None,
    };
    if verdict.is_none() {
        // With its pipes closed, the helper removes what it had begun to write.
        drop((stdout, stderr));
        let _ = tokio::time::timeout(Duration::from_secs(5), child.wait()).await;
        child.signal(Signal::KILL);
    }
    match verdict {
        Some(Reply::Failed(failure)) if failure.kind == FailureKind::NoSpace => {
            Err(Failure { in_memory: guest.limits.is_scratch(&path), ..failure })
        }
        Some(verdict) => Ok(verdict),
        None => Err(Failure::new(
            FailureKind::Other,
            format!("{}: the operation was killed before its end", path.display()),
        )),
    }
}
