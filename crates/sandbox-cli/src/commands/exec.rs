//! `exec` and `run`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use rustix::stdio::{stderr, stdout};
use sandbox::internal::{ByteSize, MAX_SCRIPT, with_gap};
use sandbox::{Command, Error, Event, Outcome, Output, Process, Result, Sandbox, Settings};

use crate::console::Console;
use crate::exit_code::READER_GONE;
use crate::signals::Signals;
use crate::stdio;
use crate::terminal::{self, Ending, Terminal};
use crate::with_sandbox::with_sandbox;

/// How long a cancelled command is waited for. Its last output may be stuck behind a reader that has stalled.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(7);

#[derive(Args)]
pub struct ById {
    /// The sandbox with this name or id, as `ls` gives it; it may be a private one
    #[arg(long, value_name = "NAME", conflicts_with = "task")]
    pub id: Option<String>,
}

/// The flags that `exec`, `run` and `shell` share.
#[derive(Args)]
pub struct ShellOptions {
    #[command(flatten)]
    pub by: ById,
    /// Run in this directory, for this command only
    #[arg(short, long, value_name = "DIR")]
    pub workdir: Option<String>,
    /// Set a variable, for this command only
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// Run as this name, uid, name:group or uid:gid
    #[arg(short, long)]
    pub user: Option<String>,
    /// Use an independent shell state in the same sandbox
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    pub session: Option<String>,
    /// Start from the image's own environment, as it was at creation, and save nothing
    #[arg(long, conflicts_with = "session")]
    pub fresh: bool,
}

impl ShellOptions {
    /// Opens the task's sandbox, or the one that --id picks.
    pub async fn open(&self, settings: &Settings) -> Result<Sandbox> {
        match &self.by.id {
            Some(id) => settings.manager()?.open_by_id(id).await,
            None => settings.open().await,
        }
    }

    pub fn apply_to(&self, command: Command) -> Result<Command> {
        let mut command = with_variables(command, &self.env)?;
        if let Some(dir) = &self.workdir {
            command = command.workdir(dir);
        }
        if let Some(user) = &self.user {
            command = command.user(user);
        }
        if let Some(session) = &self.session {
            command = command.session(session);
        }
        command.check().map(|()| command.fresh(self.fresh))
    }
}

/// Gives `command` the variables of `--env`.
pub fn with_variables(mut command: Command, variables: &[String]) -> Result<Command> {
    for variable in variables {
        let error = || {
            Error::invalid(
                "--env takes NAME=VALUE, and one has no `=`",
                "to pass on one of your own variables, use --forward-env NAME",
            )
        };
        let (name, value) = variable.split_once('=').ok_or_else(error)?;
        command = command.env(name, value);
    }
    Ok(command)
}

#[derive(Args)]
pub struct ExecOptions {
    /// Pass stdin on; without this the command reads end-of-file at once
    #[arg(short = 'i', long)]
    pub stdin: bool,
    /// Run it on a terminal, as in `exec -it htop`; it has no time-out unless --timeout is given
    #[arg(short, long, conflicts_with_all = ["detach", "max_output", "json"])]
    pub tty: bool,
    #[command(flatten)]
    pub shell: ShellOptions,
    /// Start a job and print its id; it has no time-out unless --timeout is given
    #[arg(short, long, conflicts_with_all = ["stdin", "max_output"])]
    pub detach: bool,
    /// Keep this much of each stream, head and tail [default: 1m with --json, else no cap]
    #[arg(long, value_name = "SIZE")]
    pub max_output: Option<ByteSize>,
    /// Read the script from this file, or from stdin with -
    #[arg(short, long, conflicts_with = "command")]
    pub file: Option<PathBuf>,
    /// One argument is a shell script. Several, or any after --, are one command's words
    #[arg(trailing_var_arg = true, required_unless_present = "file")]
    pub command: Vec<OsString>,
    #[arg(skip)]
    pub after_dashes: bool,
    #[arg(skip)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct RunOptions {
    /// Start from this snapshot of the task
    #[arg(long, value_name = "SNAPSHOT")]
    pub from: Option<String>,
    #[command(flatten)]
    pub options: ExecOptions,
}

/// The sandbox that a command runs in.
#[derive(PartialEq)]
pub enum SandboxChoice {
    Task,
    /// A new one, empty or `from` a snapshot of the task.
    Private {
        from: Option<String>,
    },
}

pub async fn run(
    options: ExecOptions,
    choice: SandboxChoice,
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    let settings = &mut settings.clone();
    let command = command(&options, settings)?;
    let no_job = || {
        Error::invalid(
            "a job would end at once with its private sandbox",
            "use `sandbox exec --detach`, with `reuse` on",
        )
    };
    if options.detach && choice != SandboxChoice::Task {
        return Err(no_job());
    }
    if options.shell.by.id.is_some() && choice != SandboxChoice::Task {
        return Err(Error::invalid(
            "`run` makes a sandbox of its own, so it takes no --id",
            "use `sandbox exec --id`",
        ));
    }
    let opening = async {
        match &choice {
            SandboxChoice::Task => options.shell.open(settings).await,
            SandboxChoice::Private { from: None } => settings.open_private().await,
            SandboxChoice::Private { from: Some(snapshot) } => {
                settings.open_private_from(snapshot).await
            }
        }
    };
    with_sandbox(opening, console, async |sandbox, signals| {
        if options.tty {
            console.notices(&sandbox.take_notices());
            let mut terminal = Terminal::new()?;
            terminal.has_input = options.stdin;
            let process =
                sandbox.spawn_on_terminal(command, terminal.rows, terminal.columns).await?;
            let mut ending = terminal.join(process, signals).await?;
            if let Ending::Finished(output) = &mut ending {
                output.add_notices(sandbox.changes().lost_at_close().await);
            }
            return Ok(report_ending(ending, console));
        }
        if !options.detach {
            let collects = console.json || options.max_output.is_some();
            let capture = Capture { passes_stdin: options.stdin, collects };
            let (output, code) = foreground(sandbox, command, capture, signals, console).await?;
            if let Some(mut output) = output {
                if output.outcome() != Outcome::Cancelled {
                    output.add_notices(sandbox.changes().lost_at_close().await);
                }
                print_output(&output, console);
            }
            return Ok(code);
        }
        if sandbox.is_private() {
            return Err(no_job());
        }
        let job = sandbox.start_job(command).await?;
        console.result(serde_json::json!(job), &sandbox.take_notices(), Some(job.id()));
        Ok(0)
    })
    .await
}

