//! The fake as the host's half of a working copy. Copying and applying take a step for each file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandbox_domain::ports::{
    Baseline, ChangeRequest, ChangeSet, CopySource, Goal, Machine, WhichBaseline, WorkingCopies,
};
use sandbox_domain::repository::refs::RefName;
use sandbox_domain::working_copy::marker::CopyMarker;
use sandbox_domain::working_copy::{Change, Difference, FileVersion, InnerPath, VersionKind};
use sandbox_domain::{Error, Notice, Result};

use crate::guest::{Guest, workspace_of};
use crate::world::{Fake, Files};

impl WorkingCopies<Guest> for Fake {
    fn load_marker(&self, store: &Path) -> Result<Option<CopyMarker>> {
        Ok(self.world().markers.get(store).cloned())
    }

    fn save_marker(&self, store: &Path, marker: &CopyMarker) -> Result<()> {
        self.step("save marker", |world| drop(world.markers.insert(store.into(), marker.clone())))
    }

    fn baseline(&self, which: WhichBaseline<'_>) -> Result<Box<dyn Baseline<Guest>>> {
        let temporary = Path::new("/tmp").join(self.token());
        let (dir, files) = match which {
            WhichBaseline::New(store) => (store.into(), Files::new()),
            WhichBaseline::Temporary => (temporary, Files::new()),
            WhichBaseline::Stored(store) => (store.into(), self.world().files_in(store)),
            WhichBaseline::Borrowed(store) => (temporary, self.world().files_in(store)),
        };
        self.step("open baseline", |world| world.files.insert(dir.clone(), files))?;
        Ok(Box::new(FakeBaseline { fake: self.clone(), dir }))
    }

    fn workspace_names(&self, guest: &Guest) -> Result<Vec<String>> {
        let workspace = workspace_of(guest)?;
        Ok(self.world().files_in(&workspace).into_keys().collect())
    }

    fn clear_workspace(&self, guest: &Guest) -> Result<()> {
        let workspace = workspace_of(guest)?;
        self.workspace_names(guest)?
            .iter()
            .try_for_each(|name| self.write("delete file", &workspace, name, None))
    }

    fn compare_sandboxes(
        &self,
        [earlier, later]: [&Guest; 2],
        _: &str,
        _: &ChangeRequest,
    ) -> Result<ChangeSet> {
        Ok(self.compare(&workspace_of(earlier)?, &workspace_of(later)?))
    }
}

impl Fake {
    /// Writes a file in one step or, with no content, deletes it.
    fn write(
        &self,
        step: &'static str,
        dir: &Path,
        name: &str,
        content: Option<&str>,
    ) -> Result<()> {
        self.step(step, |world| {
            let files = world.files.entry(dir.into()).or_default();
            match content {
                Some(content) => files.insert(name.into(), content.into()),
                None => files.remove(name),
            };
        })
    }

    /// The differences between two directories.
    fn compare(&self, old: &Path, new: &Path) -> ChangeSet {
        let sides = [old, new].map(|dir| self.world().files_in(dir));
        let difference = |name: &String| {
            let [old, new] = sides.each_ref().map(|files| files.get(name));
            let path = InnerPath::new(name.as_str()).filter(|_| old != new)?;
            let some_file = |_| FileVersion { kind: VersionKind::File, size: 0, digest: [0; 32] };
            Some(Change::new(
                &Difference { path, old: old.map(some_file), new: new.map(some_file) },
                None,
            ))
        };
        let names: BTreeSet<_> = sides.iter().flat_map(Files::keys).collect();
        let changes = names.into_iter().filter_map(difference).collect();
        ChangeSet { changes, ..ChangeSet::default() }
    }
}

struct FakeBaseline {
    fake: Fake,
    dir: PathBuf,
}

impl Baseline<Guest> for FakeBaseline {
    fn copy_in(
        &mut self,
        source: &CopySource<'_>,
        guest: &Guest,
    ) -> Result<(Vec<Notice>, Vec<InnerPath>)> {
        let workspace = workspace_of(guest)?;
        let files = self.fake.world().files_in(source.dir);
        for (name, content) in &files {
            self.fake.write("copy file", &workspace, name, Some(content))?;
            self.fake.write("add to baseline", &self.dir, name, Some(content))?;
        }
        Ok(Default::default())
    }

    fn sync(&mut self, source: &CopySource<'_>, _: bool, guest: &Guest) -> Result<ChangeSet> {
        self.carry("sync file", source.dir, &workspace_of(guest)?)
    }

    fn changes(
        &mut self,
        source: &CopySource<'_>,
        request: &ChangeRequest,
        guest: &Guest,
    ) -> Result<ChangeSet> {
        if request.goal == (Goal::Apply { dry_run: false }) {
            return self.carry("apply file", &workspace_of(guest)?, source.dir);
        }
        Ok(self.fake.compare(&self.dir, &workspace_of(guest)?))
    }

    fn undo(&mut self, _: &CopySource<'_>, _: bool, _: &Guest) -> Result<ChangeSet> {
        Err(Error::unsupported("the fake runtime cannot undo an apply", "use a real runtime"))
    }

    fn branch(
        &mut self,
        _: &CopySource<'_>,
        _: &RefName,
        _: &ChangeRequest,
        _: &Guest,
    ) -> Result<ChangeSet> {
        Err(Error::unsupported("the fake runtime has no git", "use a real runtime"))
    }

    fn stray_commits(&mut self, _: &CopySource<'_>, _: &Guest) -> Result<u64> {
        Ok(0)
    }
}

impl FakeBaseline {
    /// Writes the changes of `from` since this baseline to `to`, with no merge.
    fn carry(&self, step: &'static str, from: &Path, to: &Path) -> Result<ChangeSet> {
        let found = self.fake.compare(&self.dir, from);
        let files = self.fake.world().files_in(from);
        for name in found.changes.iter().map(|change| change.path().to_string_lossy()) {
            let content = files.get(&*name).map(String::as_str);
            self.fake.write(step, to, &name, content)?;
            self.fake.write("add to baseline", &self.dir, &name, content)?;
        }
        Ok(found)
    }
}
