//! Which of the user's files go into a copy, and which directories may be shared at all.
//!
//! Untracked files that often hold credentials stay behind: `.env`, `.env.*` except for examples, private keys,
//! `.netrc`, `.npmrc`, `.pypirc` and the like. What a first copy would leave behind is not synced either.
//! `hide_credentials` covers the same files in every writable mount, except for those that `copy_include` names.

use std::path::Path;

use super::{InnerPath, listed};
use crate::repository::config::Filter;
use crate::{Error, Notice, Result};

/// What is known of one of the user's files.
#[derive(Debug, Clone, Copy, Default)]
pub struct FileFacts {
    pub is_tracked: bool,
    pub is_ignored: bool,
    /// Whether `copy_include` names it.
    pub is_included: bool,
    /// Whether the copy has it already. That alone does not admit it: a user may fill in the `.env` that an agent made.
    pub is_in_baseline: bool,
    pub filter: Filter,
    /// Whether it was searched, and has one of the caller's tokens.
    pub holds_a_token: bool,
}

/// What a copy gets of a file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Admission {
    /// Its content, which is compared and synced from then on.
    Content,
    /// What git has stored of it, since its filter does not run in the sandbox.
    StoredForm,
    /// Its content, once. It never comes back.
    OneWay,
    Ignored,
    /// Nothing, since it may hold a credential.
    Credential,
    /// Nothing, since git has no stored form of it yet.
    Unfiltered,
}

pub fn admit(path: &InnerPath, facts: FileFacts) -> Admission {
    let is_filtered = matches!(facts.filter, Filter::CleanOnly | Filter::Smudged);
    match facts {
        _ if is_filtered && facts.is_included => Admission::OneWay,
        _ if is_filtered && facts.is_tracked => Admission::StoredForm,
        _ if facts.is_tracked || (facts.is_in_baseline && facts.is_included) => Admission::Content,
        FileFacts { is_ignored: true, is_included: true, .. } => Admission::OneWay,
        FileFacts { is_ignored: true, .. } => Admission::Ignored,
        _ if is_filtered => Admission::Unfiltered,
        _ if facts.is_included => Admission::Content,
        _ if facts.holds_a_token || may_hold_credentials(path.name()) => Admission::Credential,
        _ => Admission::Content,
    }
}

/// Whether `hide_credentials` covers a file, unless git tracks it. An installed package's own keys and roots are public.
pub fn is_hidden_in_a_mount(path: &InnerPath) -> bool {
    const PACKAGES: [&[u8]; 4] = [b"node_modules", b"site-packages", b"dist-packages", b"vendor"];
    let is_roots = [&b"cacert.pem"[..], b"cert.pem"].contains(&path.name());
    may_hold_credentials(path.name()) && !is_roots && !path.names().any(|it| PACKAGES.contains(&it))
}

/// Whether `hide_credentials` searches a file for the caller's tokens. To read all that git ignores would take too long,
/// and tools keep their settings at the top or in a directory such as `.claude`.
pub fn is_searched_in_a_mount(path: &InnerPath) -> bool {
    match path.names().collect::<Vec<_>>()[..] {
        [_] => true,
        [dir, _] => dir.starts_with(b"."),
        _ => false,
    }
}

pub fn may_hold_credentials(name: &[u8]) -> bool {
    const NAMES: [&str; 8] = [
        ".env",
        ".netrc",
        "_netrc",
        ".npmrc",
        ".pypirc",
        ".git-credentials",
        ".pgpass",
        ".htpasswd",
    ];
    const SSH_KEYS: [&str; 4] = ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
    const KEY_EXTENSIONS: [&str; 7] = ["pem", "key", "p8", "p12", "pfx", "ppk", "jks"];
    const EXAMPLES: [&str; 5] = ["example", "sample", "template", "dist", "defaults"];
    let name = String::from_utf8_lossy(name).to_lowercase();
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_example = name.split('.').any(|part| EXAMPLES.contains(&part));
    NAMES.contains(&&*name)
        || (name.starts_with(".env.") && !is_example)
        || (SSH_KEYS.iter().any(|key| name.starts_with(key))
            && ["", "bak", "old"].contains(&extension))
        || KEY_EXTENSIONS.contains(&extension)
}

impl Admission {
    /// The notice for the files of this admission, if the user would not expect it.
    pub fn notice(self, paths: &[&InnerPath]) -> Option<Notice> {
        let what = match self {
            _ if paths.is_empty() => return None,
            Self::Credential => "were not copied, since they may hold credentials",
            Self::Unfiltered => "were not copied, since they are untracked and under a git filter",
            Self::StoredForm => "are under a git filter, so the copy has them as git stores them",
            Self::Content | Self::OneWay | Self::Ignored => return None,
        };
        let message = format!("these {what}: {}", listed(paths, ", "));
        Some(Notice::skipped(message).with_hint("{set copy_include} copies one as it is"))
    }
}

/// Whether `dir` is the root, the user's `home`, or a directory above that.
pub fn holds_home(dir: &Path, home: Option<&Path>) -> bool {
    dir.parent().is_none() || home.is_some_and(|home| home.starts_with(dir))
}

/// Refuses to copy or mount `dir` as the current directory if the user's `home` is in it. `key` is the setting.
pub fn check_not_home(key: &str, dir: &Path, home: Option<&Path>) -> Result<()> {
    if !holds_home(dir, home) {
        return Ok(());
    }
    let dir = dir.display();
    Err(Error::invalid(
        format!("`{key}` of {dir} shows a sandbox your home directory, with its keys and logins"),
        "change to a project's directory, or mount this one on purpose with {set volumes}",
    ))
}
