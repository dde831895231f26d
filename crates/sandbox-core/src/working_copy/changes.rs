//! The public handle to the changes in a sandbox's copy: showing them, applying them, and bringing the user's own in.

use std::path::PathBuf;

use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::ports::{Baseline, ChangeRequest, ChangeSet, CopySource, Goal};
use sandbox_domain::repository::refs::RefName;
use sandbox_domain::snapshot::overlay::unpacked_dirs;
use sandbox_domain::working_copy::{Change, apply};
use sandbox_domain::{Error, Notice, NoticeKind, Result};
use sandbox_protocol::MAX_PAYLOAD;
use sandbox_protocol::blocking::BlockingGuest;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::open_copy::{CopyCall, Needs};
use super::since_snapshot::since_snapshot;
use crate::guest::errors::host_error;
use crate::logging::logged;
use crate::session::sandbox::Sandbox;
use crate::stack::boxed;

/// The changes between your directory and the sandbox's copy of it, which the `copy_cwd` setting made.
///
/// A new file that either side has git ignore is left out. For notices, see [`Sandbox::take_notices`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Changes {
    sandbox: Sandbox,
    paths: Vec<PathBuf>,
    excluded: Vec<String>,
    snapshot: Option<String>,
    to: Option<PathBuf>,
    dry_run: bool,
    markers: bool,
    is_seen_by_user: bool,
}

impl Sandbox {
    /// All that it has changed in its copy of your directory.
    pub fn changes(&self) -> Changes {
        Changes {
            sandbox: self.clone(),
            paths: Vec::new(),
            excluded: Vec::new(),
            snapshot: None,
            to: None,
            dry_run: false,
            markers: false,
            is_seen_by_user: true,
        }
    }
}

impl Changes {
    /// Takes only this file or directory, and the others that are named so.
    ///
    /// A relative path starts at the current directory if that is within the copied one, and else at its top.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// Leaves out what this pattern matches. It is written as in `.gitignore`.
    pub fn exclude(mut self, pattern: impl Into<String>) -> Self {
        self.excluded.push(pattern.into());
        self
    }

    /// Compares with a snapshot of the task instead, which needs no copy and cannot be applied.
    ///
    /// The one [`path`](Self::path) is then a directory in the sandbox, by default `/workspace`.
    pub fn since(self, snapshot: impl Into<String>) -> Self {
        Self { snapshot: Some(snapshot.into()), ..self }
    }

    /// Uses this directory in place of the copied one. If that is gone, the task keeps to this one after an [`apply`](Self::apply).
    pub fn to(self, dir: impl Into<PathBuf>) -> Self {
        Self { to: Some(dir.into()), ..self }
    }

    /// Makes [`apply`](Self::apply) and [`undo`](Self::undo) write nothing, and give what they would have.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Makes [`apply`](Self::apply) and [`sync`](Self::sync) write conflict markers where lines clash, in place of failing.
    pub fn markers(self, markers: bool) -> Self {
        Self { markers, ..self }
    }

    /// Says that the result goes to a model, so that it does not count as the user's review.
    #[doc(hidden)]
    pub fn unseen_by_user(self) -> Self {
        Self { is_seen_by_user: false, ..self }
    }

    /// The directory of yours that the sandbox has a copy of.
    pub async fn directory(&self) -> Result<PathBuf> {
        let call = CopyCall { sandbox: &self.sandbox, to: self.to.clone(), needs: Needs::Baseline };
        boxed(|| call.directory()).await
    }

    /// What [`apply`](Self::apply) would change, in the order of the paths.
    pub async fn list(&self) -> Result<Vec<Change>> {
        self.find(Goal::List).await.map(|found| found.changes)
    }

    /// As [`list`](Self::list), and writes them to `out` as a patch that `git apply` takes.
    pub async fn diff(&self, mut out: impl AsyncWrite + Unpin) -> Result<Vec<Change>> {
        let mut found = self.find(Goal::Patch).await?;
        if let Some(mut patch) = found.patch.take() {
            let mut buffer = vec![0; MAX_PAYLOAD];
            let copy = async {
                while let length @ 1.. = patch.read(&mut buffer)? {
                    out.write_all(&buffer[..length]).await?;
                }
                out.flush().await
            };
            copy.await.map_err(|error| host_error("cannot pass on the patch", error))?;
        }
        Ok(found.changes)
    }

    /// Merges the changes into your directory, and gives those that it wrote.
    ///
    /// If you have changed the same lines, it is a [`Conflict`](sandbox_domain::ErrorKind::Conflict),
    /// and nothing is written. If it is cut off, each file is whole, and the next call writes the rest.
    pub async fn apply(&self) -> Result<Vec<Change>> {
        if self.snapshot.is_some() {
            let message = "the changes since a snapshot cannot be applied";
            return Err(Error::invalid(message, "give their patch to `git apply`"));
        }
        self.find(Goal::Apply { dry_run: self.dry_run }).await.map(|found| found.changes)
    }

    /// Takes back the last [`apply`](Self::apply), and at the next call the one before. Its changes then show again.
    ///
    /// If you have edited one of its files since, it is a [`Conflict`](sandbox_domain::ErrorKind::Conflict), and nothing is written.
    pub async fn undo(&self) -> Result<Vec<Change>> {
        self.check_whole("undo", self.markers)?;
        let dry_run = self.dry_run;
        let undone = self.on_copy("undo", Needs::Baseline, move |copy, source, _, guest| {
            copy.undo(source, dry_run, guest)
        });
        undone.await.map(|found| found.changes)
    }

