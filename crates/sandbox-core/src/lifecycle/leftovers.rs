//! What a private sandbox leaves of its git directories: carrying it to the host, and then deleting it.

use sandbox_domain::mounts::directories::private_dir;
use sandbox_domain::ports::Lock;
use sandbox_domain::repository::crossing;
use sandbox_domain::repository::leftover::PrivateGit;
use sandbox_domain::repository::mounted::MountedRepository;
use sandbox_domain::runtime::support;
use sandbox_domain::{Error, Notice, NoticeKind, Result};

use super::plan::{self, Preparation};
use super::remove::{remove_git_volumes, stop_and_remove};
use super::{create, find};
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::repository::carry;
use crate::runtime::select;
use crate::stack::boxed;
use crate::state::lock::lock_for_copy;
use crate::state::{claim, records};

/// Ends a handle's claim, once its private sandbox is gone. `is_carried` says that its last crossing worked.
pub async fn release(context: &Context, attachment: &Attachment, is_carried: bool) -> Vec<Notice> {
    let Some(claim) = attachment.memory().claim.take() else { return Vec::new() };
    let released = if is_carried {
        delete(context, *claim.stored.clone()).await.map(|()| Vec::new())
    } else {
        recover(context, &claim.stored, IfItFails::Keep).await
    };
    released.unwrap_or_else(|error| vec![warning(&error)])
}

/// Carries what was left for these repositories, for a caller that is about to work in them.
pub async fn recover_for(context: &Context, mounted: &[MountedRepository]) -> Vec<Notice> {
    let is_due = |left: &PrivateGit| left.carried.is_none() || left.is_for_any_of(mounted);
    let mut notices = Vec::new();
    for name in context.host.private_names() {
        match boxed(|| recover_if_left(context, &name, &is_due, IfItFails::GiveUp)).await {
            Ok(more) => notices.extend(more),
            Err(error) => notices.push(warning(&error)),
        }
    }
    notices
}

/// Carries all that was left, in the background, and gives the failures.
pub async fn recover_all(context: &Context) -> Vec<Error> {
    let mut failures = Vec::new();
    for name in context.host.private_names() {
        match boxed(|| recover_if_left(context, &name, &|_| true, IfItFails::Keep)).await {
            Ok(notices) => notices.iter().for_each(|notice| tracing::info!(%notice)),
            Err(error) => failures.push(error),
        }
    }
    failures
}

/// What becomes of git directories whose crossing fails. They are given up only by a caller who can be told where they are.
#[derive(Clone, Copy, PartialEq)]
enum IfItFails {
    Keep,
    GiveUp,
}

fn warning(error: &Error) -> Notice {
    Notice::new(NoticeKind::NotCarried, error.message()).with_hint(error.remedy())
}

type Filter<'a> = &'a (dyn Fn(&PrivateGit) -> bool + Sync);

/// Locks a private sandbox's git directories, if nobody claims them and they pass `is_due`.
pub async fn lock_if_left(
    context: &Context,
    name: &str,
    is_due: Filter<'_>,
) -> Result<Option<(PrivateGit, Lock)>> {
    if claim::is_held(context, name)?
        || records::load_private(context, name)?.filter(is_due).is_none()
    {
        return Ok(None);
    }
    let lock =
        lock_for_copy(context, &format!("{name}.left"), "a private sandbox's git directories")
            .await?;
    // Whoever held that lock may have seen to them.
    Ok(records::load_private(context, name)?.map(|left| (left, lock)))
}

async fn recover_if_left(
    context: &Context,
    name: &str,
    is_due: Filter<'_>,
    if_it_fails: IfItFails,
) -> Result<Vec<Notice>> {
    let Some((left, _lock)) = lock_if_left(context, name, is_due).await? else {
        return Ok(Vec::new());
    };
    recover(context, &left, if_it_fails).await
}

async fn recover(
    context: &Context,
    left: &PrivateGit,
    if_it_fails: IfItFails,
) -> Result<Vec<Notice>> {
    let mut notices = Vec::new();
    if left.carried.is_some() {
        notices = boxed(|| carry_in_helper(context, left))
            .await
            .map_err(|error| left.not_recovered(&error))?;
    }
    if !notices.iter().any(crossing::is_failure) {
        delete(context, left.clone()).await?;
    } else if if_it_fails == IfItFails::GiveUp {
        context.host.save_private(left.name(), None)?;
        notices.push(left.given_up());
    }
    Ok(notices)
}

/// Removes the sandbox if it is still there. If it has changed its git directories, another is started on them.
async fn carry_in_helper(context: &Context, left: &PrivateGit) -> Result<Vec<Notice>> {
    let old = &left.record.metadata;
    let mut helper = context.for_helper(left.helper_choices());
    (helper.identity, helper.call.git_left_by) = (left.identity.clone(), Some(old.name.clone()));
    // Its mounts were accepted for the sandbox that it stands in for.
    helper.call.protected.may_mount_home = true;
    let (helper, engine) = (&helper, select::recorded_engine(&helper, &left.record).await?);
    for sandbox in find::all_sandboxes(helper, &*engine).await? {
        if sandbox.metadata.name == old.name {
            stop_and_remove(&*engine, &sandbox.instance.id).await?;
        }
    }
    let now = old.repositories.iter().map(|it| carry::fingerprint_as_stored(context, it));
    if !left.has_uncarried(&now.collect::<Vec<_>>()) {
        return Ok(Vec::new());
    }
    let planning =
        || plan::prepare(helper, engine.clone(), helper.choices.clone(), Some(old), true, None);
    let prepared = match boxed(planning).await? {
        Preparation::Ready(prepared) if prepared.plan.metadata.repositories == old.repositories => {
            *prepared
        }
        _ => return Err(left.has_changed()),
    };
    let not_started = || support::start_failure("");
    let mut created = create::new_sandbox(helper, prepared).await?.ok_or_else(not_started)?;
    let attachment = create::first_start(helper, &mut created).await?.ok_or_else(not_started)?;
    let mut notices = carry::carry(helper, &attachment).await;
    let has_died = attachment.link.failure().is_some();
    attachment.link.close();
    stop_and_remove(&*engine, &attachment.id).await?;
    if has_died {
        return Err(not_started());
    }
    notices.extend((!notices.iter().any(crossing::is_failure)).then(|| left.recovered()));
    Ok(notices)
}

/// Deletes git directories that hold nothing more. Those with files of another user are left to the reaper.
pub async fn delete(context: &Context, mut left: PrivateGit) -> Result<()> {
    // One that is half deleted must never be carried.
    if left.carried.take().is_some() {
        records::save_private(context, &left)?;
    }
    remove_git_volumes(context, &left.record).await?;
    if context.host.delete_dir(&private_dir(context.host.state_dir(), left.name())).await? {
        context.host.save_private(left.name(), None)?;
    }
    Ok(())
}
