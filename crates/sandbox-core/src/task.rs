//! All that can be done with a task. Each method hands the work to the part that owns it.

use std::sync::Arc;

use sandbox_domain::build::Build;
use sandbox_domain::compose;
use sandbox_domain::lifecycle::reap::ReapPolicy;
use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::network::stored_rules::StoredRules;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{Engine, Stream};
use sandbox_domain::runtime::capabilities::{Capabilities, RuntimeTraits};
use sandbox_domain::session::history::PastCommand;
use sandbox_domain::settings::{Choices, Given, Runtime};
use sandbox_domain::state::record::{CreationMetadata, Record};
use sandbox_domain::{Error, Result};
use tracing::Instrument;

use crate::admin::bulk::{self, Handled};
use crate::admin::info::Info;
use crate::admin::list::{self, Listing};
use crate::admin::overview::{Overview, overview};
use crate::admin::{by_id, status};
use crate::build;
use crate::context::Context;
use crate::guest::relay::RelayLink;
use crate::lifecycle::open::IfAbsent;
use crate::lifecycle::reap::{self, Reaped};
use crate::lifecycle::{plan, purge, remove};
use crate::logging::logged;
use crate::network::handle::Network;
use crate::network::rule_store;
use crate::ports::SandboxAddress;
use crate::runtime::select;
use crate::services;
use crate::session::sandbox::Sandbox;
use crate::session::{history, opening, publishing};
use crate::snapshot::handle::Snapshots;
use crate::stack::boxed;
use crate::state::records;
use crate::working_copy::reach;

/// One task, as one caller sees it. Each use case is a method of it.
#[derive(Clone)]
pub struct Task(Context);

impl Task {
    pub fn new(context: Context) -> Self {
        Self(context)
    }

    pub fn context(&self) -> &Context {
        &self.0
    }

    pub async fn open(self) -> Result<Sandbox> {
        logged!(self.0, "open", boxed(|| opening::ready(self.0))).await
    }

    /// As `open`, but it syncs nothing, and leaves `setup` and `on_start` to the first command.
    pub async fn open_unprepared(self) -> Result<Sandbox> {
        logged!(self.0, "open", boxed(|| opening::for_later(self.0))).await
    }

    /// Opens the task only if it has or had a sandbox. Otherwise it is `not_found`.
    pub async fn open_existing(self) -> Result<Sandbox> {
        logged!(
            self.0,
            "open",
            opening::with_jobs(boxed(|| Sandbox::open(self.0, IfAbsent::CreateIfRecorded)))
        )
        .await
    }

    /// As `open_existing`. A task that was removed gets a private sandbox on the copy that it left.
    pub async fn open_for_changes(self) -> Result<Sandbox> {
        logged!(self.0, "open", opening::with_jobs(boxed(|| reach::open_for_changes(self.0)))).await
    }

    pub async fn unapplied_work(&self) -> Result<Option<String>> {
        logged!(self.0, "unapplied_work", reach::unapplied_work(&self.0)).await
    }

    pub async fn status(&self) -> Result<Info> {
        let context = services::of_chosen(&self.0).await?;
        logged!(self.0, "status", status::status(&context)).await
    }

    /// The overview of the task's sandbox, or of the one with this name or id.
    pub async fn overview(&self, id: Option<&str>) -> Result<Overview> {
        let gather = async {
            let (context, located) = match id {
                Some(id) => by_id::find(&self.0, id).await?,
                None => {
                    let context = services::of_chosen(&self.0).await?;
                    let located = status::locate(&context).await?;
                    (context, located)
                }
            };
            overview(&context, &located).await
        };
        logged!(self.0, "status", gather).await
    }

    pub async fn list(&self, listing: &Listing) -> Result<Vec<Info>> {
        logged!(self.0, "list", list::list(&self.0, listing)).await
    }

    pub async fn reap(&self, policy: &ReapPolicy, dry_run: bool) -> Reaped {
        reap::reap(&self.0, policy, dry_run).instrument(tracing::debug_span!("reap")).await
    }

    /// Carries and deletes the git directories that any private sandbox has left, and gives the failures.
    pub async fn clear_leftovers(&self) -> Vec<Error> {
        reap::clear_leftovers(&self.0).await
    }

    /// Removes what the private services of callers that have died left on an engine. True if some may yet end.
    pub async fn clear_services(&self) -> bool {
        reap::clear_services(&self.0).await
    }

    /// Builds an image on the runtime that would run it, and gives it `names`. Returns that runtime, and the image's id.
    pub async fn build(&self, wanted: &Build, names: &[String]) -> Result<(Runtime, String)> {
        logged!(self.0, "build", boxed(|| build::by_itself(&self.0, wanted, names))).await
    }

