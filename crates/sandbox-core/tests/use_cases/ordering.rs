//! In what order the engine is called when something fails.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use mockall::{Sequence, mock};
use runtime_fake::runtimes::ENGINE;
use runtime_fake::{Fake, FakeControl, Fault};
use sandbox_core::{Context, Task};
use sandbox_domain::lifecycle::reap::ReapPolicy;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{Engine, Engines, GuestFiles, StartOptions, Stream};
use sandbox_domain::runtime::capabilities::{
    Capabilities, Enforcement, EngineAddress, RuntimeTraits,
};
use sandbox_domain::runtime::instance::{Created, Diagnosis, Instance, Started, State};
use sandbox_domain::settings::units::{ByteSize, TimeSpan};
use sandbox_domain::settings::{Given, ImageName, Pull, Runtime};
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Notice, NoticeKind, Result};
use tokio::time::{sleep, timeout};

use crate::{context, task};

mock! {
    Docker {}
    #[async_trait]
    impl Engine for Docker {
        fn traits(&self) -> RuntimeTraits;
        fn address(&self) -> EngineAddress;
        async fn probe(&self) -> Result<Capabilities>;
        async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created>;
        async fn list(&self, labels: &Labels) -> Result<Vec<Instance>>;
        async fn inspect(&self, id: &str) -> Result<Option<Instance>>;
        async fn start(&self, instance: &Instance, launch: &StartOptions) -> Result<Started>;
        async fn promote(&self, id: &str, name: &str, launch: &StartOptions) -> Result<Started>;
        async fn connect(&self, id: &str) -> Result<Stream>;
        async fn diagnose(&self, id: &str) -> Diagnosis;
        async fn stop(&self, id: &str) -> Result<()>;
        async fn remove(&self, id: &str, force: bool) -> Result<bool>;
    }
}

struct Only(Arc<dyn Engine>);

#[async_trait]
impl Engines for Only {
    fn runtimes(&self) -> Vec<RuntimeTraits> {
        vec![ENGINE]
    }

    async fn reach(&self, _: Runtime, _: &Given, _: Option<&str>) -> Result<Arc<dyn Engine>> {
        Ok(self.0.clone())
    }

    fn present(&self, _: &Given) -> Vec<Runtime> {
        Vec::new()
    }
}

/// An engine that has `listed`. A call that a test does not expect fails the test.
fn engine(listed: Vec<Instance>) -> MockDocker {
    let mut engine = MockDocker::new();
    engine.expect_address().return_const(EngineAddress {
        runtime: Runtime::Api,
        endpoint: "fake".into(),
        owner: None,
    });
    engine.expect_probe().return_const(Ok(Capabilities {
        enforces: Enforcement { disk: true, ..ENGINE.at_best },
        ..Capabilities::at_best(&ENGINE)
    }));
    engine.expect_traits().return_const(ENGINE);
    engine.expect_list().return_const(Ok(listed));
    engine
}

fn on(engine: MockDocker, context: Context) -> Task {
    Task::new(Context { engines: Arc::new(Only(Arc::new(engine))), ..context })
}

fn failure(kind: ErrorKind) -> Error {
    Error::new(kind, "told to fail", "")
}

#[tokio::test]
async fn a_disk_limit_is_dropped_if_refused_and_a_failed_start_is_removed() {
    let (mut engine, mut order) = (engine(Vec::new()), Sequence::new());
    engine
        .expect_create()
        .once()
        .in_sequence(&mut order)
        .withf(|plan, _| plan.limits.disk.is_some())
        .return_const(Ok(Created::NoDiskLimit));
    engine
        .expect_create()
        .once()
        .in_sequence(&mut order)
        .withf(|plan, _| plan.metadata.unenforced == ["disk"])
        .return_const(Ok(Created::New("new".into())));
    engine
        .expect_start()
        .once()
        .in_sequence(&mut order)
        .return_const(Ok(Started::Broken("no".into())));
    engine
        .expect_remove()
        .once()
        .in_sequence(&mut order)
        .withf(|id, force| id == "new" && *force)
        .return_const(Ok(true));
    let mut context = context(&Fake::new(), "t");
    context.choices.given.disk = Some(ByteSize(1 << 30));
    assert_eq!(on(engine, context).open().await.unwrap_err().kind(), ErrorKind::StartFailed);
}

#[tokio::test]
async fn the_old_sandbox_is_not_touched_until_its_successors_image_is_there() {
    let fake = Fake::new();
    task(&fake, "t").open().await.unwrap();
    let before = fake.instances();
    fake.schedule(|call| (call == "pull").then_some(Fault::Refused));
    let mut task = context(&fake, "t");
    (task.choices.given.image, task.call.recreate) = (Some(ImageName("other".into())), true);
    task.call.pull = Pull::Always;
    assert!(Task::new(task).open().await.unwrap_err().message().contains("pull"));
    assert_eq!(fake.instances(), before);
}

