//! Host paths as a user writes them.

use std::path::{Component, Path, PathBuf};

use sandbox_domain::caller::Caller;
use sandbox_domain::{Error, Result};

/// Makes a host path absolute: `~` is the user's home, and a relative one starts at `base`.
pub fn host_path(text: &str, base: Option<&Path>, caller: &Caller) -> Result<PathBuf> {
    let unknown =
        |what| Error::invalid(format!("cannot resolve {text:?}: {what}"), "give an absolute path");
    let path = match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => caller
            .home
            .as_ref()
            .ok_or_else(|| unknown("there is no home folder"))?
            .join(rest.trim_start_matches('/')),
        _ if text.starts_with('/') => text.into(),
        _ => base.ok_or_else(|| unknown("the current folder is gone"))?.join(text),
    };
    // What `..` leads to depends on links, and one folder must have one spelling or it would be drift.
    let path: PathBuf = if path.components().any(|part| part == Component::ParentDir) {
        real_path(&path)
    } else {
        path.components().collect()
    };
    match path.to_str() {
        Some(_) => Ok(path),
        None => Err(unknown("the path is not UTF-8")),
    }
}

/// Resolves the links in as much of `path` as exists.
pub fn real_path(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|existing| {
        Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
    });
    resolved.as_deref().unwrap_or(path).components().collect()
}
