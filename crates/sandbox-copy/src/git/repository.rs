//! Finding a repository of the user's, and what its config names.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandbox_domain::Result;
use sandbox_domain::ports::HostAccess;
use sandbox_domain::repository::config::{Config, Filter};
use sandbox_domain::repository::mounted::Location;
use sandbox_domain::repository::pointers::GitPointer;
use sandbox_domain::working_copy::InnerPath;
use sandbox_fs::{TreeEditor, fingerprint};
use tempfile::TempDir;

use super::command::{Git, fields, nul_ended, words};
use super::on_host::GitOnHost;
use crate::errors::in_temporary_dir;
use crate::small_file::read_small_file;

/// The most alternate object directories, as in git.
const MAX_ALTERNATES: usize = 64;
/// The most config files that one repository includes.
const MAX_INCLUDES: usize = 64;
/// For reading a file that a sandbox may have made a pipe.
pub const READ_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Repository {
    pub location: Location,
    pub config: Config,
    /// The fingerprint of its state from before anything was read.
    pub fingerprint: u64,
    pub git: GitOnHost,
}

fn path_in(text: &[u8]) -> &Path {
    OsStr::from_bytes(text.trim_ascii()).as_ref()
}

/// Refuses a pointer in `file` to `target` if a sandbox could have forged it to lead outside the `known` directories.
fn check(host: HostAccess<'_>, file: &Path, target: &Path, known: &[&Path]) -> Result<()> {
    let could_be_forged = host.ways.could_be_written(file)?;
    GitPointer { file, target, could_be_forged }.check(known)
}

/// The repository whose `.git` is in `top`, if there is one. A sandbox may read the `known` directories anyway.
pub fn locate(host: HostAccess<'_>, top: &Path, known: &[&Path]) -> Result<Option<Location>> {
    let entry = top.join(".git");
    if entry.symlink_metadata().is_err() {
        return Ok(None);
    }
    let named = match read_small_file(&entry)? {
        Some(text) => top.join(path_in(text.strip_prefix(b"gitdir:").unwrap_or(&text))),
        None => entry.clone(),
    };
    let own = host.ways.resolve(&named)?;
    if own.join("HEAD").symlink_metadata().is_err() {
        return Ok(None);
    }
    let known = [known, &[top]].concat();
    let back = read_small_file(&own.join("gitdir"))?.map(|back| own.join(path_in(&back)));
    if !back.is_some_and(|back| host.ways.resolve(&back).is_ok_and(|back| back == entry)) {
        check(host, &entry, &own, &known)?;
    }
    let mut shared = own.clone();
    if let Some(named) = read_small_file(&own.join("commondir"))? {
        shared = host.ways.resolve(&own.join(path_in(&named)))?;
        if own.ancestors().nth(2) != Some(&shared) {
            check(host, &own.join("commondir"), &shared, &known)?;
        }
    }
    Ok(Some(Location { top: Some(top.into()), own, shared }))
}

/// The nearest repository above `dir`.
pub fn locate_above(host: HostAccess<'_>, dir: &Path) -> Option<Location> {
    dir.ancestors().skip(1).find_map(|top| locate(host, top, &[dir]).ok()?)
}

pub fn fingerprint_of(location: &Location) -> u64 {
    location.git_dirs().fold(0, |sum, dir| sum.wrapping_add(fingerprint::of_git_dir(dir)))
}

/// The directories from which it borrows objects: each as its list names it, and as it really is.
pub fn alternates(
    location: &Location,
    host: HostAccess<'_>,
    known: &[&Path],
) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut found = vec![(PathBuf::new(), host.ways.resolve(&location.shared.join("objects"))?)];
    for at in 0..MAX_ALTERNATES {
        let Some((outer, objects)) = found.get(at).cloned() else { break };
        let list = objects.join("info/alternates");
        let lines = read_small_file(&list)?.unwrap_or_default();
        for line in
            lines.split(|byte| *byte == b'\n').filter(|line| !matches!(line, [] | [b'#', ..]))
        {
            let other = host.ways.resolve(&objects.join(path_in(line)))?;
            check(host, &list, &other, known)?;
            if found.iter().all(|(_, real)| *real != other) {
                found.push((outer.join(path_in(line)), other));
            }
        }
    }
    Ok(found.split_off(1))
}

