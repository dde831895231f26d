//! `agent` and `attach`: a whole coding agent inside, on a terminal that outlives the user's.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use clap::Args;
use sandbox::internal::{AgentChoice, Launch, Run, Summary};
use sandbox::{
    Command, Error, ErrorKind, Job, NoticeKind, Output, Process, Result, Sandbox, Settings,
};

use super::exec::{self, Capture};
use crate::console::{Console, counted, first_few};
use crate::signals::Signals;
use crate::terminal::{self, Ending, Terminal};
use crate::with_sandbox::with_sandbox;
use crate::wording::command_for;

#[derive(Args)]
pub struct AgentOptions {
    /// Set a variable for the agent
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// claude, codex, or an [agents.NAME] of your settings file
    #[arg(required_unless_present = "arguments")]
    name: Option<String>,
    /// The agent's own arguments or, with no name, any program with its arguments
    #[arg(last = true)]
    arguments: Vec<OsString>,
    #[arg(skip)]
    pub timeout: Option<Duration>,
}

pub async fn start(options: AgentOptions, settings: &Settings, console: &Console) -> Result<u8> {
    let mut arguments: Vec<_> = options.arguments.into_iter().map(OsString::into_vec).collect();
    let program;
    let choice = match &options.name {
        Some(name) => AgentChoice::Named(name),
        None => {
            program = String::from_utf8_lossy(&arguments.remove(0)).into_owned();
            AgentChoice::Program(&program)
        }
    };
    let is_interactive = terminal::is_interactive() && !console.json;
    let adjust = |mut command: Command| {
        if is_interactive {
            command = terminal::describe_to(command);
        } else if !std::io::stdin().is_terminal() {
            command = command.piped_stdin();
        }
        exec::with_variables(command.timeout(options.timeout.unwrap_or_default()), &options.env)
    };
    adjust(Command::shell(""))?.check()?;
    let launch = loop {
        let mut launch = Launch::new(settings, choice, arguments.clone()).await?;
        match launch.find_key().await {
            Err(no_key) if is_interactive => {
                return return_without_key(&launch, no_key, console).await;
            }
            found => found?,
        }
        if launch.bind().await? {
            break launch;
        }
    };
    with_sandbox(launch.open(), console, async |sandbox, signals| {
        if is_interactive && let Some(job) = launch.running_job(sandbox).await? {
            return return_to(
                sandbox,
                &job,
                &launch.begin(sandbox, Some(&job)).await,
                signals,
                console,
            )
            .await;
        }
        let prepare = async {
            if is_interactive {
                console.notices(&sandbox.take_notices());
                offer_public(&launch, console).await?;
            }
            let (command, run, notices) = launch.prepare(sandbox, adjust).await?;
            console.notices(&notices);
            Ok::<_, Error>((command, run))
        };
        let (command, run) = tokio::select! {
            prepared = prepare => prepared?,
            code = signals.next() => return Ok(code),
        };
        if !is_interactive {
            let capture =
                Capture { passes_stdin: !std::io::stdin().is_terminal(), collects: console.json };
            let (output, code) =
                exec::foreground(sandbox, command, capture, signals, console).await?;
            finish(sandbox, &run, output, console).await;
            return Ok(code);
        }
        console.notices(&sandbox.take_notices());
        console.remark(r"Ctrl-\ detaches, and the agent works on");
        let terminal = Terminal::new()?;
        let (title, rows, columns) = (launch.title(), terminal.rows, terminal.columns);
        let (_, process) = sandbox.start_attached(command, &title, rows, columns).await?;
        show(sandbox, terminal, process, &run, signals, console).await
    })
    .await
}

/// An agent that runs has its key, also if this terminal lacks the variable.
async fn return_without_key(launch: &Launch, no_key: Error, console: &Console) -> Result<u8> {
    let Some(sandbox) = launch.open_if_there().await else { return Err(no_key) };
    let job = launch.running_job(&sandbox).await?.ok_or(no_key)?;
    with_sandbox(async { Ok(sandbox) }, console, async |sandbox, signals| {
        return_to(sandbox, &job, &launch.begin(sandbox, Some(&job)).await, signals, console).await
    })
    .await
}

