//! Which parts of a git directory go into a copy. These are allowlists, so that nothing unknown does.
//!
//! Hooks, reflogs and `FETCH_HEAD` stay behind, since any of them may hold a token.

use std::path::Path;

use crate::{Error, ErrorKind, Result};

/// A file that tells git where a part of a repository is.
pub struct GitPointer<'a> {
    pub file: &'a Path,
    pub target: &'a Path,
    /// Whether a sandbox could have written the file.
    pub could_be_forged: bool,
}

impl GitPointer<'_> {
    /// Refuses a pointer that may be forged, and so bring any repository into the copy, unless its target is `readable` anyway.
    pub fn check(&self, readable: &[&Path]) -> Result<()> {
        if !self.could_be_forged || readable.iter().any(|dir| self.target.starts_with(dir)) {
            return Ok(());
        }
        let (file, target) = (self.file.display(), self.target.display());
        let message = format!("{file} points at {target}, and a sandbox could have written it");
        let hint = "if it is not yours, delete it; if it is, copy from a fresh clone";
        Err(Error::new(ErrorKind::PermissionDenied, message, hint))
    }
}

/// Whether this part of the directory that a repository's worktrees share is copied.
pub fn is_shared_part(name: &str) -> bool {
    ["info", "objects", "packed-refs", "refs", "reftable", "shallow"].contains(&name)
}

/// Whether this part of one worktree's own directory is copied: its HEAD, its index, and a merge or rebase under way.
pub fn is_own_part(name: &str) -> bool {
    let parts = [
        "HEAD",
        "MERGE_MODE",
        "MERGE_MSG",
        "index",
        "info",
        "rebase-apply",
        "rebase-merge",
        "sequencer",
    ];
    parts.contains(&name)
        || name.starts_with("sharedindex.")
        || (name.ends_with("_HEAD") && name != "FETCH_HEAD")
}

/// Whether a file within those parts is not copied after all. `path` starts with the part's name.
pub fn is_left_behind(path: &str) -> bool {
    path.ends_with(".lock")
        || ["objects/info/alternates", "objects/info/http-alternates"].contains(&path)
}

/// The config that is copied: a section, whether it has subsections, and its keys.
const KEPT_CONFIG: [(&str, bool, &[&str]); 9] = [
    (
        "core",
        false,
        &["repositoryformatversion", "autocrlf", "eol", "sparsecheckout", "sparsecheckoutcone"],
    ),
    ("extensions", false, &["objectformat", "refstorage", "partialclone"]),
    ("index", false, &["sparse"]),
    ("pull", false, &["rebase", "ff"]),
    ("user", false, &["name", "email"]),
    ("submodule", false, &["active"]),
    ("submodule", true, &["url", "active", "branch"]),
    ("branch", true, &["remote", "pushremote", "merge", "rebase"]),
    ("remote", true, &["url", "pushurl", "fetch", "push", "promisor", "partialclonefilter"]),
];

/// The copy's `config`, from what `git config --list --null` printed of the user's.
pub fn config_for_copy(listing: &str) -> String {
    let mut config = String::from("[core]\n\tbare = false\n\tlogallrefupdates = true\n");
    let mut last_header = "[core]".to_owned();
    for entry in listing.split('\0') {
        let (name, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        let Some((prefix, key)) = name.rsplit_once('.') else { continue };
        let (section, subsection) =
            prefix.split_once('.').map_or((prefix, None), |(section, sub)| (section, Some(sub)));
        let is_kept = |(kept, has_sub, keys): &(&str, bool, &[&str])| {
            *kept == section && *has_sub == subsection.is_some() && keys.contains(&key)
        };
        if !KEPT_CONFIG.iter().any(is_kept) {
            continue;
        }
        let header = match subsection {
            Some(subsection) => format!("[{section} {}]", quoted(&without_credentials(subsection))),
            None => format!("[{section}]"),
        };
        if header != last_header {
            config += &format!("{header}\n");
            last_header = header;
        }
        config += &format!("\t{key} = {}\n", quoted(&without_credentials(value)));
    }
    config
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// Strips a URL's user, password and query, since a token may be in any of them. Only ssh's user is no secret.
fn without_credentials(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
    // The last `@` of all, since people leave `/` and `@` in a password as they are.
    let (user, place) = match rest.rsplit_once('@') {
        Some((before, after)) if before.contains(':') || !before.contains('/') => {
            (Some(before), after)
        }
        _ => (None, rest),
    };
    let place = place.split(['?', '#']).next().unwrap_or_default();
    match user.filter(|user| scheme.contains("ssh") && !user.contains(':')) {
        Some(user) => format!("{scheme}://{user}@{place}"),
        None => format!("{scheme}://{place}"),
    }
}
