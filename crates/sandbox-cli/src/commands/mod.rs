//! The commands: what each takes, and which function runs it. A doc comment on one of these is its `--help`.

mod admin;
mod agent;
mod changes;
mod exec;
mod files;
mod images;
mod jobs;
mod listing;
mod mcp;
mod network;
mod ports;
mod removal;
#[cfg(feature = "serve")]
mod serve;
mod shell;
mod snapshots;
mod status;

use std::ffi::OsString;
use std::path::PathBuf;
use std::pin::Pin;

use agent::AgentOptions;
use changes::{ApplyOptions, DiffOptions};
use clap::{Args, Subcommand};
pub use exec::RunOptions;
use exec::{ById, ExecOptions, SandboxChoice, ShellOptions};
use images::ImageAction;
pub use jobs::JobAction;
use mcp::McpOptions;
use network::NetAction;
use removal::{Operation, Targets};
use sandbox::internal::TimeSpan;
use sandbox::{Listing, Result, Settings};
use snapshots::SnapshotAction;

use crate::console::Console;
use crate::flags;

#[derive(Subcommand)]
pub enum Action {
    /// Run a coding agent on a copy of this repository; its approvals are off
    Agent(AgentOptions),
    /// Return to an agent's terminal; Ctrl-\ detaches
    Attach {
        /// The job, as `job ls` lists it [default: the last one that runs]
        id: Option<String>,
    },
    /// Run a command in the task's sandbox; that is created or woken if need be
    Exec(ExecOptions),
    /// Run a command in a private sandbox that is gone afterwards
    #[command(mut_arg("detach", |flag| flag.hide(true)), mut_arg("id", |flag| flag.hide(true)))]
    Run(RunOptions),
    /// Open an interactive terminal in the task's sandbox
    Shell {
        #[command(flatten)]
        options: ShellOptions,
        /// A program and its arguments, to run in place of a shell
        #[arg(last = true)]
        command: Vec<OsString>,
    },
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
    /// Show what has changed in the sandbox's copy of your directory; `git apply` takes the patch
    Diff(DiffOptions),
    /// Merge the copy's changes into your directory
    Apply(ApplyOptions),
    /// Merge your later edits and commits into the sandbox's copy
    Sync {
        /// Where lines clash, write conflict markers in place of refusing
        #[arg(long)]
        markers: bool,
    },
    /// Save, list and delete the task's snapshots
    #[command(subcommand)]
    Snapshot(SnapshotAction),
    /// Put the task back to a snapshot; the present is first saved as before-rollback
    Rollback {
        /// Save nothing of the present, as when it is too large to be saved. This cannot be undone
        #[arg(long)]
        discard: bool,
        /// Put back only this directory, such as /workspace, and keep the rest as it is
        #[arg(long, value_name = "DIR")]
        only: Option<String>,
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
    /// Serve the sandbox's ports on the host's loopback; this needs no network
    Forward {
        /// The sandbox's port, after the host's if that differs; a LOCAL of 0 is any free port
        #[arg(value_name = "[LOCAL:]PORT", value_parser = ports::parse, required = true)]
        ports: Vec<(u16, u16)>,
    },
    /// Show and change which hosts the task may reach
    #[command(subcommand)]
    Net(NetAction),
    /// Build, list, pull and delete images; all but build are for the native runtime
    #[command(subcommand)]
    Image(ImageAction),
    /// List the sandboxes, with their directories and last use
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
    /// Show the task's state, changes, jobs, hosts and limits; --json has every setting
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
        /// With --purge, do not ask first, even if unapplied work is lost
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
    /// Say which runtimes work here, and how to fix the others
    Doctor,
    /// Serve the task's sandbox to an MCP client, on stdio
    Mcp(McpOptions),
    /// Serve E2B's API, for programs that were written for E2B
    #[cfg(feature = "serve")]
    Serve(serve::ServeOptions),
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The whole command line for clap. Only the command `only` gets the common flags: all would cost more than a round trip.
pub fn command(only: Option<&str>) -> clap::Command {
    let root = Action::augment_subcommands(clap::Command::new("sandbox"))
        .version(env!("CARGO_PKG_VERSION"))
        .about("Run an agent's shell commands in a hardened, long-lived sandbox")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args_override_self(true);
    match only {
        Some(name) if root.find_subcommand(name).is_some() => {
            root.mut_subcommand(name, flags::add_to)
        }
        Some("-h" | "--help" | "-V" | "--version") => root,
        _ => root.mut_subcommands(flags::add_to),
    }
}

/// The command line of `exec` or `run` alone. An agent calls these at every step, and need not wait for the others to be declared.
pub fn frequent_command(name: &str) -> Option<clap::Command> {
    let command = match name {
        "exec" => ExecOptions::augment_args(clap::Command::new("exec")),
        "run" => RunOptions::augment_args(clap::Command::new("run")),
        _ => return None,
    };
    Some(clap::Command::new("sandbox").args_override_self(true).subcommand(flags::add_to(command)))
}

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Puts one command's future on the heap. In one future for all, each call would touch as much stack as the largest needs.
#[inline(never)]
pub fn boxed<'a, T>(command: impl AsyncFnOnce() -> T + 'a) -> Boxed<'a, T> {
    Box::pin(async move { command().await })
}

