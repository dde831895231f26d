//! [`Manager`], for all that is done to sandboxes from outside.

use std::time::Duration;

use sandbox_core::{Handled, Info, Listing, Overview, Reaped, Sandbox, Snapshots, Task};
use sandbox_domain::Result;
use sandbox_domain::lifecycle::reap::ReapPolicy;
use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::session::history::PastCommand;
use sandbox_domain::settings::units::TimeSpan;

/// Lists, stops, removes and reaps sandboxes. Only its snapshots, a change of its rules and a look for unapplied work create or wake the task's sandbox.
///
/// It comes from [`Settings::manager`](crate::Settings::manager), whose task and profile it acts on.
#[derive(Clone)]
pub struct Manager {
    pub(crate) task: Task,
    pub(crate) keep_stopped: TimeSpan,
}

/// What [`Manager::reap`] should remove. The default is what opening a sandbox reaps now and then.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Reap {
    older_than: Option<Duration>,
    dry_run: bool,
    all_profiles: bool,
}

impl Reap {
    /// Replaces both the `keep_stopped` setting and the 10 minutes that leftovers get.
    pub fn older_than(self, age: Duration) -> Self {
        Self { older_than: Some(age), ..self }
    }

    /// Only says what would be removed.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Looks at every profile of this owner.
    pub fn all_profiles(self, all_profiles: bool) -> Self {
        Self { all_profiles, ..self }
    }
}

impl Manager {
    /// The name of the task that it acts on.
    #[doc(hidden)]
    pub fn task(&self) -> &str {
        self.task.context().identity.task.as_str()
    }

    /// The sandboxes of the profile, on every runtime.
    pub async fn list(&self) -> Result<Vec<Info>> {
        self.list_with(Listing::default()).await
    }

    /// As [`list`](Self::list), with other profiles, stored tasks, or all that each uses. It wakes nothing.
    pub async fn list_with(&self, listing: Listing) -> Result<Vec<Info>> {
        self.task.list(&listing).await
    }

    /// The task's sandbox, or [`NotFound`](crate::ErrorKind::NotFound).
    pub async fn status(&self) -> Result<Info> {
        self.task.status().await
    }

    /// The latest commands that were run in the task with the `history` setting on, the oldest first.
    pub async fn history(&self) -> Result<Vec<PastCommand>> {
        self.task.history().await
    }

    /// Saves the task, rolls it back, and forks it.
    pub fn snapshots(&self) -> Snapshots {
        self.task.snapshots()
    }

    /// The hosts that the task may reach, and those that it did.
    #[cfg(feature = "gate")]
    pub fn network(&self) -> sandbox_core::Network {
        self.task.network()
    }

    /// Stops the task's sandbox, until its next command. False if there is none.
    pub async fn stop(&self) -> Result<bool> {
        self.task.stop().await
    }

    /// Removes the task's sandbox and forgets its settings and rules. Its durable directories stay. False if there is none.
    pub async fn remove(&self) -> Result<bool> {
        self.task.remove(Removal::KeepDirectories).await
    }

    /// What only the task has of its copy or its mounted repository, in words. `None` if a [`purge`](Self::purge) would lose none of that.
    pub async fn unapplied_work(&self) -> Result<Option<String>> {
        self.task.unapplied_work().await
    }

    /// Removes the task's sandbox and deletes its durable directories, snapshots and history. False if there was nothing of any.
    pub async fn purge(&self) -> Result<bool> {
        self.task.remove(Removal::Purge).await
    }

    /// Stops every long-lived sandbox of the profile. Each task has its own result.
    pub async fn stop_all(&self) -> Result<Vec<Handled>> {
        self.task.stop_all().await
    }

    /// As [`remove`](Self::remove) for every task of the profile. It also ends their private sandboxes.
    pub async fn remove_all(&self) -> Result<Vec<Handled>> {
        self.task.remove_all(Removal::KeepDirectories).await
    }

    /// As [`remove_all`](Self::remove_all), and as [`purge`](Self::purge), also for tasks that have only files left.
    pub async fn purge_all(&self) -> Result<Vec<Handled>> {
        self.task.remove_all(Removal::Purge).await
    }

    /// Opens the sandbox with this name or id, whatever its task and profile. A private one stays its owner's: closing only disconnects.
    #[doc(hidden)]
    pub async fn open_by_id(&self, id: &str) -> Result<Sandbox> {
        self.task.open_by_id(id).await
    }

    /// As [`status`](Self::status), for the sandbox with this name or id.
    #[doc(hidden)]
    pub async fn status_by_id(&self, id: &str) -> Result<Info> {
        self.task.status_by_id(id).await
    }

    /// The status of the task's sandbox or of the one with this name or id, with its changes, jobs and hosts.
    #[doc(hidden)]
    pub async fn overview(&self, id: Option<&str>) -> Result<Overview> {
        self.task.overview(id).await
    }

    /// As [`remove`](Self::remove), for the sandbox with this name or id, which may be a private one.
    #[doc(hidden)]
    pub async fn remove_by_id(&self, id: &str) -> Result<bool> {
        self.task.remove_by_id(id).await
    }

    /// Removes old stopped sandboxes and leftovers. It never removes a running sandbox or a durable directory.
    pub async fn reap(&self, options: Reap) -> Reaped {
        let as_time_span = |age: Duration| TimeSpan(age.as_millis().try_into().unwrap_or(u64::MAX));
        let policy = ReapPolicy {
            profile: (!options.all_profiles).then(|| self.task.context().identity.profile.clone()),
            keep_stopped: self.keep_stopped,
            older_than: options.older_than.map(as_time_span),
        };
        self.task.reap(&policy, options.dry_run).await
    }
}

impl std::fmt::Debug for Manager {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Manager").field("task", &self.task()).finish_non_exhaustive()
    }
}
