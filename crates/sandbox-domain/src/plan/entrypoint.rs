//! Which of an image's own programs run: an init before the guest, and its entrypoint and command as a job.
//!
//! The job has the image's user and variables, and those of `env`.

use serde::{Deserialize, Serialize};

use crate::runtime::capabilities::{ImageFacts, RuntimeTraits};
use crate::runtime::health::HealthCheck;
use crate::settings::{Choices, Effective, Entrypoint};
use crate::{Error, Notice, NoticeKind, Result};

const S6_INITS: [&str; 2] = ["/init", "/package/admin/s6-overlay/command/init"];

/// What Docker would make a container's first process. The guest runs it as a job, after each start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MainProcess {
    /// Empty if there is only a check.
    pub words: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthCheck>,
}

#[derive(Default)]
pub struct Programs {
    /// An init that must be process 1, and so starts the guest. Usually there is none.
    pub init: Vec<String>,
    pub main_process: Option<MainProcess>,
}

pub fn programs(
    image: &ImageFacts,
    settings: &Effective,
    traits: &RuntimeTraits,
    notices: &mut Vec<Notice>,
) -> Result<Programs> {
    let first = image.entrypoint.first();
    let is_s6 = first.is_some_and(|program| S6_INITS.contains(&program.as_str()));
    let init = if is_s6 { image.entrypoint.clone() } else { Vec::new() };
    // Where an image cannot be inspected, what its service names is all that is known, and is run.
    let is_kept = settings.entrypoint == Entrypoint::Keep
        || (settings.compose.is_some() && !traits.inspects_images);
    if !is_kept {
        let Some(program) = first.filter(|_| settings.entrypoint == Entrypoint::Auto) else {
            return Ok(Programs::default());
        };
        if is_s6 && !traits.is_engineless {
            return Ok(Programs { init, main_process: None });
        }
        let message = format!("the image's entrypoint ({program}) was not run");
        let hint = if is_s6 {
            "only an engine can run an s6 init"
        } else {
            "set `entrypoint` to keep if it is needed"
        };
        notices.push(Notice::new(NoticeKind::ImageIgnored, message).with_hint(hint));
        return Ok(Programs::default());
    }
    if is_s6 && traits.is_engineless {
        return Err(Error::unsupported(
            format!(
                "the {} runtime cannot run the image's s6 init, which must be process 1",
                traits.runtime
            ),
            "use {set runtime=api}, or {set entrypoint=replace} to do without it",
        ));
    }
    let mut words = [&image.entrypoint[init.len()..], &image.command].concat();
    if only_keeps_alive(&words) {
        words.clear();
    }
    // Docker itself waits for no check. Compose does.
    let health = image
        .health
        .clone()
        .filter(|check| settings.compose.is_some() && !check.words().is_empty());
    let main_process =
        (!words.is_empty() || health.is_some()).then_some(MainProcess { words, health });
    Ok(Programs { init, main_process })
}

/// Whether a command does nothing but keep a container running. A sandbox needs no such thing, and it would never be idle.
fn only_keeps_alive(words: &[String]) -> bool {
    let mut words: Vec<&str> = words.iter().flat_map(|word| word.split_whitespace()).collect();
    let is_shell = |word: &str| ["sh", "bash"].contains(&word.rsplit('/').next().unwrap_or(word));
    if matches!(words[..], [shell, "-c", ..] if is_shell(shell)) {
        words.drain(..2);
    }
    match words[..] {
        ["tail", "-f" | "-F", "/dev/null"] | ["sleep", "infinity"] => true,
        [only] => is_shell(only),
        _ => false,
    }
}

/// The notice for a task that expects its image's entrypoint, on a runtime that cannot tell whether there is one.
pub fn unknown_notice(choices: &Choices, traits: &RuntimeTraits) -> Option<Notice> {
    let names_its_own = choices.given.service().is_some_and(|service| service.entrypoint.is_some());
    let is_expected = choices.given.compose.is_some() || choices.implied.contains("layout");
    (is_expected && !names_its_own && !traits.inspects_images).then(|| {
        let message = format!(
            "if the image has an entrypoint, it is not run: the {} runtime cannot inspect an image",
            traits.runtime
        );
        Notice::new(NoticeKind::ImageIgnored, message)
            .with_hint("name it as the `entrypoint` of a Compose file")
    })
}