fn command(options: &ExecOptions, settings: &mut Settings) -> Result<Command> {
    let mut command = match (&options.file, &options.command[..]) {
        (Some(file), _) if file == "-" && options.stdin => {
            return Err(Error::invalid(
                "stdin cannot be both the script and its input",
                "put the script in a file",
            ));
        }
        (Some(file), _) => Command::shell(read_script(file, settings)?),
        (None, [script]) if !options.after_dashes => Command::shell(script.as_bytes()),
        (None, words) => Command::words(words.iter().map(|word| word.as_bytes())),
    };
    if options.tty {
        command = terminal::describe_to(command);
    } else if options.stdin {
        command = command.piped_stdin();
    }
    if let Some(size) = options.max_output {
        command = command.max_output(size.0.try_into().unwrap_or(usize::MAX));
    }
    // For a job, only this flag counts, not the setting.
    if let Some(timeout) = options.timeout {
        command = command.timeout(timeout);
    }
    options.shell.apply_to(command)
}

fn read_script(file: &Path, settings: &mut Settings) -> Result<Vec<u8>> {
    let limit = MAX_SCRIPT as u64 + 1;
    if file != "-" {
        return sandbox::internal::read_script(settings, file, limit);
    }
    let mut script = Vec::new();
    io::stdin().take(limit).read_to_end(&mut script).map_err(|error| {
        Error::invalid(format!("cannot read the script from stdin: {error}"), "put it in a file")
            .caused_by(error)
    })?;
    Ok(script)
}

/// What becomes of a command's streams.
pub struct Capture {
    pub passes_stdin: bool,
    /// Whether its output goes into the result, and is not passed on as it comes.
    pub collects: bool,
}

/// Runs `command` to its end, and gives its result, if that was waited for, and our exit code. A signal cancels it.
pub async fn foreground(
    sandbox: &Sandbox,
    command: Command,
    capture: Capture,
    signals: &mut Signals,
    console: &Console,
) -> Result<(Option<Output>, u8)> {
    if !console.json {
        console.notices(&sandbox.take_notices());
    }
    // A start may run `setup` first, which can take long.
    let process = tokio::select! {
        process = sandbox.spawn(command) => process?,
        code = signals.next() => return Ok((None, code)),
    };
    let control = process.control();
    if capture.passes_stdin {
        tokio::spawn(stdio::forward_stdin(control.clone()));
    }
    let mut running = std::pin::pin!(async {
        if capture.collects {
            process.collect().await.map(Some)
        } else {
            stream(process, console).await
        }
    });
    let (output, signalled) = tokio::select! {
        output = &mut running => (output, None),
        code = signals.next() => {
            control.cancel();
            tokio::select! {
                output = running => (output, Some(code)),
                _ = signals.next() => return Ok((None, code)),
                () = tokio::time::sleep(CANCEL_TIMEOUT) => return Ok((None, code)),
            }
        }
    };
    let Some(output) = output? else { return Ok((None, READER_GONE)) };
    let code = signalled.unwrap_or(output.exit_code());
    Ok((Some(output), code))
}

/// Passes output on as it comes. `None` if its reader went away.
async fn stream(mut process: Process, console: &Console) -> Result<Option<Output>> {
    loop {
        let written = match process.next().await? {
            Event::Stdout(bytes) => stdio::write(stdout(), bytes).await,
            Event::Stderr(bytes) => stdio::write(stderr(), bytes).await,
            Event::Finished(output) => return Ok(Some(output)),
            _ => Ok(()),
        };
        if let Err(error) = written {
            process.control().cancel();
            if let Ok(output) = process.collect().await {
                console.notices(output.notices());
            }
            if error.kind() == io::ErrorKind::BrokenPipe {
                return Ok(None);
            }
            let hint = "the command was ended; give its output a place with space";
            return Err(stdio::write_error("the command's output", error, hint));
        }
    }
}

/// Prints what is left to say of a command on a terminal, and gives its exit code.
pub fn report_ending(ending: Ending, console: &Console) -> u8 {
    match ending {
        Ending::Finished(output) => {
            print_output(&output, &Console { json: false, ..*console });
            output.exit_code()
        }
        Ending::Detached => 0,
        Ending::Interrupted(code) => code,
    }
}

/// Prints what was collected, and what the exit status alone would not tell.
pub fn print_output(output: &Output, console: &Console) {
    if console.json {
        return console.print_json(output);
    }
    for (name, fd, bytes, dropped) in [
        ("stdout", stdout(), output.stdout(), output.stdout_dropped()),
        ("stderr", stderr(), output.stderr(), output.stderr_dropped()),
    ] {
        stdio::print(fd, &with_gap(bytes, dropped));
        if dropped > 0 {
            console.remark(format_args!("{dropped} bytes were dropped from the middle of {name}"));
        }
    }
    console.notices(output.notices());
    if output.outcome() == Outcome::TimedOut {
        console.remark(
            "the command timed out, and its processes were ended; raise --timeout, or use --detach",
        );
    }
}
