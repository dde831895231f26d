//! Seeing to it that a sandbox with rules has a gate, which has the present rules and this call's secrets.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandbox_domain::network::gate_config::{GateConfig, GateReport, ProxySettings};
use sandbox_domain::network::placeholders::check_value;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::stored_rules::StoredRules;
use sandbox_domain::ports::Engine;
use sandbox_domain::settings::Network;
use sandbox_domain::{Notice, Result};

use super::rule_store::Keeper;
use crate::context::{Context, Destination};
use crate::guest::connect::Attachment;
use crate::lifecycle::find::Finder;
use crate::state::lock::TaskLock;
use crate::state::records::Recorder;

pub struct Gatekeeper<'a>(pub &'a Context);

impl Gatekeeper<'_> {
    /// The values that this call has for the secrets of `policy`. A bad one is an error.
    pub async fn values(&self, policy: &Policy) -> Result<BTreeMap<String, String>> {
        let names = policy.secrets.iter().map(|secret| secret.name.clone()).collect();
        let mut values = BTreeMap::new();
        for (name, value) in (self.0.call.look_up)(names).await? {
            check_value(name.as_str(), value.expose())?;
            values.insert(name.as_str().into(), value.expose().into());
        }
        Ok(values)
    }

    /// The rules for a new task or a private sandbox that starts from this task: its own, under this call's.
    pub async fn for_fork(&self) -> Result<Option<StoredRules>> {
        let (keeper, asked) = (Keeper(self.0), &self.0.call.asked);
        let has_sandbox = Recorder(self.0).local_record().await?.is_some();
        Ok(match keeper.local().await?.filter(|_| has_sandbox) {
            Some(access) => Some(keeper.pruned(access)?.adapted_to(asked)),
            None => StoredRules::first(asked, keeper.new_seed()),
        })
    }

    pub async fn for_private(&self) -> Result<Option<StoredRules>> {
        match self.0.call.from {
            Some(_) => self.for_fork().await,
            None => Ok(StoredRules::first(&self.0.call.asked, Keeper(self.0).new_seed())),
        }
    }

    /// This host's copy of the task's rules, once those that have left their settings file are gone.
    /// The gate hears of that at once, since the call may yet be refused.
    pub async fn current(
        &self,
        attachment: &Attachment,
        notices: &mut Vec<Notice>,
    ) -> Result<Option<StoredRules>> {
        let keeper = Keeper(self.0);
        let Some(local) = keeper.local().await? else { return Ok(None) };
        if local.from_file.is_none() || keeper.pruned(local.clone())? == local {
            return Ok(Some(local));
        }
        let engine = self.engine(attachment).await?;
        let lock = TaskLock::take(self.0).await?;
        let Some(before) = keeper.on(&*engine).await? else { return Ok(None) };
        let access = keeper.pruned(before.clone())?;
        keeper.save(&lock, &*engine, Some(&access)).await?;
        drop(lock);
        notices.extend(access.deleted_since(&before));
        notices.extend(self.tend(attachment, &access).await?);
        Ok(Some(access))
    }

    /// The rules of a task that has just been opened. An error if the call asks for others.
    pub async fn admit(
        &self,
        attachment: &Attachment,
        notices: &mut Vec<Notice>,
    ) -> Result<Option<StoredRules>> {
        let (keeper, call) = (Keeper(self.0), &self.0.call);
        if !is_closed(attachment) {
            // They were those of the sandbox that this one has replaced.
            if keeper.local().await != Ok(None) {
                let engine = self.engine(attachment).await?;
                keeper.save(&TaskLock::take(self.0).await?, &*engine, None).await?;
            }
            return Ok(None);
        }
        let is_suited =
            |access: &Option<StoredRules>| access.clone().unwrap_or_default().suits(&call.asked);
        let is_settled = |access: &Option<StoredRules>| {
            let noted = access.clone().map(|access| access.noting_file_of(&call.asked));
            is_suited(access) && noted == *access
        };
        if attachment.engine.is_none() {
            let local = self.current(attachment, notices).await?;
            if is_settled(&local) {
                return Ok(local);
            }
        }
        let engine = self.engine(attachment).await?;
        let mut stored = keeper.refreshed(&*engine).await?;
        if stored.as_ref().is_some_and(|access| access.from_file.is_some()) {
            stored = self.current(attachment, notices).await?;
        }
        if is_settled(&stored) {
            return Ok(stored);
        }
        if !call.recreate && !is_suited(&stored) {
            // An error carries no notices, so the next call is told what the file has taken back.
            Recorder(self.0).amend(|state| notices.iter().for_each(|notice| state.post(notice)));
            return Err(stored
                .unwrap_or_default()
                .drift(&call.asked, self.0.identity.task.as_str()));
        }
        let lock = TaskLock::take(self.0).await?;
        let none = || StoredRules { seed: keeper.new_seed(), ..StoredRules::default() };
        let access = keeper.on(&*engine).await?.unwrap_or_else(none);
        let access = if call.recreate {
            access.adapted_to(&call.asked)
        } else {
            access.noting_file_of(&call.asked)
        };
        keeper.save(&lock, &*engine, Some(&access)).await.map(|()| Some(access))
    }

    /// Without its gate a sandbox is offline, and can still run commands. So that is a notice, and no error.
    pub async fn tend(&self, attachment: &Attachment, access: &StoredRules) -> Result<Vec<Notice>> {
        if !is_closed(attachment) {
            return Ok(Vec::new());
        }
        let way_out = Some(ProxySettings::of(&self.0.call.caller))
            .filter(|way| *way != ProxySettings::default());
        let orders = GateConfig {
            values: self.values(&access.present).await?,
            access: access.clone(),
            way_out,
        };
        Ok(match self.order(attachment, orders).await {
            Ok(report) => report.notices(),
            Err(error) => vec![Notice::skipped(format!("the sandbox may be offline: {error}"))],
        })
    }

    /// Starts a gate if none runs.
    pub async fn order(
        &self,
        attachment: &Attachment,
        mut orders: GateConfig,
    ) -> Result<GateReport> {
        let Some(gates) = &self.0.gates else { return Ok(GateReport::default()) };
        let destination =
            Destination { id: attachment.id.clone(), record: attachment.record.clone() };
        if let Some(report) = gates.order(self.0, &destination, &orders).await? {
            return Ok(report);
        }
        // On a cluster, the gate may have made way for that of a worker who changed the rules.
        if self
            .0
            .traits_of(destination.record.metadata.runtime)
            .is_some_and(|traits| traits.cluster)
        {
            let engine = self.engine(attachment).await?;
            orders.access = Keeper(self.0).refreshed(&*engine).await?.unwrap_or_default();
            orders.values = self.values(&orders.access.present).await?;
        }
        gates.start(self.0, &destination, &orders).await
    }

    pub async fn engine(&self, attachment: &Attachment) -> Result<Arc<dyn Engine>> {
        match &attachment.engine {
            Some(engine) => Ok(engine.clone()),
            None => Finder(self.0).recorded_engine(&attachment.record).await,
        }
    }
}

pub fn is_closed(attachment: &Attachment) -> bool {
    attachment.record.metadata.effective().network == Network::Off
}
