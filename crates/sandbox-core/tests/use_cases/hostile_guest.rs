//! Time is tokio's paused clock, so these measure the host's deadlines and not this machine.

use std::time::Duration;

use runtime_fake::{Fake, FakeControl, Fault, GuestBehaviour};
use sandbox_domain::ErrorKind;
use tokio::time::timeout;

use crate::task;

const BOUND: Duration = Duration::from_secs(150);

#[tokio::test(start_paused = true)]
async fn a_guest_that_sends_garbage_or_nothing_fails_the_opening_and_is_removed() {
    for behaviour in [GuestBehaviour::Garbage, GuestBehaviour::Mute] {
        let fake = Fake::new();
        fake.set_guest_behaviour(behaviour);
        let error =
            timeout(Duration::from_secs(20), task(&fake, "t").open()).await.unwrap().unwrap_err();
        assert_eq!(
            (error.kind(), fake.instances().len()),
            (ErrorKind::EngineUnavailable, 0),
            "{behaviour:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_stalls_floods_or_babbles_costs_a_typed_error() {
    for behaviour in
        [GuestBehaviour::Stalls, GuestBehaviour::Floods, GuestBehaviour::SendsUnknownMessages]
    {
        let fake = Fake::new();
        fake.set_guest_behaviour(behaviour);
        let sandbox = task(&fake, "t").open().await.unwrap();
        assert_eq!(
            timeout(BOUND, sandbox.exec("x")).await.unwrap().unwrap_err().kind(),
            ErrorKind::OutcomeUnknown,
            "{behaviour:?}"
        );
        let kind = timeout(BOUND, sandbox.files().read("f")).await.unwrap().unwrap_err().kind();
        assert_eq!(
            kind,
            if behaviour == GuestBehaviour::Floods {
                ErrorKind::LimitExceeded
            } else {
                ErrorKind::EngineUnavailable
            }
        );
        assert!(timeout(BOUND, sandbox.jobs()).await.unwrap().is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn an_engine_that_hangs_at_any_call_costs_a_typed_error() {
    for hanging in ["list", "probe", "image", "create", "start", "connect"] {
        let fake = Fake::new();
        fake.schedule(move |call| (call == hanging).then_some(Fault::Hangs));
        let error = timeout(BOUND, task(&fake, "t").open()).await.unwrap().unwrap_err();
        assert_eq!(
            (error.kind(), fake.instances().len()),
            (ErrorKind::EngineUnavailable, 0),
            "{hanging}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_warm_command_only_loads_the_tasks_rules() {
    let fake = Fake::new();
    let sandbox = task(&fake, "t").open().await.unwrap();
    let mut calls = fake.calls();
    for pause in [0, 1, 3600] {
        calls.push("load");
        tokio::time::sleep(Duration::from_secs(pause)).await;
        assert!(sandbox.exec("x").await.unwrap().success());
    }
    assert_eq!(fake.calls(), calls);
}
