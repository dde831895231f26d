//! When a sandbox needs its services, `setup` and `on_start`, and what a failed `setup` means.

use std::time::Duration;

use crate::runtime::capabilities::RuntimeTraits;
use crate::settings::Given;
use crate::state::record::CreationMetadata;
use crate::{Error, ErrorKind, Notice, NoticeKind};

/// How long `setup` may run. The setting `timeout` is for the caller's own commands.
pub const SETUP_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// The script `setup`, which may be empty, and the commands of `on_start`.
pub fn scripts(metadata: &CreationMetadata) -> (&str, &[String]) {
    let Given { setup, on_start, .. } = &metadata.choices.given;
    (setup.as_deref().unwrap_or_default(), on_start.as_deref().unwrap_or_default())
}

pub fn is_needed(metadata: &CreationMetadata) -> bool {
    let (setup, on_start) = scripts(metadata);
    let has_services = metadata.main_process.is_some() || metadata.group.is_some();
    !metadata.is_sidecar() && (has_services || !setup.is_empty() || !on_start.is_empty())
}

/// Whether a stop takes something that `setup` may have written.
pub fn is_lost_at_stop(metadata: &CreationMetadata, traits: Option<RuntimeTraits>) -> bool {
    !metadata.outlasts_a_stop() || !traits.is_some_and(|traits| traits.keeps_root)
}

/// Whether a call corrects the `setup` of a sandbox in which that has only failed. It then need not agree to a replacement,
/// since no command has run there. `failed_in` is the incarnation in which it last did.
pub fn is_corrected(given: &Given, metadata: &CreationMetadata, failed_in: &str) -> bool {
    failed_in == metadata.incarnation
        && given.setup.as_ref().is_some_and(|setup| setup != scripts(metadata).0)
}

/// The error for a `setup` that ended as `how` says.
pub fn failed(how: &str, output: &str, notices: &[Notice]) -> Error {
    let notices = notices.iter().map(|notice| format!("\n{}", notice.message()));
    let message = format!("`setup` {how}:\n{}{}", output.trim_end(), String::from_iter(notices));
    let hint = "the next call tries again; {set setup} gives a corrected script, or an empty one";
    Error::new(ErrorKind::StartFailed, message, hint)
}

pub fn not_started(error: &Error) -> Notice {
    Notice::new(
        NoticeKind::SettingIgnored,
        format!("what runs after each start has not all run: {error}"),
    )
}
