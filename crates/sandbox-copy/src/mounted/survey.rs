//! Looking through mounted directories for repositories, and for the files that `hide` names.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::ports::{HostAccess, MountedDirs};
use sandbox_domain::repository::guard::is_git_dir;
use sandbox_domain::repository::index::Index;
use sandbox_domain::repository::mounted::{Location, MountSurvey, RootRepository, Trusted};
use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::working_copy::incoming::{
    is_hidden_in_a_mount, is_searched_in_a_mount, may_hold_credentials,
};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::{Directory, Step, Walk};

use crate::git::repository::{self, READ_TIMEOUT, Repository, alternates, locate, locate_above};
use crate::git::state::read_index;
use crate::host::guard::kind_at;
use crate::patterns::Patterns;
use crate::small_file::holds_a_token;

/// The most directories that are read in one mount. That takes about a second.
const MAX_DIRS: usize = 100_000;
/// The most nested repositories, and the most hidden files, since each is a mount.
const MAX_FOUND: usize = 300;

#[derive(Default)]
struct Found {
    /// The directories that have a `.git`, or are git directories themselves.
    repositories: Vec<PathBuf>,
    hidden: Vec<(PathBuf, PathKind)>,
    /// The files that may hold credentials, tracked or not.
    credentials: Vec<PathBuf>,
    is_cut_short: bool,
}

/// Reads `top` and `depth` levels beneath it, the upper ones first.
fn look_through(top: &Path, depth: usize, dirs: &MountedDirs) -> Result<Found> {
    let hide = if dirs.with_hidden.iter().any(|dir| dir == top) { &dirs.patterns[..] } else { &[] };
    let (hide, mut found) = (Patterns::new("hide", hide)?, Found::default());
    let included = Patterns::new("copy_include", &dirs.included)?;
    let seeks_credentials = dirs.with_credentials.iter().any(|dir| dir == top);
    let (mut waiting, mut left) = (VecDeque::from([(top.to_owned(), 0)]), MAX_DIRS);
    while let Some((dir, level)) = waiting.pop_front() {
        if left == 0 || found.repositories.len().max(found.hidden.len()) > MAX_FOUND {
            found.is_cut_short = true;
            break;
        }
        left -= 1;
        // Neither the user nor their git can enter what cannot be read.
        let Ok(mut walk) = Directory::open(&dir).and_then(Walk::new) else { continue };
        let has = |name: &str| walk.remaining().any(|entry| entry.name == name);
        let is_bare = has("HEAD") && is_git_dir(&dir, kind_at);
        if is_bare || has(".git") {
            found.repositories.push(dir.clone());
        }
        while let Ok(Some(Step::Entry(entry))) = walk.step() {
            let is_dir = entry.is_dir();
            let is_suspect = seeks_credentials
                && ((level < 2 && !dirs.tokens.is_empty())
                    || may_hold_credentials(entry.name.as_bytes()));
            if is_bare
                || entry.name == ".git"
                || !(is_dir || (entry.kind.is_file() && (is_suspect || !hide.is_empty())))
            {
                continue;
            }
            let path = dir.join(&entry.name);
            let inner = path
                .strip_prefix(top)
                .ok()
                .and_then(|inner| InnerPath::new(inner.as_os_str().as_bytes()));
            if !hide.is_empty() && inner.as_ref().is_some_and(|inner| hide.has(inner, is_dir)) {
                found
                    .hidden
                    .push((path, if is_dir { PathKind::Directory } else { PathKind::File }));
            } else if is_suspect
                && !is_dir
                && inner
                    .is_some_and(|it| is_credential(&path, &it, dirs) && !included.has(&it, false))
            {
                found.credentials.push(path);
            } else if is_dir && level < depth && path != dirs.state_dir {
                waiting.push_back((path, level + 1));
            }
        }
    }
    found.is_cut_short |= found.hidden.len() > MAX_FOUND;
    Ok(found)
}

fn is_credential(path: &Path, inner: &InnerPath, dirs: &MountedDirs) -> bool {
    let has_a_token =
        || path.metadata().is_ok_and(|it| holds_a_token(path, it.len(), &dirs.tokens));
    is_hidden_in_a_mount(inner)
        || (!dirs.tokens.is_empty() && is_searched_in_a_mount(inner) && has_a_token())
}

