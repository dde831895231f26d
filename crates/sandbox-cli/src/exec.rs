//! `exec` and `run`.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::stdio::{stderr, stdout};
use sandbox::internal::{MAX_SCRIPT, with_gap};
use sandbox::{Command, Error, Event, Outcome, Output, Process, Result, Sandbox, Settings};

use crate::arguments::{Context, ExecOptions};
use crate::console::Console;
use crate::signals::{Signals, with_sandbox};
use crate::stdio;

/// As if by SIGPIPE, which is what would have ended a local command.
const READER_GONE: u8 = 141;

/// The sandbox that a command runs in.
#[derive(PartialEq)]
pub enum Place {
    Task,
    /// `from` is a snapshot of the task.
    Private {
        from: Option<String>,
    },
}

pub async fn run(
    options: ExecOptions,
    place: Place,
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
    if options.detach && place != Place::Task {
        return Err(no_job());
    }
    if options.context.by.id.is_some() && place != Place::Task {
        return Err(Error::invalid(
            "`run` makes a sandbox of its own, so it takes no --id",
            "use `sandbox exec --id`",
        ));
    }
    let opening = async {
        match &place {
            Place::Task => open(&options.context, settings).await,
            Place::Private { from: None } => settings.open_private().await,
            Place::Private { from: Some(snapshot) } => settings.open_private_from(snapshot).await,
        }
    };
    with_sandbox(opening, console, async |sandbox, signals| match options.detach {
        true if sandbox.is_private() => Err(no_job()),
        true => {
            let job = sandbox.start_job(command).await?;
            console.result(serde_json::json!(job), &sandbox.take_notices(), Some(job.id()));
            Ok(0)
        }
        false => foreground(sandbox, command, &options, signals, console).await,
    })
    .await
}

/// The task's sandbox, or the one that --id picks.
pub async fn open(context: &Context, settings: &Settings) -> Result<Sandbox> {
    match &context.by.id {
        Some(id) => settings.manager()?.open_by_id(id).await,
        None => settings.open().await,
    }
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
    if options.stdin {
        command = command.piped_stdin();
    }
    if let Some(size) = options.max_output {
        command = command.max_output(size.0.try_into().unwrap_or(usize::MAX));
    }
    // For a job, only this flag counts, not the setting.
    command = options.timeout.into_iter().fold(command, Command::timeout);
    in_context(command, &options.context)
}

pub fn in_context(mut command: Command, context: &Context) -> Result<Command> {
    for variable in &context.env {
        let error = || {
            Error::invalid(
                "--env takes NAME=VALUE, and one has no `=`",
                "to pass on one of your own variables, use --forward-env NAME",
            )
        };
        let (name, value) = variable.split_once('=').ok_or_else(error)?;
        command = command.env(name, value);
    }
    command = context.workdir.iter().fold(command, Command::workdir);
    command = context.user.iter().fold(command, Command::user);
    command = context.session.iter().fold(command, Command::session);
    command.check().map(|()| command.fresh(context.fresh))
}

fn read_script(file: &Path, settings: &mut Settings) -> Result<Vec<u8>> {
    let (mut script, most) = (Vec::new(), MAX_SCRIPT as u64 + 1);
    if file != "-" {
        return sandbox::internal::read_script(settings, file, most);
    }
    io::stdin().take(most).read_to_end(&mut script).map_err(|error| {
        Error::invalid(format!("cannot read the script from stdin: {error}"), "put it in a file")
            .caused_by(error)
    })?;
    Ok(script)
}

async fn foreground(
    sandbox: &Sandbox,
    command: Command,
    options: &ExecOptions,
    signals: &mut Signals,
    console: &Console,
) -> Result<u8> {
    if !console.json {
        console.notices(&sandbox.take_notices());
    }
    let process = sandbox.spawn(command).await?;
    let control = process.control();
    if options.stdin {
        tokio::spawn(stdio::feed(control.clone()));
    }
    let collect = console.json || options.max_output.is_some();
    let mut running = std::pin::pin!(async {
        if collect { process.collect().await.map(Some) } else { stream(process, console).await }
    });
    let (output, signalled) = tokio::select! {
        output = &mut running => (output, None),
        code = signals.next() => {
            control.cancel();
            // Its last output may be stuck behind a reader that has stalled.
            tokio::select! {
                output = running => (output, Some(code)),
                _ = signals.next() => return Ok(code),
                () = tokio::time::sleep(Duration::from_secs(7)) => return Ok(code),
            }
        }
    };
    let Some(output) = output? else {
        return Ok(READER_GONE);
    };
    if console.json {
        console.print_json(&output);
    } else {
        explain(&output, console);
    }
    Ok(signalled.unwrap_or(output.exit_code()))
}

/// Passes output on as it comes. `None` if its reader went away.
pub async fn stream(mut process: Process, console: &Console) -> Result<Option<Output>> {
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
            return Err(Error::invalid(format!("cannot write the command's output: {error}"), "")
                .caused_by(error)
                .with_hint("the command was ended; give its output a place with space"));
        }
    }
}

/// Prints what was collected, and what the exit status alone would not tell.
pub fn explain(output: &Output, console: &Console) {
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
