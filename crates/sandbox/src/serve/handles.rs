//! Reaching a served sandbox, and pausing and resuming it.

use std::time::Duration;

use sandbox_core::Rules;
use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::serve::egress::Egress;
use sandbox_domain::serve::lease::{
    DEFAULT_TIMEOUT, Lease, PauseMode, Phase, START_ALLOWANCE, loss, not_found,
};
use sandbox_domain::{Error, ErrorKind, NoticeKind, Result};

use super::backend::{Backend, Handle};
use super::served::Served;

impl Backend {
    /// The sandbox of `lease`, for a command, a file or a port. A paused one is not found, unless it resumes by itself.
    pub async fn enter(&self, lease: Lease) -> Result<Served> {
        let served = match lease.phase(self.now()) {
            Phase::Running => self.reach(lease).await?,
            Phase::Paused { .. } if lease.auto_resume => {
                return self.connect(&lease.owner, &lease.id, None, false).await;
            }
            _ => return Err(not_found(&lease.id).with_hint("it is paused: connect to it first")),
        };
        self.report_loss(served).await
    }

    /// The sandbox of `lease` as it is, paused or not.
    pub async fn reach(&self, lease: Lease) -> Result<Served> {
        let slot = self.slot(&lease.id);
        self.reach_in(&mut *slot.lock().await, lease).await
    }

    /// Resumes a sandbox if it is paused, and lets it run for at least `timeout` seconds. With `reboot`, a paused one loses its processes.
    pub async fn connect(
        &self,
        owner: &str,
        id: &str,
        timeout: Option<u64>,
        reboot: bool,
    ) -> Result<Served> {
        let slot = self.slot(&self.lease(owner, id).await?.id);
        let mut handle = slot.lock().await;
        let mut served = self.reach_in(&mut handle, self.lease(owner, id).await?).await?;
        let restarts = matches!(served.lease.phase(self.now()), Phase::Paused { mode, .. } if reboot || mode == PauseMode::FilesOnly);
        let seconds = timeout.unwrap_or(DEFAULT_TIMEOUT);
        if restarts {
            served.lease.clone().run_for(seconds, 0)?;
            served.sandbox.kill_processes().await?;
        }
        let edit = |lease: &mut Lease, now| {
            lease.loss.take_if(|_| restarts);
            lease.run_for_at_least(seconds, now)
        };
        self.change_time(&mut served, edit).await?;
        if restarts {
            served.start_program(Duration::ZERO).await?;
        }
        self.report_loss(served).await
    }

    /// Makes a sandbox that runs end, or pause, this many seconds from now.
    pub async fn set_timeout(&self, owner: &str, id: &str, seconds: u64) -> Result<()> {
        let slot = self.slot(&self.lease(owner, id).await?.id);
        let mut handle = slot.lock().await;
        let mut served = self.reach_in(&mut handle, self.running(owner, id).await?).await?;
        self.change_time(&mut served, |lease, now| lease.run_for(seconds, now)).await
    }

    /// Holds a sandbox's processes still. It is a conflict if it is paused already.
    pub async fn pause(&self, owner: &str, id: &str, mode: PauseMode) -> Result<()> {
        let slot = self.slot(&self.lease(owner, id).await?.id);
        let mut handle = slot.lock().await;
        let mut served = self.reach_in(&mut handle, self.running(owner, id).await?).await?;
        let edit = |lease: &mut Lease, now| {
            lease.paused = Some((now, mode));
            Ok(())
        };
        self.change_time(&mut served, edit).await?;
        if mode == PauseMode::FilesOnly {
            served.sandbox.kill_processes().await?;
        }
        Ok(())
    }