    /// Gives your repository a new branch with the sandbox's commits, and one more for what it has not committed.
    ///
    /// It touches no file of yours and no ref that exists.
    pub async fn apply_to_branch(&self, name: &str) -> Result<Vec<Change>> {
        self.check_whole("a branch", self.dry_run || self.markers)?;
        let name = RefName::branch(name)?;
        let made = self.on_copy("branch", Needs::Directory, move |copy, source, request, guest| {
            copy.branch(source, &name, &request, guest)
        });
        made.await.map(|found| found.changes)
    }

    /// Merges your later changes into the copy, and fetches your branches as `host/*`. Gives the files that it wrote.
    ///
    /// If the sandbox has made no commit, its branch follows yours. If it has changed the same lines as you,
    /// it is a [`Conflict`](sandbox_domain::ErrorKind::Conflict), and nothing is written.
    pub async fn sync(&self) -> Result<Vec<Change>> {
        self.check_whole("sync", self.dry_run || self.to.is_some())?;
        let markers = self.markers;
        let synced = self.on_copy("sync", Needs::Directory, move |copy, source, _, guest| {
            copy.sync(source, markers, guest)
        });
        synced.await.map(|found| found.changes)
    }

    /// What only the sandbox has, as a part of a sentence: unapplied changes, and commits off its branch. `None` if there is nothing.
    pub(crate) async fn unapplied_work(&self) -> Result<Option<String>> {
        let call = CopyCall { sandbox: &self.sandbox, to: self.to.clone(), needs: Needs::Baseline };
        let work = call.run(Vec::new(), |copy, source, selection, guest| {
            let found =
                copy.changes(source, &ChangeRequest { selection, ..Default::default() }, guest)?;
            Ok(apply::unapplied_work(
                &found.changes,
                &found.left_out,
                copy.stray_commits(source, guest)?,
            ))
        });
        logged!(self.sandbox.context(), "unapplied_work", Box::pin(work)).await
    }

    /// The notice of what goes with a private sandbox, if that has a copy.
    #[doc(hidden)]
    pub async fn lost_at_close(&self) -> Option<Notice> {
        if !self.sandbox.has_temporary_copy().await || self.is_as_its_snapshot().await {
            return None;
        }
        let message = match self.unapplied_work().await {
            Ok(work) => format!("these went with the sandbox: {}", work?),
            Err(error) => format!(
                "any changes to the copy went with the sandbox, and could not be listed: {error}"
            ),
        };
        let notice = Notice::new(NoticeKind::Discarded, message)
            .with_hint("{open} keeps its copy for {diff}");
        self.sandbox.context().call.word([notice]).pop()
    }

    /// Whether the workspace is known to be just as the snapshot that it started from, which keeps all of it.
    async fn is_as_its_snapshot(&self) -> bool {
        let attachment = self.sandbox.current().await;
        let overlays = attachment.engine.as_ref().and_then(|engine| engine.overlays());
        unpacked_dirs(&attachment.record.metadata).iter().any(|dir| dir == WORKSPACE)
            && overlays.is_some_and(|it| it.is_untouched(&attachment.id, WORKSPACE) == Ok(true))
    }

    /// Refuses the options that do not go with a call that takes all changes.
    fn check_whole(&self, what: &str, has_other: bool) -> Result<()> {
        if has_other
            || !self.paths.is_empty()
            || !self.excluded.is_empty()
            || self.snapshot.is_some()
        {
            let message = format!(
                "{what} takes all changes as they are, and one of these options does not go with that"
            );
            return Err(Error::invalid(message, "leave out the paths and the other options"));
        }
        Ok(())
    }

    async fn find(&self, goal: Goal) -> Result<ChangeSet> {
        let request = ChangeRequest {
            excluded: self.excluded.clone(),
            goal,
            markers: self.markers,
            ..Default::default()
        };
        if let Some(name) = &self.snapshot {
            let found = boxed(|| since_snapshot(&self.sandbox, name, &self.paths, request));
            return logged!(self.sandbox.context(), "diff_snapshot", found)
                .await
                .map(|it| self.without_notices(it));
        }
        let needs = match goal {
            Goal::Apply { dry_run: false } => Needs::DirectoryToKeep,
            Goal::Apply { dry_run: true } => Needs::Directory,
            _ => Needs::Baseline,
        };
        let is_busy = if self.is_seen_by_user { Some(self.sandbox.is_busy().await?) } else { None };
        let find = move |copy: &mut dyn Baseline<_>,
                         source: &CopySource<'_>,
                         asked: ChangeRequest,
                         guest: &_| {
            copy.changes(
                source,
                &ChangeRequest { selection: asked.selection, is_busy, ..request },
                guest,
            )
        };
        self.on_copy("changes", needs, find).await
    }

    async fn on_copy(
        &self,
        what: &'static str,
        needs: Needs,
        work: impl FnOnce(
            &mut dyn Baseline<dyn BlockingGuest>,
            &CopySource<'_>,
            ChangeRequest,
            &(dyn BlockingGuest + 'static),
        ) -> Result<ChangeSet>
        + Send
        + 'static,
    ) -> Result<ChangeSet> {
        let call = CopyCall { sandbox: &self.sandbox, to: self.to.clone(), needs };
        let work = call.run(self.paths.clone(), |copy, source, selection, guest| {
            work(copy, source, ChangeRequest { selection, ..Default::default() }, guest)
        });
        let found = logged!(self.sandbox.context(), "changes", async {
            tracing::debug!(what, "working on the copy");
            Box::pin(work).await
        });
        found.await.map(|found| self.without_notices(found))
    }

    fn without_notices(&self, mut found: ChangeSet) -> ChangeSet {
        self.sandbox.notice_queue().add(found.notices.drain(..));
        found
    }
}