/// Reads a repository's config.
pub fn open(location: Location, host: HostAccess<'_>) -> Result<Repository> {
    let fingerprint = fingerprint_of(&location);
    let git = GitOnHost::new(host, &location.own, location.top.as_deref())?;
    let config = read_config(&git, &[])?;
    Ok(Repository { git: git.without_filters(&config)?, location, config, fingerprint })
}

fn read_config(git: &GitOnHost, which: &[&OsStr]) -> Result<Config> {
    let arguments = [&words(&["config", "--list", "--null", "--show-origin"]), which].concat();
    let listing = git.clone().with_timeout(READ_TIMEOUT).output(&arguments, &[])?;
    Ok(Config::parse(&String::from_utf8_lossy(&listing)))
}

impl Repository {
    /// Its git, for a call that writes to it.
    pub fn writer(&self) -> GitOnHost {
        self.git.clone().run_by_owner_of(&self.location.shared)
    }

    /// `git`, reading this repository's objects and writing new ones to `dir`.
    pub fn with_objects_in(&self, git: GitOnHost, dir: &TempDir) -> Result<GitOnHost> {
        let mut quoted = b"\"".to_vec();
        // In quotes, a path may have the `:` that would end it.
        for byte in self.location.shared.join("objects").as_os_str().as_bytes() {
            quoted.extend(b"\"\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
        }
        quoted.push(b'"');
        let made = TreeEditor(dir.path()).make_dirs("pack".as_ref(), &|_| 0o777);
        made.map_err(in_temporary_dir)?;
        let git = git.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", OsStr::from_bytes(&quoted));
        Ok(git.with("GIT_OBJECT_DIRECTORY", dir.path()))
    }

    /// The directory from which git runs its hooks.
    pub fn hooks_dir(&self, home: Option<&Path>) -> PathBuf {
        let named = self.config.path("core.hookspath", self.location.dir(), home);
        named.unwrap_or_else(|| self.location.shared.join("hooks"))
    }

    /// Its config files, also those that are included under a condition that does not hold today.
    pub fn config_files(&self, home: Option<&Path>) -> BTreeSet<PathBuf> {
        let mut files = self.config.files(home);
        let mut unread: Vec<_> =
            files.iter().filter(|file| !self.config.is_read_from(file)).cloned().collect();
        while let Some(file) = unread.pop().filter(|_| files.len() < MAX_INCLUDES) {
            // Git too would stop at one that it cannot read.
            let read = || read_config(&self.git, &["--file".as_ref(), file.as_ref()]).ok();
            let Some(config) = file.is_file().then(read).flatten() else { continue };
            unread.extend(config.files(home).into_iter().filter(|more| files.insert(more.clone())));
        }
        files
    }

    /// The programs that its config names, and those that its hooks are links to.
    pub fn programs(&self, home: Option<&Path>) -> Vec<PathBuf> {
        let hooks = self.hooks_dir(home).read_dir().into_iter().flatten().flatten();
        let links = hooks.map(|hook| hook.path()).filter(|hook| hook.is_symlink());
        let named = self.config.words_of_commands(self.location.dir(), home);
        named.into_iter().filter(|word| word.is_file()).chain(links).collect()
    }

    /// The filter of each of these paths that has one. They start at its top.
    pub fn filters<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<BTreeMap<InnerPath, Filter>> {
        let mut filters = BTreeMap::new();
        let input = if self.config.filters().is_empty() { Vec::new() } else { nul_ended(paths) };
        if input.is_empty() {
            return Ok(filters);
        }
        let output = self.git.feed(&["check-attr", "-z", "--stdin", "filter"], &input)?;
        let mut fields = fields(&output);
        while let Some((path, name)) = fields.next().zip(fields.nth(1)) {
            let is_set = ![&b"unspecified"[..], b"unset"].contains(&name);
            let filter = is_set.then(|| self.config.filter(&String::from_utf8_lossy(name)));
            filters.extend(
                filter
                    .filter(|it| *it != Filter::None)
                    .and_then(|it| Some((InnerPath::new(path)?, it))),
            );
        }
        Ok(filters)
    }
}
