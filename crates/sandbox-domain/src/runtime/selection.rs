//! Which runtime a new sandbox goes to, with which image, and whether that must be pulled first.

use super::capabilities::{ImageFacts, RuntimeTraits};
use super::hardware::Gpus;
use crate::settings::{Choices, Given, ImageName, Network, Pull, Runtime};
use crate::state::record::CreationMetadata;
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

/// The image that replaces the host's system directories on a machine that forbids sandboxes over them.
pub const FALLBACK_IMAGE: &str = "docker.io/library/debian:stable-slim";

/// The runtimes to try for a new sandbox, in order. Of `runtimes`, the earlier are preferred.
pub fn candidates(
    given: &Given,
    previous: Option<&CreationMetadata>,
    runtimes: &[RuntimeTraits],
) -> Vec<Runtime> {
    if let Some(runtime) = given.runtime {
        return vec![runtime];
    }
    if given.image.as_ref().is_some_and(ImageName::is_archive) {
        let fitting = runtimes.iter().filter(|traits| takes_archives(traits));
        return fitting.map(|traits| traits.runtime).collect();
    }
    let has_image = given.image.is_some();
    let takes_flags = |traits: &RuntimeTraits| traits.drives_program || !given.needs_program();
    let last = runtimes
        .iter()
        .find(|traits| Some(traits.runtime) == previous.map(|metadata| metadata.runtime));
    let had_image = previous.is_some_and(|metadata| metadata.choices.given.image.is_some());
    let still_fits = |last: &&RuntimeTraits| {
        if last.is_engineless {
            has_image == had_image && !(has_image && needs_an_engine(given))
        } else {
            has_image
        }
    };
    if let Some(last) = last.filter(|last| still_fits(last) && takes_flags(last)) {
        return vec![last.runtime];
    }
    // An image goes to an engine, and with none an engine is the fallback. A cluster must be asked for.
    let fits = |traits: &&RuntimeTraits| {
        if traits.is_engineless {
            !has_image
        } else {
            !traits.runs_elsewhere && takes_flags(traits)
        }
    };
    runtimes.iter().filter(fits).map(|traits| traits.runtime).collect()
}

fn takes_archives(traits: &RuntimeTraits) -> bool {
    traits.is_engineless && traits.inspects_images
}

/// Refuses an image archive on a runtime that takes only names, so that a path is never sent to an engine as one.
pub fn check_archive(given: &Given, chosen: &RuntimeTraits) -> Result<()> {
    match &given.image {
        Some(image) if image.is_archive() && !takes_archives(chosen) => Err(Error::unsupported(
            format!("the {} runtime cannot run the archive {image}", chosen.runtime),
            "use {set runtime=native}, or load it into the engine and give its name",
        )),
        _ => Ok(()),
    }
}

/// The runtime for an image on a machine where no engine is installed or named.
pub fn without_an_engine(mut choices: Choices, runtimes: &[RuntimeTraits]) -> Option<Runtime> {
    let engineless = runtimes.iter().find(|traits| traits.is_engineless)?;
    drop_unsupported_defaults(&mut choices, engineless);
    let given = &choices.given;
    let may_choose = given.runtime.is_none() && given.image.is_some() && !needs_an_engine(given);
    may_choose.then_some(engineless.runtime)
}

/// The runtime for a harness's sample whose engine did not answer, if the sample can do without one.
pub fn when_no_engine_answers(
    choices: &Choices,
    runtimes: &[RuntimeTraits],
    failure: &Error,
) -> Option<(Runtime, Notice)> {
    let runtime = without_an_engine(choices.clone(), runtimes)?;
    let message = format!(
        "no engine answers, so the sample runs on the {runtime} runtime: {}",
        failure.message()
    );
    (failure.kind() == ErrorKind::EngineUnavailable)
        .then(|| (runtime, Notice::new(NoticeKind::Fallback, message)))
}

/// Whether a sample that wants the network must get it through the gate, with the rule `public`.
pub fn needs_the_gate_for_its_network(choices: &Choices, chosen: &RuntimeTraits) -> bool {
    choices.given.network == Some(Network::On)
        && choices.implied.contains("network")
        && !chosen.networks.contains(&Network::On)
}

