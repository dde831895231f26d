//! Opening a task for the sake of its copy or its repositories, also if its sandbox was removed.

use sandbox_domain::lifecycle::open::outdated_guest;
use sandbox_domain::repository::crossing;
use sandbox_domain::snapshot::contents;
use sandbox_domain::{Error, ErrorKind, Notice, NoticeKind, Result};

use super::provide;
use crate::context::Context;
use crate::lifecycle::open::IfAbsent;
use crate::repository::carry;
use crate::session::reconnect::Precondition;
use crate::session::sandbox::Sandbox;
use crate::stack::boxed;
use crate::state::records;

/// Syncs the sandbox's copy if the call itself names the directory.
pub async fn sync_if_named(sandbox: &Sandbox) -> Result<()> {
    let given = &sandbox.context().choices.given;
    if given.copy_cwd.as_ref().is_none_or(|copy| copy.dir().is_none()) {
        return Ok(());
    }
    sync_if_possible(sandbox).await
}

/// Syncs the sandbox's copy, if it has one that this opening has not just made.
pub async fn sync_if_possible(sandbox: &Sandbox) -> Result<()> {
    let attachment = sandbox.current().await;
    if attachment.has_fresh_copy || provide::is_without_marker(sandbox.context(), &attachment)? {
        return Ok(());
    }
    match sandbox.changes().sync().await {
        Err(error) if error == outdated_guest(&attachment.record.metadata) => {
            let message = format!("your later changes were not synced, since {error}");
            let notice = Notice::new(NoticeKind::Skipped, message).with_hint(error.remedy());
            sandbox.notice_queue().add([notice]);
            Ok(())
        }
        synced => synced.map(drop),
    }
}

/// Opens the task's sandbox or, if that was removed, a private one on the workspace that it left.
pub async fn open_for_changes(context: Context) -> Result<Sandbox> {
    let opened = Sandbox::open(context.clone(), IfAbsent::CreateIfRecorded).await;
    if !opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return opened;
    }
    if provide::load_marker(&context)?.is_none() {
        let hint = "{list} lists the tasks; one gets a copy of your directory from an agent, or from {set copy_cwd}";
        let is_absent = |error: &Error| *error == context.not_found();
        return opened.map_err(|it| if is_absent(&it) { context.not_found_with(hint) } else { it });
    }
    let Some(last) = records::load_tombstone(&context).await? else { return opened };
    let mut choices = last.metadata.choices.clone();
    choices.given = contents::without_mounts().or(choices.given);
    choices.given.runtime = Some(last.metadata.runtime);
    choices.given.persistent = Some(true);
    let mut helper = context.for_helper(choices);
    (helper.call.protected, helper.call.wording) =
        (context.call.protected.clone(), context.call.wording);
    Sandbox::open(helper, IfAbsent::Create).await
}

/// What a purge would lose of the task's copy, or of its mounted repositories. It wakes the sandbox if it must look into that.
pub async fn unapplied_work(context: &Context) -> Result<Option<String>> {
    let notices = boxed(|| carry_leftovers(context)).await?;
    if let Some(failure) = notices.iter().find(|notice| crossing::is_failure(notice)) {
        return Ok(Some(format!("changes to its git directory ({failure})")));
    }
    if !provide::load_marker(context)?.is_some_and(|marker| marker.is_whole) {
        return Ok(None);
    }
    let record = records::load_local(context).await?;
    let context = record
        .map_or_else(|| context.clone(), |record| context.with_choices(&record.metadata.choices));
    let sandbox = match open_for_changes(context).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let work = sandbox.changes().unapplied_work().await;
    sandbox.close().await.and(work)
}

/// Carries what a job has left in the task's own git directories, before a stop or a removal. A failure prevents neither.
pub async fn carry_if_possible(context: &Context) {
    match boxed(|| carry_leftovers(context)).await {
        Ok(notices) => notices.iter().for_each(|notice| tracing::warn!(%notice)),
        Err(error) => tracing::debug!(%error, "git's state stays in the task's directory"),
    }
}

async fn carry_leftovers(context: &Context) -> Result<Vec<Notice>> {
    let (Some(record), Some(watch)) =
        (records::load_local(context).await?, records::load_state(context)?.watch)
    else {
        return Ok(Vec::new());
    };
    if !carry::has_uncarried(context, &record.metadata, &watch) {
        return Ok(Vec::new());
    }
    let context = context.with_choices(&record.metadata.choices);
    let sandbox = Sandbox::open(context.clone(), IfAbsent::CreateIfRecorded).await?;
    let attachment = sandbox.attachment(Precondition::Guest, 1).await?;
    let notices = carry::carry(&context, &attachment).await;
    sandbox.close().await.map(|()| notices)
}
