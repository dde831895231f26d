//! `stop` and `rm`, for one task, several or all.

use std::io::{IsTerminal, Write};

use clap::Args;
use sandbox::internal::printable;
use sandbox::{Error, ErrorKind, Handled, Listing, Manager, Result, Settings};
use serde_json::json;

use crate::console::Console;
use crate::exit_code::FAILED;
use crate::wording::{command_for, for_this_call};

/// How many tasks the question before a purge lists.
const MAX_TASKS_NAMED: usize = 20;

#[derive(Args)]
pub struct Targets {
    /// Every task of the profile
    #[arg(long, conflicts_with_all = ["tasks", "task"])]
    pub all: bool,
    /// These tasks, in place of --task
    #[arg(value_name = "TASK", conflicts_with = "task")]
    pub tasks: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Stop,
    Remove,
    Purge { is_confirmed: bool },
}

impl Operation {
    /// Its name in messages and in JSON.
    fn past_tense(self) -> &'static str {
        if self == Self::Stop { "stopped" } else { "removed" }
    }

    fn confirmation(self, what: &str) -> String {
        match self {
            Self::Stop => format!("stopped {what}; its next command wakes it"),
            Self::Remove => format!("removed {what}; its durable directories and snapshots stay"),
            Self::Purge { .. } => format!("deleted {what}, with its files and snapshots"),
        }
    }

    async fn on_one(self, manager: &Manager) -> Result<bool> {
        match self {
            Self::Stop => manager.stop().await,
            Self::Remove => manager.remove().await,
            Self::Purge { is_confirmed } => {
                if !is_confirmed {
                    confirm_loss(manager).await?;
                }
                manager.purge().await
            }
        }
    }

    async fn on_all(self, manager: &Manager) -> Result<Vec<Handled>> {
        match self {
            Self::Stop => manager.stop_all().await,
            Self::Remove => manager.remove_all().await,
            Self::Purge { is_confirmed } => {
                if !is_confirmed {
                    confirm(manager).await?;
                }
                manager.purge_all().await
            }
        }
    }
}

pub async fn run(
    operation: Operation,
    targets: Targets,
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    if targets.all {
        let handled = operation.on_all(&settings.manager()?).await?;
        let done = handled.iter().filter(|task| task.done).count();
        if !console.json {
            console.remark(format_args!("{} {done}", operation.past_tense()));
        }
        return Ok(report_each(operation, handled, console));
    }
    if targets.tasks.is_empty() {
        let manager = settings.manager()?;
        let done = operation.on_one(&manager).await?;
        return Ok(report(operation, done, &format!("task {:?}", manager.task()), console));
    }
    // A bad name is refused before any task is touched.
    let managers = targets.tasks.iter().map(|task| settings.clone().task(task).manager());
    let managers = managers.collect::<Result<Vec<_>>>()?;
    let mut handled = Vec::new();
    for (task, manager) in targets.tasks.iter().zip(managers) {
        let result = operation.on_one(&manager).await;
        if result == Ok(false) && !console.json {
            console.remark(format_args!(
                "task {task:?} has no sandbox, so nothing was {}",
                operation.past_tense()
            ));
        }
        if result == Ok(true) {
            console.confirm(operation.confirmation(&format!("task {task:?}")));
        }
        handled.push(Handled::new(task, result));
    }
    Ok(report_each(operation, handled, console))
}

/// Prints the result for one task or sandbox, which is called `what`, and gives the exit code.
pub fn report(operation: Operation, done: bool, what: &str, console: &Console) -> u8 {
    if console.json {
        console.print_json(&json!({ operation.past_tense(): done }));
    } else if done {
        console.confirm(operation.confirmation(what));
    } else {
        console.remark(format_args!(
            "{what} has no sandbox, so nothing was {}",
            operation.past_tense()
        ));
    }
    0
}

/// Prints the results for several tasks, and gives the exit code.
fn report_each(operation: Operation, mut handled: Vec<Handled>, console: &Console) -> u8 {
    for Handled { task, error, .. } in &mut handled {
        *error = error
            .take()
            .map(|error| error.within(format_args!("task {task:?}")).worded(for_this_call));
    }
    let errors: Vec<_> = handled.iter().filter_map(|task| task.error.as_ref()).collect();
    if console.json {
        let mut json = json!({ operation.past_tense(): handled.iter().any(|task| task.done), "tasks": handled });
        if let Some(first) = errors.first() {
            json["error"] = json!(first);
        }
        console.print_json(&json);
    } else {
        errors.iter().for_each(|error| _ = console.fail(error));
    }
    if errors.is_empty() { 0 } else { FAILED }
}

/// Asks on the terminal before every task is purged. Any answer but yes is an error.
async fn confirm(manager: &Manager) -> Result<()> {
    let refusal = |why: &str| {
        Error::invalid(
            format!("nothing was deleted: {why}"),
            "add --yes to purge every task of the profile",
        )
    };
    if !std::io::stdin().is_terminal() {
        return Err(refusal("--all with --purge asks first, and there is no terminal to ask on"));
    }
    let listed = manager.list_with(Listing::default().stored(true)).await?;
    let mut tasks: Vec<_> = listed.iter().map(|info| printable(info.task(), false)).collect();
    tasks.dedup();
    let count = tasks.len();
    if count > MAX_TASKS_NAMED {
        tasks.splice(MAX_TASKS_NAMED.., ["…".into()]);
    }
    let question = format!(
        "Delete the sandboxes, durable directories, unapplied changes, snapshots and history of {count} tasks ({})?",
        tasks.join(", ")
    );
    if is_answered_yes(&question) { Ok(()) } else { Err(refusal("the answer was not yes")) }
}

/// Asks on the terminal before a task with unapplied work is purged. With no terminal, that is a conflict.
async fn confirm_loss(manager: &Manager) -> Result<()> {
    let loss = match manager.unapplied_work().await {
        Ok(None) => return Ok(()),
        Ok(Some(work)) => format!("only the sandbox has {work}"),
        // As for data in a newer format, which the purge would refuse too.
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            return Err(error.within("cannot look for unapplied work, which --yes skips"));
        }
        Err(error) => {
            format!("the sandbox may have unapplied work, which could not be listed: {error}")
        }
    };
    let question = format!("sandbox: {}\nDelete it all the same?", printable(&loss, false));
    if std::io::stdin().is_terminal() && is_answered_yes(&question) {
        return Ok(());
    }
    let [apply, branch] =
        ["apply", "apply --branch NAME"].map(|words| command_for(Some(manager.task()), words));
    let hint = format!(
        "keep the changes with {apply}, or add --yes to delete them; {branch} keeps the commits of whichever branch is checked out inside"
    );
    Err(Error::new(ErrorKind::Conflict, format!("nothing was deleted: {loss}"), hint))
}

fn is_answered_yes(question: &str) -> bool {
    // If the question or the answer is lost, the answer is not yes.
    let _ = write!(std::io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    let _ = std::io::stdin().read_line(&mut answer);
    ["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes))
}
