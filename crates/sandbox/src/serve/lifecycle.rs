//! Creating, forking and removing served sandboxes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sandbox_core::{Context, Sandbox, Task};
use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::serve::egress::Egress;
use sandbox_domain::serve::id_of;
use sandbox_domain::serve::launch::{Launch, Size};
use sandbox_domain::serve::lease::{
    Lease, PauseMode, Phase, START_ALLOWANCE, check_room, first_timeout, not_found,
};
use sandbox_domain::{Error, Result};
use tokio::task::JoinSet;

use super::backend::{Backend, Handle};
use super::templates::SNAPSHOT;

const MAX_FORKS: usize = 20;
/// A start that takes fewer milliseconds is not worth a second write, and counts against the sandbox's time.
const QUICK_START: u64 = 500;

/// What a client asks of a new sandbox.
#[derive(Default)]
#[expect(missing_docs, reason = "the fields are those of a lease")]
pub struct NewSandbox {
    /// A second request with the same key gets the first one's sandbox.
    pub idempotency_key: Option<String>,
    pub template: String,
    /// In seconds.
    pub timeout: Option<u64>,
    pub metadata: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub size: Size,
    pub egress: Egress,
    pub is_public: bool,
    pub auto_pause: Option<PauseMode>,
    pub auto_resume: bool,
    pub retention: Option<u64>,
}

impl Backend {
    /// Starts a sandbox. Run it to its end: one that is cut off is left to its timeout.
    pub async fn create(&self, owner: &str, new: NewSandbox) -> Result<Lease> {
        let (template_id, template_name, mut launch) = self.launch_of(owner, &new.template).await?;
        launch.add_variables(new.env)?;
        launch.size = new.size.or(launch.size);
        let mut lease = Lease {
            id: new
                .idempotency_key
                .map_or_else(|| self.random_hex(20), |key| id_of(&["sandbox", owner, &key])),
            owner: owner.into(),
            template_id,
            template_name,
            launch,
            egress: new.egress,
            is_public: new.is_public,
            auto_pause: new.auto_pause,
            auto_resume: new.auto_resume,
            retention: new.retention,
            ..Lease::default()
        };
        lease.set_metadata(new.metadata)?;
        self.start(lease, first_timeout(new.timeout)?).await
    }

    /// Starts `count` sandboxes with the files that this one has now. Each has its own result.
    pub async fn fork(
        self: &Arc<Self>,
        owner: &str,
        id: &str,
        count: usize,
        timeout: Option<u64>,
    ) -> Result<Vec<Result<Lease>>> {
        if !(1..=MAX_FORKS).contains(&count) {
            return Err(Error::invalid(
                format!("a fork's count is from 1 to {MAX_FORKS}"),
                "fork several times",
            ));
        }
        let timeout = first_timeout(timeout)?;
        let source = self.running(owner, id).await?;
        let (template, build) =
            self.snapshot(owner, id, Some(&format!("fork-{}", self.random_hex(12)))).await?;
        let mut starting = JoinSet::new();
        for _ in 0..count {
            let lease = Lease {
                id: self.random_hex(20),
                launch: build.launch.clone(),
                loss: None,
                ..source.clone()
            };
            let backend = self.clone();
            starting.spawn(async move { backend.start(lease, timeout).await });
        }
        let forks = starting.join_all().await;
        if let Err(error) = self.delete_template(owner, &template.id).await {
            tracing::warn!(%error, template.name, "a fork's snapshot is left for its owner to delete");
        }
        Ok(forks)
    }

    /// Removes a sandbox and all its files.
    pub async fn kill(&self, owner: &str, id: &str) -> Result<()> {
        self.lease(owner, id).await?;
        self.remove_if(id, |_| true).await?.then_some(()).ok_or_else(|| not_found(id))
    }

    /// Removes the sandboxes whose time is over, and forgets those that another server has removed.
    pub async fn sweep(self: &Arc<Self>) -> Result<()> {
        let known: Vec<String> = self.slots().keys().cloned().collect();
        let leases = self.store.all::<Lease>().await?;
        let leased: BTreeSet<_> = leases.iter().map(|lease| &lease.id).collect();
        let over = leases
            .iter()
            .filter(|lease| lease.phase(self.now()) == Phase::Over)
            .map(|lease| &lease.id);
        let mut removing = JoinSet::new();
        for id in over.chain(known.iter().filter(|id| !leased.contains(id))) {
            // A sandbox that is being started or changed is left to the next sweep.
            if self.slot(id).try_lock().is_ok() {
                let (backend, id) = (self.clone(), id.clone());
                removing.spawn(async move {
                    backend.remove_if(&id, |phase| phase == Phase::Over).await
                });
            }
        }
        let results = removing.join_all().await;
        self.sweep_uploads().await;
        results.into_iter().try_for_each(|removed| removed.map(drop))
    }

