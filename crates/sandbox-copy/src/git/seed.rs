//! Writing a sandbox's own git directory, as plain files. So the image needs no git, and gets none of the host's layout.
//!
//! A copy's `.git` needs nothing outside it, even for a linked worktree or a submodule.
//! The history is what the user's branches, tags, remote
//! branches, HEAD and index reach, so commits that were reset away stay behind. Git works on files under Git LFS even
//! in an image with no `git-lfs`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::mounts::worktrees::lexically;
use sandbox_domain::ports::HostAccess;
use sandbox_domain::repository::config::{Setting, file_with};
use sandbox_domain::repository::pointers::{OPERATION_PARTS, holds_ids};
use sandbox_domain::repository::refs::{Head, ObjectId, RefMap, RefName, STASH, Stashed, lines};
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_fs::{Directory, Step, Walk, unless_absent};
use tempfile::TempDir;

use super::command::{Git, Input, words};
use super::repository::{Repository, alternates};
use super::state::{self, ListedRefs};
use crate::errors::{failed, in_temporary_dir};
use crate::sandbox::tree_writer::TreeWriter;
use crate::small_file::read_small_file;

/// Writes the parts of one git directory.
pub struct Seeder<'a, W> {
    pub host: HostAccess<'a>,
    pub repository: &'a Repository,
    pub writer: &'a mut TreeWriter<W>,
    /// The git directory's path in the writer's tree.
    pub at: PathBuf,
}

/// Packs the objects that these refs, the index and an operation under way reach, and no others, into a temporary directory.
pub fn pack_reachable(
    host: HostAccess<'_>,
    repository: &Repository,
    listed: &ListedRefs,
) -> Result<TempDir> {
    let (git, location) = (&repository.git, &repository.location);
    // Git follows these, and a sandbox could have written one.
    alternates(location, host, &[location.dir()])?;
    let mut tips: String = listed.refs.tips().map(|id| format!("{id}\n")).collect();
    for part in OPERATION_PARTS.into_iter().filter(|part| holds_ids(part)) {
        let ids = read_small_file(&location.own.join(part))?.unwrap_or_default();
        tips.extend(lines(&ids).flat_map(ObjectId::parse).map(|id| format!("{id}\n")));
    }
    let mut arguments =
        vec!["rev-list", "--objects", "--single-worktree", "--indexed-objects", "--stdin"];
    arguments.extend(repository.config.is_partial().then_some("--missing=allow-any"));
    let (mut objects, dir) =
        (tempfile::tempfile().map_err(in_temporary_dir)?, git.temporary_dir()?);
    git.run(&words(&arguments), Input::Bytes(tips.as_bytes()), &mut objects)?;
    if objects.metadata().map_err(in_temporary_dir)?.len() == 0 {
        return Ok(dir);
    }
    // Git writes a pack in its object directory first, and the user's must stay as it is.
    let git = repository.with_objects_in(git.clone(), &dir)?;
    // The deltas that the repository has are kept. Looking for more would take longer than sending them.
    let arguments = words(&[
        "-c",
        "pack.writeReverseIndex=false",
        "pack-objects",
        "--quiet",
        "--delta-base-offset",
        "--window=0",
        "--compression=1",
    ]);
    let base = dir.path().join("pack/pack");
    let mut names = Vec::new();
    git.run(&[&arguments[..], &[base.as_os_str()]].concat(), Input::File(&objects), &mut names)?;
    for name in lines(&names).filter(|_| repository.config.is_partial()) {
        let marker = format!("pack/pack-{}.promisor", String::from_utf8_lossy(name));
        File::create(dir.path().join(marker)).map_err(in_temporary_dir)?;
    }
    Ok(dir)
}

