//! The host's directories that Hermes mounts, and the one in which its sessions start.

use std::path::PathBuf;

use sandbox_domain::Result;
use sandbox_domain::mounts::directories::{HOME, WORKSPACE};
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::mounts::volumes::ReadOnlyMount;
use sandbox_domain::settings::hermes_cache::{self, PARTS, SKILLS};
use sandbox_domain::settings::{CwdMount, Draft, LayoutKind, hermes};

use super::{DIR_IN_SANDBOX, Hermes};
use crate::host::trace_path;
use crate::settings::paths::PathResolver;

impl Hermes {
    /// Adds the starting directory and Hermes's read-only mounts. They depend on settings from elsewhere, so this comes last.
    pub fn add_dirs(&self, draft: &mut Draft, resolver: &PathResolver<'_>) -> Result<()> {
        let here = resolver.caller.here.as_deref();
        let cwd = self.cwd.as_deref().filter(|cwd| !matches!(*cwd, "." | "./" | "auto" | "cwd"));
        let start = match (&mut draft.given.mount_cwd, cwd) {
            (Some(CwdMount::At(dir)), Some(cwd)) if ![WORKSPACE, HOME].contains(&cwd) => {
                *dir = resolver.absolute(cwd, here)?;
                Some(WORKSPACE.into())
            }
            (Some(CwdMount::At(_)), _) => Some(WORKSPACE.into()),
            (_, Some(cwd)) if cwd == "~" || cwd.starts_with("~/") => {
                let expanded = resolver.absolute(cwd, here).unwrap_or_default();
                Some(hermes::start_dir(&expanded.to_string_lossy()).into())
            }
            (_, Some(cwd)) => Some(hermes::start_dir(cwd).into()),
            (_, None) => (draft.given.layout != Some(LayoutKind::Image)).then(|| HOME.into()),
        };
        draft.cwd = draft.cwd.take().or(start);

        let dirs = draft.given.readonly_dirs.get_or_insert_default();
        let volumes =
            draft.given.volumes.iter().flatten().map(|volume| volume.target.as_str().to_owned());
        let taken: Vec<_> =
            dirs.iter().map(|dir| dir.target.as_str().to_owned()).chain(volumes).collect();
        for (source, target) in self.shared_dirs(resolver)? {
            let in_own_cache = target.starts_with(hermes_cache::TARGET)
                && taken.iter().any(|own| own == hermes_cache::TARGET);
            if !taken.contains(&target) && !in_own_cache {
                dirs.insert(ReadOnlyMount { source, target: target.parse()?, implied: true });
            }
        }
        Ok(())
    }

    /// The source and target of each directory that Hermes shares: its skills, its caches, and external skills.
    fn shared_dirs(&self, resolver: &PathResolver<'_>) -> Result<Vec<(PathBuf, String)>> {
        let skills = self.dir.join("skills");
        let mut seen = vec![trace_path(&skills)?.real];
        let mut dirs = vec![(skills, SKILLS.into())];
        for (part, older) in PARTS {
            let older = self.dir.join(older);
            let is_in_use = older.read_dir().is_ok_and(|mut entries| entries.next().is_some());
            let source = if is_in_use { older } else { self.dir.join("cache").join(part) };
            dirs.push((source, format!("{}/{part}", hermes_cache::TARGET)));
        }
        for written in self.external_skills.iter().filter(|written| !written.trim().is_empty()) {
            let source = resolver.absolute(written.trim(), Some(&self.dir))?;
            let trace = trace_path(&source)?;
            if trace.kind() == Some(PathKind::Directory) && !seen.contains(&trace.real) {
                dirs.push((source, format!("{DIR_IN_SANDBOX}/external_skills/{}", seen.len() - 1)));
                seen.push(trace.real);
            }
        }
        Ok(dirs)
    }
}
