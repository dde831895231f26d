//! The cluster's refusals as typed errors, in its own words.

use std::time::Duration;

use sandbox_domain::{Error, ErrorKind, Result};

const ROLE: &str = "grant the Role that docs/kubernetes.md gives, in this namespace";

pub fn unreachable(mut error: &dyn std::error::Error) -> Error {
    while let Some(source) = error.source() {
        error = source;
    }
    Error::new(
        ErrorKind::EngineUnavailable,
        format!("the cluster cannot be reached: {error}"),
        "check that kubectl works with the same kubeconfig and context",
    )
    .caused_by_text(&error.to_string())
}

pub fn timed_out(waited: Duration, hint: &str) -> Error {
    let message = format!("the cluster gave no answer in {} s", waited.as_secs());
    Error::new(ErrorKind::EngineUnavailable, message, hint)
}

pub fn refused(error: kube::Error) -> Error {
    let status = match error {
        kube::Error::Api(status) => status,
        // A refused upgrade has no body to give the reason.
        kube::Error::UpgradeConnection(error) if error.to_string().contains("403") => {
            let message = format!("the cluster forbids pods/exec: {error}");
            return Error::new(ErrorKind::PermissionDenied, message, ROLE);
        }
        error => return unreachable(&error),
    };
    let (kind, hint) = match status.code {
        403 if status.message.contains("quota") => (
            ErrorKind::LimitExceeded,
            "remove sandboxes, lower `memory` or `cpus`, or have the quota raised",
        ),
        403 if status.message.contains(" cannot ") => (ErrorKind::PermissionDenied, ROLE),
        401 => (ErrorKind::PermissionDenied, "renew the credentials in the kubeconfig"),
        403 if status.message.contains("security context constraint") => (
            ErrorKind::StartFailed,
            "use {set kube_fs_group=none}, and leave out `kube_user` and `host_user`",
        ),
        403 if status.message.contains("violates PodSecurity") => {
            (ErrorKind::StartFailed, "give a user that is not root, with {set kube_user}")
        }
        400 | 403 | 404 | 422 => (
            ErrorKind::StartFailed,
            "check the `kube_*` settings and `oci_runtime` against what the cluster has and allows",
        ),
        _ => (ErrorKind::EngineUnavailable, "try again when the cluster is less busy"),
    };
    Error::new(kind, format!("the cluster refused: {}", status.message), hint)
        .caused_by(kube::Error::Api(status))
}

/// Whether a pod was refused for the rights that it asked for, by Pod Security or by OpenShift.
pub fn wants_restricted(error: &Error) -> bool {
    ["violates PodSecurity", "security context constraint"]
        .iter()
        .any(|sign| error.message().contains(sign))
}

/// Reads the refusals that a caller expects as `None`.
pub trait ResultExt<T> {
    /// `None` if the name is taken.
    fn unless_conflict(self) -> Result<Option<T>>;
    /// `None` if the object is gone, or another has its name.
    fn unless_changed(self) -> Result<Option<T>>;
}

impl<T> ResultExt<T> for kube::Result<T> {
    fn unless_conflict(self) -> Result<Option<T>> {
        match self {
            // A quota's own bookkeeping also conflicts, under another reason.
            Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Ok(None),
            result => result.map(Some).map_err(refused),
        }
    }

    fn unless_changed(self) -> Result<Option<T>> {
        match self {
            Err(kube::Error::Api(status))
                if matches!(status.code, 404 | 409) || status.message.contains("metadata.uid") =>
            {
                Ok(None)
            }
            result => result.map(Some).map_err(refused),
        }
    }
}
