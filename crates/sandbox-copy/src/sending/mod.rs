//! Reading the user's directory into a tree stream for the sandbox, and into the baseline.

mod outlet;
mod repository;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, Stat};
use sandbox_domain::working_copy::apply::{STAGING_NAME, listed};
use sandbox_domain::working_copy::{InnerPath, VersionKind};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_protocol::FileAction;

use crate::baseline::{Baseline, Entries};
use crate::dir::{Directory, mode_of, type_of};
use crate::git::Repository;
use crate::ignoring::{Included, Rules};
use crate::inside::Inside;
use crate::source::{Source, as_path, failed};
use outlet::Outlet;

/// What holds in one directory.
#[derive(Clone)]
struct Scope<'a> {
    repository: Option<&'a Repository>,
    tracked: &'a BTreeSet<InnerPath>,
    /// `None` in a directory that is ignored.
    rules: Option<Rules>,
}

struct Sender<'a, W> {
    source: &'a Source<'a>,
    included: Included,
    baseline: &'a Baseline,
    outlet: Outlet<W>,
    entries: Entries,
    /// Git directories that lie in the copied one under another name than `.git`.
    git_dirs: Vec<InnerPath>,
    unreadable: Vec<InnerPath>,
    notices: Vec<Notice>,
}

/// Copies the directory's content into the sandbox, and makes the empty `baseline` that of the copy.
///
/// It gives the notices, and the git directories that were found under other names.
pub fn send(
    source: &Source<'_>,
    include: &[String],
    baseline: &mut Baseline,
    inside: &Inside<'_>,
) -> Result<(Vec<Notice>, Vec<InnerPath>)> {
    let top = Directory::open(source.dir).map_err(|error| failed(source.dir, error))?;
    let mut sender = Sender {
        source,
        included: Included::new(include)?,
        baseline,
        outlet: Outlet::begin(inside.begin(FileAction::Unpack)?)
            .map_err(|error| failed(source.dir, error))?,
        entries: Vec::new(),
        git_dirs: Vec::new(),
        unreadable: Vec::new(),
        notices: Vec::new(),
    };
    sender.top(&top)?;
    let Sender { outlet, entries, git_dirs, unreadable, mut notices, .. } = sender;
    outlet.end().and_then(|mut talk| talk.finish()).map_err(|error| failed(source.dir, error))?;
    if !unreadable.is_empty() {
        let paths = listed(&unreadable.iter().collect::<Vec<_>>(), ", ");
        notices
            .push(Notice::skipped(format!("these cannot be read, and were not copied: {paths}")));
    }
    baseline.settle_copy(entries).map(|()| (notices, git_dirs))
}