async fn offer_public(launch: &Launch, console: &Console) -> Result<()> {
    if launch.takes_offer_of_public().await? {
        let question = "sandbox: the agent reaches its model and the hosts that you allow. Allow every public host, for packages and docs? It could then send your code anywhere. [y/N]";
        if matches!(console.ask(question).await.as_deref(), Some("y" | "yes")) {
            console.notices(&launch.allow_public().await?);
        }
    }
    Ok(())
}

pub async fn attach(id: Option<&str>, settings: &Settings, console: &Console) -> Result<u8> {
    with_sandbox(settings.open_existing(), console, async |sandbox, signals| {
        let mut jobs = sandbox.jobs().await?;
        jobs.retain(|job| job.has_screen() && id.is_none_or(|id| id == job.id()));
        let job = jobs.iter().rfind(|job| job.is_running()).or(jobs.last()).ok_or_else(|| {
            let message = match id {
                Some(id) => format!("the task has no job {id:?} with a screen"),
                None => "no agent has been started at a terminal in this task".into(),
            };
            Error::new(
                ErrorKind::NotFound,
                message,
                "`sandbox agent` starts one, and {jobs} lists the jobs",
            )
        })?;
        return_to(sandbox, job, &Run::of_job(settings, sandbox, job).await?, signals, console).await
    })
    .await
}

async fn return_to(
    sandbox: &Sandbox,
    job: &Job,
    run: &Run,
    signals: &mut Signals,
    console: &Console,
) -> Result<u8> {
    console.notices(&sandbox.take_notices());
    let terminal = Terminal::new()?;
    let process = sandbox.attach(job.id(), terminal.rows, terminal.columns).await?;
    show(sandbox, terminal, process, run, signals, console).await
}

async fn show(
    sandbox: &Sandbox,
    mut terminal: Terminal,
    process: Process,
    run: &Run,
    signals: &mut Signals,
    console: &Console,
) -> Result<u8> {
    terminal.can_detach = true;
    match terminal.join(process, signals).await? {
        Ending::Finished(output) => {
            let code = output.exit_code();
            finish(sandbox, run, Some(output), &Console { json: false, ..*console }).await;
            Ok(code)
        }
        Ending::Detached => {
            console.remark(format_args!(
                "detached, and the agent works on: {}",
                command_for(run.named_task(), "attach")
            ));
            Ok(0)
        }
        Ending::Interrupted(code) => Ok(code),
    }
}

/// Prints the agent's result, and what it has left behind.
async fn finish(sandbox: &Sandbox, run: &Run, output: Option<Output>, console: &Console) {
    let Some(mut output) = output else { return };
    if !console.json {
        // The summary names the hosts, without those that the agent tries by itself.
        output.retain_notices(|it| {
            it.kind() != NoticeKind::NetworkDenied || !it.message().contains("no rule ")
        });
    }
    exec::print_output(&output, console);
    if console.quiet {
        return;
    }
    let Summary { is_mounted, files, commits, commits_elsewhere, refused } =
        run.summary(sandbox).await;
    // They are about the comparison, and `diff` gives them again.
    drop(sandbox.take_notices());
    let [diff, apply, branch, approve] = ["diff", "apply", "apply --branch NAME", "net approve"]
        .map(|words| command_for(run.named_task(), words));
    match (files, is_mounted) {
        (Some(0), false) => console.remark("no file changed"),
        (Some(0) | None, true) => {}
        (Some(files), true) => console.remark(format_args!(
            "{} changed and not committed: `git status`",
            counted(files, "file")
        )),
        (Some(files), false) => {
            console.remark(format_args!("{} changed: {diff}, then {apply}", counted(files, "file")))
        }
        (None, false) => {
            console.remark(format_args!("the changed files could not be counted: {diff}"))
        }
    }
    if commits > commits_elsewhere {
        let next = if is_mounted { "`git log`" } else { &branch };
        console.remark(format_args!(
            "{} made: {next}",
            counted(commits - commits_elsewhere, "commit")
        ));
    }
    if commits_elsewhere > 0 {
        let (made, shell) =
            (counted(commits_elsewhere, "commit"), command_for(run.named_task(), "shell"));
        console.remark(format_args!(
            "{made} made on another branch: switch to it in {shell}, then {branch}"
        ));
    }
    if !refused.is_empty() {
        console.remark(format_args!("refused {}: {approve}", first_few(&refused)));
    }
}
