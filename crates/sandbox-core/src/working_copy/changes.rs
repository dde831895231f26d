//! Showing what a sandbox has changed, and writing that into the user's directory.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::path::PathBuf;
use std::sync::PoisonError;

use sandbox_copy::{Baseline, Comparison, Inside, Source};
use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::snapshot::contents;
use sandbox_domain::state::identity::Name;
use sandbox_domain::working_copy::{Selection, marker};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_protocol::talk::Guest;
use tokio::io::AsyncWrite;

use super::change::Change;
use super::provide::Copier;
use crate::guest::blocking::BlockingRunner;
use crate::guest::connect::WorkingCopy;
use crate::guest::errors::host_error;
use crate::lifecycle::open::IfAbsent;
use crate::session::sandbox::{Need, Sandbox};
use crate::snapshot::store;
use crate::stack::boxed;

/// The oldest guest that can scan a directory.
const MIN_GUEST_VERSION: u32 = 2;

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

#[derive(Clone, Copy, PartialEq)]
enum Aim {
    List,
    Patch,
    Apply { dry_run: bool },
}

struct Found {
    changes: Vec<Change>,
    patch: Option<File>,
    notices: Vec<Notice>,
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
        Ok(self.find(Aim::List).await?.changes)
    }

    /// As [`list`](Self::list), and writes them to `out` as a patch that `git apply` takes.
    pub async fn diff(&self, mut out: impl AsyncWrite + Unpin) -> Result<Vec<Change>> {
        let Found { changes, patch, .. } = self.find(Aim::Patch).await?;
        if let Some(patch) = patch {
            let copied = tokio::io::copy(&mut tokio::fs::File::from_std(patch), &mut out).await;
            copied.map_err(|error| host_error("cannot pass on the patch", error))?;
        }
        Ok(changes)
    }

    /// Writes the changes into your directory, and gives those that it wrote.
    ///
    /// If you have changed one of the same files, it is a [`Conflict`](sandbox_domain::ErrorKind::Conflict),
    /// and nothing is written. If it is cut off, each file is whole, and the next call writes the rest.
    pub async fn apply(&self) -> Result<Vec<Change>> {
        if self.snapshot.is_some() {
            return Err(Error::invalid(
                "the changes since a snapshot cannot be applied",
                "give their patch to `git apply`",
            ));
        }
        Ok(self.find(Aim::Apply { dry_run: self.dry_run }).await?.changes)
    }

    async fn find(&self, aim: Aim) -> Result<Found> {
        let mut found = match &self.snapshot {
            Some(name) => boxed(|| self.in_a_snapshots_dir(name, aim)).await?,
            None => boxed(|| self.in_the_copy(aim)).await?,
        };
        self.sandbox.notice_queue().add(found.notices.drain(..));
        Ok(found)
    }

    async fn in_the_copy(&self, aim: Aim) -> Result<Found> {
        let (context, paths) = (self.sandbox.context().clone(), self.paths.clone());
        let attachment = self.sandbox.attachment(Need::Mounts, MIN_GUEST_VERSION).await?;
        let (copy, metadata) = (
            attachment.copy.clone().ok_or_else(marker::no_copy)?,
            attachment.record.metadata.clone(),
        );
        let turn = if let WorkingCopy::Stored = copy {
            Some(Copier(&context).take_turn().await?)
        } else {
            None
        };
        let held = (turn, self.sandbox.copying().await);
        let runner = self.runner(&attachment.link);
        let work = move |guest: &dyn Guest| {
            let (_held, copier) = (held, Copier(&context));
            let (marker, baseline) = match copy {
                WorkingCopy::Temporary(marker, baseline) => (marker, baseline),
                WorkingCopy::Stored => {
                    let marker = copier
                        .marker()?
                        .filter(|marker| marker.is_whole)
                        .ok_or_else(marker::no_copy)?;
                    (marker, std::sync::Mutex::new(Baseline::open(&copier.store())?).into())
                }
            };
            let mounted = marker::mounts_inside(&metadata.effective(), WORKSPACE);
            let selection =
                Selection::new(&paths, &marker.dir, context.call.caller.here.as_deref(), mounted)?;
            let mut baseline = baseline.lock().unwrap_or_else(PoisonError::into_inner);
            copier.with_source(&metadata, &marker, |source| {
                sandbox_copy::recover(source, &mut baseline)?;
                let comparison = sandbox_copy::compare(
                    source,
                    &baseline,
                    &selection,
                    &Inside { guest, dir: WORKSPACE },
                )?;
                match aim {
                    Aim::Apply { dry_run } => apply(source, &mut baseline, &comparison, dry_run),
                    _ => describe(&baseline, &comparison, aim),
                }
            })
        };
        runner.run(work).await
    }

    /// The snapshot is read in a private sandbox that starts from it, since its root is an image.
    async fn in_a_snapshots_dir(&self, name: &str, aim: Aim) -> Result<Found> {
        let (context, name): (_, Name) = (self.sandbox.context(), name.parse()?);
        let now = self.sandbox.attachment(Need::Mounts, MIN_GUEST_VERSION).await?;
        let dir = contents::dir_to_compare(&self.paths, store::catalogue(context)?.named(&name)?)?;
        let mounted = marker::mounts_inside(&now.record.metadata.effective(), &dir);
        let selection = Selection::new(&[], dir.as_ref(), None, mounted)?;
        let mut reader = context.for_helper(contents::without_mounts().into());
        reader.call.from = Some(name);
        let reader = Sandbox::open(reader, IfAbsent::Create).await?;
        let compare = async {
            let (earlier, later) = (
                self.runner(&reader.attachment(Need::Guest, MIN_GUEST_VERSION).await?.link),
                self.runner(&now.link),
            );
            let before = earlier.guest();
            let work = move |guest: &dyn Guest| {
                let [earlier, later] = [&before, guest].map(|guest| Inside { guest, dir: &dir });
                let (baseline, comparison) =
                    sandbox_copy::compare_sandboxes(&earlier, &later, &selection)?;
                describe(&baseline, &comparison, aim)
            };
            let not_a_dir = |error: Error| match error.kind() {
                ErrorKind::NotFound | ErrorKind::InvalidInput => error.with_hint(
                    "name a directory of the sandbox's that the snapshot has too, not a file",
                ),
                _ => error,
            };
            later.run(work).await.map_err(not_a_dir)
        };
        let found = compare.await;
        reader.close().await.and(found)
    }

    fn runner(&self, link: &sandbox_protocol::Link) -> BlockingRunner {
        BlockingRunner::new(link, &self.sandbox.context().call.progress, "reading the changes")
    }
}