fn tops(dirs: &MountedDirs) -> BTreeSet<&PathBuf> {
    dirs.all().collect()
}

pub fn glance(dirs: &MountedDirs) -> Result<[Vec<PathBuf>; 2]> {
    let (mut git_dirs, mut hidden) = (Vec::new(), Vec::new());
    for top in tops(dirs) {
        let found = look_through(top, 0, dirs)?;
        hidden.extend(found.hidden.into_iter().map(|(path, _)| path).chain(found.credentials));
        let children =
            top.read_dir().into_iter().flatten().flatten().filter(|_| dirs.protected.contains(top));
        let children = children.filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
        let own = dirs.protected.contains(top).then(|| top.clone());
        let entries =
            own.into_iter().chain(children.map(|child| child.path())).map(|dir| dir.join(".git"));
        git_dirs.extend(entries.filter(|entry| may_be_a_repository(entry)));
    }
    Ok([git_dirs, hidden])
}

/// A mount point leaves an empty `.git`, which git passes over.
fn may_be_a_repository(entry: &Path) -> bool {
    kind_at(entry) == Some(PathKind::File) || kind_at(&entry.join("HEAD")).is_some()
}

pub fn survey(dirs: &MountedDirs, host: HostAccess<'_>) -> Result<MountSurvey> {
    let mut surveyor = Surveyor { host, survey: MountSurvey::default(), seen: BTreeSet::new() };
    for top in tops(dirs) {
        let mut found = look_through(top, usize::MAX, dirs)?;
        let credentials =
            untracked(std::mem::take(&mut found.credentials), top, &found.repositories, host);
        found.hidden.extend(credentials.into_iter().map(|path| (path, PathKind::File)));
        let hides = !dirs.patterns.is_empty() || dirs.with_credentials.contains(top);
        if hides && (found.is_cut_short || found.hidden.len() > MAX_FOUND) {
            let message = format!(
                "hide: {} has over {MAX_DIRS} directories, or over {MAX_FOUND} matches or repositories",
                top.display()
            );
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                message,
                "hide whole directories, or mount a smaller one",
            ));
        }
        surveyor.survey.hidden.extend(found.hidden);
        if dirs.protected.contains(top) {
            surveyor.survey.unfinished =
                found.is_cut_short.then(|| top.clone()).or(surveyor.survey.unfinished);
            surveyor.add_root(top, found.repositories.first() == Some(top));
            found
                .repositories
                .iter()
                .filter(|dir| *dir != top)
                .for_each(|dir| drop(surveyor.add(dir, top, false)));
        }
    }
    surveyor.survey.trusted.sort_by_key(|trusted| !trusted.is_git_dir);
    Ok(surveyor.survey)
}

/// Those of `files` that no repository at or around `top`, or among the `nested` ones, is known to track.
fn untracked(
    mut files: Vec<PathBuf>,
    top: &Path,
    nested: &[PathBuf],
    host: HostAccess<'_>,
) -> Vec<PathBuf> {
    for dir in nested
        .iter()
        .map(PathBuf::as_path)
        .chain((nested.first().is_none_or(|it| it != top)).then_some(top))
    {
        if !files.iter().any(|file| file.starts_with(dir)) {
            continue;
        }
        let location = locate(host, dir, &[top]).ok().flatten().or_else(|| locate_above(host, dir));
        let Some(Ok(repository)) = location.map(|it| repository::open(it, host)) else { continue };
        let work_tree = repository.location.dir().to_owned();
        let Ok(index) = read_index(&repository.git.with_timeout(READ_TIMEOUT)) else { continue };
        let names: BTreeSet<_> = files.iter().filter_map(|file| file.file_name()).collect();
        let paths = index.paths().map(|path| Path::new(OsStr::from_bytes(path)));
        let suspects = paths.filter(|path| path.file_name().is_some_and(|it| names.contains(it)));
        let tracked: BTreeSet<_> = suspects.map(|path| work_tree.join(path)).collect();
        files.retain(|file| !tracked.contains(file));
    }
    files
}

