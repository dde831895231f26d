//! `apply --branch`: a new branch with the sandbox's commits, and one more for what it has not committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandbox_domain::ports::{ChangeRequest, ChangeSet, CopySource};
use sandbox_domain::repository::config::Filter;
use sandbox_domain::repository::index::{IndexChanges, IndexEntry, SUBMODULE};
use sandbox_domain::repository::refs::{ObjectId, RefMap, RefName};
use sandbox_domain::working_copy::{FileVersion, InnerPath, VersionKind, marker};
use sandbox_domain::working_copy::{SkipReason, apply};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_fs::{NewMode, TreeEditor};

use super::commits::refs_in;
use crate::baseline::{Baseline, Origin};
use crate::contents::Pool;
use crate::errors::in_temporary_dir;
use crate::git::command::{Git, fields, nul_ended};
use crate::git::in_sandbox::SandboxGit;
use crate::git::lfs;
use crate::git::packs::{self, Wanted};
use crate::git::state::{read_commit, read_index, read_refs, write_index, write_refs};
use crate::host::checkouts::{Checkout, Checkouts};
use crate::patch::Report;
use crate::patterns::Patterns;
use crate::sandbox::dir::SandboxDir;

const MESSAGE: &str = "Changes that the sandbox had not committed";
/// The user's settings that would make the temporary index or work tree mean something else.
#[rustfmt::skip]
const PLAIN_CHECKOUT: [&str; 6] = ["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.safecrlf=false"];

type Files = BTreeMap<InnerPath, Option<FileVersion>>;

/// Makes the branch in the user's repository, and in each nested one that the sandbox has changed.
pub fn branch(
    source: &CopySource<'_>,
    baseline: &mut Baseline,
    name: &RefName,
    request: &ChangeRequest,
    copy: &SandboxDir<'_>,
) -> Result<ChangeSet> {
    let pool = Pool::default();
    let (comparison, checkouts) = super::compare(source, baseline, request, copy, &pool)?;
    let mut checkouts = checkouts.ok_or_else(|| marker::directory_is_gone(source.dir))?;
    let top = checkouts.at(None)?.ok_or_else(|| {
        let message = format!("{} is not the top of a git repository", source.dir.display());
        Error::invalid(message, "apply the files instead")
    })?;
    check_free(&top, name)?;
    // What the user had not committed is left out, unless the sandbox has changed that file.
    let applied = baseline
        .records()
        .iter()
        .filter(|record| matches!(record.origin, Origin::Sandbox | Origin::Both));
    let mut files: Files =
        applied.map(|it| (it.path.clone(), baseline.version(&it.path, &pool))).collect();
    files.extend(comparison.differences.iter().map(|one| (one.path.clone(), one.new)));

    let mut repositories = BTreeMap::from([(None, top)]);
    for path in comparison.repositories.iter().flatten() {
        repositories
            .extend(checkouts.at(Some(path))?.map(|checkout| (Some(path.clone()), checkout)));
    }
    let mut builder = Builder {
        source,
        baseline,
        pool: &pool,
        checkouts,
        submodules: BTreeMap::new(),
        notices: comparison.notices,
    };
    let mut branches = Vec::new();
    for (top, checkout) in repositories.into_iter().rev() {
        let own: Files = files
            .extract_if(.., |path, _| {
                top.as_ref().is_none_or(|top| path.relative_to(Some(top)).is_some())
            })
            .collect();
        let git = SandboxGit::at(copy, top.as_ref());
        let (commit, is_new) =
            builder.commit_of(&checkout, own, &git, comparison.repositories.contains(&top))?;
        if let Some(top) = top.filter(|_| is_new) {
            check_free(&checkout, name)?;
            builder.submodules.extend(commit.clone().map(|commit| (top, commit)));
        } else if checkout.top.is_some() {
            continue;
        }
        let commit = commit.ok_or_else(|| {
            Error::invalid(
                "neither side has anything to commit",
                "make a change in the sandbox first",
            )
        })?;
        branches.push((checkout, commit));
    }
    for (checkout, commit) in branches {
        write_refs(
            &checkout.repository.writer(),
            &RefMap::new(),
            &[(name.clone(), commit)].into(),
        )?;
    }
    let found = Report::new(&pool, false).describe(&comparison.differences, false)?;
    builder.notices.extend(apply::run_unasked(&found.changes));
    Ok(ChangeSet { notices: builder.notices, ..found })
}

