//! Showing what a sandbox has changed, and writing that into the user's directory.

use std::path::PathBuf;
use std::sync::PoisonError;

use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::ports::{ChangeSet, Goal, WhichBaseline};
use sandbox_domain::snapshot::contents;
use sandbox_domain::state::identity::Name;
use sandbox_domain::working_copy::{Selection, marker};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::MAX_PAYLOAD;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::change::Change;
use super::provide;
use crate::guest::attachment::WorkingCopy;
use crate::guest::blocking::BlockingRunner;
use crate::guest::errors::host_error;
use crate::lifecycle::open::IfAbsent;
use crate::logging::logged;
use crate::session::reconnect::Precondition;
use crate::session::sandbox::Sandbox;
use crate::snapshot::store;
use crate::stack::boxed;

/// The oldest guest that can scan a directory.
const MIN_GUEST_VERSION: u32 = 3;

/// What a sandbox has changed in its copy of your directory, which the `copy_cwd` setting made.
///
/// What the directory's own rules have git ignore is left out. For notices, see [`Sandbox::take_notices`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Changes {
    sandbox: Sandbox,
    paths: Vec<PathBuf>,
    snapshot: Option<String>,
    dry_run: bool,
}

impl Sandbox {
    /// All that it has changed in its copy of your directory.
    pub fn changes(&self) -> Changes {
        Changes { sandbox: self.clone(), paths: Vec::new(), snapshot: None, dry_run: false }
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

    /// Compares with a snapshot of the task instead, which needs no copy and cannot be applied.
    ///
    /// The one [`path`](Self::path) is then a directory in the sandbox, by default `/workspace`.
    pub fn since(self, snapshot: impl Into<String>) -> Self {
        Self { snapshot: Some(snapshot.into()), ..self }
    }

    /// Makes [`apply`](Self::apply) write nothing, and give what it would have.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// The changes, in the order of their paths.
    pub async fn list(&self) -> Result<Vec<Change>> {
        self.find(Goal::List).await.map(to_changes)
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
        Ok(to_changes(found))
    }

    /// Writes the changes into your directory, and gives those that it wrote.
    ///
    /// If you have changed one of the same files, it is a [`Conflict`](sandbox_domain::ErrorKind::Conflict),
    /// and nothing is written. If it is cut off, each file is whole, and the next call writes the rest.
    pub async fn apply(&self) -> Result<Vec<Change>> {
        if self.snapshot.is_some() {
            let message = "the changes since a snapshot cannot be applied";
            return Err(Error::invalid(message, "give their patch to `git apply`"));
        }
        self.find(Goal::Apply { dry_run: self.dry_run }).await.map(to_changes)
    }

    async fn find(&self, goal: Goal) -> Result<ChangeSet> {
        let context = self.sandbox.context();
        let mut found = match &self.snapshot {
            Some(name) => {
                logged!(context, "diff_snapshot", boxed(|| self.since_snapshot(name, goal))).await?
            }
            None => logged!(context, "changes", boxed(|| self.since_baseline(goal))).await?,
        };
        self.sandbox.notice_queue().add(found.notices.drain(..));
        Ok(found)
    }

    /// Compares the workspace with the baseline of its copy.
    async fn since_baseline(&self, goal: Goal) -> Result<ChangeSet> {
        let (context, paths) = (self.sandbox.context().clone(), self.paths.clone());
        let attachment = self.sandbox.attachment(Precondition::Mounts, MIN_GUEST_VERSION).await?;
        attachment.log_identity();
        let copy = attachment.copy.clone().ok_or_else(marker::no_copy)?;
        let metadata = attachment.record.metadata.clone();
        let is_stored = matches!(copy, WorkingCopy::Stored);
        let lock = if is_stored { Some(provide::lock_baseline(&context).await?) } else { None };
        let copying = self.sandbox.copying().await;
        let runner = self.runner(&attachment.link);
        let changes = runner.run(move |guest| {
            let _held = (lock, copying);
            let (marker, baseline) = match copy {
                WorkingCopy::Temporary(marker, baseline) => (marker, baseline),
                WorkingCopy::Stored => {
                    let marker = provide::load_marker(&context)?.filter(|marker| marker.is_whole);
                    let marker = marker.ok_or_else(marker::no_copy)?;
                    let store = provide::store(&context);
                    let baseline = context.copies.baseline(WhichBaseline::Stored(&store))?;
                    (marker, std::sync::Mutex::new(baseline).into())
                }
            };
            let mounted = marker::mounts_inside(&metadata.effective(), WORKSPACE);
            let here = context.call.caller.here.as_deref();
            let selection = Selection::new(&paths, &marker.dir, here, mounted)?;
            let mut baseline = baseline.lock().unwrap_or_else(PoisonError::into_inner);
            provide::with_source(&context, &metadata, &marker, |source| {
                baseline.changes(source, &selection, goal, guest)
            })
        });
        changes.await
    }

    /// Compares a directory with a snapshot's, which is read in a private sandbox that starts from it, since its root is an image.
    async fn since_snapshot(&self, name: &str, goal: Goal) -> Result<ChangeSet> {
        let (context, name): (_, Name) = (self.sandbox.context(), name.parse()?);
        let now = self.sandbox.attachment(Precondition::Mounts, MIN_GUEST_VERSION).await?;
        let dir = contents::dir_to_compare(&self.paths, store::catalogue(context)?.named(&name)?)?;
        let mounted = marker::mounts_inside(&now.record.metadata.effective(), &dir);
        let selection = Selection::new(&[], dir.as_ref(), None, mounted)?;
        let mut helper = context.for_helper(contents::without_mounts().into());
        helper.call.from = Some(name);
        let helper = Sandbox::open(helper, IfAbsent::Create).await?;
        let compare = async {
            let earlier =
                self.runner(&helper.attachment(Precondition::Guest, MIN_GUEST_VERSION).await?.link);
            let (before, copies) = (earlier.guest(), context.copies.clone());
            let not_a_dir = |error: Error| match error.kind() {
                ErrorKind::NotFound | ErrorKind::InvalidInput => error.with_hint(
                    "name a directory of the sandbox's that the snapshot has too, not a file",
                ),
                _ => error,
            };
            let runner = self.runner(&now.link);
            let changes = runner.run(move |guest| {
                copies.compare_sandboxes([&before, guest], &dir, &selection, goal)
            });
            changes.await.map_err(not_a_dir)
        };
        let found = compare.await;
        helper.close().await.and(found)
    }

    fn runner(&self, link: &sandbox_protocol::Link) -> BlockingRunner {
        BlockingRunner::new(self.sandbox.context(), link, "reading the changes")
    }
}

fn to_changes(found: ChangeSet) -> Vec<Change> {
    found.changes.iter().map(|(difference, lines)| Change::new(difference, *lines)).collect()
}