    /// Serves ports of that very boot of that sandbox, each at a port of the loopback, until it ends.
    pub async fn publish(&self, address: &SandboxAddress, ports: &[(u16, u16)]) -> Result<()> {
        publishing::serve(&self.0, address, ports).await
    }

    /// Stops the task's sandbox. False if it has none.
    pub async fn stop(&self) -> Result<bool> {
        compose::check_is_for_all(self.0.call.service.as_deref())?;
        reach::carry_if_possible(&self.0).await;
        logged!(self.0, "stop", remove::stop_task(&self.0)).await
    }

    /// Removes the task's sandbox, or purges the task. False if there was nothing to remove.
    pub async fn remove(&self, removal: Removal) -> Result<bool> {
        compose::check_is_for_all(self.0.call.service.as_deref())?;
        logged!(self.0, "remove", purge::remove(&self.0, removal)).await
    }

    pub async fn stop_all(&self) -> Result<Vec<Handled>> {
        logged!(self.0, "stop_all", bulk::stop_all(&self.0)).await
    }

    pub async fn remove_all(&self, removal: Removal) -> Result<Vec<Handled>> {
        logged!(self.0, "remove_all", bulk::remove_all(&self.0, removal)).await
    }

    pub async fn status_by_id(&self, id: &str) -> Result<Info> {
        logged!(self.0, "status", by_id::status(&self.0, id)).await
    }

    pub async fn open_by_id(&self, id: &str) -> Result<Sandbox> {
        logged!(self.0, "open", boxed(|| by_id::open(&self.0, id))).await
    }

    pub async fn remove_by_id(&self, id: &str) -> Result<bool> {
        logged!(self.0, "remove", by_id::remove(&self.0, id)).await
    }

    pub async fn history(&self) -> Result<Vec<PastCommand>> {
        logged!(self.0, "history", history::read(&self.0)).await
    }

    pub fn snapshots(&self) -> Snapshots {
        Snapshots::new(self.0.clone())
    }

    pub fn network(&self) -> Network {
        Network::new(self.0.clone())
    }

    /// The network rules that this host has stored for the task.
    pub async fn stored_rules(&self) -> Result<Option<StoredRules>> {
        let stored = rule_store::load_local(&self.0).await?;
        stored.map(|rules| rule_store::prune(&self.0, rules)).transpose()
    }

    /// This host's record of the task's last sandbox.
    pub async fn record(&self) -> Result<Option<Record>> {
        records::load_local(&self.0).await
    }

    /// What would be created with `choices` on a runtime with these capabilities.
    pub fn plan(
        &self,
        choices: Choices,
        predecessor: Option<&CreationMetadata>,
        runtime: &Capabilities,
    ) -> Result<Plan> {
        plan::preview(&self.0, choices, predecessor, runtime)
    }

    /// Checks each Dockerfile that these settings need, as far as can be done with no engine. Gives its number of steps, if we would build it.
    pub fn plan_builds(
        &self,
        given: &Given,
        runtime: &RuntimeTraits,
    ) -> Result<Vec<(Build, Option<usize>)>> {
        build::preview(&self.0, given, runtime)
    }

    /// The engine that a new sandbox with these settings would get.
    pub async fn engine_for_new(&self) -> Result<Arc<dyn Engine>> {
        select::engine_for_new(&self.0, &self.0.choices.given, None).await
    }

    /// Reaches a runtime as if it were one of several to choose from, so that it proves that it works.
    pub async fn reach(&self, runtime: Runtime) -> Result<Arc<dyn Engine>> {
        let settings = Given { runtime: None, ..self.0.choices.given.clone() };
        select::reach(&self.0, runtime, &settings, None).await
    }

    /// Opens a stream to a running sandbox, for its gate. It never creates or wakes one.
    pub async fn connect_for_gate(&self, address: &SandboxAddress) -> Result<Stream> {
        let engine = select::recorded_engine(&self.0, &address.record).await?;
        if let Some(processes) = engine.processes()
            && let Err(error) = processes.add_gate_interface(&address.id).await
        {
            tracing::info!(%error, "the gate listens on the sandbox's loopback");
        }
        engine.connect(&address.id).await
    }

    /// Connects a relay to that very boot of that sandbox. It never creates or wakes one.
    pub async fn connect_for_relay(&self, address: &SandboxAddress) -> Result<RelayLink> {
        RelayLink::connect(&self.0, address).await
    }
}