fn check_free(checkout: &Checkout, name: &RefName) -> Result<()> {
    let refs = read_refs(&checkout.repository.git)?.refs;
    let is_current = refs.head == sandbox_domain::repository::refs::Head::Branch(name.clone());
    let taken = refs.named.keys().find(|other| *other == name || other.is_in_the_way_of(name));
    let Some(taken) = taken.or(is_current.then_some(name)) else { return Ok(()) };
    let message =
        format!("{} has a branch {taken} already", checkout.repository.location.dir().display());
    Err(Error::new(ErrorKind::AlreadyExists, message, "choose another name"))
}

struct Builder<'a> {
    source: &'a CopySource<'a>,
    baseline: &'a Baseline,
    pool: &'a Pool,
    checkouts: Checkouts<'a>,
    /// The nested repositories that have moved, each with its new commit.
    submodules: BTreeMap<InnerPath, ObjectId>,
    notices: Vec<Notice>,
}

impl Builder<'_> {
    /// Gives the host the commit that has the sandbox's `files` on top of its HEAD. Also says whether that is another than it was given.
    fn commit_of(
        &mut self,
        checkout: &Arc<Checkout>,
        mut files: Files,
        sandbox: &SandboxGit<'_>,
        has_repository: bool,
    ) -> Result<(Option<ObjectId>, bool)> {
        let repository = &checkout.repository;
        let followed =
            self.baseline.followed(checkout.top.as_ref()).map(|followed| followed.commit.clone());
        let given = followed.map_or_else(|| read_commit(&repository.git), Ok)?;
        let refs = refs_in(sandbox, has_repository)?;
        let head = refs.as_ref().map_or(given.clone(), |refs| refs.commit().cloned());
        if let (Some(refs), Some(id)) = (&refs, &head) {
            let wanted = Wanted { id: id.clone(), kind: Some("commit"), owner: "HEAD".into() };
            packs::receive(repository, sandbox, &[wanted].into(), refs.tips())?;
            if repository.config.filter("lfs") == Filter::Lfs {
                lfs::receive(repository, sandbox)?;
            }
            // A file that its commits changed may have been put back since.
            let log = [
                "log",
                "--format=",
                "--name-only",
                "-z",
                "--no-renames",
                "--no-show-signature",
                id.as_str(),
                "--not",
                "--all",
                "--",
            ];
            for path in fields(&repository.git.read(&log)?)
                .filter_map(|name| checkout.path_of(name.trim_ascii_start()))
            {
                if let Some(version) = self.baseline.version(&path, self.pool) {
                    files.entry(path).or_insert(Some(version));
                }
            }
        }
        let commit = self.commit_on(checkout, head.as_ref(), files)?.or(head);
        let is_new = commit != given;
        Ok((commit, is_new))
    }

    /// Commits `files` on `parent`, by way of a temporary work tree, so that git converts line ends. `None` if they change nothing.
    fn commit_on(
        &mut self,
        checkout: &Checkout,
        parent: Option<&ObjectId>,
        mut files: Files,
    ) -> Result<Option<ObjectId>> {
        let (repository, included) =
            (&checkout.repository, Patterns::new("copy_include", &self.source.included)?);
        let filters = self.checkouts.filters(files.keys())?;
        let is_filtered = |path: &InnerPath| match filters.get(path) {
            Some(Filter::Smudged) => true,
            Some(Filter::CleanOnly) => included.has(path, false),
            _ => false,
        };
        let filtered: Files = files.extract_if(.., |path, _| is_filtered(path)).collect();
        let changed = filtered.iter().filter(|(path, new)| {
            !included.has(path, false) && self.baseline.version(path, self.pool) != **new
        });
        self.notices.extend(
            SkipReason::Filtered.notice(&changed.map(|(path, _)| path).collect::<Vec<_>>()),
        );

        let dir = repository.writer().temporary_dir()?;
        let tree = dir.path().join("tree");
        TreeEditor(dir.path()).make_dirs("tree".as_ref(), &|_| 0o700).map_err(in_temporary_dir)?;
        let git = repository
            .writer()
            .in_work_tree(&tree)
            .with("GIT_INDEX_FILE", dir.path().join("index"));
        let run = |arguments: &[&str], input: &[u8]| {
            git.feed(&[&PLAIN_CHECKOUT, arguments].concat(), input)
        };
        run(&["read-tree", parent.map_or("--empty", ObjectId::as_str)], &[])?;
        let before = run(&["write-tree", "--missing-ok"], &[])?;

        let mut names = Vec::new();
        for (path, version) in &files {
            let Some(name) = InnerPath::new(checkout.name_of(path)) else { continue };
            if let Some(mut version) = *version {
                if filters.get(path) == Some(&Filter::Lfs)
                    && version.size > 0
                    && version.kind != VersionKind::Link
                    && lfs::pointer_in(&version, self.pool)?.is_none()
                {
                    lfs::keep(repository, &version, self.pool)?;
                    version = self
                        .pool
                        .add(version.kind, lfs::pointer_to(&version).to_string().as_bytes())
                        .map_err(in_temporary_dir)?;
                }
                let mode = if version.kind == VersionKind::Link {
                    NewMode::Link
                } else {
                    NewMode::Exactly(version.kind.mode_after(0o644))
                };
                let write = || {
                    TreeEditor(&tree).write(
                        name.as_path(),
                        mode,
                        self.pool.content(&version)?,
                        &|_| 0o700,
                    )
                };
                write().map_err(in_temporary_dir)?;
            }
            names.push((version.is_some(), name));
        }
        // A deleted file may be a directory now, or behind a link, where git would refuse to look.
        for (is_there, verb) in [(false, "--force-remove"), (true, "--add")] {
            let its =
                names.iter().filter(|name| name.0 == is_there).map(|(_, name)| name.as_bytes());
            run(&["update-index", verb, "--replace", "-z", "--stdin"], &nul_ended(its))?;
        }
        write_index(
            &git,
            &self.moved_submodules(checkout, &git)?,
            repository.config.uses_sha256(),
        )?;
        let after = run(&["write-tree", "--missing-ok"], &[])?;
        if after == before {
            return Ok(None);
        }
        let after = ObjectId::parse(after.trim_ascii_end())?;
        let mut arguments = vec![
            "-c",
            "user.name=Sandbox",
            "-c",
            "user.email=sandbox@localhost",
            "commit-tree",
            "--no-gpg-sign",
            "-m",
            MESSAGE,
            after.as_str(),
        ];
        arguments.extend(parent.into_iter().flat_map(|parent| ["-p", parent.as_str()]));
        ObjectId::parse(run(&arguments, &[])?.trim_ascii_end()).map(Some)
    }

    /// The new entries of those submodules in `git`'s index that have moved.
    fn moved_submodules(&self, checkout: &Checkout, git: &dyn Git) -> Result<IndexChanges> {
        if self.submodules.is_empty() {
            return Ok(IndexChanges::new());
        }
        let moved = |name: InnerPath| {
            let id = self.submodules.get(&checkout.path_of(name.as_bytes())?)?.clone();
            Some((name, vec![IndexEntry { mode: SUBMODULE, id, stage: 0, skips_worktree: false }]))
        };
        Ok(read_index(git)?.submodules()?.into_keys().filter_map(moved).collect())
    }
}
