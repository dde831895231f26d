//! Host paths as a user writes them, and the files that settings are read from.

use std::cell::RefCell;
use std::path::{Component, Path, PathBuf};

use sandbox_domain::mounts::host_paths::{PathTrace, PathUse};
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::{Error, Result};

use crate::host::{LocalHost, walk};

/// Follows paths before the state directory is known, and keeps the ways for when they can be vetted.
pub struct Follower<'a> {
    pub caller: &'a Caller,
    followed: RefCell<Vec<PathTrace>>,
}

impl<'a> Follower<'a> {
    pub fn new(caller: &'a Caller) -> Self {
        Self { caller, followed: RefCell::default() }
    }

    /// Makes a host path absolute: `~` is the user's home, and a relative one starts at `base`.
    pub fn absolute(&self, text: &str, base: Option<&Path>) -> Result<PathBuf> {
        let unknown = |what| {
            Error::invalid(format!("cannot resolve {text:?}: {what}"), "give an absolute path")
        };
        let path = match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => self
                .caller
                .home
                .as_ref()
                .ok_or_else(|| unknown("there is no home directory"))?
                .join(rest.trim_start_matches('/')),
            _ if text.starts_with('/') => text.into(),
            _ => {
                let base = base.ok_or_else(|| unknown("the current directory is gone"))?;
                self.follow_the_shell_to(base);
                base.join(text)
            }
        };
        // What `..` leads to depends on links, and one directory must have one spelling or it would be drift.
        let path: PathBuf = match path.components().collect::<Vec<_>>() {
            parts if !parts.contains(&Component::ParentDir) => parts.iter().collect(),
            _ => {
                let real = self.real(&path)?;
                // A `..` behind a name that is not there cannot be followed.
                let climbed = path.ancestors().find(|part| part.ends_with(".."));
                if climbed.is_some_and(|climbed| !climbed.exists()) { path } else { real }
            }
        };
        match path.to_str() {
            Some(_) => Ok(path),
            None => Err(unknown("the path is not UTF-8")),
        }
    }

    /// A `cd` may have gone through a sandbox's link, and only `PWD` still shows that.
    fn follow_the_shell_to(&self, dir: &Path) {
        let named = self.caller.variable("PWD").map(Path::new);
        if let Some(named) = named.filter(|named| named.is_absolute() && *named != dir)
            && let Ok(way) = walk(named)
            && way.real == dir
        {
            self.followed.borrow_mut().push(way);
        }
    }

    /// Resolves the links in as much of `path` as exists.
    pub fn real(&self, path: &Path) -> Result<PathBuf> {
        let trace = walk(path)?;
        let real = trace.real.clone();
        if !trace.links.is_empty() {
            self.followed.borrow_mut().push(trace);
        }
        Ok(real)
    }

    /// The ways that had a link in them, since this was last called.
    pub fn take(&self) -> Vec<PathTrace> {
        self.followed.take()
    }
}

/// Refuses what was read if a sandbox could have steered the way to it.
pub fn vet_read(ways: impl IntoIterator<Item = PathTrace>, host: &LocalHost) -> Result<()> {
    ways.into_iter()
        .try_for_each(|way| host.judge(way)?.vet(PathUse::Copy, &host.state_dir).map(drop))
}
