//! Finding a repository of the user's, and asking the host's git about it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandbox_domain::ports::CopySource;
use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::working_copy::git_directory::GitPointer;
use sandbox_domain::{Error, Result};

use crate::host_path::failed;
use crate::small_file::read_small_file;

/// All that git is told of the caller: where its program and the user's own settings are.
const VARIABLES: [&str; 6] = [
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
];
/// The most alternate object directories, as in git.
const MAX_ALTERNATES: usize = 64;

/// A git repository of the user's. None of its paths has a link.
pub struct Repository {
    pub top: PathBuf,
    /// The worktree's own git directory.
    pub own: PathBuf,
    /// The git directory that all worktrees share. It is `own`, but for a linked worktree.
    pub shared: PathBuf,
}

fn text(path: &Path) -> Result<Option<Vec<u8>>> {
    read_small_file(path).map_err(|error| failed(path, error))
}

fn path_in(text: &[u8]) -> &Path {
    OsStr::from_bytes(text.trim_ascii()).as_ref()
}

impl Repository {
    /// The repository whose `.git` is in `top`, if there is one. `outer` is the repository around it.
    pub fn at(source: &CopySource<'_>, top: &Path, outer: Option<&Self>) -> Result<Option<Self>> {
        let entry = top.join(".git");
        if entry.symlink_metadata().is_err() {
            return Ok(None);
        }
        let named = match text(&entry)? {
            Some(text) => top.join(path_in(text.strip_prefix(b"gitdir:").unwrap_or(&text))),
            None => entry.clone(),
        };
        let own = source.ways.resolve(&named)?;
        if own.join("HEAD").symlink_metadata().is_err() {
            return Ok(None);
        }
        let back = text(&own.join("gitdir"))?.map(|back| own.join(path_in(&back)));
        let points_back =
            back.is_some_and(|back| source.ways.resolve(&back).is_ok_and(|back| back == entry));
        let known = [Some(top), outer.map(|outer| &*outer.shared)];
        if !points_back {
            check(source, &entry, &own, known.into_iter().flatten().collect())?;
        }
        let mut shared = own.clone();
        if let Some(named) = text(&own.join("commondir"))? {
            shared = source.ways.resolve(&own.join(path_in(&named)))?;
            let usual = own.ancestors().nth(2).filter(|usual| *usual == shared);
            check(source, &own.join("commondir"), &shared, usual.into_iter().collect())?;
        }
        Ok(Some(Self { top: top.into(), own, shared }))
    }

    /// The nearest repository above the copied directory.
    pub fn above(source: &CopySource<'_>) -> Option<Self> {
        source.dir.ancestors().skip(1).find_map(|top| Self::at(source, top, None).ok()?)
    }

    /// The directories of other repositories from which this one borrows objects.
    pub fn alternates(&self, source: &CopySource<'_>) -> Result<Vec<PathBuf>> {
        let mut found = vec![source.ways.resolve(&self.shared.join("objects"))?];
        for at in 0..MAX_ALTERNATES {
            let Some(objects) = found.get(at).cloned() else { break };
            let list = objects.join("info/alternates");
            let lines = text(&list)?.unwrap_or_default();
            for line in
                lines.split(|byte| *byte == b'\n').filter(|line| !matches!(line, [] | [b'#', ..]))
            {
                let other = source.ways.resolve(&objects.join(path_in(line)))?;
                check(source, &list, &other, Vec::new())?;
                if !found.contains(&other) {
                    found.push(other);
                }
            }
        }
        Ok(found.split_off(1))
    }

    /// The files in its index that lie in the copied directory, by their paths in that.
    pub fn tracked(&self, source: &CopySource<'_>) -> Result<BTreeSet<InnerPath>> {
        let listing = self.git(source, &["ls-files", "-z", "--full-name"])?;
        let paths = listing.split(|byte| *byte == 0).filter(|path| !path.is_empty());
        Ok(paths.filter_map(|path| source.inner(&self.top.join(OsStr::from_bytes(path)))).collect())
    }

    /// Its settings, as `git config --list --null` prints them.
    pub fn config(&self, source: &CopySource<'_>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.git(source, &["config", "--list", "--null"])?)
            .into_owned())
    }

    /// The files whose rules hold for all of it, the weakest first.
    pub fn exclude_files(&self, source: &CopySource<'_>) -> Result<Vec<PathBuf>> {
        let named = self.git(source, &["config", "--path", "--default=", "core.excludesFile"])?;
        let users = if named.trim_ascii().is_empty() {
            source.caller.base_dir("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("git/ignore"))
        } else {
            Some(self.top.join(path_in(&named)))
        };
        let files = users.into_iter().chain([self.shared.join("info/exclude")]);
        files.map(|file| source.ways.resolve(&file)).collect()
    }

    /// Runs git on it. A sandbox may have written the repository's settings, so git is to run no program that they name.
    fn git(&self, source: &CopySource<'_>, words: &[&str]) -> Result<Vec<u8>> {
        let variables =
            VARIABLES.into_iter().filter_map(|name| Some((name, source.caller.variable(name)?)));
        let output = Command::new("git")
            .args(["--no-pager", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"])
            .args(words)
            .current_dir("/")
            .env_clear()
            .envs(variables)
            .env("GIT_DIR", &self.own)
            .env("GIT_WORK_TREE", &self.top)
            .env("GIT_ALLOW_PROTOCOL", "")
            .stdin(Stdio::null())
            .output();
        let top = self.top.display();
        let output = output.map_err(|error| {
            let message =
                format!("copying the repository {top} needs git on this machine: {error}");
            Error::unsupported(message, "install git").caused_by(error)
        })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let reason = String::from_utf8_lossy(&output.stderr);
        Err(Error::invalid(
            format!("git cannot read the repository {top}: {}", reason.trim()),
            "repair it until `git status` works there",
        ))
    }
}

/// Refuses a pointer in `file` to `target` if a sandbox could have forged it to lead outside the `known` directories.
fn check<'a>(
    source: &CopySource<'a>,
    file: &Path,
    target: &Path,
    mut known: Vec<&'a Path>,
) -> Result<()> {
    known.push(source.dir);
    let could_be_forged = source.ways.could_be_written(file)?;
    GitPointer { file, target, could_be_forged }.check(&known)
}
