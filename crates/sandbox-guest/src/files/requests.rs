//! Starting the helper process for a request on files, and joining the request's channel to it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use sandbox_protocol::snapshots::{Action, SHELL_STATE};
use sandbox_protocol::{Channel, Failure, FailureKind, FileAction, Reply, Text};

use super::operations::OWNER;
use crate::best_effort::best_effort;
use crate::command::login;
use crate::guest::Guest;
use crate::process::children::Child;
use crate::process::stream::{Stream, read_input};
use crate::storage::state_files::PROGRAM;
use crate::users::user::User;

/// Of a snapshot's directories, the one that is likeliest to fill up.
const WORKSPACE: &str = "/workspace";

pub async fn serve(
    guest: &Guest,
    user: Option<&str>,
    privileged: bool,
    cwd: &str,
    path: &str,
    mut action: FileAction,
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    use FileAction::{Remove, Rename, Replace, Unpack, Write};
    if matches!(action, Write | Replace { .. } | Unpack | Remove { .. } | Rename { .. }) {
        login::keep_first(guest).await;
    }
    let mut user = guest.users.resolve(user)?;
    let path = user.path(cwd, path);
    if let Rename { to } = &mut action {
        *to = user.path(cwd, to).display().to_string();
    }
    let mut command = helper("file", &action);
    command.arg(&path);
    if let Some(ids) = user.switch.as_ref().filter(|_| privileged) {
        command.env(OWNER, format!("{}:{}", ids.uid.as_raw(), ids.gid.as_raw()));
        user = User::of_the_guest().into();
    }
    let spawn = |command| guest.processes.spawn(command, &user, &[], false);
    run_helper(guest, command, spawn, &path, channel).await
}

/// Serves a request on whole directories. A snapshot needs all that is there, whoever owns it. A diff has only the default user's rights.
pub async fn serve_trees(
    guest: &Guest,
    trees: &[String],
    action: Action,
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let dir = |tree: &String| {
        if tree == SHELL_STATE { guest.own_files.state.clone() } else { tree.into() }
    };
    if trees.iter().any(|tree| tree == SHELL_STATE) {
        guest.sessions.save_unsaved();
    }
    let mut command = helper("trees", &action);
    command.args(trees.iter().map(dir));
    let spawn = |command| {
        if action.is_for_diff() {
            guest.processes.spawn(command, &*guest.users.resolve(None)?, &[], false)
        } else {
            guest.processes.spawn_unfrozen(command, &User::of_the_guest())
        }
    };
    run_helper(guest, command, spawn, WORKSPACE.as_ref(), channel).await
}

/// Runs the image's git, with no settings but the repository's.
pub async fn serve_git(
    guest: &Guest,
    arguments: &[Text],
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let mut command = helper("git", &());
    command.args(arguments.iter().map(|argument| OsStr::from_bytes(&argument.0)));
    command.envs(guest.env.get_key_value("PATH")).env("GIT_CONFIG_NOSYSTEM", "1");
    command.env("GIT_ALLOW_PROTOCOL", "").env("GIT_NO_LAZY_FETCH", "1");
    let spawn = |command| guest.processes.spawn(command, &*guest.users.resolve(None)?, &[], false);
    run_helper(guest, command, spawn, WORKSPACE.as_ref(), channel).await
}

fn helper(word: &str, action: &impl serde::Serialize) -> Command {
    let mut command = Command::new(PROGRAM);
    command.arg(word).arg(serde_json::to_string(action).unwrap_or_default()).env_clear();
    command
}

/// Joins the channel to a helper that works on `path`.
async fn run_helper(
    guest: &Guest,
    mut command: Command,
    spawn: impl FnOnce(Command) -> Result<Child, Failure>,
    path: &Path,
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let failed = |error| Failure::io(path.display(), error);
    let (stdin, child_stdin) = Stream::to_child().map_err(failed)?;
    let (stdout, child_stdout) = Stream::from_child().map_err(failed)?;
    let (stderr, child_stderr) = Stream::from_child().map_err(failed)?;
    command.stdin(child_stdin).stdout(child_stdout).stderr(child_stderr);
    let child = spawn(command)?;

    let Channel { sender, receiver } = channel;
    // The helper's input comes in counted chunks, so that it can tell an end from an interruption.
    let input = async move {
        let chunk = async |bytes: &[u8]| {
            stdin.write_all(&(bytes.len() as u32).to_le_bytes()).await?;
            stdin.write_all(bytes).await
        };
        let deliver =
            async |bytes: &[u8]| if bytes.is_empty() { Ok(()) } else { chunk(bytes).await };
        if read_input(receiver, deliver).await {
            best_effort(chunk(&[]).await);
        }
        drop(stdin);
        std::future::pending().await
    };
    let output = async {
        while let bytes @ [_, ..] = &stdout.read().await[..] {
            sender.data(bytes).await.ok()?;
        }
        let mut reply = Vec::new();
        while let bytes @ [_, ..] = &stderr.read().await[..] {
            reply.extend_from_slice(bytes);
        }
        serde_json::from_slice::<Reply>(&reply).ok()
    };
    let reply = tokio::select! {
        reply = input => reply,
        reply = output => reply,
        () = sender.interrupted() => None,
    };
    if reply.is_none() {
        // With its pipes closed, the helper removes what it had begun to write.
        drop((stdout, stderr));
        best_effort(tokio::time::timeout(Duration::from_secs(5), child.wait()).await);
        child.signal(Signal::KILL);
    }
    match reply {
        Some(Reply::Failed(failure)) if failure.kind == FailureKind::NoSpace => {
            Err(Failure { in_memory: guest.limits.is_scratch(path), ..failure })
        }
        Some(reply) => Ok(reply),
        None => Err(Failure::new(
            FailureKind::Other,
            format!("{}: the operation was killed before its end", path.display()),
        )),
    }
}
