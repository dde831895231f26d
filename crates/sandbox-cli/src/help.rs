//! The shape of the help: commands in groups, and a short page for `-h`.

use clap::builder::StyledStr;
use clap::{Arg, Command};

/// Every command, under the heading that the help and the reference give it.
pub const GROUPS: [(&str, &[&str]); 6] = [
    ("Agents and servers", &["agent", "attach", "mcp", "serve"]),
    ("Commands and files", &["exec", "run", "shell", "job", "put", "get", "ports", "forward"]),
    ("Your repository", &["diff", "apply", "sync"]),
    ("Snapshots", &["snapshot", "rollback", "fork"]),
    ("Managing tasks", &["ls", "status", "net", "history", "stop", "rm", "reap"]),
    ("Setting up", &["doctor", "plan", "image", "completions"]),
];

/// The flags that `-h` shows for every command, by their ids, each with a help of one line.
const FOR_ALL: [(&str, &str); 3] = [
    ("task", "The task, which has one sandbox"),
    ("profile", "The set of tasks that it is in"),
    ("json", "Print the result as JSON"),
];
/// The commands with which users create sandboxes.
const CREATING: [&str; 7] = ["agent", "exec", "run", "shell", "mcp", "serve", "plan"];
/// The settings that `-h` shows for those.
const FOR_CREATING: [(&str, &str); 6] = [
    ("image", "The image to run in"),
    ("allow", "A host that may be reached, or public"),
    ("copy_cwd", "Work on a copy of the current directory"),
    ("mount_cwd", "Work in the current directory itself"),
    ("memory", "The memory limit"),
    ("timeout", "How long a command may run"),
];

/// The commands of `root` that are in a group. One that was left out of the build is not there.
pub fn members<'a>(root: &'a Command, names: &'a [&str]) -> impl Iterator<Item = &'a Command> {
    names.iter().filter_map(|name| root.find_subcommand(name))
}

/// Has the help of `root` list its commands by group.
pub fn grouped(root: Command) -> Command {
    let (header, literal) = (*root.get_styles().get_header(), *root.get_styles().get_literal());
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        template += &format!("\n{header}{title}:{header:#}\n");
        for command in members(&root, names) {
            let about = command.get_about().map(StyledStr::to_string).unwrap_or_default();
            let name = command.get_name();
            template += &format!("  {literal}{name:<12}{literal:#} {}\n", first_clause(&about));
        }
    }
    template += "\nStart with `sandbox agent claude` in a repository, or `sandbox exec 'ls /'`.\n";
    template += "`sandbox COMMAND -h` shows a command's options, and --version the version.\n";
    root.help_template(template)
}

/// Leaves each command's own options and the commonest settings in its help.
pub fn short(command: Command) -> Command {
    if command.has_subcommands() {
        return command.mut_subcommands(short);
    }
    let settings = if CREATING.contains(&command.get_name()) { &FOR_CREATING[..] } else { &[] };
    let shorten = |argument: Arg| {
        if argument.get_help_heading().is_none() {
            let help = argument.get_help().map(StyledStr::to_string).unwrap_or_default();
            return argument.help(first_clause(&help).to_owned());
        }
        match FOR_ALL.iter().chain(settings).find(|(id, _)| argument.get_id() == id) {
            Some((_, help)) => argument.help(*help).help_heading(crate::flags::COMMON),
            None => argument.hide(true),
        }
    };
    command.mut_args(shorten).after_help("--help says more, and lists every setting.")
}

/// A help text without the details that follow its semicolon.
fn first_clause(text: &str) -> &str {
    text.split_once("; ").map_or(text, |(first, _)| first)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::command;

    fn leaves(command: Command) -> Vec<Command> {
        if !command.has_subcommands() {
            return vec![command];
        }
        command.get_subcommands().cloned().flat_map(leaves).collect()
    }

    #[test]
    fn every_command_is_in_one_group_and_fits_a_line() {
        let root = command(None);
        for name in root.get_subcommands().map(Command::get_name) {
            let groups = GROUPS.iter().filter(|(_, names)| names.contains(&name));
            assert_eq!(groups.count(), 1, "{name}");
        }
        let help = grouped(root).render_help().to_string();
        assert!(help.lines().all(|line| line.chars().count() <= 80), "{help}");
    }

    #[test]
    fn the_short_help_of_every_command_fits_45_lines_of_80_columns() {
        for leaf in leaves(short(command(None))) {
            let help = leaf.term_width(80).render_help().to_string();
            assert!(help.lines().count() <= 45 && help.contains("--task"), "{help}");
        }
    }
}
