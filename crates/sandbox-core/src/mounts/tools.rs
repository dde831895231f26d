//! Looking for the caller's own programs and toolchains.

use std::path::Path;

use sandbox_domain::mounts::host_paths::{PathKind, PathTrace, PathUse};
use sandbox_domain::mounts::host_tools::{HostTools, HostView, Search};
use sandbox_domain::ports::PathChecks;

use crate::context::Context;

/// What the programs with these `names` need and, `with_toolchains`, all that `host_tools` brings.
pub fn find<'a>(
    context: &Context,
    names: impl IntoIterator<Item = &'a String>,
    with_toolchains: bool,
) -> HostTools {
    let mut search = Search::new(&context.call.caller, context);
    if with_toolchains {
        search.add_toolchains();
    }
    names.into_iter().for_each(|name| search.add_program(name));
    search.found
}

impl HostView for Context {
    fn trace(&self, path: &Path) -> Option<PathTrace> {
        self.host.identify(path).ok()??;
        let trace = self.host.trace(path).ok()?;
        trace.safe_path(PathUse::Mount, self.host.state_dir()).ok()?;
        let is_dir = trace.kind()? == PathKind::Directory;
        let innermost = if is_dir { trace.real.join("program") } else { trace.real.clone() };
        (self.could_be_written(&innermost) == Ok(false)).then_some(trace)
    }

    fn program_start(&self, real: &Path) -> Option<Vec<u8>> {
        self.host.program_start(real)
    }

    fn names_in(&self, dir: &Path) -> Vec<String> {
        self.host.names_in(dir)
    }
}
