//! Comparing a directory with a snapshot's. What the host's store cannot say of that, a private sandbox that starts from it does.
//!
//! That sandbox is needed if the directory is in the root, or if only the snapshot's git can say whether a file counts.
//! Only the files that were touched are read.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use sandbox_domain::ports::{Access, ChangeRequest, ChangeSet};
use sandbox_domain::snapshot::origin::OriginEvent;
use sandbox_domain::snapshot::{contents, overlay};
use sandbox_domain::state::identity::Name;
use sandbox_domain::working_copy::{Selection, marker};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::Request;
use sandbox_protocol::blocking::{BlockingGuest, BlockingRequest};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use super::open_copy::MIN_GUEST_VERSION;
use crate::context::Context;
use crate::guest::blocking::BlockingRunner;
use crate::lifecycle::open::IfAbsent;
use crate::session::reconnect::Precondition;
use crate::session::sandbox::Sandbox;
use crate::snapshot::store;
use crate::stack::boxed;

const ACTIVITY: &str = "reading the changes";

/// A private sandbox from the snapshot, which is started when it is first asked something.
#[derive(Clone)]
struct Helper {
    context: Context,
    runtime: Handle,
    opened: Arc<OnceCell<Result<(Sandbox, BlockingRunner)>>>,
}

impl Helper {
    async fn open(&self) -> Result<(Sandbox, BlockingRunner)> {
        let sandbox = Sandbox::open(self.context.clone(), IfAbsent::Create).await?;
        let attachment = sandbox.attachment(Precondition::Guest, MIN_GUEST_VERSION).await?;
        Ok((sandbox, BlockingRunner::new(&self.context, &attachment.link, ACTIVITY)))
    }

    /// Closes it if it was started. A failure to start is an error here, since a comparison goes on without git.
    async fn close(&self) -> Result<()> {
        match self.opened.get() {
            Some(Ok((sandbox, _))) => sandbox.close().await,
            Some(Err(error)) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

impl BlockingGuest for Helper {
    fn begin(&self, request: Request) -> io::Result<Box<dyn BlockingRequest>> {
        match self.runtime.block_on(self.opened.get_or_init(|| boxed(|| self.open()))) {
            Ok((_, runner)) => runner.guest().begin(request),
            Err(error) => Err(io::Error::other(error.clone())),
        }
    }
}

pub async fn since_snapshot(
    sandbox: &Sandbox,
    name: &str,
    paths: &[PathBuf],
    request: ChangeRequest,
) -> Result<ChangeSet> {
    let (context, name): (_, Name) = (sandbox.context(), name.parse()?);
    let now = sandbox.attachment(Precondition::Mounts, MIN_GUEST_VERSION).await?;
    let metadata = &now.record.metadata;
    let mut helper = context.for_helper(contents::without_mounts().into());
    // A fork has no snapshots of its own at first, and is compared with those of its source.
    if let (Err(_), Some(OriginEvent::Forked(source))) =
        (store::catalogue(context)?.named(&name), metadata.origin.as_ref().map(|it| &it.event))
    {
        helper.call.from_task = Some(source.parse()?);
    }
    let source = &store::source_of(&helper);
    store::catalogue(source)?.named(&name)?;
    let store = store::lock(source, Access::Read).await?;
    let saved = store.catalogue()?.named(&name)?.clone();
    helper.call.from = Some(name);
    let helper = Helper { context: helper, runtime: Handle::current(), opened: Arc::default() };

    let dir = contents::dir_to_compare(paths, &saved)?;
    let mounted = marker::mounts_inside(&metadata.effective(), &dir);
    let request =
        ChangeRequest { selection: Selection::new(&[], dir.as_ref(), None, mounted)?, ..request };
    let shares_files = overlay::shares_files(metadata, &saved, &dir);
    let (earlier, copies) = (helper.clone(), context.copies.clone());
    let compare = move |later: &_| {
        let mut earlier: Box<dyn BlockingGuest> = Box::new(earlier);
        if !shares_files {
            earlier = store.saved_files(&saved.id, &saved.trees, &dir, earlier);
        }
        copies.compare_sandboxes([&*earlier, later], &dir, &request)
    };
    let not_a_dir = |error: Error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::InvalidInput => error
            .with_hint("name a directory of the sandbox's that the snapshot has too, not a file"),
        _ => error,
    };
    let found = BlockingRunner::new(context, &now.link, ACTIVITY).run(compare).await;
    helper.close().await.and(found.map_err(not_a_dir))
}
