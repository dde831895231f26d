//! A flag for each setting, and the heading that `--help` lists it under.

use clap::{Arg, ArgAction};
use sandbox::internal::{SETTINGS, Setting, Shape, Topic};

pub const COMMON: &str = "Common options";

/// The common ones come first.
pub fn of_settings() -> impl Iterator<Item = Arg> {
    let mut settings: Vec<_> = SETTINGS.iter().collect();
    settings.sort_by_key(|setting| setting.row.topic);
    settings.into_iter().filter_map(flag)
}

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
    let help = format!("{} [default: {}]", setting.row.help, setting.row.default);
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
        Shape::Many(name) if setting.key == "volumes" => flag
            .value_name(name)
            .action(ArgAction::Append)
            .short('v')
            .long("volume")
            .alias("volumes"),
        Shape::Many(name) if setting.key == "secrets" => {
            flag.value_name(name).action(ArgAction::Append).long("secret").alias("secrets")
        }
        Shape::Many(name) => flag
            .value_name(name)
            .action(ArgAction::Append)
            .allow_hyphen_values(setting.key == "extra_args"),
        Shape::NoFlag => return None,
    })
}
