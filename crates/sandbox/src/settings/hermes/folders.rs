//! The host's folders that Hermes mounts, and the one in which its sessions start.

use std::path::{Path, PathBuf};

use sandbox_domain::mounts::directories::{HOME, WORKSPACE};
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::mounts::volumes::ReadOnlyMount;
use sandbox_domain::settings::hermes_cache::{self, PARTS, SKILLS};
use sandbox_domain::settings::{CwdMount, Draft, LayoutKind, hermes};
use sandbox_domain::{Notice, Result};

use super::{Hermes, INSIDE};
use crate::host::walk;
use crate::settings::paths::Follower;

impl Hermes {
    /// These depend on settings that may come from elsewhere, so they are added last.
    pub fn add_folders(&self, draft: &mut Draft, follower: &Follower<'_>) -> Result<()> {
        let here = follower.caller.here.as_deref();
        let cwd = self.cwd.as_deref().filter(|cwd| !matches!(*cwd, "." | "./" | "auto" | "cwd"));
        let start = match (&mut draft.given.mount_cwd, cwd) {
            (Some(CwdMount::At(folder)), Some(cwd)) if ![WORKSPACE, HOME].contains(&cwd) => {
                *folder = follower.absolute(cwd, here)?;
                Some(WORKSPACE.into())
            }
            (Some(CwdMount::At(_)), _) => Some(WORKSPACE.into()),
            (_, Some(cwd)) if cwd == "~" || cwd.starts_with("~/") => {
                let expanded = follower.absolute(cwd, here).unwrap_or_default();
                Some(hermes::start_folder(&expanded.to_string_lossy()).into())
            }
            (_, Some(cwd)) => Some(hermes::start_folder(cwd).into()),
            (_, None) => (draft.given.layout != Some(LayoutKind::Image)).then(|| HOME.into()),
        };
        draft.cwd = draft.cwd.take().or(start);

        let dirs = draft.given.readonly_dirs.get_or_insert_default();
        let volumes =
            draft.given.volumes.iter().flatten().map(|volume| volume.target.as_str().to_owned());
        let taken: Vec<_> =
            dirs.iter().map(|dir| dir.target.as_str().to_owned()).chain(volumes).collect();
        for (source, target) in self.shared_folders(follower)? {
            let in_own_cache = target.starts_with(hermes_cache::TARGET)
                && taken.iter().any(|own| own == hermes_cache::TARGET);
            if !taken.contains(&target) && !in_own_cache {
                dirs.insert(ReadOnlyMount { source, target: target.parse()?, implied: true });
            }
        }
        Ok(())
    }

    /// Each source and target.
    fn shared_folders(&self, follower: &Follower<'_>) -> Result<Vec<(PathBuf, String)>> {
        let skills = self.folder.join("skills");
        let mut seen = vec![walk(&skills)?.real];
        let mut folders = vec![(skills, SKILLS.into())];
        for (part, older) in PARTS {
            let older = self.folder.join(older);
            let is_in_use = older.read_dir().is_ok_and(|mut entries| entries.next().is_some());
            let source = if is_in_use { older } else { self.folder.join("cache").join(part) };
            folders.push((source, format!("{}/{part}", hermes_cache::TARGET)));
        }
        for written in self.external_skills.iter().filter(|written| !written.trim().is_empty()) {
            let source = follower.absolute(written.trim(), Some(&self.folder))?;
            let way = walk(&source)?;
            if way.kind() == Some(PathKind::Folder) && !seen.contains(&way.real) {
                folders.push((source, format!("{INSIDE}/external_skills/{}", seen.len() - 1)));
                seen.push(way.real);
            }
        }
        Ok(folders)
    }

    /// Names the folder in which Hermes itself keeps this task's files, if there is one.
    pub fn own_folder_notice(&self, state_dir: &Path, task: &str) -> Option<Notice> {
        let found = [state_dir, &self.folder.join("sandboxes")]
            .map(|root| root.join("docker").join(task.trim_start_matches('/')))
            .into_iter()
            .find(|folder| folder.is_dir())?;
        Some(Notice::skipped(format!(
            "Hermes's own files for this task, in {}, are not adopted or touched; `sandbox put` copies them in",
            found.display()
        )))
    }
}