/// The files and directories of a repository that its git runs or obeys, beside its git directories. Each has the kind that it should be.
pub fn obeyed_by(repository: &Repository, host: HostAccess<'_>) -> Vec<(PathBuf, PathKind)> {
    let home = host.caller.home.as_deref();
    let hooks = repository.hooks_dir(home);
    // Husky's hooks there only run those of the directory above.
    let above = hooks.parent().filter(|_| hooks.ends_with(".husky/_")).map(PathBuf::from);
    let dirs = above.into_iter().chain([hooks]).map(|dir| (dir, PathKind::Directory));
    let files = repository.config_files(home).into_iter().chain(repository.programs(home));
    dirs.chain(files.map(|file| (file, PathKind::File))).collect()
}

pub fn submodules_of(location: &Location, index: &Index) -> Result<Vec<PathBuf>> {
    Ok(index.submodules()?.into_keys().map(|path| location.dir().join(path.as_path())).collect())
}

struct Surveyor<'a> {
    host: HostAccess<'a>,
    survey: MountSurvey,
    seen: BTreeSet<PathBuf>,
}

impl Surveyor<'_> {
    /// Adds the repository at a mount's top, or else the one around it.
    fn add_root(&mut self, top: &Path, has_own: bool) {
        let Some((location, opened)) = has_own.then(|| self.add(top, top, true)).flatten() else {
            if let Some(around) = locate_above(self.host, top) {
                self.add(around.dir(), top, true);
            }
            return;
        };
        let alternates = opened.and_then(|()| alternates(&location, self.host, &[top]));
        let problem = alternates.as_ref().err().map(|error| error.message().into());
        self.survey.roots.push(RootRepository {
            location,
            problem,
            alternates: alternates.unwrap_or_default(),
        });
    }

    /// Adds all that the repository in `dir` trusts. Gives its place, and whether the host's git can read it.
    fn add(
        &mut self,
        dir: &Path,
        mount: &Path,
        is_of_a_root: bool,
    ) -> Option<(Location, Result<()>)> {
        if !self.seen.insert(dir.into()) && dir != mount {
            return None;
        }
        let mut trust = |path: &Path, kind, is_git_dir| {
            if self
                .survey
                .trusted
                .iter()
                .all(|other| other.path != path || (is_of_a_root && !other.is_of_a_root))
            {
                self.survey.trusted.push(Trusted {
                    path: path.into(),
                    kind,
                    is_git_dir,
                    is_of_a_root,
                });
            }
        };
        let entry = dir.join(".git");
        let location = if may_be_a_repository(&entry) {
            trust(&entry, PathKind::Directory, true);
            // Only a root's objects are shown to the sandbox. Of any other, nothing but names is read.
            locate(self.host, dir, &[if dir == mount { mount } else { "/".as_ref() }]).ok()??
        } else {
            is_git_dir(dir, kind_at).then(|| Location {
                top: None,
                own: dir.into(),
                shared: dir.into(),
            })?
        };
        location.git_dirs().for_each(|git_dir| trust(git_dir, PathKind::Directory, true));
        let mut submodules = Vec::new();
        let opened = repository::open(location.clone(), self.host).and_then(|repository| {
            obeyed_by(&repository, self.host)
                .into_iter()
                .for_each(|(path, kind)| trust(&path, kind, false));
            if location.top.is_some() && !repository.config.is_bare()
                || location.own != location.shared
            {
                submodules = submodules_of(
                    &location,
                    &read_index(&repository.git.with_timeout(READ_TIMEOUT))?,
                )?;
            }
            Ok(())
        });
        // Git enters each submodule, so none that lacks a `.git` may be given one.
        let (checked_out, empty): (Vec<_>, Vec<_>) =
            submodules.into_iter().partition(|it| may_be_a_repository(&it.join(".git")));
        empty.iter().for_each(|path| trust(path, PathKind::Directory, false));
        checked_out.iter().for_each(|path| drop(self.add(path, mount, is_of_a_root)));
        Some((location, opened))
    }
}
