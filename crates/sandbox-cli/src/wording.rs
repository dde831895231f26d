//! The commands that hints name, each with the flags that lead it to this call's task.

use std::sync::OnceLock;

use sandbox::internal::{Action, HintTerm, for_shell, printable, shell_word};

/// The flags of this call that chose its task. The environment, which chose the rest, is there for the next call too.
#[derive(Default)]
pub struct TaskFlags {
    pub task: Option<String>,
    /// Those that say among which tasks it is, such as `--profile`, each with its value.
    pub others: Vec<(&'static str, String)>,
}

/// A wording is a plain function, so it has nowhere else to find these.
static TASK_FLAGS: OnceLock<TaskFlags> = OnceLock::new();

/// Has every later hint repeat these flags.
pub fn repeat_in_hints(flags: TaskFlags) {
    TASK_FLAGS.get_or_init(|| flags);
}

/// One of our commands, as the user would type it for this call's task.
pub fn command(words: &str) -> String {
    command_for(TASK_FLAGS.get().and_then(|flags| flags.task.as_deref()), words)
}

/// As [`command`], for `task` or with no `--task`.
pub fn command_for(task: Option<&str>, words: &str) -> String {
    let others = TASK_FLAGS.get().into_iter().flat_map(|flags| &flags.others);
    let others = others.map(|(flag, value)| (*flag, value.as_str()));
    let mut command = format!("sandbox {words}");
    for (flag, value) in task.map(|task| ("task", task)).into_iter().chain(others) {
        let joint = if value.starts_with('-') { '=' } else { ' ' };
        command += &format!(" --{flag}{joint}{}", shell_word(value));
    }
    format!("`{}`", printable(&command, false))
}

/// Words a term of a hint.
pub fn for_this_call(term: HintTerm<'_>) -> String {
    let worded = for_shell(term);
    let Some(words) = worded.strip_prefix("`sandbox ").and_then(|rest| rest.strip_suffix('`'))
    else {
        return worded;
    };
    match term {
        HintTerm::Action(Action::List | Action::Doctor) => command_for(None, words),
        _ => command(words),
    }
}
