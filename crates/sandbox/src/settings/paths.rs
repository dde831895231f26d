//! Host paths as a user writes them, and the files that settings are read from.

use std::cell::RefCell;
use std::path::{Component, Path, PathBuf};

use sandbox_domain::mounts::host_paths::{PathTrace, PathUse};
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::{Error, Result};

use crate::host::{LocalHost, trace_path};

/// Resolves paths before the state directory is known, and keeps their traces until they can be checked against its ledger.
pub struct PathResolver<'a> {
    pub caller: &'a Caller,
    traces: RefCell<Vec<PathTrace>>,
}

impl<'a> PathResolver<'a> {
    pub fn new(caller: &'a Caller) -> Self {
        Self { caller, traces: RefCell::default() }
    }

    /// Makes a host path absolute: `~` is the user's home, and a relative one starts at `base`.
    pub fn absolute(&self, text: &str, base: Option<&Path>) -> Result<PathBuf> {
        let unknown = |what| {
            Error::invalid(format!("cannot resolve {text:?}: {what}"), "give an absolute path")
        };
        let path = match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                let home = self.caller.home.as_ref();
                home.ok_or_else(|| unknown("there is no home directory"))?
                    .join(rest.trim_start_matches('/'))
            }
            _ if text.starts_with('/') => text.into(),
            _ => {
                let base = base.ok_or_else(|| unknown("the current directory is gone"))?;
                self.trace_pwd(base);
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
        path.to_str().map(PathBuf::from).ok_or_else(|| unknown("the path is not UTF-8"))
    }

    /// Keeps the trace of `PWD` if that leads to `dir`. A `cd` may have gone through a sandbox's link, and only `PWD` still shows that.
    fn trace_pwd(&self, dir: &Path) {
        let named = self.caller.variable("PWD").map(Path::new);
        if let Some(named) = named.filter(|named| named.is_absolute() && *named != dir)
            && let Ok(trace) = trace_path(named)
            && trace.real == dir
        {
            self.traces.borrow_mut().push(trace);
        }
    }

    /// Resolves the links in as much of `path` as exists.
    pub fn real(&self, path: &Path) -> Result<PathBuf> {
        let trace = trace_path(path)?;
        let real = trace.real.clone();
        if !trace.links.is_empty() {
            self.traces.borrow_mut().push(trace);
        }
        Ok(real)
    }

    /// Takes the traces that were kept since this was last called.
    pub fn take(&self) -> Vec<PathTrace> {
        self.traces.take()
    }
}

/// Refuses what was read if a sandbox could have made a link in its path.
pub fn check_traces(traces: impl IntoIterator<Item = PathTrace>, host: &LocalHost) -> Result<()> {
    traces.into_iter().try_for_each(|trace| {
        host.classify_links(trace)?.safe_path(PathUse::Copy, &host.state_dir).map(drop)
    })
}
