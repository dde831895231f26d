//! The variables that every login starts from.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sandbox_protocol::Boot;

use crate::storage::state_files::{self, HOMES};

pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Files that show that the image has the locale C.UTF-8: where glibc keeps it, and musl, which has it built in.
const UTF_8_LOCALE_FILES: [&str; 4] = [
    "/usr/lib/locale/C.utf8",
    "/usr/lib/locale/C.UTF-8",
    "/lib/ld-musl-x86_64.so.1",
    "/lib/ld-musl-aarch64.so.1",
];

/// The image's variables and the boot file's, with a default for `PATH`.
fn given(boot: &Boot) -> BTreeMap<String, String> {
    let mut env: BTreeMap<String, String> = boot.env.iter().cloned().collect();
    let own = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    env.extend(own.filter(|(name, _)| !boot.entrypoint_env.contains(name)));
    env.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    env
}

/// What `docker exec` would give any user's command. It has `HOME` only if the image sets that.
pub fn for_direct_commands(boot: &Boot) -> BTreeMap<String, String> {
    let mut env = given(boot);
    // These are from the runtime, or from the script that started the guest.
    let is_added = |name: &str| {
        ["HOME", "PWD", "OLDPWD", "SHLVL", "_"].contains(&name)
            && boot.env.iter().all(|(own, _)| own != name)
    };
    env.retain(|name, _| !is_added(name));
    let hostname = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    env.entry("HOSTNAME".into()).or_insert_with(hostname);
    env
}

/// What a login starts from: the image's variables, with defaults for the locale and git's author.
pub fn of_image(boot: &Boot) -> BTreeMap<String, String> {
    let mut env = given(boot);
    let has_locale = ["LANG", "LC_ALL", "LC_CTYPE"].iter().any(|name| env.contains_key(*name));
    if !has_locale
        && !boot.image_layout
        && UTF_8_LOCALE_FILES.iter().any(|sign| Path::new(sign).exists())
    {
        env.insert("LANG".into(), "C.UTF-8".into());
    }
    if !env.contains_key("GIT_CONFIG_SYSTEM")
        && let Ok(file) = git_settings(!env.contains_key("EMAIL"))
    {
        env.insert("GIT_CONFIG_SYSTEM".into(), file);
    }
    env
}

/// Gives git someone to commit as. Only as the system's settings does that yield to all others.
fn git_settings(with_email: bool) -> io::Result<String> {
    let path = format!("{HOMES}/gitconfig");
    state_files::make_homes_dir();
    let mut file = match fs::File::create_new(&path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(path),
        file => file?,
    };
    let email = if with_email { "email = sandbox@localhost\n" } else { "" };
    write!(file, "[user]\nname = Sandbox\n{email}[include]\npath = /etc/gitconfig\n")?;
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    Ok(path)
}
