//! What a harness's sample takes from the user's own settings file and variables.
//!
//! Those say where and under which limits a sample runs. Only its task can give it anything of the
//! host's, which may hold the answers, or be shared with other samples.

use super::row::Topic;
use super::table::Setting;
use super::types::Network;
use super::value::Value;
use crate::{Notice, NoticeKind};

/// The common, file and variable settings that let nothing of the host's in.
/// `env_file` is only a source for the variables that a task names.
#[rustfmt::skip]
const HARMLESS: [&str; 15] = [
    "allow", "blocked_env", "cwd", "env_file", "hide", "hide_credentials", "image", "layout", "memory", "protect_git", "runtime",
    "shm_size", "state_dir", "timeout", "tmp_size",
];

/// What becomes of one of the user's settings.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SampleVerdict {
    Applies,
    Withheld,
    /// It is withheld, but the network stays closed, as it would have been with it.
    WithheldAndOffline,
}

/// What a task itself says, as far as that bears on the user's settings.
pub struct Sample {
    is_offline: bool,
}

impl Sample {
    /// Reads the task's `own` settings. A later one beats an earlier.
    pub fn new<'a>(own: impl IntoIterator<Item = (&'a str, &'a Value)>) -> Self {
        let network = own.into_iter().filter(|(key, _)| *key == "network").last();
        Self { is_offline: network.is_some_and(|(_, value)| value.bool() == Ok(false)) }
    }

    /// Decides whether a setting of the user's applies. An unknown key does, so that it is refused as it is elsewhere.
    pub fn judge(&self, key: &str, value: &Value) -> SampleVerdict {
        let Some(setting) = Setting::named(key) else { return SampleVerdict::Applies };
        let applies = match (key, setting.row.topic) {
            ("secrets", _) if !is_nothing(value) => return SampleVerdict::WithheldAndOffline,
            ("secrets" | "secret_commands" | "extra_args" | "setup" | "on_start", _) => false,
            ("allow" | "network", _) if self.is_offline => false,
            ("network", _) => value.parse() != Ok(Network::Host),
            (_, Topic::Common | Topic::Files | Topic::Variables) => HARMLESS.contains(&key),
            _ => true,
        };
        if applies { SampleVerdict::Applies } else { SampleVerdict::Withheld }
    }
}

fn is_nothing(value: &Value) -> bool {
    value.bool() == Ok(false) || value.list().is_ok_and(|entries| entries.is_empty())
}

/// Names those of the `withheld` settings that would have had an effect.
pub fn notice<'a>(withheld: impl IntoIterator<Item = (&'a str, &'a Value)>) -> Option<Notice> {
    let effective = withheld.into_iter().filter(|(_, value)| !is_nothing(value));
    let mut keys: Vec<_> = effective.map(|(key, _)| format!("`{key}`")).collect();
    keys.sort();
    keys.dedup();
    (!keys.is_empty()).then(|| {
        let message = format!("a sample does not get {} from your own settings", keys.join(", "));
        Notice::new(NoticeKind::SettingIgnored, message).with_hint("give its task what it needs")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_decides_where_a_sample_runs_and_only_its_task_what_gets_in() {
        let text = |text: &str| Value::Loose(text.into());
        let sample = Sample::new([]);
        for key in
            "volumes mount_cwd copy_cwd copy_include mount_git credential_files readonly_dirs \
                    persistent host_user extra_args env forward_env passthrough_env"
                .split_whitespace()
        {
            assert_eq!(sample.judge(key, &text("x")), SampleVerdict::Withheld, "{key}");
        }
        for key in ["runtime", "memory", "pids", "oci_runtime", "kube_namespace", "allow", "deny"] {
            assert_eq!(sample.judge(key, &text("x")), SampleVerdict::Applies, "{key}");
        }
        assert_eq!(sample.judge("network", &text("on")), SampleVerdict::Applies);
        assert_eq!(sample.judge("network", &text("host")), SampleVerdict::Withheld);
        assert_eq!(sample.judge("secrets", &text("T@api.test")), SampleVerdict::WithheldAndOffline);
        let offline = Sample::new([("network", &Value::Bool(false))]);
        assert_eq!(offline.judge("allow", &text("public")), SampleVerdict::Withheld);
    }
}