/// Runs `action`, and gives the exit code.
pub fn run<'a>(
    action: Action,
    settings: &'a Settings,
    console: &'a Console,
) -> Boxed<'a, Result<u8>> {
    match action {
        Action::Agent(options) => {
            boxed(async move || agent::start(options, settings, console).await)
        }
        Action::Attach { id } => {
            boxed(async move || agent::attach(id.as_deref(), settings, console).await)
        }
        Action::Exec(options) => {
            boxed(async move || exec::run(options, SandboxChoice::Task, settings, console).await)
        }
        Action::Run(RunOptions { from, options }) => boxed(async move || {
            exec::run(options, SandboxChoice::Private { from }, settings, console).await
        }),
        Action::Diff(options) => {
            boxed(async move || changes::diff(options, settings, console).await)
        }
        Action::Apply(options) => {
            boxed(async move || changes::apply(options, settings, console).await)
        }
        Action::Sync { markers } => {
            boxed(async move || changes::sync(markers, settings, console).await)
        }
        Action::Snapshot(action) => {
            boxed(async move || snapshots::run(action, settings, console).await)
        }
        Action::Rollback { name, discard, only } => {
            boxed(async move || snapshots::rollback(&name, discard, only, settings, console).await)
        }
        Action::Fork { from, force, new_tasks } => boxed(async move || {
            snapshots::fork(from.as_deref(), new_tasks, force, settings, console).await
        }),
        Action::Shell { options, command } => {
            boxed(async move || shell::run(&options, &command, settings, console).await)
        }
        Action::Put { local, remote, user } => {
            boxed(async move || files::put(&local, &remote, user, settings, console).await)
        }
        Action::Get { remote, local, user, safe_links } => boxed(async move || {
            files::get(&remote, &local, user, safe_links, settings, console).await
        }),
        Action::Job(action) => boxed(async move || jobs::run(action, settings, console).await),
        Action::Image(action) => boxed(async move || images::run(action, settings, console).await),
        Action::Ports => boxed(async move || ports::list(settings, console).await),
        Action::Forward { ports } => {
            boxed(async move || ports::forward(&ports, settings, console).await)
        }
        Action::Net(action) => boxed(async move || network::run(action, settings, console).await),
        Action::Ls { all_profiles, stored, usage } => boxed(async move || {
            let listing = Listing::default().all_profiles(all_profiles).stored(stored).usage(usage);
            listing::list(&settings.manager()?, listing, console).await
        }),
        Action::History => boxed(async move || admin::history(&settings.manager()?, console).await),
        Action::Status { by } => boxed(async move || {
            status::status(&settings.manager()?, by.id.as_deref(), console).await
        }),
        Action::Stop(targets) => {
            boxed(async move || removal::run(Operation::Stop, targets, settings, console).await)
        }
        Action::Rm { id: Some(id), .. } => boxed(async move || {
            let removed = settings.manager()?.remove_by_id(&id).await?;
            Ok(removal::report(Operation::Remove, removed, &id, console))
        }),
        Action::Rm { targets, purge, yes, id: None } => boxed(async move || {
            let operation =
                if purge { Operation::Purge { is_confirmed: yes } } else { Operation::Remove };
            removal::run(operation, targets, settings, console).await
        }),
        Action::Reap { older_than, dry_run, all_profiles } => boxed(async move || {
            admin::reap(&settings.manager()?, older_than, dry_run, all_profiles, console).await
        }),
        Action::Plan => boxed(async move || admin::plan(&settings.manager()?, console).await),
        Action::Doctor => {
            boxed(async move || Ok(admin::doctor(&settings.manager()?, console).await))
        }
        Action::Mcp(options) => boxed(async move || mcp::serve(options, settings).await),
        #[cfg(feature = "serve")]
        Action::Serve(options) => {
            boxed(async move || serve::serve(options, settings, console).await)
        }
        Action::Completions { shell } => boxed(async move || {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(None), "sandbox", &mut script);
            console.text(String::from_utf8_lossy(&script).trim_end());
            Ok(0)
        }),
    }
}
