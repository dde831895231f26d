//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgMatches, Args, FromArgMatches, Subcommand};
use sandbox::internal::{ByteSize, SETTINGS, Shape, TimeSpan};
use sandbox::{Error, Settings};

use crate::console::Console;
use crate::images::ImageAction;
use crate::mcp::McpOptions;
use crate::network::NetAction;
use crate::{FAILED, flags};

#[derive(Subcommand)]
pub enum Action {
    /// Run a command in the task's long-lived sandbox, creating or waking it
    Exec(ExecOptions),
    /// Run a command in a private sandbox that is gone afterwards
    #[command(mut_arg("detach", |flag| flag.hide(true)), mut_arg("id", |flag| flag.hide(true)))]
    Run {
        /// Start from this snapshot of the task
        #[arg(long, value_name = "SNAPSHOT")]
        from: Option<String>,
        #[command(flatten)]
        options: ExecOptions,
    },
    /// Open an interactive terminal in the task's sandbox
    Shell(Context),
    /// Copy a file or directory into the sandbox, as `cp -r` would
    Put {
        /// A path on the host, or - for stdin
        local: PathBuf,
        /// A path in the sandbox; a relative one starts at the `cwd` setting
        remote: String,
        /// Act with this user's rights
        #[arg(short, long)]
        user: Option<String>,
    },
    /// Copy a file or directory out of the sandbox, as `cp -r` would
    Get {
        /// A path in the sandbox; a relative one starts at the `cwd` setting
        remote: String,
        /// A path on the host, or - for stdout
        local: PathBuf,
        /// Act with this user's rights
        #[arg(short, long)]
        user: Option<String>,
        /// Leave out the links that lead out of the copy
        #[arg(long)]
        safe_links: bool,
    },
    /// Show what the sandbox has changed in its copy of your directory, as a patch that `git apply` takes
    Diff {
        /// List the files, with the lines added and removed
        #[arg(long)]
        stat: bool,
        /// Compare with this snapshot instead; PATH is then one directory in the sandbox
        #[arg(long, value_name = "SNAPSHOT")]
        from: Option<String>,
        /// Only these files and directories
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Write what the sandbox has changed in its copy into your directory
    Apply {
        /// Only say what would be written
        #[arg(long)]
        dry_run: bool,
        /// Only these files and directories
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Save, list and delete the task's snapshots
    #[command(subcommand)]
    Snapshot(SnapshotAction),
    /// Put the task back to a snapshot; the present is first saved as before-rollback
    Rollback {
        /// Save nothing of the present, as when it is too large to be saved. This cannot be undone
        #[arg(long)]
        discard: bool,
        /// The snapshot
        name: String,
    },
    /// Start other tasks from this one, or from a snapshot of it
    Fork {
        /// Start from this snapshot, not from the task as it is now
        #[arg(long, value_name = "SNAPSHOT")]
        from: Option<String>,
        /// Replace the sandbox of a task that exists; its present is first saved as before-rollback
        #[arg(long)]
        force: bool,
        /// The new tasks
        #[arg(value_name = "TASK", required = true)]
        new_tasks: Vec<String>,
    },
    /// List, read, await and end commands started with --detach
    #[command(subcommand)]
    Job(JobAction),
    /// List the TCP ports that something in the sandbox listens on
    Ports,
    /// Serve ports of the sandbox on the host's loopback, also with the network off
    Forward {
        /// The sandbox's port, after the host's if that differs; a LOCAL of 0 is any free port
        #[arg(value_name = "[LOCAL:]PORT", value_parser = ports, required = true)]
        ports: Vec<(u16, u16)>,
    },
    /// Show, change and check which hosts the task may reach, and see what it did
    #[command(subcommand)]
    Net(NetAction),
    /// List, get and delete the native runtime's images
    #[command(subcommand)]
    Image(ImageAction),
    /// List the sandboxes of the profile, with what they use
    Ls {
        /// List every profile
        #[arg(long)]
        all_profiles: bool,
        /// Add the tasks that have only durable directories or snapshots left, and measure as --usage does
        #[arg(long)]
        stored: bool,
        /// Also measure each task's directories, and sandboxes on other machines; it takes longer
        #[arg(long)]
        usage: bool,
    },
    /// Show the task's sandbox, with its settings and which limits are enforced
    Status {
        #[command(flatten)]
        by: ById,
    },
    /// List what was run in the task with --history, the oldest first
    History,
    /// Stop the task's sandbox until its next command
    Stop(Targets),
    /// Remove the task's sandbox and forget its settings
    Rm {
        #[command(flatten)]
        targets: Targets,
        /// Also delete its durable home and workspace, its snapshots and its history
        #[arg(long)]
        purge: bool,
        /// With --all and --purge, do not ask first
        #[arg(short, long)]
        yes: bool,
        /// The sandbox with this name or id, as `ls` gives it; it may be a private one
        #[arg(long, value_name = "NAME", conflicts_with_all = ["purge", "all", "tasks", "task"])]
        id: Option<String>,
    },
    /// Remove old stopped sandboxes and leftovers; never a running one or a durable directory
    Reap {
        /// Use this age in place of `keep_stopped` and of the 10 minutes that leftovers get
        #[arg(long, value_name = "DURATION")]
        older_than: Option<TimeSpan>,
        /// Only say what would be removed
        #[arg(long)]
        dry_run: bool,
        /// Look at every profile
        #[arg(long)]
        all_profiles: bool,
    },
    /// Print what would be created, and why; it creates nothing and needs no engine
    Plan,
    /// Say which runtimes work here, what each enforces, and how to mend the others
    Doctor,
    /// Serve the task's sandbox to a model, by the Model Context Protocol on stdio
    Mcp(McpOptions),
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
pub enum SnapshotAction {
    /// Save the task's files and shell state as they are now
    Save {
        /// Replace a snapshot of that name
        #[arg(long)]
        force: bool,
        /// A name for it
        name: String,
    },
    /// List the task's snapshots
    Ls,
    /// Delete a snapshot
    Rm {
        /// The snapshot
        name: String,
    },
}

#[derive(Subcommand)]
pub enum JobAction {
    /// List the running jobs and the last finished ones
    Ls,
    /// Print a job's log: its stdout and stderr together
    Logs {
        /// Keep printing until the job ends
        #[arg(short, long)]
        follow: bool,
        /// The id that --detach printed
        id: String,
    },
    /// Wait for a job to end, and exit with its status; after --timeout, exit with 124 and let it run
    Wait {
        /// The id that --detach printed
        id: String,
        #[arg(skip)]
        timeout: Option<Duration>,
    },
    /// End a job and all its processes
    Kill {
        /// The id that --detach printed
        id: String,
    },
}

#[derive(Args)]
pub struct ById {
    /// The sandbox with this name or id, as `ls` gives it; it may be a private one
    #[arg(long, value_name = "NAME", conflicts_with = "task")]
    pub id: Option<String>,
}

#[derive(Args)]
pub struct Targets {
    /// Every task of the profile
    #[arg(long, conflicts_with_all = ["tasks", "task"])]
    pub all: bool,
    /// These tasks, in place of --task
    #[arg(value_name = "TASK", conflicts_with = "task")]
    pub tasks: Vec<String>,
}

#[derive(Args)]
pub struct Context {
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

#[derive(Args)]
pub struct ExecOptions {
    /// Pass stdin on; without this the command reads end-of-file at once
    #[arg(short = 'i', long)]
    pub stdin: bool,
    #[command(flatten)]
    pub context: Context,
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
#[command(about = None, long_about = None, next_help_heading = flags::COMMON)]
struct Common {
    /// The task, which has one sandbox [env: SANDBOX_TASK] [default: default]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    task: Vec<String>,
    /// The profile, which keeps sets of tasks apart [env: SANDBOX_PROFILE] [default: default]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    profile: Option<String>,
    /// The settings file: TOML, or Hermes Agent's config.yaml [env: SANDBOX_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// On drift, replace the sandbox and keep its durable directories
    #[arg(long)]
    recreate: bool,
    /// Print the result, or the error, as JSON on stdout
    #[arg(long)]
    json: bool,
    /// Print no notices or progress
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
    /// Log each step to stderr; SANDBOX_LOG takes a finer filter
    #[arg(long)]
    verbose: bool,
}

pub struct Invocation {
    pub action: Action,
    pub settings: Settings,
    pub console: Console,
}

fn ports(text: &str) -> Result<(u16, u16), String> {
    let (local, port) = text.split_once(':').unwrap_or((text, text));
    local
        .parse()
        .ok()
        .zip(port.parse().ok().filter(|port| *port > 0))
        .ok_or_else(|| "write PORT or LOCAL:PORT, each from 1 to 65535".into())
}

fn with_settings(command: clap::Command) -> clap::Command {
    if command.has_subcommands() {
        return command.mut_subcommands(with_settings);
    }
    let about = command.get_about().cloned().unwrap_or_default();
    Common::augment_args(command).about(about).args(flags::of_settings())
}

/// Building every command's flags would cost each call more than its round trip, so `only` names the one that needs them.
pub fn command(only: Option<&str>) -> clap::Command {
    let root = Action::augment_subcommands(clap::Command::new("sandbox"))
        .version(env!("CARGO_PKG_VERSION"))
        .about("Run an agent's shell commands in a hardened, long-lived sandbox")
        .after_help("Start with: sandbox exec 'echo hello'")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args_override_self(true);
    match only.filter(|name| root.find_subcommand(name).is_some()) {
        Some(name) => root.mut_subcommand(name, with_settings),
        None => root.mut_subcommands(with_settings),
    }
}

/// The invocation, or the exit status if all has been said already.
pub fn parse(words: &[OsString]) -> Result<Invocation, u8> {
    let usage = |error| {
        usage_error(
            &error,
            words.iter().take_while(|word| *word != "--").any(|word| word == "--json"),
        )
    };
    let matches = command(words.get(1).and_then(|word| word.to_str()))
        .try_get_matches_from(words)
        .map_err(usage)?;
    let mut leaf = &matches;
    while let Some((_, inner)) = leaf.subcommand() {
        leaf = inner;
    }
    let (mut action, common) = (
        Action::from_arg_matches(&matches).map_err(usage)?,
        Common::from_arg_matches(leaf).map_err(usage)?,
    );
    let console = Console { json: common.json, quiet: common.quiet, verbose: common.verbose };
    if let (Action::Rm { .. } | Action::Stop(_), [earlier @ .., last]) = (&action, &common.task[..])
        && earlier.iter().any(|task| task != last)
    {
        console.remark(format_args!(
            "only the last --task counts, which is {last:?}; to name several, leave out --task, as in `sandbox rm a b`"
        ));
    }
    complete(&mut action, words, leaf).map_err(|error| console.fail(&error))?;
    Ok(Invocation { action, settings: settings(common, leaf, &console), console })
}

/// Adds what the parser does not say of an action.
fn complete(action: &mut Action, words: &[OsString], matches: &ArgMatches) -> Result<(), Error> {
    let timeout_flag = || {
        let span = matches.get_one::<String>("timeout").map(|text| text.parse::<TimeSpan>());
        let span = span.transpose().map_err(|error| error.within("timeout"))?;
        Ok::<_, Error>(span.map(|span| Duration::from_millis(span.0)))
    };
    match action {
        Action::Exec(options) | Action::Run { options, .. } => {
            let before = words.iter().rev().nth(options.command.len());
            let before = before.and_then(|word| word.to_str()).unwrap_or_default();
            refuse_detached_value(before, &options.command)?;
            (options.after_dashes, options.timeout) = (before == "--", timeout_flag()?);
        }
        Action::Net(action) => action.take_flags(matches),
        Action::Job(JobAction::Wait { timeout, .. }) => *timeout = timeout_flag()?,
        _ => {}
    }
    Ok(())
}

/// `--mount-cwd false ls` would mount the directory, and run `false ls`.
fn refuse_detached_value(flag: &str, command: &[OsString]) -> Result<(), Error> {
    let key = flag.strip_prefix("--").unwrap_or_default().replace('-', "_");
    let is_switch =
        SETTINGS.iter().any(|setting| setting.key == key && setting.row.shape == Shape::Switch);
    match command {
        [word, _, ..]
            if is_switch
                && ["true", "false"].iter().any(|value| word.eq_ignore_ascii_case(value)) =>
        {
            let word = word.display();
            Err(Error::invalid(
                format!("`{word}` after {flag} would be the command, not the flag's value"),
                format!("write {flag}={word}, or put -- before the command"),
            ))
        }
        _ => Ok(()),
    }
}

fn settings(common: Common, matches: &ArgMatches, console: &Console) -> Settings {
    let mut settings =
        Settings::from_environment().recreate(common.recreate).on_progress(console.progress());
    settings = common.task.into_iter().fold(settings, Settings::task);
    settings = common.profile.into_iter().fold(settings, Settings::profile);
    settings = common.config.into_iter().fold(settings, Settings::config);
    for setting in SETTINGS.iter().filter(|setting| setting.row.shape != Shape::NoFlag) {
        settings = match &matches
            .get_many::<String>(setting.key)
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()[..]
        {
            [] => settings,
            [value] => settings.set(setting.key, *value),
            values => settings.set_list(setting.key, values.iter().copied()),
        };
    }
    settings
}

fn usage_error(error: &clap::Error, json: bool) -> u8 {
    if matches!(
        error.kind(),
        ErrorKind::DisplayHelp
            | ErrorKind::DisplayVersion
            | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    ) {
        let _ = error.print();
        return if error.use_stderr() { FAILED } else { 0 };
    }
    let text = error.to_string();
    let message = text
        .trim_start_matches("error: ")
        .split("\n\nUsage:")
        .next()
        .unwrap_or_default()
        .split("\n\nFor more")
        .next()
        .unwrap_or_default();
    let hint = "options go after the command's name and before COMMAND; add --help to see them";
    Console { json, ..Console::default() }
        .fail(&Error::invalid(message.replace("\n\n", "\n"), hint))
}