impl<W: Write> Seeder<'_, W> {
    pub fn text(&mut self, name: impl AsRef<Path>, text: &[u8]) -> Result<()> {
        let written = self.writer.text(&self.at.join(name), text);
        written.map_err(|error| failed(self.repository.location.dir(), error))
    }

    /// The user's own file of patterns that `key` names, or else the usual one of this name.
    fn users_file(&self, key: &str, name: &str) -> Result<Vec<u8>> {
        let Repository { location, config, .. } = self.repository;
        let host = self.host;
        let usual =
            || Some(host.caller.base_dir("XDG_CONFIG_HOME", ".config")?.join("git").join(name));
        let file = config.path(key, location.dir(), host.caller.home.as_deref()).or_else(usual);
        // A sandbox may have written the repository's config, to have any file of the user's copied in.
        let is_believed = |file: &PathBuf| {
            !config.is_local(key, &location.shared)
                || lexically("/".as_ref(), file).starts_with(location.dir())
                || host.ways.could_be_written(&location.shared.join("config")) == Ok(false)
        };
        file.filter(is_believed).map_or(Ok(Vec::new()), |file| self.read(&file))
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>> {
        Ok(read_small_file(&self.host.ways.resolve(path)?)?.unwrap_or_default())
    }

    /// Writes what the user's git ignores beside each `.gitignore`, and the patterns `more`.
    pub fn excludes(&mut self, more: Vec<u8>) -> Result<()> {
        let own = self.read(&self.repository.location.shared.join("info/exclude"))?;
        let all = [self.users_file("core.excludesfile", "ignore")?, own, more];
        self.text("info/exclude", &all.join(&b'\n'))
    }

    /// Writes the config, and the files that say what is checked out and converted.
    pub fn settings(&mut self, mut settings: Vec<Setting>) -> Result<()> {
        let location = &self.repository.location;
        let attributes = self.users_file("core.attributesfile", "attributes")?;
        if !attributes.is_empty() {
            self.text("info/user-attributes", &attributes)?;
            settings.push(Setting {
                key: "core.attributesfile".into(),
                value: ".git/info/user-attributes".into(),
            });
        }
        self.text("config", file_with(&settings).as_bytes())?;
        self.copy(&location.shared, "info/attributes")?;
        self.copy(&location.own, "info/sparse-checkout")?;
        self.shallow()
    }

    /// Writes the list of the commits at which a shallow history ends.
    pub fn shallow(&mut self) -> Result<()> {
        self.copy(&self.repository.location.shared, "shallow")
    }

    /// Writes the refs `named`, and those of `listed` that lead to another.
    pub fn refs(&mut self, listed: &ListedRefs, named: &RefMap, stash: &[Stashed]) -> Result<()> {
        for dir in ["refs/heads", "refs/tags", "objects/info", "objects/pack"] {
            let made = self.writer.dir(&self.at.join(dir), 0o755);
            made.map_err(|error| failed(self.repository.location.dir(), error))?;
        }
        let line = |(name, id): (&RefName, &ObjectId)| {
            [id.as_str().as_bytes(), b" ", name.as_bytes(), b"\n"].concat()
        };
        self.text("packed-refs", &named.iter().flat_map(line).collect::<Vec<_>>())?;
        for (name, target) in &listed.symbolic {
            let path = OsStr::from_bytes(name.as_bytes());
            self.text(path, &[b"ref: ", target.as_bytes(), b"\n"].concat())?;
        }
        if let Some(newest) = stash.first() {
            let (mut log, mut last) = (String::new(), "0".repeat(newest.id.as_str().len()));
            for Stashed { id, message } in stash.iter().rev() {
                log += &format!("{last} {id} Sandbox <sandbox@localhost> 1 +0000\t{message}\n");
                last = id.to_string();
            }
            self.text(format!("logs/{STASH}"), log.as_bytes())?;
            self.text(STASH, format!("{last}\n").as_bytes())?;
        }
        Ok(())
    }

    /// Writes HEAD, which makes the directory a repository. So it comes last.
    pub fn head(&mut self, head: &Head) -> Result<()> {
        match head {
            Head::Branch(name) => self.text("HEAD", &[b"ref: ", name.as_bytes(), b"\n"].concat()),
            Head::Detached(id) => self.text("HEAD", format!("{id}\n").as_bytes()),
        }
    }

    /// Writes the index. Git is to leave the tracked files `skipped` alone, and to forget the host's sizes of those `resized`.
    pub fn index(&mut self, skipped: Vec<&[u8]>, resized: BTreeSet<&[u8]>) -> Result<()> {
        let Repository { location, git, config, .. } = self.repository;
        let names = Directory::open(&location.own).and_then(|dir| dir.names());
        for name in names.map_err(|error| failed(&location.own, error))? {
            if name.as_encoded_bytes().starts_with(b"sharedindex.") {
                self.copy(&location.own, &name.to_string_lossy())?;
            }
        }
        if skipped.is_empty() && resized.is_empty() {
            return self.copy(&location.own, "index");
        }
        let dir = git.temporary_dir()?;
        let index = dir.path().join("index");
        fs::copy(location.own.join("index"), &index).map_err(in_temporary_dir)?;
        let git = git.clone().with("GIT_INDEX_FILE", index);
        git.read(&["update-index", "--no-split-index"])?;
        if !resized.is_empty() {
            let entries = state::read_index(&git)?.entries(|path| resized.contains(path))?;
            state::write_index(&git, &entries, config.uses_sha256())?;
        }
        state::skip_worktree(&git, skipped)?;
        self.copy(dir.path(), "index")
    }

    /// Writes the state of a merge, a rebase or the like that is under way.
    pub fn operation(&mut self) -> Result<()> {
        OPERATION_PARTS
            .into_iter()
            .try_for_each(|part| self.copy(&self.repository.location.own, part))
    }

    /// Writes the packs that [`pack_reachable`] made.
    pub fn objects(&mut self, packed: &TempDir) -> Result<()> {
        let real = packed.path().join("pack");
        self.send(&real, "objects/pack".as_ref()).map_err(|error| failed(&real, error))
    }

    /// Writes the file or directory `part` of `dir`, if it is there.
    fn copy(&mut self, dir: &Path, part: &str) -> Result<()> {
        if dir.join(part).symlink_metadata().is_err() {
            return Ok(());
        }
        let real = self.host.ways.resolve(&dir.join(part))?;
        self.send(&real, part.as_ref()).map_err(|error| failed(&real, error))
    }

    /// Sends `real`, which has no link in its path, as `part`.
    fn send(&mut self, real: &Path, part: &Path) -> io::Result<()> {
        let Some((holder, name)) = real.parent().zip(real.file_name()) else { return Ok(()) };
        let mut walk = Walk::of_entry(Directory::locate(holder)?, name);
        while let Some(step) = walk.step()? {
            let Step::Entry(entry) = step else { continue };
            let path: PathBuf =
                self.at.iter().chain(part).chain(walk.path().iter().skip(1)).collect();
            // Git may delete any of it meanwhile.
            if entry.is_dir() && walk.depth() < MAX_DEPTH / 2 {
                self.writer.dir(&path, 0o755)?;
                unless_absent(walk.enter(&entry))?;
            } else if entry.kind.is_file()
                && let Some(file) = unless_absent(walk.dir().file(&entry.name))?
            {
                let stat = rustix::fs::fstat(&file)?;
                self.writer.file(&path, &stat, stat.st_size as u64, file)?;
            }
        }
        Ok(())
    }
}