#[tokio::test]
async fn a_sweep_goes_on_after_a_failure_and_spares_what_has_started_since_the_listing() {
    let fake = Fake::new();
    for name in ["fails", "started", "old"] {
        task(&fake, name).open().await.unwrap();
    }
    fake.stop_all();
    let [fails, started, old] = fake.instances().try_into().unwrap();
    let (mut engine, mut order) = (engine(fake.instances()), Sequence::new());
    engine.expect_inspect().once().in_sequence(&mut order).return_const(Ok(Some(fails)));
    engine
        .expect_remove()
        .once()
        .in_sequence(&mut order)
        .return_const(Err(failure(ErrorKind::EngineUnavailable)));
    engine
        .expect_inspect()
        .once()
        .in_sequence(&mut order)
        .return_const(Ok(Some(Instance { state: State::Running, ..started })));
    engine.expect_inspect().once().in_sequence(&mut order).return_const(Ok(Some(old.clone())));
    engine
        .expect_remove()
        .once()
        .in_sequence(&mut order)
        .withf(move |id, force| id == old.id && !force)
        .return_const(Ok(true));
    let reaped = on(engine, context(&fake, "t"))
        .reap(&ReapPolicy { profile: None, keep_stopped: TimeSpan(0), older_than: None }, false)
        .await;
    assert_eq!(
        (reaped.removed[0].task(), reaped.removed.len(), reaped.failures.len()),
        ("old", 1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn the_old_sandbox_stays_whichever_step_of_its_successor_fails() {
    let steps = [
        ("create", Fault::Refused),
        ("create", Fault::AnswerLost),
        ("start", Fault::Broken),
        ("start", Fault::Hangs),
        ("connect", Fault::Refused),
    ];
    for runtime in [Runtime::Api, Runtime::Native, Runtime::Kube] {
        for (step, fault) in steps {
            let fake = Fake::new();
            let mut context = context(&fake, "t");
            context.choices.given.runtime = Some(runtime);
            context.choices.given.image.take_if(|_| runtime == Runtime::Native);
            Task::new(context.clone()).open().await.unwrap();
            let ids =
                || fake.instances().into_iter().map(|instance| instance.id).collect::<Vec<_>>();
            let before = ids();
            fake.schedule(move |call| (call == step).then_some(fault));
            (context.choices.given.memory, context.call.recreate) = (Some(ByteSize(1 << 30)), true);
            Task::new(context).open().await.unwrap_err();
            assert_eq!(ids(), before, "{runtime}: {step} {fault:?}");
        }
    }
}

/// How a stopped sandbox fares when the starts with these numbers fail: what a command is told, and whether it is the same one.
async fn wake_with(fails: fn(usize) -> bool) -> (Result<Vec<NoticeKind>, ErrorKind>, bool) {
    let fake = Fake::new();
    task(&fake, "t").open().await.unwrap();
    fake.stop_all();
    let (id, mut starts) = (fake.instances()[0].id.clone(), 0);
    fake.schedule(move |call| {
        starts += usize::from(call == "start");
        (call == "start" && fails(starts)).then_some(Fault::Broken)
    });
    let output = async { task(&fake, "t").open().await?.exec("true").await }.await;
    let told = output.map(|output| output.notices().iter().map(Notice::kind).collect());
    let [only] = fake.instances().try_into().unwrap();
    (told.map_err(|error| error.kind()), only.id == id)
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_is_replaced_only_if_it_still_fails_where_a_new_one_starts() {
    assert_eq!(wake_with(|start| start <= 2).await, (Ok(vec![NoticeKind::Restarted]), true));
    assert_eq!(wake_with(|_| true).await, (Err(ErrorKind::StartFailed), true));
    // The eighth start is the successor's.
    assert_eq!(wake_with(|start| start < 8).await, (Ok(vec![NoticeKind::Restarted]), true));
    assert_eq!(wake_with(|start| start != 8).await, (Ok(vec![NoticeKind::Recreated]), false));
}

#[tokio::test(start_paused = true)]
async fn closing_does_not_wait_for_a_pull() {
    let fake = Fake::new();
    let mut context = context(&fake, "t");
    context.call.pull = Pull::Always;
    let sandbox = Task::new(context).open().await.unwrap();
    fake.remove_all();
    fake.schedule(|call| (call == "pull").then_some(Fault::Hangs));
    let close = async {
        sleep(Duration::from_secs(1)).await;
        assert_eq!(fake.calls().last(), Some(&"pull"));
        timeout(Duration::from_secs(10), sandbox.close()).await.unwrap().unwrap();
    };
    let (refused, ()) = tokio::join!(sandbox.exec("never"), close);
    assert!(refused.unwrap_err().message().contains("closed") && fake.commands().is_empty());
}

#[tokio::test(start_paused = true)]
async fn with_no_engine_a_stop_in_no_time_is_found_before_a_command_is_sent() {
    let fake = Fake::new();
    let mut context = context(&fake, "t");
    context.choices.given = Given { runtime: Some(Runtime::Native), ..Given::default() };
    let sandbox = Task::new(context).open().await.unwrap();
    sandbox.exec("before").await.unwrap();
    fake.stop_all();
    let output = sandbox.exec("after").await.unwrap();
    assert!(output.notices().iter().any(|notice| notice.kind() == NoticeKind::Restarted));
    assert_eq!(fake.commands(), ["before", "after"]);
}
