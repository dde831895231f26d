//! Whether a runtime can do what the settings ask, and why a sandbox may have failed to start on it.

use super::capabilities::Capabilities;
use super::hardware::Gpus;
use crate::compose::Compose;
use crate::settings::{Effective, Entrypoint, Given, LayoutKind, Runtime};
use crate::{Error, ErrorKind, Result};

const ON_AN_ENGINE: &str = "run it on an engine, with {set image} and {set runtime=api}";

pub fn needs_an_image(runtime: Runtime) -> Error {
    let hint = "give one with {set image}, or use {set runtime=native}";
    Error::invalid(format!("the {runtime} runtime needs an image"), hint)
}

/// Refuses a setting that the runtime would have to ignore.
pub fn check(settings: &Effective, capabilities: &Capabilities) -> Result<()> {
    let (traits, runtime) = (&capabilities.traits, capabilities.traits.runtime);
    let refuse = |what: &str, hint: &str| {
        Err(Error::unsupported(format!("the {runtime} runtime cannot {what}"), hint))
    };
    let named_volume = settings.volumes.iter().any(|volume| volume.source.host_path().is_none());
    match (!traits.is_engineless, &settings.image) {
        (true, None) => Err(needs_an_image(runtime)),
        (_, Some(_)) if !capabilities.runs_images => {
            refuse("run an image", "leave out `image`, or use another runtime")
        }
        (false, _) if settings.oci_runtime.is_some() => {
            refuse("use an `oci_runtime`", ON_AN_ENGINE)
        }
        (false, None) if settings.layout == LayoutKind::Image || settings.platform.is_some() => {
            refuse("use an image's `layout` or `platform`", "give an image with {set image}")
        }
        (false, _) if !traits.inspects_images && settings.platform.is_some() => {
            refuse("choose an image's `platform`", "leave it out")
        }
        (false, _) if settings.gpus != Gpus::Count(0) => refuse("use `gpus`", ON_AN_ENGINE),
        _ if !traits.inspects_images
            && settings.compose.as_deref().is_some_and(Compose::has_several) =>
        {
            refuse("run several services", "use Docker, Podman or {set runtime=native}")
        }
        _ if !traits.inspects_images
            && settings.service().is_some_and(|it| !it.volumes.is_empty()) =>
        {
            refuse("make a Compose file's named volumes", "take them out of the file")
        }
        _ if traits.runs_elsewhere && !matches!(settings.gpus, Gpus::Count(_)) => {
            refuse("choose among a node's GPUs", "set `gpus` to a number")
        }
        (false, _) if named_volume => {
            refuse("mount a named volume", "start a host path with /, ./ or ~/")
        }
        _ if !traits.drives_program && !settings.extra_args.is_empty() => {
            refuse("take `extra_args`", "use {set runtime=cli} with an image, or leave them out")
        }
        _ if !traits.inspects_images && settings.entrypoint == Entrypoint::Keep => refuse(
            "keep an entrypoint, since it cannot inspect an image",
            "name the program as the `entrypoint` of a Compose file, or in `on_start`",
        ),
        _ => Ok(()),
    }
}

/// Refuses settings that ask for `/tmp` on disk, for a sandbox that has no disk for it.
pub fn check_tmp_in_memory(given: &Given) -> Result<()> {
    if given.tmp_size.is_some_and(|size| size.0 == 0) {
        let message = "/tmp cannot be on disk with a read-only root, or on a program's own runtime";
        return Err(Error::unsupported(message, "give `tmp_size` a size, or leave it out"));
    }
    Ok(())
}

/// The error for a new sandbox that did not start. `reason` is empty if it was gone before it could be asked.
pub fn start_failure(reason: &str) -> Error {
    let words = reason.to_ascii_lowercase();
    let confined = "an engine that AppArmor confines, as it does the snap of Docker, refuses the first program under no-new-privileges; use Docker's own packages, or Podman";
    let hint = if words.contains("exec format error") {
        "the image or the guest is for another CPU than the engine's; see `platform` and `guest_path`".into()
    } else if words.contains("exec") && words.contains("operation not permitted") {
        confined.into()
    } else if words.is_empty() {
        format!(
            "a task's sandbox stays to be asked, so {{open}} with the same settings may say why; {confined}"
        )
    } else {
        "check the image, and the mounts, limits and flags that {plan} shows".into()
    };
    let reason = if reason.is_empty() { "it ended at once" } else { reason };
    Error::new(ErrorKind::StartFailed, format!("the sandbox did not start: {reason}"), hint)
        .caused_by_text(reason)
}