    /// Replaces the hosts that a sandbox may reach, and cuts the connections that are no longer allowed.
    pub async fn set_egress(&self, owner: &str, id: &str, egress: Egress) -> Result<()> {
        let slot = self.slot(&self.lease(owner, id).await?.id);
        let mut handle = slot.lock().await;
        let served = self.reach_in(&mut handle, self.running(owner, id).await?).await?;
        if !self.ceiling.is_open(&served.lease.egress)? {
            let [allow, deny, private, secrets, requests, commands] =
                self.ceiling.policy_for(&egress)?.entries().map(|(_, entries)| entries);
            let rules =
                Rules::new().allow(allow).deny(deny).allow_private(private).secrets(secrets);
            self.existing(id)?
                .network()
                .set(rules.allow_requests(requests).secret_commands(commands))
                .await?;
        } else if !self.ceiling.is_open(&egress)? {
            let message =
                "narrowing the network of a sandbox that has the server's own is not served";
            return Err(Error::unsupported(
                message,
                "give the rules when you create it, or start the server with --allow public",
            ));
        }
        let edit = |lease: &mut Lease| {
            lease.egress = egress.clone();
            Ok(())
        };
        self.change_lease(id, edit).await.map(drop)
    }

    pub(super) async fn running(&self, owner: &str, id: &str) -> Result<Lease> {
        let lease = self.lease(owner, id).await?;
        if lease.phase(self.now()) != Phase::Running {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("the sandbox {id} is paused"),
                "connect to it first",
            ));
        }
        Ok(lease)
    }

    /// Changes when a sandbox runs. The guest hears of it first: one that had an earlier deadline than its lease would stop too soon.
    async fn change_time(
        &self,
        served: &mut Served,
        edit: impl Fn(&mut Lease, u64) -> Result<()>,
    ) -> Result<()> {
        let now = self.now();
        edit(&mut served.lease, now)?;
        served.follow_lease(now).await?;
        served.lease = self.change_lease(&served.lease.id, |lease| edit(lease, now)).await?;
        Ok(())
    }

    /// Fails once if the sandbox has lost its processes, so that no client takes it for the one that it left.
    async fn report_loss(&self, served: Served) -> Result<Served> {
        let Some(loss) = &served.lease.loss else { return Ok(served) };
        let edit = |lease: &mut Lease| {
            lease.loss = None;
            Ok(())
        };
        self.change_lease(&served.lease.id, edit).await?;
        Err(Error::new(
            ErrorKind::Conflict,
            loss,
            "it runs again now, so repeat the call if you can do without what was lost",
        ))
    }

    async fn reach_in(&self, slot: &mut Option<Handle>, lease: Lease) -> Result<Served> {
        // Another server may have changed its rules, of which this one has a copy.
        if let Some(handle) = slot
            && handle.egress == lease.egress
            && handle.sandbox.is_connected().await
        {
            return Ok(handle.serving(lease));
        }
        let (handle, lease) = Box::pin(self.reopen(&lease.id)).await?;
        Ok(slot.insert(handle).serving(lease))
    }

    /// Opens a sandbox that this server has no link to. One that had stopped is woken, and its loss is noted.
    async fn reopen(&self, id: &str) -> Result<(Handle, Lease)> {
        let lease = self.any_lease(id).await?;
        let sandbox = match self.existing(id)?.open_existing().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // Its task has been removed by other means, unless another server is still starting it.
                if !self.store.is_shared() || self.now() > lease.started + START_ALLOWANCE {
                    self.change_lease(id, |lease| {
                        lease.is_killed = true;
                        Ok(())
                    })
                    .await?;
                }
                return Err(not_found(id));
            }
            opened => opened?,
        };
        let handle = Handle::new(&sandbox, &lease).await?;
        if handle.sandbox.is_leased().await? {
            return Ok((handle, lease));
        }
        let is_new =
            sandbox.take_notices().iter().any(|notice| notice.kind() == NoticeKind::Recreated);
        let has_its_files = self.store.engine.traits().keeps_root && !is_new;
        let edit = |lease: &mut Lease| {
            lease.loss = Some(loss(id, has_its_files));
            Ok(())
        };
        let lease = match self.change_lease(id, edit).await {
            // Another server has killed it meanwhile, and the opening has made it again.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return self.existing(id)?.remove(Removal::Purge).await.and(Err(error));
            }
            changed => changed?,
        };
        let served = handle.serving(lease);
        served.make_user_and_workdir().await?;
        if let Err(error) = served.start_program(Duration::ZERO).await {
            tracing::warn!(id, %error, "a restarted sandbox's own program is not ready");
        }
        served.follow_lease(self.now()).await?;
        Ok((handle, served.lease))
    }
}