impl<W: Write> Sender<'_, W> {
    fn top(&mut self, top: &Directory) -> Result<()> {
        let (mut tracked, mut rules) = (BTreeSet::new(), Rules::default());
        let has_own = Repository::at(self.source, self.source.dir, None)?.is_some();
        if let Some(above) = Repository::above(self.source).filter(|_| !has_own)
            && let Some(around) = Rules::around(self.source, &above)?
        {
            (tracked, rules) = (above.tracked(self.source)?, around);
            self.notices.push(Notice::skipped(format!(
                "the copy has no git history, since it is only a part of the repository {}; copy from there to have it",
                above.top.display()
            )));
        }
        self.dir(top, None, &Scope { repository: None, tracked: &tracked, rules: Some(rules) })
    }

    fn dir(&mut self, dir: &Directory, path: Option<&InnerPath>, outer: &Scope<'_>) -> Result<()> {
        let place = path.map_or(self.source.dir.into(), |path| self.source.path_of(path));
        let names = dir.names().map_err(|error| failed(&place, error))?;
        let (repository, tracked, mut scope);
        scope = outer.clone();
        if outer.rules.is_some() && names.iter().any(|name| name == ".git") {
            repository = Repository::at(self.source, &place, outer.repository)?;
            if let Some(repository) = &repository {
                tracked = repository.tracked(self.source)?;
                let rules = Some(Rules::of_repository(self.source, repository)?);
                scope = Scope { repository: Some(repository), tracked: &tracked, rules };
                let inside =
                    [&repository.own, &repository.shared].map(|dir| self.source.inner(dir));
                self.git_dirs.extend(inside.into_iter().flatten().filter(|dir| !dir.enters_git()));
                let at = path.map_or(Path::new(""), as_path).join(".git");
                repository::send(self.source, repository, &at, &mut self.outlet)?;
            } else {
                let message =
                    format!("{}/.git leads to no repository, and was not copied", place.display());
                self.notices.push(Notice::skipped(message));
            }
        }
        scope.rules = scope.rules.map(|rules| rules.within(&place)).transpose()?;
        for name in names.iter().filter(|name| *name != ".git" && *name != STAGING_NAME) {
            let inner = self
                .source
                .inner(&place.join(name))
                .filter(|inner| inner.names().count() < MAX_DEPTH);
            let inner = inner.ok_or_else(|| too_deep(&place))?;
            if !self.source.protected.contains(&inner) && !self.git_dirs.contains(&inner) {
                self.entry(dir, name, inner, &scope)?;
            }
        }
        Ok(())
    }

    fn entry(
        &mut self,
        dir: &Directory,
        name: &OsStr,
        path: InnerPath,
        scope: &Scope<'_>,
    ) -> Result<()> {
        let place = self.source.path_of(&path);
        let Some(Some(stat)) = self.unless_unreadable(&path, dir.stat(name))? else {
            return Ok(());
        };
        let is_dir = type_of(&stat) == FileType::Directory;
        let is_ignored = scope.rules.as_ref().is_none_or(|rules| rules.ignore(&place, is_dir));
        let is_tracked = scope.tracked.contains(&path);
        if !is_dir {
            let is_compared = is_tracked || !is_ignored;
            if is_compared || self.included.has(&path) {
                self.file(dir, name, &stat, path, is_compared)?;
            }
            return Ok(());
        }
        let beneath = [path.as_bytes(), b"/"].concat();
        let from_here = scope.tracked.range(path.clone()..).map(InnerPath::as_bytes);
        let mut near = from_here.take_while(|tracked| tracked.starts_with(path.as_bytes()));
        if is_ignored
            && !is_tracked
            && !self.included.any()
            && !near.any(|file| file.starts_with(&beneath))
        {
            return Ok(());
        }
        // A directory that is tracked itself is a submodule.
        let rules = if is_tracked {
            Some(Rules::default())
        } else {
            scope.rules.clone().filter(|_| !is_ignored)
        };
        let opened = match dir.dir(name) {
            Err(_) if rules.is_none() => return Ok(()),
            opened => self.unless_unreadable(&path, opened)?,
        };
        let Some(opened) = opened else { return Ok(()) };
        if rules.is_some() {
            self.outlet
                .dir(as_path(&path), mode_of(&stat))
                .map_err(|error| failed(&place, error))?;
        }
        self.dir(&opened, Some(&path), &Scope { rules, ..scope.clone() })
    }

    /// What is compared later is sent from the baseline, so that the two agree although the file may be changing.
    fn file(
        &mut self,
        dir: &Directory,
        name: &OsStr,
        stat: &Stat,
        path: InnerPath,
        is_compared: bool,
    ) -> Result<()> {
        let (place, baseline, at) = (self.source.path_of(&path), self.baseline, as_path(&path));
        let failed = |error| failed(&place, error);
        let stored = match type_of(stat) {
            FileType::Symlink => {
                let Some(target) = self.unless_unreadable(&path, dir.link(name))? else {
                    return Ok(());
                };
                self.outlet.link(at, OsStr::from_bytes(&target)).map_err(failed)?;
                baseline
                    .store(VersionKind::Link, &target[..])
                    .map_err(|error| baseline.failed(error))?
            }
            FileType::RegularFile => {
                let Some(file) = self.unless_unreadable(&path, dir.file(name))? else {
                    return Ok(());
                };
                if !is_compared {
                    return self.outlet.file(at, stat, stat.st_size as u64, file).map_err(failed);
                }
                let stored =
                    baseline.store(VersionKind::of_file(mode_of(stat)), file).map_err(failed)?;
                self.outlet
                    .file(at, stat, stored.version.size, baseline.content(&stored))
                    .map_err(failed)?;
                stored
            }
            _ => return Ok(()),
        };
        if is_compared {
            self.entries.push((path, Some(stored)));
        }
        Ok(())
    }

    /// `None` also for what has just gone.
    fn unless_unreadable<T>(
        &mut self,
        path: &InnerPath,
        result: io::Result<T>,
    ) -> Result<Option<T>> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.unreadable.push(path.clone())
            }
            Err(error) => return Err(failed(&self.source.path_of(path), error)),
        }
        Ok(None)
    }
}

fn too_deep(dir: &Path) -> Error {
    Error::new(
        ErrorKind::LimitExceeded,
        format!("a path in {} is over the limit of {MAX_DEPTH} names or 4 KiB", dir.display()),
        "have git ignore it",
    )
}
