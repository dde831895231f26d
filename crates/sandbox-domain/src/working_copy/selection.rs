//! Which paths of the copy a call is about.

use std::path::{Path, PathBuf};

use super::InnerPath;
use crate::mounts::directories::WORKSPACE;
use crate::mounts::worktrees::lexically;
use crate::{Error, ErrorKind, Result};

/// The paths that a `diff` or an `apply` covers.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// The paths that the user named. With none, it is all.
    named: Vec<InnerPath>,
    mounted: Vec<InnerPath>,
}

impl Selection {
    /// Resolves `paths` within the copied `dir`. A relative path starts where the caller is if that is in `dir`, and else at its
    /// top. An absolute one may be the host's or the sandbox's. What is `mounted` in the copy is no part of it.
    pub fn new(
        paths: &[PathBuf],
        dir: &Path,
        here: Option<&Path>,
        mounted: Vec<InnerPath>,
    ) -> Result<Self> {
        let base = here.filter(|here| here.starts_with(dir)).unwrap_or(dir);
        let mut named = Vec::new();
        for path in paths {
            let whole = lexically(base, path);
            let Ok(inner) = whole.strip_prefix(dir).or_else(|_| whole.strip_prefix(WORKSPACE))
            else {
                let (path, dir) = (path.display(), dir.display());
                let message = format!("{path} is outside the directory {dir}");
                return Err(Error::invalid(message, "name a path in it"));
            };
            named.push(InnerPath::new(inner.as_os_str().as_encoded_bytes()));
        }
        // Only the top itself is no inner path.
        Ok(Self { named: named.into_iter().collect::<Option<_>>().unwrap_or_default(), mounted })
    }

    pub fn has(&self, path: &InnerPath) -> bool {
        !self.is_mounted(path)
            && (self.named.is_empty() || self.named.iter().any(|named| path.is_within(named)))
    }

    /// Whether any of it is in this directory.
    pub fn touches(&self, dir: &InnerPath) -> bool {
        self.has(dir) || self.named.iter().any(|named| named.is_within(dir))
    }

    /// The paths that the user named.
    pub fn named(&self) -> &[InnerPath] {
        &self.named
    }

    /// The mounts in the copy.
    pub fn mounted(&self) -> &[InnerPath] {
        &self.mounted
    }

    fn is_mounted(&self, path: &InnerPath) -> bool {
        self.mounted.iter().any(|mounted| path.is_within(mounted))
    }

    /// Refuses a named path that matches none of `paths`, so that a typo does not pass for a file that has not changed.
    pub fn check_all_match<'a>(
        &self,
        paths: impl Iterator<Item = &'a InnerPath> + Clone,
    ) -> Result<()> {
        let is_unmatched = |named: &&InnerPath| !paths.clone().any(|path| path.is_within(named));
        let Some(named) = self.named.iter().find(is_unmatched) else { return Ok(()) };
        let message = format!("the copy has no file at {named}, or only ignored ones");
        Err(Error::new(ErrorKind::NotFound, message, "check the name"))
    }
}
