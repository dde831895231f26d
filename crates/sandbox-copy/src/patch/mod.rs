//! Differences as a list of changes, and as a patch in git's format.
//!
//! Paths start at the copied directory. For a copy of a repository's subdirectory, `git apply` therefore needs
//! `--directory`.

mod binary;
mod section;
mod text;

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Seek, Write};

use sandbox_domain::Result;
use sandbox_domain::ports::ChangeSet;
use sandbox_domain::repository::refs::ObjectId;
use sandbox_domain::working_copy::three_way::Step;
use sandbox_domain::working_copy::{Change, Difference, InnerPath, VersionKind, moves};

use crate::contents::Pool;
use crate::errors::in_temporary_dir;
use section::Section;
pub use section::object_id;

pub struct MovedSubmodule {
    pub path: InnerPath,
    pub from: ObjectId,
    pub to: ObjectId,
}

pub struct Report<'a> {
    pool: &'a Pool,
    uses_sha256: bool,
    pub submodules: Vec<MovedSubmodule>,
    pub run_by_git: BTreeSet<InnerPath>,
}

impl<'a> Report<'a> {
    pub fn new(pool: &'a Pool, uses_sha256: bool) -> Self {
        Self { pool, uses_sha256, submodules: Vec::new(), run_by_git: BTreeSet::new() }
    }

    /// The changes that `steps` write.
    pub fn of_steps(steps: &[Step], pool: &'a Pool) -> Result<ChangeSet> {
        let written = |step: &Step| {
            let write = step.write()?;
            Some(Difference {
                path: step.difference.path.clone(),
                old: write.before,
                new: write.after,
            })
        };
        Self::new(pool, false)
            .describe(&steps.iter().filter_map(written).collect::<Vec<_>>(), false)
    }

    /// Counts the lines of `differences`, which are in order. The patch goes to a temporary file.
    pub fn describe(&self, differences: &[Difference], with_patch: bool) -> Result<ChangeSet> {
        let mut found = ChangeSet::default();
        let file = with_patch.then(tempfile::tempfile).transpose().map_err(in_temporary_dir)?;
        let mut out = file.as_ref().map(BufWriter::new);
        let failed = |error| in_temporary_dir(error).within("cannot write the patch");
        let moves = moves::find(&differences.iter().collect::<Vec<_>>(), self.pool)?;
        let moved: BTreeSet<_> = moves.values().collect();
        for difference in differences {
            let from = moves.get(&difference.path);
            let from =
                from.and_then(|from| differences.binary_search_by(|it| it.path.cmp(from)).ok());
            let from = from.map_or(difference, |at| &differences[at]);
            let lines = if moved.contains(&difference.path) {
                Some((0, 0))
            } else {
                self.file(from, difference, out.as_mut()).map_err(failed)?
            };
            let is_run = self.run_by_git.contains(&difference.path);
            found.changes.push(
                Change::new(difference, lines).with(moves.get(&difference.path).cloned(), is_run),
            );
        }
        for MovedSubmodule { path, from, to } in &self.submodules {
            out.iter_mut()
                .try_for_each(|out| section::write_submodule(path, from.as_str(), to.as_str(), out))
                .map_err(failed)?;
            found.changes.push(Change::of_submodule(path.clone()));
        }
        found.changes.sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()));
        out.map(|mut out| out.flush()).transpose().map_err(failed)?;
        if let Some(mut file) = file {
            file.rewind().map_err(failed)?;
            found.patch = Some(Box::new(file));
        }
        Ok(found)
    }

    /// Writes the change from the old side of `from` to the new side of `to`, and gives the lines added and removed.
    fn file(
        &self,
        from: &Difference,
        to: &Difference,
        out: Option<&mut impl Write>,
    ) -> io::Result<Option<(u64, u64)>> {
        let section = |old, new| {
            Section::new([(&from.path, old), (&to.path, new)], self.pool, self.uses_sha256)
        };
        let whole = section(from.old, to.new)?;
        match (out, from.old.zip(to.new)) {
            (None, _) => {}
            // Git has no way to say that a file became a link.
            (Some(out), Some((old, new)))
                if (old.kind == VersionKind::Link) != (new.kind == VersionKind::Link) =>
            {
                section(from.old, None)?.write(out)?;
                section(None, to.new)?.write(out)?;
            }
            (Some(out), _) => whole.write(out)?,
        }
        Ok(whole.count())
    }
}
