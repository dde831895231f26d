//! The flags that every command takes: a few common ones, and one for each setting.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args};
use sandbox::Settings;
use sandbox::internal::{SETTINGS, Setting, Shape, Topic, with_bindings, with_wording};

use crate::console::Console;
use crate::wording::{self, TaskFlags};

pub const COMMON: &str = "Common options";

#[derive(Args)]
#[command(about = None, long_about = None, next_help_heading = COMMON)]
pub struct Common {
    /// The task, which has one sandbox [env: SANDBOX_TASK] [default: the one that `agent` bound to this directory, or else default]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    pub task: Vec<String>,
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
    pub json: bool,
    /// Print no notices or progress
    #[arg(short, long, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Log each step to stderr; SANDBOX_LOG takes a finer filter
    #[arg(long)]
    pub verbose: bool,
}

/// Adds these flags to `command`, or to each of its subcommands.
pub fn add_to(command: clap::Command) -> clap::Command {
    if command.has_subcommands() {
        return command.mut_subcommands(add_to);
    }
    let about = command.get_about().cloned().unwrap_or_default();
    Common::augment_args(command).about(about).args(of_settings())
}

/// A flag for each setting that has one, in the order of their topics.
fn of_settings() -> impl Iterator<Item = Arg> {
    let mut settings: Vec<_> = SETTINGS.iter().collect();
    settings.sort_by_key(|setting| setting.row.topic);
    settings.into_iter().filter_map(flag)
}

/// The heading under which `--help` lists a flag.
fn heading(topic: Topic) -> &'static str {
    match topic {
        Topic::Common => COMMON,
        Topic::Files => "Files and directories",
        Topic::Network => "Network",
        Topic::Variables => "Variables",
        Topic::Limits => "Limits",
        Topic::Lifecycle => "Lifecycle",
        Topic::Engine => "Images and engines",
        Topic::Kubernetes => "Kubernetes",
    }
}

fn flag(setting: &Setting) -> Option<Arg> {
    let help = match setting.row.default {
        "none" | "false" | "[]" | "{}" => setting.row.help.into(),
        default => format!("{} [default: {default}]", setting.row.help),
    };
    let flag = Arg::new(setting.key)
        .long(setting.key.replace('_', "-"))
        .help(help)
        .help_heading(heading(setting.row.topic));
    Some(match setting.row.shape {
        Shape::Switch => flag
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
        Shape::One(name) => flag.value_name(name).allow_negative_numbers(true),
        Shape::Many(name) => {
            let flag = flag.value_name(name).action(ArgAction::Append);
            match setting.key {
                "volumes" => flag.short('v').long("volume").alias("volumes"),
                "secrets" => flag.long("secret").alias("secrets"),
                "secret_commands" => flag.long("secret-command").alias("secret-commands"),
                "allow_requests" => flag.long("allow-request").alias("allow-requests"),
                key => flag.allow_hyphen_values(key == "extra_args"),
            }
        }
        Shape::NoFlag => return None,
    })
}

/// The environment's settings, with those of the flags over them.
pub fn settings(mut common: Common, matches: &ArgMatches, console: &Console) -> Settings {
    wording::repeat_in_hints(task_flags(&common, matches));
    let mut settings =
        Settings::from_environment().recreate(common.recreate).on_progress(console.progress());
    if let Some(task) = common.task.pop() {
        settings = settings.task(task);
    }
    if let Some(profile) = common.profile {
        settings = settings.profile(profile);
    }
    if let Some(file) = common.config {
        settings = settings.config(file);
    }
    for Setting { key, .. } in SETTINGS.iter().filter(|setting| setting.row.shape != Shape::NoFlag)
    {
        let values: Vec<_> = matches.get_many::<String>(key).into_iter().flatten().collect();
        settings = match values[..] {
            [] => settings,
            [value] => settings.set(key, value),
            _ => settings.set_list(key, values),
        };
    }
    with_wording(with_bindings(settings), wording::for_this_call)
}

/// The flags without which another call would not find this one's task.
fn task_flags(common: &Common, matches: &ArgMatches) -> TaskFlags {
    let setting = |key| matches.get_one::<String>(key).cloned();
    let others = [
        ("profile", common.profile.clone()),
        ("config", common.config.as_ref().map(|file| file.to_string_lossy().into())),
        ("state-dir", setting("state_dir")),
        ("label-namespace", setting("label_namespace")),
    ];
    let others = others.into_iter().filter_map(|(flag, value)| Some((flag, value?))).collect();
    TaskFlags { task: common.task.last().cloned(), others }
}
