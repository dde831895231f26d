//! Carrying git's state between each mounted repository and the sandbox's own git directory.

use std::path::PathBuf;

use sandbox_domain::ports::{Crossed, CrossingRequest, Lock};
use sandbox_domain::repository::crossing;
use sandbox_domain::repository::mounted::{Fingerprints, MountWatch, MountedRepository};
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::{Notice, Result};
use sandbox_protocol::{Reply, Request};

use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::guest::blocking::BlockingRunner;
use crate::guest::errors::{lost, unexpected_reply};
use crate::guest::request::ask;
use crate::stack::boxed;
use crate::state::lock::lock_for_copy;

/// A pass that writes is followed by one that finds nothing more to do, unless a job or the user is at work.
const MAX_PASSES: usize = 3;

fn fingerprint_on_host(context: &Context, repository: &MountedRepository) -> u64 {
    context
        .repositories
        .fingerprint(&repository.on_host.git_dirs().map(PathBuf::as_path).collect::<Vec<_>>())
}

pub fn fingerprint_as_stored(context: &Context, repository: &MountedRepository) -> u64 {
    context.repositories.fingerprint(&[&repository.stored_at])
}

/// Whether the host's side has changed since the two last agreed.
pub fn has_changed_on_host(
    context: &Context,
    metadata: &CreationMetadata,
    watch: &MountWatch,
) -> bool {
    let mut both = metadata.repositories.iter().zip(&watch.agreed);
    watch.agreed.len() != metadata.repositories.len()
        || both.any(|(repository, agreed)| fingerprint_on_host(context, repository) != agreed.host)
}

/// Whether a command may have changed a git directory of the sandbox's since it was last carried.
pub fn has_uncarried(context: &Context, metadata: &CreationMetadata, watch: &MountWatch) -> bool {
    let mut both = metadata.repositories.iter().zip(&watch.agreed);
    both.any(|(repository, agreed)| {
        repository.may_have_changed(agreed.stored, fingerprint_as_stored(context, repository))
    })
}

/// Takes the lock for all that changes a task's own git directories or its mounts.
pub async fn lock(context: &Context, metadata: &CreationMetadata) -> Result<Lock> {
    lock_for_copy(context, &format!("{}.git", metadata.name), "the task's git directories").await
}

/// Makes the two sides of each repository agree. What fails is a notice, and is tried again at the next call.
pub async fn carry(context: &Context, attachment: &Attachment) -> Vec<Notice> {
    let metadata = &attachment.record.metadata;
    let (mut notices, Some(first)) = (Vec::new(), metadata.repositories.first()) else {
        return Vec::new();
    };
    let _lock = match lock(context, metadata).await {
        Ok(lock) => lock,
        Err(error) => return vec![crossing::failed(first.on_host.dir(), &error)],
    };
    for (at, repository) in metadata.repositories.iter().enumerate() {
        let carried = boxed(|| carry_one(context, attachment, at, &mut notices)).await;
        // The caller finds out by itself that the sandbox has gone.
        if let (Err(error), None) = (carried, attachment.link.failure()) {
            notices.push(crossing::failed(repository.on_host.dir(), &error));
        }
    }
    let carried = attachment.last_watch().agreed.iter().map(|agreed| agreed.stored).collect();
    if let Some(claim) = &mut attachment.memory().claim
        && let Err(error) = claim.note_carried(context, carried)
    {
        notices.push(crossing::failed(first.on_host.dir(), &error));
    }
    notices
}

async fn carry_one(
    context: &Context,
    attachment: &Attachment,
    at: usize,
    notices: &mut Vec<Notice>,
) -> Result<()> {
    let repositories = &attachment.record.metadata.repositories;
    let repository = &repositories[at];
    let mut agreed = attachment.watch(context)?.agreed.get(at).copied().unwrap_or_default();
    let (mut is_seeded, mut needs_survey) = (false, false);
    for _ in 0..MAX_PASSES {
        let now = Fingerprints {
            host: fingerprint_on_host(context, repository),
            stored: fingerprint_as_stored(context, repository),
            sandbox: fingerprint_inside(attachment, repository).await?,
        };
        let changed = [now.host != agreed.host, now.sandbox != agreed.sandbox && !is_seeded];
        if changed != [false; 2] {
            let crossed = pass(context, attachment, at, changed).await?;
            (is_seeded, needs_survey) = (crossed.is_seeded, needs_survey || crossed.needs_survey);
            notices.extend(crossed.notices);
        }
        agreed = now;
        attachment.update_watch(context, |watch| {
            watch.agreed.resize(repositories.len(), Fingerprints::default());
            watch.agreed[at] = agreed;
            watch.is_surveyed &= !needs_survey;
        });
        if changed == [false; 2] {
            break;
        }
    }
    Ok(())
}

async fn fingerprint_inside(
    attachment: &Attachment,
    repository: &MountedRepository,
) -> Result<u64> {
    let request = Request::GitFingerprints { dirs: vec![repository.git_dir.clone()] };
    match ask(&attachment.link, &request).await.map_err(lost)? {
        Reply::GitFingerprints { fingerprints } => {
            Ok(fingerprints.first().copied().unwrap_or_default())
        }
        _ => Err(lost(unexpected_reply())),
    }
}

async fn pass(
    context: &Context,
    attachment: &Attachment,
    at: usize,
    changed: [bool; 2],
) -> Result<Crossed> {
    let repository = attachment.record.metadata.repositories[at].clone();
    let hidden = attachment
        .seen
        .mounted
        .iter()
        .map(|mounted| &mounted.bind)
        .filter(|bind| bind.hides_users_files());
    let hidden: Vec<_> = hidden.map(|bind| bind.real.clone()).collect();
    let (runner, context) =
        (BlockingRunner::new(context, &attachment.link, "carrying git's state"), context.clone());
    runner
        .run(move |guest| {
            let file = repository.stored_at.with_extension("seen");
            let before = context.host.load_cached(&file).unwrap_or_default();
            let mut seen = before.clone();
            let request = CrossingRequest {
                repository: &repository,
                changed,
                hidden: &hidden,
                seen: &mut seen,
            };
            let crossed = context.repositories.cross(request, context.access(), guest);
            if seen != before {
                context.host.save_cached(&file, &seen)?;
            }
            crossed
        })
        .await
}
