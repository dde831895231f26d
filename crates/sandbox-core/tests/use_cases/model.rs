//! Several clients at once, with random operations, and a fault possible at every call to a port.
//!
//! The model is what must hold whatever happens: see the assertions.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use runtime_fake::{Fake, FakeControl, Fault, ReaperEngines};
use sandbox_core::{Context, Sandbox, Task};
use sandbox_domain::ErrorKind;
use sandbox_domain::lifecycle::reap::ReapPolicy;
use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::runtime::instance::{Instance, State};
use sandbox_domain::settings::Runtime;
use sandbox_domain::settings::units::{ByteSize, TimeSpan};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

const TASKS: [&str; 2] = ["a", "b"];
const EVERYTHING: ReapPolicy =
    ReapPolicy { profile: None, keep_stopped: TimeSpan(0), older_than: Some(TimeSpan(0)) };

#[derive(Debug, Clone)]
enum Operation {
    Open {
        private: bool,
        other_memory: bool,
        recreate: bool,
    },
    Exec,
    Close,
    CloseAndRemove,
    Stop,
    Remove,
    Reap,
    /// Behind the clients' backs.
    Kill {
        remove: bool,
    },
    Pause,
    LoseNextCommand,
}

#[derive(Debug, Clone)]
struct Move {
    operation: Operation,
    task: usize,
    after_millis: u64,
    /// The client dies this long into the operation.
    dies_after: Option<u64>,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let open = (prop::bool::weighted(0.25), prop::bool::weighted(0.2), any::<bool>());
    let operation = prop_oneof![
        5 => open.prop_map(|(private, other_memory, recreate)| Operation::Open { private, other_memory, recreate }),
        10 => Just(Operation::Exec),
        3 => Just(Operation::Reap),
        2 => any::<bool>().prop_map(|remove| Operation::Kill { remove }),
        6 => prop::sample::select(vec![Operation::Close, Operation::CloseAndRemove, Operation::Stop, Operation::Remove, Operation::Pause, Operation::LoseNextCommand]),
    ];
    let one = (operation, 0..TASKS.len(), 0..30u64, prop::option::weighted(0.1, 0..40u64));
    prop::collection::vec(
        one.prop_map(|(operation, task, after_millis, dies_after)| Move {
            operation,
            task,
            after_millis,
            dies_after,
        }),
        0..25,
    )
}

fn faults() -> impl Strategy<Value = Vec<Option<Fault>>> {
    let fault = prop_oneof![4 => Just(Fault::Refused), 4 => Just(Fault::AnswerLost), 25 => Just(Fault::Broken), 1 => Just(Fault::Hangs), 60 => (1..20u64).prop_map(Fault::Slow)];
    prop::collection::vec(prop::option::weighted(0.6, fault), 0..500)
}

/// For each script, whether its caller was told that it ran, or that it did not. Unknown is absent.
type Told = Rc<RefCell<BTreeMap<String, bool>>>;

/// The second task is on a cluster, which keeps records of its own.
fn context(fake: &Fake, task: usize) -> Context {
    let mut context = crate::context(fake, TASKS[task]);
    context.choices.given.runtime = (task == 1).then_some(Runtime::Kube);
    context
}

async fn client(fake: Fake, name: usize, moves: Vec<Move>, told: Told) {
    let mut handle = None;
    for (index, step) in moves.into_iter().enumerate() {
        sleep(Duration::from_millis(step.after_millis)).await;
        let task = context(&fake, step.task);
        let acting = act(&fake, task, &step, &mut handle, format!("{name}.{index}"), &told);
        if timeout(Duration::from_millis(step.dies_after.unwrap_or(3_600_000)), acting)
            .await
            .is_err()
        {
            assert!(step.dies_after.is_some(), "a wait has no deadline");
            handle = None;
        }
    }
}

