//! Snapshots and forks of the sandbox that a handle has open, which may be private.

use sandbox_domain::mounts::directories::{HOME, WORKSPACE};
use sandbox_domain::network::stored_rules::StoredRules;
use sandbox_domain::settings::LayoutKind;
use sandbox_domain::snapshot::origin::OriginEvent;
use sandbox_domain::state::identity::Name;
use sandbox_domain::{Error, Result};

use super::opening;
use super::reconnect::Precondition;
use super::sandbox::Sandbox;
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::network::rule_store;
use crate::snapshot::fork;
use crate::snapshot::handle::Snapshots;
use crate::snapshot::restore::Restore;
use crate::snapshot::results::Snapshot;
use crate::snapshot::save::SnapshotSession;
use crate::stack::erased;

const PRESENT: &str = "present";

impl Sandbox {
    /// Saves it as a snapshot of its task, from which other sandboxes can start. With `force`, that replaces one of the same name.
    pub async fn save_snapshot(&self, name: &str, force: bool) -> Result<Snapshot> {
        self.save_snapshot_for(&self.context().identity.task, name, force).await
    }

    /// As [`save_snapshot`](Self::save_snapshot), but the snapshot belongs to `task`, and so outlives this one's purge.
    #[doc(hidden)]
    pub async fn save_snapshot_for(
        &self,
        task: &Name,
        name: &str,
        force: bool,
    ) -> Result<Snapshot> {
        let name = name.parse().map_err(|error: Error| error.within("the snapshot's name"))?;
        let context = self.context().on_task(task);
        erased(|| self.save_in(&context, name, force, false)).await
    }

    /// A new private sandbox with its files, shell state, settings and rules as they are now. It has none of its processes.
    pub async fn fork(&self) -> Result<Self> {
        let from_present = async |holder: Context| {
            let mut context =
                Context { identity: self.context().identity.clone(), ..holder.clone() };
            context.call.inherited_rules = self.rules().await?;
            (context.call.private, context.call.from, context.call.from_task) =
                (true, Some(PRESENT.parse()?), Some(holder.identity.task));
            context.call.is_from_temporary = true;
            erased(|| opening::ready(context)).await
        };
        self.with_present(false, from_present).await
    }

    /// Makes a new task of it as it is now, as [`fork`](Self::fork) would, to be entered when this handle is gone.
    pub async fn keep(&self, task: &str) -> Result<()> {
        let task: Name = task.parse().map_err(|error: Error| error.within("task"))?;
        let layout = self.current().await.record.metadata.choices.given.layout;
        let is_durable = layout != Some(LayoutKind::Image);
        let to_task = async |mut holder: Context| {
            (holder.call.private, holder.call.inherited_rules) = (false, self.rules().await?);
            holder.choices.given.persistent = is_durable.then_some(true);
            let restore = Restore::for_fork_from(&holder, &PRESENT.parse()?).await?;
            let restore = Restore {
                event: OriginEvent::Forked(self.context().identity.task.as_str().into()),
                ..restore
            };
            erased(|| fork::fork(&holder, &restore, task, false)).await
        };
        let notices = self.with_present(is_durable, to_task).await?;
        self.notice_queue().add(notices);
        Ok(())
    }

    async fn rules(&self) -> Result<Option<StoredRules>> {
        if self.is_private() {
            Ok(self.0.own_rules.clone())
        } else {
            rule_store::load_local(self.context()).await
        }
    }

    /// With `for_durable_dirs`, the home and the workspace are saved by themselves even if they are in the root, where those would hide them.
    async fn save_in(
        &self,
        context: &Context,
        name: Name,
        force: bool,
        for_durable_dirs: bool,
    ) -> Result<Snapshot> {
        let mut attachment = Attachment::clone(&*self.attachment(Precondition::Mounts, 1).await?);
        if for_durable_dirs {
            attachment.record.metadata.on_root.retain(|dir| ![HOME, WORKSPACE].contains(&&**dir));
        }
        let session = SnapshotSession::of(context, attachment).await?;
        erased(|| session.save_as(name, force)).await
    }

    /// Does `work` with a snapshot of the present. A task of its own holds that, so that many handles of one task need not take turns.
    async fn with_present<T, F: Future<Output = Result<T>>>(
        &self,
        for_durable_dirs: bool,
        work: impl FnOnce(Context) -> F,
    ) -> Result<T> {
        let context = self.context();
        let mut holder = context.on_task(&format!("fork-{}", context.host.token()).parse()?);
        holder.choices = self.current().await.record.metadata.choices.clone();
        holder.choices.given.copy_cwd = None;
        (holder.call.from_task, holder.call.service, holder.call.to_remember) = (None, None, None);
        (holder.call.notices, holder.call.creation_notices) = Default::default();
        let run = async {
            erased(|| {
                self.save_in(&holder, PRESENT.parse().unwrap_or_default(), false, for_durable_dirs)
            })
            .await?;
            let done = Box::pin(work(holder.clone())).await;
            if let Err(error) = Snapshots::new(holder.clone()).remove(PRESENT).await {
                tracing::debug!(%error, "a fork's snapshot is left to the reaper");
            }
            done
        };
        let done = Box::pin(run).await;
        context.host.delete_dir(&holder.task_dir()).await.and(done)
    }
}
