//! Opening a sandbox's copy for one call: its marker, its baseline, and the user's directory.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::ports::{Baseline, CopySource, SourceKind, WhichBaseline};
use sandbox_domain::working_copy::Selection;
use sandbox_domain::working_copy::marker::{self, CopyMarker};
use sandbox_domain::{Error, Result};
use sandbox_protocol::blocking::BlockingGuest;

use super::provide;
use crate::context::Context;
use crate::guest::attachment::{Attachment, WorkingCopy};
use crate::guest::blocking::BlockingRunner;
use crate::session::reconnect::Precondition;
use crate::session::sandbox::Sandbox;

/// The oldest guest that can scan a directory.
pub const MIN_GUEST_VERSION: u32 = 3;

/// What a call cannot do without.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// It works also if the user's directory is gone.
    Baseline,
    Directory,
    /// As `Directory`. If the user has said where that went, the task remembers it.
    DirectoryToKeep,
}

pub struct CopyCall<'a> {
    pub sandbox: &'a Sandbox,
    /// The directory to use in place of the copied one.
    pub to: Option<PathBuf>,
    pub needs: Needs,
}

type Guest = dyn BlockingGuest + 'static;

impl CopyCall<'_> {
    pub async fn directory(&self) -> Result<PathBuf> {
        let context = self.sandbox.context();
        let marker = match self.copy().await?.1 {
            WorkingCopy::Temporary(marker, _) => marker,
            WorkingCopy::Stored => stored_marker(context)?,
        };
        self.to.as_ref().map_or(Ok(marker.place().into()), |to| context.host.absolute(to))
    }

    /// Does `work` with the copy locked. It gets the selection that `paths` make.
    pub async fn run<T: Send + 'static>(
        &self,
        paths: Vec<PathBuf>,
        work: impl FnOnce(
            &mut dyn Baseline<dyn BlockingGuest>,
            &CopySource<'_>,
            Selection,
            &Guest,
        ) -> Result<T>
        + Send
        + 'static,
    ) -> Result<T> {
        let (context, needs) = (self.sandbox.context().clone(), self.needs);
        let to = self.to.as_ref().map(|to| context.host.absolute(to)).transpose()?;
        let (attachment, copy) = self.copy().await?;
        let metadata = attachment.record.metadata.clone();
        let is_stored = matches!(copy, WorkingCopy::Stored);
        let lock = if is_stored { Some(provide::lock_baseline(&context).await?) } else { None };
        let copying = self.sandbox.copying().await;
        let runner = BlockingRunner::new(&context, &attachment.link, "comparing the copy");
        let run = move |guest: &Guest| {
            let _held = (lock, copying);
            let store = provide::store(&context);
            let (mut marker, baseline) = match copy {
                WorkingCopy::Temporary(marker, baseline) => (marker, baseline),
                WorkingCopy::Stored => (
                    stored_marker(&context)?,
                    Mutex::new(context.copies.baseline(WhichBaseline::Stored(&store))?).into(),
                ),
            };
            let (dir, kind) = locate(&context, &marker, to.as_ref())?;
            if kind == SourceKind::Gone && needs != Needs::Baseline {
                return Err(marker::directory_is_gone(marker.place()));
            }
            let mounted = marker::mounts_inside(&metadata.effective(), WORKSPACE);
            let selection =
                Selection::new(&paths, &dir, context.call.caller.here.as_deref(), mounted)?;
            if needs == Needs::DirectoryToKeep
                && is_stored
                && kind == SourceKind::Original
                && to.is_some()
                && marker.place() != dir
            {
                marker.moved_to = Some(dir.clone());
                context.copies.save_marker(&store, &marker)?;
            }
            let mut baseline = baseline.lock().unwrap_or_else(PoisonError::into_inner);
            work(
                &mut **baseline,
                &provide::source(&context, &metadata, &marker, &dir, kind)?,
                selection,
                guest,
            )
        };
        runner.run(run).await
    }

    async fn copy(&self) -> Result<(Arc<Attachment>, WorkingCopy)> {
        let (context, attachment) = (
            self.sandbox.context(),
            self.sandbox.attachment(Precondition::Mounts, MIN_GUEST_VERSION).await?,
        );
        attachment.log_identity();
        if let Some(copy) = attachment.copy.clone() {
            return Ok((attachment, copy));
        }
        // A task that was removed and opened again has forgotten `copy_cwd`, and still has its workspace.
        let settings = attachment.record.metadata.effective();
        let has_workspace =
            settings.persistent && settings.mount_targets().all(|target| target != WORKSPACE);
        let marker =
            provide::load_marker(context)?.filter(|marker| has_workspace && marker.is_whole);
        let marker = marker.filter(|_| {
            attachment.record.metadata.persistent_dirs.iter().any(|dir| dir == WORKSPACE)
        });
        let (copy, notices) =
            provide::ensure_copy(context, &attachment, &marker.ok_or_else(marker::no_copy)?.dir)
                .await?;
        self.sandbox.notice_queue().add(notices);
        Ok((attachment, copy))
    }
}

fn stored_marker(context: &Context) -> Result<CopyMarker> {
    provide::load_marker(context)?.filter(|marker| marker.is_whole).ok_or_else(marker::no_copy)
}

/// The directory that a call works on, with no link in its path.
fn locate(
    context: &Context,
    marker: &CopyMarker,
    to: Option<&PathBuf>,
) -> Result<(PathBuf, SourceKind)> {
    let is_there = |dir: &PathBuf| {
        Ok::<_, Error>(context.host.trace(dir)?.kind() == Some(PathKind::Directory))
    };
    let copied = context.resolve_path(marker.place())?;
    let Some(to) = to else {
        let kind = if is_there(&copied)? { SourceKind::Original } else { SourceKind::Gone };
        return Ok((copied, kind));
    };
    let other = context.resolve_path(to)?;
    if !is_there(&other)? {
        return Err(Error::invalid(
            format!("{} is not a directory", to.display()),
            "name the directory to apply to",
        ));
    }
    let kind = if other != copied && is_there(&copied)? {
        SourceKind::Other
    } else {
        SourceKind::Original
    };
    Ok((other, kind))
}
