//! What Hermes Agent makes of the values in its `config.yaml`.

use crate::mounts::directories::HOME;
use crate::{Error, Result};

/// The keys whose variables Hermes overrides with its own defaults, once the file has a `terminal:` block.
const NEVER_FROM_VARIABLES: [&str; 4] =
    ["docker_image", "docker_forward_env", "docker_volumes", "docker_mount_cwd_to_workspace"];
/// The keys under `terminal:` that have no setting, and no bearing on a container.
const IRRELEVANT: [&str; 9] = [
    "auto_source_bashrc",
    "backend",
    "daemon_term_grace_seconds",
    "env_type",
    "home_mode",
    "lifetime_seconds",
    "persistent_shell",
    "shell_init_files",
    "sudo_password",
];
const OTHER_BACKENDS: [&str; 5] = ["ssh", "modal", "daytona", "singularity", "vercel"];

/// Whether the variable of a key that the file does not have counts.
pub fn takes_variable(key: &str, has_terminal_block: bool) -> bool {
    !(has_terminal_block && NEVER_FROM_VARIABLES.contains(&key))
}

/// Whether to report that a key under `terminal:`, which is no setting of ours, is ignored.
pub fn is_worth_a_notice(key: &str) -> bool {
    !IRRELEVANT.contains(&key) && !is_other_backend(key)
}

/// Whether `name` is one of Hermes's other backends, or a key of one.
pub fn is_other_backend(name: &str) -> bool {
    OTHER_BACKENDS.iter().any(|backend| name.starts_with(backend))
}

/// Reads a switch as Hermes does: any other text, also none, is false.
pub fn is_true(text: &str) -> bool {
    ["true", "1", "yes"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Fills in each `${NAME}`. One that has no value stays as it is.
pub fn expand(
    text: &str,
    mut value_of: impl FnMut(&str) -> Result<Option<String>>,
) -> Result<String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((name, after)) = after.split_once('}')
    {
        expanded += before;
        expanded += &value_of(name)?.unwrap_or_else(|| format!("${{{name}}}"));
        rest = after;
    }
    Ok(expanded + rest)
}

/// The first `${NAME}` in `text`.
pub fn first_reference(text: &str) -> Option<&str> {
    Some(text.split_once("${")?.1.split_once('}')?.0)
}

/// Where sessions start if the current directory is not mounted. `cwd` has had its `~` replaced by the host's home.
pub fn start_dir(cwd: &str) -> &str {
    let is_the_hosts = ["/Users/", "/home/"].iter().any(|prefix| cwd.starts_with(prefix));
    if cwd.starts_with('/') && !is_the_hosts { cwd } else { HOME }
}

/// The error for a file that enables Hermes's proxy, which would hold back secrets and other hosts, and is not used here.
pub fn proxy_refusal() -> Error {
    Error::unsupported(
        "`proxy.enabled` is true, but Hermes's proxy is not used here, so the network would be open",
        "say the same with the settings `allow` and `secrets`, or take `proxy` out of the file",
    )
}
