//! Making sure that a sandbox has its copy of the user's directory, before anything runs in it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::ports::{Baseline, CopySource, Lock, SourceKind, WhichBaseline};
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::working_copy::apply;
use sandbox_domain::working_copy::marker::{self, CopyMarker, CopyStep};
use sandbox_domain::{Notice, Result};
use sandbox_protocol::blocking::BlockingGuest;

use crate::context::Context;
use crate::guest::attachment::{Attachment, WorkingCopy};
use crate::guest::blocking::BlockingRunner;
use crate::stack::boxed;
use crate::state::lock::lock_for_copy;
use crate::state::records::unless_disk_is_full;

/// Copies `dir` in, unless this boot has its copy. Gives that copy, and what the caller must be told.
pub async fn ensure_copy(
    context: &Context,
    attachment: &Attachment,
    dir: &Path,
) -> Result<(WorkingCopy, Vec<Notice>)> {
    let metadata = attachment.record.metadata.clone();
    let mut wanted = CopyMarker {
        dir: dir.into(),
        incarnation: metadata.incarnation.clone(),
        boot: attachment.seen.boot.clone(),
        is_whole: true,
        git_dirs: Vec::new(),
        moved_to: None,
    };
    let is_stored = !metadata.private || metadata.effective().persistent;
    if is_stored && load_marker(context)?.is_some_and(|last| last.is_current(&wanted)) {
        return Ok((WorkingCopy::Stored, Vec::new()));
    }
    let lock = if is_stored { Some(lock_baseline(context).await?) } else { None };
    let activity = format!("copying {}", dir.display());
    let runner = BlockingRunner::new(context, &attachment.link, &activity);
    let context = context.clone();
    let copy = move |guest: &(dyn BlockingGuest + 'static)| {
        let _lock = lock;
        if is_stored {
            let notices = update_stored(&context, &metadata, wanted, guest)?;
            return Ok((WorkingCopy::Stored, notices));
        }
        let mut baseline = context.copies.baseline(WhichBaseline::Temporary)?;
        let notices = copy_in(&context, &metadata, &mut wanted, &mut *baseline, guest)?;
        Ok((WorkingCopy::Temporary(wanted, Arc::new(Mutex::new(baseline))), notices))
    };
    runner.run(copy).await
}

/// Takes the domain's next step for a copy whose marker is stored. The marker says "not whole" while files are copied.
fn update_stored(
    context: &Context,
    metadata: &CreationMetadata,
    mut wanted: CopyMarker,
    guest: &(dyn BlockingGuest + 'static),
) -> Result<Vec<Notice>> {
    let (copies, store) = (&context.copies, store(context));
    let last = load_marker(context)?;
    let mounted = marker::mounts_inside(&metadata.effective(), WORKSPACE);
    let mut names = copies.workspace_names(guest)?;
    names.retain(|name| mounted.iter().all(|mount| mount.names().next() != Some(name.as_bytes())));
    let was_asked_for = context.choices.given.has("copy_cwd");
    let step = wanted.step(last.as_ref(), names.is_empty(), was_asked_for)?;
    tracing::debug!(?step, "decided on the working copy");
    match step {
        CopyStep::UseAsItIs => return Ok(Vec::new()),
        CopyStep::Keep => {
            if let Some(last) = last {
                wanted.git_dirs = last.git_dirs;
                wanted.moved_to = last.moved_to.filter(|_| last.dir == wanted.dir);
            }
            return unless_disk_is_full(copies.save_marker(&store, &wanted)).map(|()| Vec::new());
        }
        CopyStep::ClearAndCopy => copies.clear_workspace(guest)?,
        CopyStep::Copy => {}
    }
    wanted.moved_to =
        last.as_ref().filter(|last| last.dir == wanted.dir).and_then(|last| last.moved_to.clone());
    context.host.make_durable_dir(&store)?;
    copies.save_marker(&store, &CopyMarker { is_whole: false, ..wanted.clone() })?;
    let mut baseline = copies.baseline(WhichBaseline::New(&store))?;
    let mut notices = copy_in(context, metadata, &mut wanted, &mut *baseline, guest)?;
    if last.is_some_and(|last| last.is_whole) {
        notices.push(marker::copied_again(&wanted.dir));
    }
    copies.save_marker(&store, &wanted).map(|()| notices)
}

/// Copies the user's directory in, and notes in `marker` the git directories that it had.
fn copy_in(
    context: &Context,
    metadata: &CreationMetadata,
    marker: &mut CopyMarker,
    baseline: &mut dyn Baseline<dyn BlockingGuest>,
    guest: &(dyn BlockingGuest + 'static),
) -> Result<Vec<Notice>> {
    let dir = context.resolve_path(marker.place())?;
    if context.host.trace(&dir)?.kind() != Some(PathKind::Directory) {
        return Err(marker::directory_is_gone(marker.place()));
    }
    let (notices, git_dirs) =
        baseline.copy_in(&source(context, metadata, marker, &dir, SourceKind::Original)?, guest)?;
    marker.git_dirs =
        git_dirs.iter().map(|path| String::from_utf8_lossy(path.as_bytes()).into()).collect();
    Ok(notices)
}

/// The user's directory `dir`, which has no link in its path.
pub fn source<'a>(
    context: &'a Context,
    metadata: &CreationMetadata,
    marker: &CopyMarker,
    dir: &'a Path,
    kind: SourceKind,
) -> Result<CopySource<'a>> {
    let Context { call, host, .. } = context;
    let real = |path: &Path| Ok(host.trace(path)?.real);
    let protected =
        apply::protected_paths(dir, metadata, marker, &call.protected, host.state_dir(), real)?;
    Ok(CopySource {
        dir,
        kind,
        protected,
        included: metadata.effective().copy_include,
        host: context.access(),
    })
}

/// Whether the workspace is used as it is, since no copy from this host explains its files.
pub fn is_without_marker(context: &Context, attachment: &Attachment) -> Result<bool> {
    Ok(match attachment.copy {
        Some(WorkingCopy::Temporary(..)) => false,
        Some(WorkingCopy::Stored) => load_marker(context)?.is_none(),
        None => true,
    })
}

/// The directory with the marker and the baseline of the task's copy.
pub fn store(context: &Context) -> PathBuf {
    marker::store_of(context.host.state_dir(), &context.identity.name())
}

pub fn load_marker(context: &Context) -> Result<Option<CopyMarker>> {
    context.copies.load_marker(&store(context))
}

/// Takes the lock for all that reads or changes the stored baseline. Its holder gives up if its guest stalls.
pub async fn lock_baseline(context: &Context) -> Result<Lock> {
    lock_for_copy(context, &format!("{}.baseline", context.identity.name()), "the task's copy")
        .await
}

pub fn lacks_copy(attachment: &Attachment) -> bool {
    attachment.copy.is_none() && attachment.record.metadata.copied_dir().is_some()
}

/// Gives the sandbox its working copy, if it should have one and `attachment` knows of none.
pub async fn provide_copy(context: &Context, attachment: &mut Attachment) -> Result<Vec<Notice>> {
    let Some(dir) = attachment.record.metadata.copied_dir().filter(|_| lacks_copy(attachment))
    else {
        return Ok(Vec::new());
    };
    let (copy, notices) = boxed(|| ensure_copy(context, attachment, dir)).await?;
    attachment.has_fresh_copy = matches!(copy, WorkingCopy::Temporary(..));
    attachment.copy = Some(copy);
    Ok(notices)
}
