//! Comparing a directory with a snapshot's, which is read in a private sandbox that starts from it, since its root is an image.

use std::path::PathBuf;

use sandbox_domain::ports::{ChangeRequest, ChangeSet};
use sandbox_domain::snapshot::contents;
use sandbox_domain::snapshot::origin::OriginEvent;
use sandbox_domain::state::identity::Name;
use sandbox_domain::working_copy::{Selection, marker};
use sandbox_domain::{Error, ErrorKind, Result};

use super::open_copy::MIN_GUEST_VERSION;
use crate::guest::blocking::BlockingRunner;
use crate::lifecycle::open::IfAbsent;
use crate::session::reconnect::Precondition;
use crate::session::sandbox::Sandbox;
use crate::snapshot::store;

pub async fn since_snapshot(
    sandbox: &Sandbox,
    name: &str,
    paths: &[PathBuf],
    request: ChangeRequest,
) -> Result<ChangeSet> {
    let (context, name): (_, Name) = (sandbox.context(), name.parse()?);
    let now = sandbox.attachment(Precondition::Mounts, MIN_GUEST_VERSION).await?;
    let mut catalogue = store::catalogue(context)?;
    let mut from_task = None;
    // A fork has no snapshots of its own at first, and is compared with those of its source.
    if let (Err(_), Some(OriginEvent::Forked(source))) =
        (catalogue.named(&name), now.record.metadata.origin.as_ref().map(|it| &it.event))
    {
        catalogue = store::catalogue(&context.on_task(from_task.insert(source.parse()?)))?;
    }
    let dir = contents::dir_to_compare(paths, catalogue.named(&name)?)?;
    let mounted = marker::mounts_inside(&now.record.metadata.effective(), &dir);
    let request =
        ChangeRequest { selection: Selection::new(&[], dir.as_ref(), None, mounted)?, ..request };
    let mut helper = context.for_helper(contents::without_mounts().into());
    (helper.call.from, helper.call.from_task) = (Some(name), from_task);
    let helper = Sandbox::open(helper, IfAbsent::Create).await?;
    let compare = async {
        let runner = |link| BlockingRunner::new(context, link, "reading the changes");
        let then = helper.attachment(Precondition::Guest, MIN_GUEST_VERSION).await?;
        let (earlier, later) = (runner(&then.link), runner(&now.link));
        let (before, copies) = (earlier.guest(), context.copies.clone());
        let not_a_dir = |error: Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::InvalidInput => error.with_hint(
                "name a directory of the sandbox's that the snapshot has too, not a file",
            ),
            _ => error,
        };
        let changes =
            later.run(move |guest| copies.compare_sandboxes([&before, guest], &dir, &request));
        changes.await.map_err(not_a_dir)
    };
    let found = compare.await;
    helper.close().await.and(found)
}
