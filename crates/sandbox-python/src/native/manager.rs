//! All that is done to sandboxes from outside.

use std::collections::HashMap;
use std::time::Duration;

use pyo3::prelude::*;
use sandbox::{Handled, Listing, Reap, Rules, Snapshots};

use super::call::Call;
use super::errors::{json, worded};
use super::runtime::ProcessLocal;

#[pyclass(frozen, module = "sandbox_rs._native")]
pub struct Manager(pub ProcessLocal<sandbox::Manager>);

fn with_worded_errors(mut handled: Vec<Handled>) -> Vec<Handled> {
    for task in &mut handled {
        task.error = task.error.as_ref().map(worded);
    }
    handled
}

#[pymethods]
impl Manager {
    fn list(&self, all_profiles: bool, stored: bool, usage: bool) -> PyResult<Call> {
        let listing = Listing::default().all_profiles(all_profiles).stored(stored).usage(usage);
        Call::on(&self.0, |manager| async move { json(&manager.list_with(listing).await?) })
    }

    fn status(&self, id: Option<String>) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move {
            json(&match id {
                Some(id) => manager.status_by_id(&id).await?,
                None => manager.status().await?,
            })
        })
    }

    fn history(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { json(&manager.history().await?) })
    }

    fn stop(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { Ok(manager.stop().await?) })
    }

    fn remove(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { Ok(manager.remove().await?) })
    }

    fn unapplied_work(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { json(&manager.unapplied_work().await?) })
    }

    fn purge(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { Ok(manager.purge().await?) })
    }

    fn remove_by_id(&self, id: String) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { Ok(manager.remove_by_id(&id).await?) })
    }

    fn stop_all(&self) -> PyResult<Call> {
        Call::on(
            &self.0,
            |manager| async move { json(&with_worded_errors(manager.stop_all().await?)) },
        )
    }

    fn remove_all(&self, purge: bool) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move {
            let handled =
                if purge { manager.purge_all().await } else { manager.remove_all().await };
            json(&with_worded_errors(handled?))
        })
    }

    fn reap(&self, millis: Option<u64>, dry_run: bool, all_profiles: bool) -> PyResult<Call> {
        let mut options = Reap::default().dry_run(dry_run).all_profiles(all_profiles);
        if let Some(millis) = millis {
            options = options.older_than(Duration::from_millis(millis));
        }
        Call::on(&self.0, |manager| async move {
            let mut reaped = manager.reap(options).await;
            reaped.failures = reaped.failures.iter().map(worded).collect();
            json(&reaped)
        })
    }

    fn snapshots(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { json(&manager.snapshots().list().await?) })
    }

    fn save_snapshot(&self, name: String, force: bool) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move {
            json(&manager.snapshots().force(force).save(&name).await?)
        })
    }

    fn remove_snapshot(&self, name: String) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move {
            manager.snapshots().remove(&name).await?;
            Ok(true)
        })
    }

    fn rollback(&self, name: String, only: Option<String>, discard: bool) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move {
            let snapshots = only.into_iter().fold(manager.snapshots(), Snapshots::only);
            json(&snapshots.discard(discard).rollback(&name).await?)
        })
    }

    fn fork(&self, snapshot: Option<String>, tasks: Vec<String>, force: bool) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move {
            let mut forks =
                manager.snapshots().force(force).fork(snapshot.as_deref(), tasks).await?;
            for fork in &mut forks {
                fork.error = fork.error.as_ref().map(worded);
            }
            json(&forks)
        })
    }

    fn rules(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { json(&manager.network().list().await?) })
    }

    /// Replaces the rules or, with `keep`, adds to them. `given` has them by their settings' keys.
    fn change_rules(&self, keep: bool, mut given: HashMap<String, Vec<String>>) -> PyResult<Call> {
        type Add = fn(Rules, Vec<String>) -> Rules;
        let kinds: [(&str, Add); 6] = [
            ("allow", Rules::allow),
            ("secrets", Rules::secrets),
            ("secret_commands", Rules::secret_commands),
            ("deny", Rules::deny),
            ("allow_private", Rules::allow_private),
            ("allow_requests", Rules::allow_requests),
        ];
        let mut rules = Rules::new();
        for (key, add) in kinds {
            if let Some(entries) = given.remove(key) {
                rules = add(rules, entries);
            }
        }
        Call::on(&self.0, |manager| async move {
            let network = manager.network();
            json(&if keep { network.add(rules).await } else { network.set(rules).await }?)
        })
    }

    fn remove_rules(&self, rules: Vec<String>) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { json(&manager.network().remove(rules).await?) })
    }

    fn check_host(&self, target: String) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { json(&manager.network().check(&target).await?) })
    }

    fn network_log(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { json(&manager.network().log().await?) })
    }

    fn reached(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move { json(&manager.network().reached().await?) })
    }

    /// Gives the plan's JSON and its text.
    fn plan(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move {
            let preview = manager.plan().await?;
            Ok((json(&preview)?, preview.to_string()))
        })
    }

    fn doctor(&self) -> PyResult<Call> {
        Call::on(&self.0, |manager| async move {
            let mut checkups = manager.doctor().await;
            for checkup in &mut checkups {
                checkup.error = checkup.error.as_ref().map(worded);
            }
            json(&checkups)
        })
    }
}
