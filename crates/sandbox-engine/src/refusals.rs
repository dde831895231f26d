//! Telling an engine's refusals apart. Podman gives most of them one status, so only the text can.
//! This reads what the engine says of a call, never what a command wrote.

use sandbox_domain::diagnostics::machine_fault::MachineFault;
use sandbox_domain::runtime::instance::{Created, Started};
use sandbox_domain::{Error, ErrorKind, Result};

/// What an engine that was reached answers: what it was asked for, or its reason for refusing.
pub type Answer<T = ()> = std::result::Result<T, String>;

fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

pub fn is_gone(text: &str) -> bool {
    mentions(
        text,
        &[
            "no such container",
            "no such object",
            "no container with",
            "container has already been removed",
        ],
    )
}

pub fn is_missing_image(text: &str) -> bool {
    mentions(
        text,
        &[
            "no such image",
            "image not known",
            "failed to find image",
            "invalid reference format",
            "repository name must be",
        ],
    )
}

/// Whether a path in a container is missing.
pub fn is_missing_path(text: &str) -> bool {
    mentions(
        text,
        &[
            "could not find the file",
            "could not be found",
            "no such container:path",
            "no such file",
            "not a directory",
        ],
    )
}

pub fn is_missing_volume(text: &str) -> bool {
    mentions(text, &["no such volume"])
}

/// Whether a volume is gone or in use, and so is no orphan.
pub fn is_not_orphaned(text: &str) -> bool {
    is_missing_volume(text) || mentions(text, &["volume is in use", "is being used"])
}

pub(crate) fn is_being_removed(text: &str) -> bool {
    mentions(text, &["already in progress", "marked for removal"])
}

pub(crate) fn is_running(text: &str) -> bool {
    mentions(text, &["running", "paused"])
}

/// Fails if Docker Desktop, or an engine in Colima, says that a path is not in its virtual machine.
fn check_shared(text: &str) -> Result<()> {
    if !mentions(text, &["mounts denied", "bind source path does not exist"]) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::StartFailed,
        format!("the engine cannot see a path that the sandbox mounts: {text}"),
        "if the engine runs in a virtual machine, share that directory in its settings, or keep it and `state_dir` in your home",
    ))
}

/// Interprets a refusal to create a container.
pub fn of_create(text: &str) -> Result<Created> {
    check_shared(text)?;
    if mentions(text, &["is already in use", "that name is already"]) {
        Ok(Created::AlreadyExists)
    } else if mentions(text, &["storage-opt", "storage option", "pquota"]) {
        Ok(Created::NoDiskLimit)
    } else {
        let hint =
            "{plan} shows what was asked of it; check the mounts, `oci_runtime` and `extra_args`";
        Err(Error::new(
            ErrorKind::StartFailed,
            format!("the engine refused to create the sandbox: {text}"),
            hint,
        )
        .caused_by_text(text))
    }
}

/// Interprets a refusal to start a container. Only a failure of its own set-up is its fault, and gets it replaced.
pub fn of_start(text: &str) -> Result<Started> {
    check_shared(text)?;
    let own_fault = [
        "oci runtime",
        "runc",
        "crun",
        "failed to create shim",
        "failed to create task",
        "mount",
        "unable to find user",
        "id already in use",
        "operation not permitted",
        "exec format error",
        "no such file",
        "not found",
    ];
    if is_gone(text) || is_being_removed(text) {
        Ok(Started::Gone)
    } else if mentions(text, &own_fault)
        && !mentions(text, &["shutting down"])
        && MachineFault::named_in(text).is_none()
    {
        Ok(Started::Broken(text.into()))
    } else {
        Err(Error::new(
            ErrorKind::StartFailed,
            format!("the engine did not start the sandbox: {text}"),
            "see the engine's log, and try again",
        )
        .caused_by_text(text))
    }
}

pub fn missing_image(name: &str) -> Error {
    Error::new(
        ErrorKind::ImageUnavailable,
        format!("the engine does not have the image {name}"),
        "check its name, and pull it or set `pull` to missing",
    )
}

pub fn failed_pull(name: &str, reason: &str) -> Error {
    let hint = if ["answered 429", "answered 5", "broke off"].iter().any(|it| reason.contains(it)) {
        "the registry kept failing; try again later, which keeps the layers that are whole"
    } else {
        "check its name and the network; for a private registry, log in with `docker login` or `podman login`"
    };
    Error::new(ErrorKind::ImageUnavailable, format!("cannot pull {name}: {reason}"), hint)
        .caused_by_text(reason)
}

pub fn unreadable(what: &str) -> Error {
    Error::new(
        ErrorKind::EngineUnavailable,
        format!("the engine's answer to `{what}` cannot be read"),
        "check that it is Docker 20.10, Podman 4.3 or later",
    )
}

/// The error for an engine that could not be reached at all.
pub fn unreachable(engine: &str, reason: &str) -> Error {
    let (what, hint) = if mentions(reason, &["permission denied"]) {
        (
            "refused this user",
            "join the engine's group (often `docker`), use a rootless engine, or use {set runtime=native}",
        )
    } else {
        (
            "cannot be reached",
            "start the engine or correct DOCKER_HOST, or use {set runtime=native}",
        )
    };
    Error::new(ErrorKind::EngineUnavailable, format!("{engine} {what}: {reason}"), hint)
        .caused_by_text(reason)
}

pub fn no_answer(engine: &str) -> Error {
    Error::new(
        ErrorKind::EngineUnavailable,
        format!("{engine} gave no answer in 5 s"),
        "restart the engine if it hangs, or try again when it is less busy",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_a_virtual_machine_lacks_says_nothing_against_the_sandbox() {
        for text in [
            "Mounts denied: \nThe path /opt/app is not shared from the host",
            "invalid mount config for type \"bind\": bind source path does not exist: /opt/app",
        ] {
            for refusal in [of_create(text).unwrap_err(), of_start(text).unwrap_err()] {
                assert!(refusal.hint().contains("share that directory"), "{text}");
            }
        }
    }
}
