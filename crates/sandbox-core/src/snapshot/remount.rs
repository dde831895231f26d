//! Giving a task's sandbox other mounts. An engine fixes them at creation, so it is made anew from a snapshot of the present.

use sandbox_domain::Notice;
use sandbox_domain::Result;

use super::save::SnapshotSession;
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::lifecycle::open::IfAbsent;
use crate::repository::carry;

/// Replaces the sandbox of `old`, unless another caller has done so meanwhile. It keeps its root, its files and its shell state.
pub async fn remount(context: &Context, old: &Attachment) -> Result<Vec<Notice>> {
    let metadata = &old.record.metadata;
    let _lock = carry::lock(context, metadata).await?;
    let mut context = context.with_choices(&metadata.choices);
    context.relay = None;
    let mut session = SnapshotSession::open(&context, IfAbsent::CreateIfRecorded).await?;
    let mut result = Ok(());
    if session.attachment.record.metadata == *metadata {
        let mounted = &session.attachment.seen.mounted;
        // The deepest first, since one may have been made inside another.
        for stand_in in mounted.iter().rev().filter(|mounted| mounted.is_stand_in) {
            let is_in_a_mount = |dir: &&std::path::Path| {
                mounted.iter().any(|it| {
                    it.bind.is_users_directory()
                        && dir.starts_with(&it.bind.real)
                        && *dir != it.bind.real
                })
            };
            stand_in
                .bind
                .real
                .ancestors()
                .take_while(is_in_a_mount)
                .for_each(|path| context.host.delete_empty(path));
        }
        result = Box::pin(session.replace_with_itself()).await;
    }
    let notices = session.close().await;
    result.map(|()| notices)
}
