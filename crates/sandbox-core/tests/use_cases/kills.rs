//! The model's other half: a save, a rollback, a fork, a copy or an apply whose caller is killed at each step in turn.
//!
//! A step is a call to a port. From the fatal one on, no call of the caller's has any effect, so it can clean up nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use runtime_fake::{Fake, FakeControl, Fault, Files};
use sandbox_core::{Context, Task};
use sandbox_domain::lifecycle::reap::ReapPolicy;
use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::settings::CwdMount;
use sandbox_domain::settings::units::TimeSpan;
use sandbox_domain::{ErrorKind, Result};

const PROJECT: &str = "/home/project";
const LEFTOVERS: ReapPolicy =
    ReapPolicy { profile: None, keep_stopped: TimeSpan(u64::MAX), older_than: None };

/// How the killed call's next few moments go.
#[derive(Debug, Clone, Copy)]
enum Ending {
    Killed,
    /// The fatal step still has its effect.
    KilledJustAfter,
    /// As `Killed`, and the reaper comes before the next caller.
    KilledAndReaped,
    /// Only that one step fails, and the caller lives to clean up.
    StepFails,
}

struct World {
    fake: Fake,
    /// Which step ended the call, and how.
    case: String,
    succeeded: bool,
}

/// Two files that both say `version`, so that a mix of two versions shows.
fn files(version: &str) -> Files {
    ["a", "b"].map(|name| (name.into(), version.into())).into()
}

impl World {
    fn context(&self, task: &str) -> Context {
        let mut context = crate::context(&self.fake, task);
        context.choices.given.copy_cwd = Some(CwdMount::At(PROJECT.into()));
        context
    }

    fn task(&self, task: &str) -> Task {
        Task::new(self.context(task))
    }

    fn workspace(&self, task: &str) -> PathBuf {
        task_dir("/state".as_ref(), &self.context(task).identity.name()).join("workspace")
    }

    /// Gives the task's workspace and its root this version.
    async fn work(&self, task: &str, version: &str) {
        self.task(task).open().await.unwrap();
        self.fake.set_files(&self.workspace(task), files(version));
        self.fake.with_root(&self.context(task).identity.name(), |root| *root = version.into());
    }

    /// The version that the next caller finds. Its files and its root must all have the same one.
    async fn version(&self, task: &str) -> String {
        let opened = self.task(task).open().await;
        opened.unwrap_or_else(|error| panic!("{}: {error}", self.case));
        let root =
            self.fake.with_root(&self.context(task).identity.name(), |root| root.clone()).unwrap();
        let version = if root.is_empty() { "user's".into() } else { root };
        assert_eq!(self.fake.files(&self.workspace(task)), files(&version), "{}", self.case);
        version
    }

    /// The version in a snapshot, found by rolling back to it.
    async fn version_of(&self, task: &str, snapshot: &str) -> String {
        let rolled_back = self.task(task).snapshots().discard(true).rollback(snapshot).await;
        rolled_back.unwrap_or_else(|error| panic!("{}: {error}", self.case));
        self.version(task).await
    }

    /// The task has the `new` version, or the `old` one if the call failed. True if it has the new one.
    async fn is_new_or_old(&self, task: &str, new: &str, old: &str) -> bool {
        let version = self.version(task).await;
        assert!(version == new || (version == old && !self.succeeded), "{}: {version}", self.case);
        version == new
    }

    /// Applying brings the user's directory to the workspace's version, and leaves no change behind.
    async fn applies_as(&self, task: &str, version: &str) {
        let changes = self.task(task).open().await.unwrap().changes();
        changes.apply().await.unwrap_or_else(|error| panic!("{}: {error}", self.case));
        assert_eq!(self.fake.files(PROJECT.as_ref()), files(version), "{}", self.case);
        assert_eq!(changes.list().await.unwrap(), [], "{}", self.case);
    }
}