/// Drops what only a Hermes file's or an adapter's default asks for, if the runtime cannot do it.
pub fn drop_unsupported_defaults(choices: &mut Choices, chosen: &RuntimeTraits) {
    if !chosen.inspects_images && choices.implied.remove("entrypoint") {
        choices.given.entrypoint = None;
    }
    // Such a pod is in a namespace that forbids root, and so any capability.
    let is_restricted = chosen.takes_kube_settings && choices.given.kube_user.is_some();
    if is_restricted && choices.implied.remove("privileges") {
        choices.given.privileges = None;
    }
    let is_open = choices.given.network == Some(Network::On);
    if is_open && !chosen.networks.contains(&Network::On) && choices.implied.remove("network") {
        choices.given.network = None;
    }
}

fn needs_an_engine(given: &Given) -> bool {
    given.needs_program()
        || given.network == Some(Network::On)
        || given.oci_runtime.is_some()
        || given.gpus.as_ref().is_some_and(|gpus| *gpus != Gpus::Count(0))
        || given.volumes.iter().flatten().any(|volume| volume.source.host_path().is_none())
}

/// Whether to try `next`. Not if it would only wait again for the engine that has just failed to answer.
pub fn is_worth_trying(
    next: &RuntimeTraits,
    present: &[Runtime],
    last_failure: Option<&Error>,
) -> bool {
    let same_engine = next.second_route_to.is_some_and(|first| present.contains(&first));
    !(same_engine && last_failure.is_some_and(|error| error.kind() == ErrorKind::EngineUnavailable))
}

/// The one error for candidates that all failed.
pub fn all_failed(mut failures: Vec<Error>) -> Error {
    let of_the_machine = failures.iter().position(|error| error.machine_fault().is_some());
    if let Some(index) = of_the_machine.or((failures.len() == 1).then_some(0)) {
        return failures.swap_remove(index);
    }
    if failures.is_empty() {
        let hint = "build it with more cargo features";
        return Error::unsupported("this build has no runtime for these settings", hint);
    }
    let messages: Vec<_> = failures.iter().map(Error::message).collect();
    let hints: Vec<_> = failures.iter().map(Error::remedy).collect();
    Error::new(ErrorKind::EngineUnavailable, messages.join("; and "), hints.join("; or "))
}

/// The notice for a runtime that was `chosen` as a fallback. If that is an engine, `given` gets the fallback image.
pub fn announce_fallback(given: &mut Given, chosen: &RuntimeTraits) -> Option<Notice> {
    let is_archive = given.image.as_ref().is_some_and(ImageName::is_archive);
    if given.runtime.is_some() || is_archive || given.image.is_some() != chosen.is_engineless {
        return None;
    }
    if chosen.is_engineless {
        let message = "no engine was found, so the image runs on the native runtime";
        return Some(Notice::new(NoticeKind::Fallback, message));
    }
    given.image = Some(ImageName(FALLBACK_IMAGE.into()));
    let message = format!(
        "the native runtime does not work here, so this sandbox runs on the engine, with the image {FALLBACK_IMAGE}"
    );
    Some(Notice::new(NoticeKind::Fallback, message).with_hint("{doctor} says why"))
}

/// The error for an image that has the wanted name, but is for another platform.
pub fn other_platform(given: &Given, image: &ImageFacts) -> Option<Error> {
    let platform =
        given.platform.as_ref().filter(|platform| platform.excludes(image.cpu.as_ref()))?;
    let (name, cpu) = (given.image.as_ref()?, image.cpu.as_ref()?);
    let message = format!("the engine has {name} for an {cpu} CPU, and not for {platform}");
    let hint = "check that the image has that variant and that `pull` allows getting it, or leave out `platform`";
    Some(Error::new(ErrorKind::ImageUnavailable, message, hint))
}

/// Whether to pull the image now. Opening a sandbox pulls once at most.
pub fn must_pull(setting: Pull, is_missing: bool, has_pulled: bool) -> bool {
    match setting {
        Pull::Always => !has_pulled,
        Pull::Missing => is_missing && !has_pulled,
        Pull::Never => false,
    }
}
