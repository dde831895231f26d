//! Listing and reaping, over every engine that may have sandboxes of this owner.

use std::collections::BTreeSet;
use std::sync::Arc;

use sandbox_domain::choosing::candidates;
use sandbox_domain::identity::Identity;
use sandbox_domain::opening::{Step, next_step};
use sandbox_domain::ports::Engine;
use sandbox_domain::reaping::{Sweep, Verdict, origin};
use sandbox_domain::record::{Known, Record};
use sandbox_domain::{Error, Result};
use serde::Serialize;

use crate::info::Info;
use crate::task::Task;

/// What a sweep did.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Reaped {
    /// What was removed or, in a dry run, would have been.
    pub removed: Vec<Info>,
    /// The names of the volumes that went too: each was made for an image's `VOLUME`, and its sandbox was gone.
    pub volumes: Vec<String>,
    /// What could not be looked at or removed. One failure does not stop a sweep.
    pub failures: Vec<Error>,
}

#[derive(Default)]
struct Inventory {
    /// Those that answered, each once.
    engines: Vec<Arc<dyn Engine>>,
    found: Vec<(Arc<dyn Engine>, Known)>,
    failures: Vec<Error>,
}

impl Task {
    pub async fn status(&self) -> Result<Info> {
        let engine = self.locate().await?;
        match next_step(&self.sandboxes_on(&*engine).await?) {
            Step::Create => Err(self.not_found()),
            Step::Attach(known) | Step::Wake(known) | Step::Discard(known) | Step::Wait(known) => {
                Ok(Info::new(known, &engine.traits()))
            }
        }
    }

    /// The sandboxes of the profile.
    pub async fn list(&self) -> Result<Vec<Info>> {
        let Inventory { found, failures, .. } = self.inventory(false).await;
        if let Some(failure) = failures.into_iter().next() {
            return Err(failure);
        }
        let mut infos: Vec<Info> = found
            .iter()
            .filter(|(_, known)| known.stamp.profile == self.identity.profile)
            .map(|(engine, known)| Info::new(known, &engine.traits()))
            .collect();
        infos.sort_by(|a, b| (a.task(), a.name()).cmp(&(b.task(), b.name())));
        Ok(infos)
    }

    pub async fn reap(&self, sweep: &Sweep, dry_run: bool) -> Reaped {
        let Inventory { engines, found, failures } = self.inventory(sweep.profile.is_none()).await;
        let mut reaped = Reaped { failures, ..Reaped::default() };
        for (engine, known) in
            found.iter().filter(|(_, known)| sweep.judge(known, self.host.now()) != Verdict::Keep)
        {
            match self.reap_one(&**engine, known, sweep, dry_run).await {
                Ok(taken) => {
                    reaped.removed.extend(taken.then(|| Info::new(known, &engine.traits())))
                }
                Err(error) => reaped.failures.push(error.within(&known.instance.name)),
            }
        }
        for engine in engines {
            self.reap_strays(&*engine, sweep, dry_run, &mut reaped).await;
        }
        reaped
    }

    async fn reap_strays(
        &self,
        engine: &dyn Engine,
        sweep: &Sweep,
        dry_run: bool,
        reaped: &mut Reaped,
    ) {
        let identity = self.identity_on(engine);
        let Some(volumes) = engine.volumes() else { return };
        let strays = match volumes.strays(&identity.owner_selector()).await {
            Ok(strays) => strays,
            Err(error) => return reaped.failures.push(error),
        };
        for stray in strays {
            // Two runtimes may lead to one engine.
            if reaped.volumes.contains(&stray.name)
                || !origin(&stray, &identity).is_some_and(|stamp| sweep.covers(&stamp))
            {
                continue;
            }
            match if dry_run { Ok(true) } else { volumes.remove_stray(&stray.name).await } {
                Ok(taken) => reaped.volumes.extend(taken.then_some(stray.name)),
                Err(error) => reaped.failures.push(error.within(&stray.name)),
            }
        }
    }

    async fn reap_one(
        &self,
        engine: &dyn Engine,
        known: &Known,
        sweep: &Sweep,
        dry_run: bool,
    ) -> Result<bool> {
        let identity = Identity {
            profile: known.stamp.profile.clone(),
            task: known.stamp.task.clone(),
            ..self.identity.clone()
        };
        let lock = self.host.try_lock(&identity.name())?;
        if lock.is_none() && !known.stamp.private {
            return Ok(false);
        }
        // It may have run since it was listed. Should it start even now, the engine refuses.
        let Some(instance) = engine.inspect(&known.instance.id).await? else { return Ok(false) };
        let due = sweep.judge(&Known { instance, stamp: known.stamp.clone() }, self.host.now())
            == Verdict::Take;
        Ok(due && (dry_run || engine.remove(&known.instance.id, false).await?))
    }

    async fn inventory(&self, all_profiles: bool) -> Inventory {
        let mut all = Inventory::default();
        let (mut places, mut ids) = (BTreeSet::new(), BTreeSet::new());
        for (engine, expected) in self.engines_to_ask(all_profiles).await {
            let listing = async {
                let engine = engine?;
                let identity = self.identity_on(&*engine);
                if !places.insert(engine.place().endpoint) {
                    return Ok(());
                }
                let instances = engine.list(&identity.owner_selector()).await?;
                all.engines.push(engine.clone());
                for instance in
                    instances.into_iter().filter(|instance| ids.insert(instance.id.clone()))
                {
                    match Known::recognise(instance, &identity) {
                        Some(Ok(known)) => all.found.push((engine.clone(), known)),
                        Some(Err(error)) => tracing::warn!("{error}"),
                        None => {}
                    }
                }
                Ok(())
            };
            match listing.await {
                Err(error) if expected => all.failures.push(error),
                Err(error) => {
                    tracing::warn!("an engine with no sandbox on record was not asked: {error}")
                }
                Ok(()) => {}
            }
        }
        all
    }

    /// Each engine, and whether the settings or a record lead to it, so that it must answer.
    async fn engines_to_ask(&self, all_profiles: bool) -> Vec<(Result<Arc<dyn Engine>>, bool)> {
        let settings = &self.choices.given;
        if settings.runtime.is_some() {
            return vec![(self.choose(settings, None).await, true)];
        }
        let mut engines = Vec::new();
        let mut recorded = BTreeSet::new();
        for record in
            self.host.all_records().iter().filter_map(|bytes| Record::decode(bytes).ok()?)
        {
            if (all_profiles || record.stamp.profile == self.identity.profile)
                && recorded.insert((record.stamp.runtime, record.endpoint.clone()))
            {
                engines.push((self.reach_recorded(&record).await, true));
            }
        }
        let known = self.engines.runtimes();
        let wanted = candidates(settings, None, &known);
        let needs_no_engine =
            |runtime| known.iter().any(|traits| traits.runtime == runtime && traits.direct);
        let engines_are_optional = wanted.iter().copied().any(needs_no_engine);
        if !engines_are_optional && !recorded.iter().any(|(runtime, _)| wanted.contains(runtime)) {
            engines.push((self.choose(settings, None).await, true));
        }
        for runtime in self.engines.present(settings) {
            if !recorded.iter().any(|(recorded, _)| *recorded == runtime)
                && (needs_no_engine(runtime) || engines_are_optional)
            {
                engines.push((self.reach(runtime, settings, None).await, false));
            }
        }
        engines
    }
}