    /// Removes a sandbox if its phase `is_due`, or if it has no lease. True if it had one.
    async fn remove_if(&self, id: &str, is_due: impl Fn(Phase) -> bool) -> Result<bool> {
        let slot = self.slot(id);
        let mut handle = slot.lock().await;
        let mark = |stored: &mut Option<Lease>| {
            Ok(stored.as_mut().map(|lease| {
                lease.is_killed |= is_due(lease.phase(self.now()));
                lease.is_killed
            }))
        };
        let is_marked = self.store.change(id, mark).await?;
        if is_marked != Some(false) {
            let _turn = self.starts.acquire().await;
            self.discard(id, handle.take()).await?;
        }
        Ok(is_marked == Some(true))
    }

    /// Removes a sandbox, and then its lease, so that a removal which is cut off is taken up again.
    async fn discard(&self, id: &str, handle: Option<Handle>) -> Result<()> {
        // A stop would give its processes seconds to end, though nothing that they write is kept.
        if let Some(handle) = handle
            && let Err(error) = handle.sandbox.kill_processes().await
        {
            tracing::debug!(%error, "the stop ends them");
        }
        Box::pin(self.existing(id)?.remove(Removal::Purge)).await?;
        self.store.change::<Lease, _>(id, |stored| Ok(stored.take().is_some())).await?;
        self.slots().remove(id);
        Ok(())
    }

    async fn start(&self, mut lease: Lease, timeout: u64) -> Result<Lease> {
        let (id, now) = (lease.id.clone(), self.now());
        let context = self.context_for_new(&id, &lease.launch, &lease.egress)?;
        let lifetime = self.ceiling.settings().max_lifetime.0;
        (lease.started, lease.limit) = (now, (lifetime > 0).then(|| now.saturating_add(lifetime)));
        lease.run_for(timeout, now)?;
        if self.store.is_shared() {
            lease.deadline += START_ALLOWANCE;
        }
        let slot = self.slot(&id);
        let mut handle = slot.lock().await;
        let is_new = self.admit(&lease).await.inspect_err(|_| drop(self.slots().remove(&id)))?;
        if !is_new {
            drop(handle);
            return Ok(self.reach(self.lease(&lease.owner, &id).await?).await?.lease);
        }
        let start = async {
            let sandbox = self.open_new(context, &lease.launch).await?;
            let mut served = handle.insert(Handle::new(&sandbox, &lease).await?).serving(lease);
            served.make_user_and_workdir().await?;
            served.start_program(Duration::ZERO).await?;
            let ready = self.now();
            if self.store.is_shared() || ready > now + QUICK_START {
                served.lease =
                    self.change_lease(&id, |lease| lease.run_for(timeout, ready)).await?;
            }
            served.follow_lease(ready).await?;
            Ok(served.lease)
        };
        let started = Box::pin(start).await;
        if started.is_err()
            && let Err(error) = self.discard(&id, handle.take()).await
        {
            tracing::warn!(id, %error, "a sandbox that did not start is left to its timeout");
        }
        started
    }

    /// Stores a new lease if there is room for it. False if it is there already.
    async fn admit(&self, lease: &Lease) -> Result<bool> {
        let mut admitted = self.admitted.lock().await;
        let mut ids = BTreeSet::from_iter(self.sandbox_ids().await?);
        if ids.contains(&lease.id) {
            return Ok(false);
        }
        ids.extend(admitted.iter().cloned());
        check_room(ids.len(), self.max_sandboxes)?;
        admitted.insert(lease.id.clone());
        drop(admitted);
        let created = self.store.create(&lease.id, lease).await;
        self.admitted.lock().await.remove(&lease.id);
        created
    }

    /// Creates the sandbox that `context` describes, from the snapshot of `launch` if that has one.
    pub(super) async fn open_new(&self, mut context: Context, launch: &Launch) -> Result<Sandbox> {
        let _turn = self.starts.acquire().await;
        let Some(holder) = &launch.snapshot else {
            return Box::pin(Task::new(context).open()).await;
        };
        if context.call.private {
            (context.call.from, context.call.from_task) =
                (Some(SNAPSHOT.parse()?), Some(holder.parse()?));
            return Box::pin(Task::new(context).open()).await;
        }
        let task = context.identity.task.as_str();
        let snapshots = Task::new(context.on_task(&holder.parse()?)).snapshots();
        for fork in Box::pin(snapshots.fork(Some(SNAPSHOT), [task])).await? {
            fork.error.map_or(Ok(()), Err)?;
        }
        Box::pin(self.existing(task)?.open_existing()).await
    }
}
