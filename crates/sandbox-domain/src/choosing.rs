//! Which runtime a new sandbox goes to, with which image, and whether that must be pulled first.

use crate::capabilities::{ImageFacts, Traits};
use crate::record::Stamp;
use crate::settings::{Given, ImageName, Network, Pull, Runtime};
use crate::{Error, ErrorKind, Notice};

/// Stands in for the host's system folders on a machine that forbids sandboxes over them.
pub const FALLBACK_IMAGE: &str = "docker.io/library/debian:stable-slim";

/// The runtimes to try for a new sandbox, in order. Of those `known`, the earlier are preferred.
pub fn candidates(given: &Given, previous: Option<&Stamp>, known: &[Traits]) -> Vec<Runtime> {
    if let Some(runtime) = given.runtime {
        return vec![runtime];
    }
    let has_image = given.image.is_some();
    let takes_flags = |traits: &Traits| traits.drives_program || !given.needs_program();
    let last =
        known.iter().find(|traits| Some(traits.runtime) == previous.map(|stamp| stamp.runtime));
    if let Some(last) = last.filter(|last| last.images == has_image && takes_flags(last)) {
        return vec![last.runtime];
    }
    // An image is never dropped, but with none an engine may stand in. A cluster must be asked for.
    let fits = |traits: &&Traits| {
        if traits.images { !traits.cluster && takes_flags(traits) } else { !has_image }
    };
    known.iter().filter(fits).map(|traits| traits.runtime).collect()
}

/// False if `next` would only wait again for the engine that has just failed to answer.
pub fn is_worth_trying(next: &Traits, present: &[Runtime], last_failure: Option<&Error>) -> bool {
    let same_engine = next.second_route_to.is_some_and(|first| present.contains(&first));
    !(same_engine && last_failure.is_some_and(|error| error.kind() == ErrorKind::EngineUnavailable))
}

/// The one error for candidates that all failed.
pub fn none_works(mut failures: Vec<Error>) -> Error {
    let of_the_machine = failures.iter().position(|error| error.machine_fault().is_some());
    if let Some(index) = of_the_machine.or((failures.len() == 1).then_some(0)) {
        return failures.swap_remove(index);
    }
    if failures.is_empty() {
        return Error::unsupported(
            "this build has no runtime for these settings",
            "build it with more cargo features",
        );
    }
    let messages: Vec<_> = failures.iter().map(Error::message).collect();
    let hints: Vec<_> = failures.iter().map(Error::remedy).collect();
    Error::new(ErrorKind::EngineUnavailable, messages.join("; and "), hints.join("; or "))
}

/// Gives an engine that stands in for a runtime with no image one of its own, and no more network than that would have had.
pub fn stand_in(given: &mut Given, chosen: &Traits) -> Option<Notice> {
    if given.image.is_some() || given.runtime.is_some() || !chosen.images {
        return None;
    }
    given.image = Some(ImageName(FALLBACK_IMAGE.into()));
    let network = *given.network.get_or_insert(Network::Off);
    Some(Notice::skipped(format!(
        "the native runtime does not work here (`sandbox doctor` says why), so this sandbox runs on the engine, with the image {FALLBACK_IMAGE} and the network {network}"
    )))
}

/// Whether the engine has an image of the wanted name, but for another platform.
pub fn other_platform(given: &Given, image: &ImageFacts) -> Option<Error> {
    let platform =
        given.platform.as_ref().filter(|platform| platform.excludes(image.cpu.as_ref()))?;
    Some(Error::new(
        ErrorKind::ImageUnavailable,
        format!(
            "the engine has {} for an {} CPU, and not for {platform}",
            given.image.as_ref()?,
            image.cpu.as_ref()?
        ),
        "check that the image has that variant and that `pull` allows getting it, or leave out `platform`",
    ))
}

/// An opening pulls once at most.
pub fn must_pull(setting: Pull, is_missing: bool, has_pulled: bool) -> bool {
    match setting {
        Pull::Always => !has_pulled,
        Pull::Missing => is_missing && !has_pulled,
        Pull::Never => false,
    }
}