fn describe(baseline: &Baseline, comparison: &Comparison, aim: Aim) -> Result<Found> {
    let change = |difference| {
        Ok(Change::new(difference, sandbox_copy::count_lines(comparison, baseline, difference)?))
    };
    let write = || {
        let mut patch = tempfile::tempfile()?;
        sandbox_copy::write_patch(comparison, baseline, &mut BufWriter::new(&patch))?;
        patch.rewind().map(|()| patch)
    };
    Ok(Found {
        changes: comparison.differences.iter().map(change).collect::<Result<_>>()?,
        patch: (aim == Aim::Patch)
            .then(write)
            .transpose()
            .map_err(|error| host_error("cannot write the patch", error))?,
        notices: comparison.notices.clone(),
    })
}

fn apply(
    source: &Source<'_>,
    baseline: &mut Baseline,
    comparison: &Comparison,
    dry_run: bool,
) -> Result<Found> {
    let mut found = describe(baseline, comparison, Aim::List)?;
    let applied = sandbox_copy::apply(source, baseline, comparison, dry_run)?;
    let changes = found.changes.into_iter().zip(applied.carried);
    found.changes =
        changes.filter_map(|(change, is_carried)| is_carried.then_some(change)).collect();
    found.notices.extend(applied.notices);
    Ok(found)
}
