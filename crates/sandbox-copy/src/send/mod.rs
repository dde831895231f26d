//! Reading the user's directory into a tree stream for the sandbox, and into the baseline.

mod repository;
mod tree_writer;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{FileType, Stat};
use sandbox_domain::ports::CopySource;
use sandbox_domain::working_copy::apply::{STAGING_NAME, listed};
use sandbox_domain::working_copy::{InnerPath, VersionKind};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_fs::{Directory, Entry, Step, Walk, mode_of, type_of};
use sandbox_protocol::FileAction;

use crate::baseline::{Baseline, Entries};
use crate::git::Repository;
use crate::gitignore::{Included, Rules};
use crate::host_path::{as_path, failed};
use crate::sandbox_dir::SandboxDir;
use tree_writer::TreeWriter;

/// The repository and the rules that hold in one directory.
#[derive(Clone)]
struct Scope {
    repository: Option<Rc<Repository>>,
    tracked: Rc<BTreeSet<InnerPath>>,
    /// `None` in a directory that is ignored.
    rules: Option<Rules>,
}

struct Sender<'a, W> {
    source: &'a CopySource<'a>,
    included: Included,
    baseline: &'a Baseline,
    writer: TreeWriter<W>,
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
    source: &CopySource<'_>,
    include: &[String],
    baseline: &mut Baseline,
    copy: &SandboxDir<'_>,
) -> Result<(Vec<Notice>, Vec<InnerPath>)> {
    let top = Directory::open(source.dir).map_err(|error| failed(source.dir, error))?;
    let mut sender = Sender {
        source,
        included: Included::new(include)?,
        baseline,
        writer: copy
            .begin("", FileAction::Unpack)
            .and_then(TreeWriter::begin)
            .map_err(|error| failed(source.dir, error))?,
        entries: Vec::new(),
        git_dirs: Vec::new(),
        unreadable: Vec::new(),
        notices: Vec::new(),
    };
    sender.send_all(top)?;
    let Sender { writer, entries, git_dirs, unreadable, mut notices, .. } = sender;
    writer
        .end()
        .and_then(|mut request| request.finish())
        .map_err(|error| failed(source.dir, error))?;
    if !unreadable.is_empty() {
        let paths = listed(&unreadable.iter().collect::<Vec<_>>(), ", ");
        notices
            .push(Notice::skipped(format!("these cannot be read, and were not copied: {paths}")));
    }
    baseline.commit_copy(entries).map(|()| (notices, git_dirs))
}