async fn act(
    fake: &Fake,
    mut context: Context,
    step: &Move,
    handle: &mut Option<Sandbox>,
    script: String,
    told: &Told,
) {
    let victim = fake
        .instances()
        .into_iter()
        .filter(|instance| !instance.id.starts_with("foreign"))
        .nth(step.task)
        .map(|instance| instance.id)
        .unwrap_or_default();
    let task = Task::new(context.clone());
    match (&step.operation, &*handle) {
        (Operation::Open { private, other_memory, recreate }, _) => {
            (context.call.private, context.call.recreate) = (*private, *recreate);
            context.choices.given.memory = other_memory.then_some(ByteSize(1 << 30));
            *handle = Task::new(context).open().await.ok();
        }
        (Operation::Exec, Some(sandbox)) => match sandbox.exec(&*script).await {
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {}
            result => _ = told.borrow_mut().insert(script, result.is_ok()),
        },
        (Operation::Close, Some(sandbox)) => _ = sandbox.close().await,
        (Operation::CloseAndRemove, Some(sandbox)) => _ = sandbox.close_and_remove().await,
        (Operation::Exec | Operation::Close | Operation::CloseAndRemove, None) => {
            *handle = task.open().await.ok()
        }
        (Operation::Stop, _) => _ = task.stop().await,
        (Operation::Remove, _) => _ = task.remove(Removal::KeepDirectories).await,
        (Operation::Reap, _) => {
            _ = Task::new(Context {
                engines: std::sync::Arc::new(ReaperEngines(fake.clone())),
                ..context
            })
            .reap(&EVERYTHING, false)
            .await
        }
        (Operation::Kill { remove }, _) => fake.halt(&victim, *remove),
        (Operation::Pause, _) => fake.pause(&victim),
        (Operation::LoseNextCommand, _) => fake.lose_next_command(),
    }
}

/// Containers that look as much like ours as another's can.
async fn plant_foreigners(fake: &Fake) -> Vec<Instance> {
    let other = Fake::new();
    crate::task(&other, TASKS[0]).open().await.unwrap();
    other.stop_all();
    let ours = other.instances().remove(0);
    let mut foreigners = ["foreign copy", "foreign owner", "foreign tool"].map(|id| Instance {
        id: id.into(),
        name: id.into(),
        ..ours.clone()
    });
    foreigners[1].labels.insert("sandbox-owner".into(), "someone else".into());
    foreigners[2].labels.remove("sandbox-format");
    foreigners.iter().for_each(|instance| fake.plant(instance.clone()));
    foreigners.into()
}

async fn simulate(clients: Vec<Vec<Move>>, faults: Vec<Option<Fault>>) {
    let (fake, told) = (Fake::new(), Told::default());
    let foreigners = plant_foreigners(&fake).await;
    let mut faults = faults.into_iter();
    // A file system fails, but the use cases give it no deadline.
    fake.schedule(move |call| {
        faults.next()?.filter(|fault| {
            *fault != Fault::Hangs || !["reach", "load", "save", "delete"].contains(&call)
        })
    });
    let mut running: Vec<_> = clients
        .into_iter()
        .enumerate()
        .map(|(name, moves)| spawn_local(client(fake.clone(), name, moves, told.clone())))
        .collect();
    let mut tick = Duration::from_millis(1);
    while !running.iter().all(|client| client.is_finished()) {
        let calls = fake.calls().len();
        sleep(tick).await;
        tick = if fake.calls().len() > calls {
            Duration::from_millis(1)
        } else {
            (tick * 2).min(Duration::from_secs(1))
        };
        let long_lived = fake.instances().into_iter().filter(|instance| {
            !foreigners.contains(instance)
                && instance.labels["sandbox-kind"] == "long-lived"
                && !instance.name.ends_with("-next")
        });
        let tasks: Vec<_> =
            long_lived.map(|instance| instance.labels["sandbox-task-id"].clone()).collect();
        assert_eq!(
            tasks.len(),
            BTreeSet::from_iter(&tasks).len(),
            "one identity has two sandboxes"
        );
    }
    for client in running.drain(..) {
        client.await.unwrap();
    }

    let ran = fake.commands();
    assert_eq!(ran.len(), BTreeSet::from_iter(&ran).len(), "a command ran twice");
    for (script, said_to_have_run) in told.borrow().iter() {
        assert_eq!(ran.contains(script), *said_to_have_run, "the caller of {script} was misled");
    }

    // Once the faults are over, each task works, and all can be cleared away.
    fake.schedule(|_| None);
    sleep(Duration::from_secs(60)).await;
    for task in [0, 1].map(|task| Task::new(context(&fake, task))) {
        let sandbox = task.clone().open().await.unwrap();
        sandbox.exec("uses up a loss that is still due").await.ok();
        sandbox.exec("works").await.unwrap();
        task.stop().await.unwrap();
    }
    assert!(
        fake.instances().iter().all(|instance| instance.state != State::Running),
        "a private sandbox outlived its owner"
    );
    assert_eq!(crate::task(&fake, "any").reap(&EVERYTHING, false).await.failures, []);
    assert_eq!(fake.instances(), foreigners, "a sandbox was leaked, or a foreign one was touched");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 500, ..ProptestConfig::default() })]

    #[test]
    fn never_twice_never_leaked_never_anothers(clients in prop::collection::vec(moves(), 2..5), faults in faults()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        LocalSet::new().block_on(&runtime, simulate(clients, faults));
    }
}