/// Runs `call` once for each step that it takes and each way to end there, and then `check`s what is left.
///
/// Beforehand, the task `t` has the version `present`, and the snapshot `s` with the version `saved`.
async fn kill_at_every_step(
    prepare: impl AsyncFn(&World),
    call: impl AsyncFn(&World) -> Result<()>,
    check: impl AsyncFn(&World),
) {
    for ending in
        [Ending::Killed, Ending::KilledJustAfter, Ending::KilledAndReaped, Ending::StepFails]
    {
        for fatal in 0.. {
            let mut world = World { fake: Fake::new(), case: String::new(), succeeded: false };
            world.fake.set_files(Path::new(PROJECT), files("user's"));
            world.work("t", "saved").await;
            world.task("t").snapshots().save("s").await.unwrap();
            world.work("t", "present").await;
            prepare(&world).await;

            let steps = Arc::new(AtomicUsize::new(0));
            let (counted, name) = (steps.clone(), Arc::new(std::sync::OnceLock::new()));
            let fatal_name = name.clone();
            world.fake.schedule(move |call| {
                let step = counted.fetch_add(1, SeqCst);
                if step == fatal {
                    fatal_name.set(call).unwrap();
                }
                match ending {
                    Ending::KilledJustAfter if step == fatal => Some(Fault::AnswerLost),
                    Ending::StepFails => (step == fatal).then_some(Fault::Refused),
                    _ => (step >= fatal).then_some(Fault::Refused),
                }
            });
            let result = call(&world).await;
            world.fake.schedule(|_| None);
            world.case = format!("{ending:?} at step {fatal}, {:?}", name.get());
            world.succeeded = result.is_ok();
            assert_ne!(
                result.err().map(|error| error.kind()),
                Some(ErrorKind::InvalidInput),
                "{}",
                world.case
            );

            if let Ending::KilledAndReaped = ending {
                assert_eq!(
                    world.task("t").reap(&LEFTOVERS, false).await.failures,
                    [],
                    "{}",
                    world.case
                );
            }
            check(&world).await;
            for task in ["fork", "t"] {
                world.task(task).remove(Removal::Purge).await.unwrap();
            }
            world.task("t").reap(&LEFTOVERS, false).await;
            assert_eq!(world.fake.leftovers(), [""; 0], "{}", world.case);
            if steps.load(SeqCst) <= fatal {
                assert!(world.succeeded && fatal > 5, "{}", world.case);
                break;
            }
        }
    }
}

async fn as_it_is(_: &World) {}

async fn fork(world: &World, snapshot: Option<&str>, force: bool) -> Result<()> {
    let forks = world.task("t").snapshots().force(force).fork(snapshot, ["fork"]).await?;
    forks[0].error.clone().map_or(Ok(()), Err)
}

#[tokio::test(start_paused = true)]
async fn a_killed_save_leaves_the_old_snapshot_or_the_new_one() {
    let save =
        async |world: &World| world.task("t").snapshots().force(true).save("s").await.map(drop);
    kill_at_every_step(as_it_is, save, async |world| {
        assert_eq!(world.version("t").await, "present", "{}", world.case);
        world.version_of("t", "s").await;
        world.is_new_or_old("t", "present", "saved").await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_killed_rollback_leaves_the_present_or_can_be_undone() {
    let rollback = async |world: &World| world.task("t").snapshots().rollback("s").await.map(drop);
    kill_at_every_step(as_it_is, rollback, async |world| {
        if world.is_new_or_old("t", "saved", "present").await {
            assert_eq!(world.version_of("t", "before-rollback").await, "present", "{}", world.case);
        }
        world.applies_as("t", "present").await;
        // The task is not opened again, since that would sync what was just applied.
        world.task("t").snapshots().rollback("s").await.unwrap();
        assert_eq!(world.fake.files(&world.workspace("t")), files("saved"), "{}", world.case);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_killed_rollback_that_discards_leaves_one_version() {
    let rollback = async |world: &World| {
        world.task("t").snapshots().discard(true).rollback("s").await.map(drop)
    };
    kill_at_every_step(as_it_is, rollback, async |world| {
        let is_new = world.is_new_or_old("t", "saved", "present").await;
        world.applies_as("t", if is_new { "saved" } else { "present" }).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_killed_fork_leaves_a_whole_task_or_none_and_spares_its_source() {
    for (snapshot, version) in [(Some("s"), "saved"), (None, "present")] {
        kill_at_every_step(
            as_it_is,
            async |world| fork(world, snapshot, false).await,
            async |world| {
                world.is_new_or_old("fork", version, "user's").await;
                assert_eq!(world.version("t").await, "present", "{}", world.case);
                assert_eq!(world.version_of("t", "s").await, "saved", "{}", world.case);
            },
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_killed_fork_over_a_task_leaves_its_work_or_can_be_undone() {
    let prepare = async |world: &World| world.work("fork", "its own").await;
    kill_at_every_step(
        prepare,
        async |world| fork(world, Some("s"), true).await,
        async |world| {
            if world.is_new_or_old("fork", "saved", "its own").await {
                assert_eq!(
                    world.version_of("fork", "before-rollback").await,
                    "its own",
                    "{}",
                    world.case
                );
            }
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_killed_copy_is_made_again_and_never_applied_as_deletions() {
    let open = async |world: &World| world.task("fork").open().await.map(drop);
    kill_at_every_step(as_it_is, open, async |world| {
        assert_eq!(world.version("fork").await, "user's", "{}", world.case);
        world.applies_as("fork", "user's").await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_killed_apply_is_finished_by_the_next() {
    let apply =
        async |world: &World| world.task("t").open().await?.changes().apply().await.map(drop);
    kill_at_every_step(as_it_is, apply, async |world| {
        assert_eq!(world.version("t").await, "present", "{}", world.case);
        world.applies_as("t", "present").await;
    })
    .await;
}