impl<W: Write> Sender<'_, W> {
    fn send_all(&mut self, top: Directory) -> Result<()> {
        let source = self.source;
        let mut walk = Walk::new(top).map_err(|error| failed(source.dir, error))?.sorted();
        let around = self.scope_around()?;
        let mut scopes = vec![self.enter(&walk, around)?];
        while let Some(step) = walk.step().map_err(|error| failed(source.dir, error))? {
            let Step::Entry(entry) = step else {
                scopes.pop();
                continue;
            };
            if entry.name == ".git" || entry.name == STAGING_NAME {
                continue;
            }
            let place = source.dir.join(walk.path());
            let path = source.inner(&place).filter(|path| path.names().count() < MAX_DEPTH);
            let path = path.ok_or_else(|| too_deep(place.parent().unwrap_or(&place)))?;
            if !source.protected.contains(&path) && !self.git_dirs.contains(&path) {
                let scope = &scopes[walk.depth()];
                if let Some(inner) = self.entry(&mut walk, &entry, path, scope)? {
                    scopes.push(inner);
                }
            }
        }
        Ok(())
    }

    /// The scope that a repository above the copied directory gives it, if it has none of its own.
    fn scope_around(&mut self) -> Result<Scope> {
        let has_own = Repository::at(self.source, self.source.dir, None)?.is_some();
        if let Some(above) = Repository::above(self.source).filter(|_| !has_own)
            && let Some(around) = Rules::around(self.source, &above)?
        {
            let top = above.top.display();
            let message = format!(
                "the copy has no git history, since it is only a part of the repository {top}"
            );
            self.notices.push(Notice::skipped(message).with_hint("copy from there to have it"));
            let tracked = above.tracked(self.source)?.into();
            return Ok(Scope { repository: None, tracked, rules: Some(around) });
        }
        Ok(Scope { repository: None, tracked: Rc::default(), rules: Some(Rules::default()) })
    }

    /// Sends the repository of the directory that the walk has just entered, if it has one. Gives the scope inside it.
    fn enter(&mut self, walk: &Walk, mut scope: Scope) -> Result<Scope> {
        let place: PathBuf = self.source.dir.iter().chain(walk.path()).collect();
        if scope.rules.is_some() && walk.remaining().any(|entry| entry.name == ".git") {
            if let Some(repository) =
                Repository::at(self.source, &place, scope.repository.as_deref())?
            {
                scope.tracked = repository.tracked(self.source)?.into();
                scope.rules = Some(Rules::of_repository(self.source, &repository)?);
                let within =
                    [&repository.own, &repository.shared].map(|dir| self.source.inner(dir));
                self.git_dirs.extend(within.into_iter().flatten().filter(|dir| !dir.enters_git()));
                repository::send(
                    self.source,
                    &repository,
                    &walk.path().join(".git"),
                    &mut self.writer,
                )?;
                scope.repository = Some(repository.into());
            } else {
                let message =
                    format!("{}/.git leads to no repository, and was not copied", place.display());
                self.notices.push(Notice::skipped(message));
            }
        }
        scope.rules = scope.rules.map(|rules| rules.within(&place)).transpose()?;
        Ok(scope)
    }

    /// Sends a file or link, or enters a directory, unless it is ignored. Gives the scope of a directory that it has entered.
    fn entry(
        &mut self,
        walk: &mut Walk,
        entry: &Entry,
        path: InnerPath,
        scope: &Scope,
    ) -> Result<Option<Scope>> {
        let (dir, name) = (walk.dir(), &entry.name);
        let place = self.source.path_of(&path);
        let Some(Some(stat)) = self.unless_unreadable(&path, dir.stat(name))? else {
            return Ok(None);
        };
        let is_dir = type_of(&stat) == FileType::Directory;
        let is_ignored = scope.rules.as_ref().is_none_or(|rules| rules.ignore(&place, is_dir));
        let is_tracked = scope.tracked.contains(&path);
        if !is_dir {
            let is_compared = is_tracked || !is_ignored;
            if is_compared || self.included.has(&path) {
                self.file(dir, name, &stat, path, is_compared)?;
            }
            return Ok(None);
        }
        let beneath = [path.as_bytes(), b"/"].concat();
        let from_here = scope.tracked.range(path.clone()..).map(InnerPath::as_bytes);
        let mut near = from_here.take_while(|tracked| tracked.starts_with(path.as_bytes()));
        if is_ignored
            && !is_tracked
            && !self.included.any()
            && !near.any(|file| file.starts_with(&beneath))
        {
            return Ok(None);
        }
        // A directory that is tracked itself is a submodule.
        let rules = if is_tracked {
            Some(Rules::default())
        } else {
            scope.rules.clone().filter(|_| !is_ignored)
        };
        let entered = walk.enter(entry);
        // An ignored directory that cannot be read is worth no notice.
        if (entered.is_err() && rules.is_none())
            || self.unless_unreadable(&path, entered)?.is_none()
        {
            return Ok(None);
        }
        if rules.is_some() {
            self.writer
                .dir(as_path(&path), mode_of(&stat))
                .map_err(|error| failed(&place, error))?;
        }
        self.enter(walk, Scope { rules, ..scope.clone() }).map(Some)
    }

    /// Sends a file or link. One that is compared later is sent from the baseline, so that the two agree even if it is changing.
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
                self.writer.link(at, OsStr::from_bytes(&target)).map_err(failed)?;
                baseline
                    .store(VersionKind::Link, &target[..])
                    .map_err(|error| baseline.failed(error))?
            }
            FileType::RegularFile => {
                let Some(file) = self.unless_unreadable(&path, dir.file(name))? else {
                    return Ok(());
                };
                if !is_compared {
                    return self.writer.file(at, stat, stat.st_size as u64, file).map_err(failed);
                }
                let stored =
                    baseline.store(VersionKind::of_file(mode_of(stat)), file).map_err(failed)?;
                self.writer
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

    /// Notes a path that may not be read, and gives `None` for it, as for one that has just been deleted.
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
