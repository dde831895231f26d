//! The use cases against the fake runtime and mocks: faults, races and ordering.

mod hostile_guest;
mod kills;
mod model;
mod ordering;

use std::sync::Arc;
use std::time::Duration;

use runtime_fake::Fake;
use sandbox_core::{Call, Context, Task};
use sandbox_domain::settings::{Choices, Given, ImageName, Pull};
use sandbox_domain::state::identity::Identity;

fn task(fake: &Fake, name: &str) -> Task {
    Task::new(context(fake, name))
}

fn context(fake: &Fake, name: &str) -> Context {
    let call =
        Call { timeout: Some(Duration::from_secs(5)), pull: Pull::Missing, ..Call::default() };
    let identity = Identity {
        namespace: Default::default(),
        owner: "me".into(),
        profile: Default::default(),
        task: name.parse().unwrap(),
    };
    let choices = Choices {
        given: Given {
            image: Some(ImageName("image".into())),
            kube_enforces_network_policy: Some(true),
            ..Given::default()
        },
        ..Choices::default()
    };
    Context {
        identity,
        choices,
        call,
        host: Arc::new(fake.clone()),
        engines: Arc::new(fake.clone()),
        snapshots: Arc::new(fake.clone()),
        copies: Arc::new(fake.clone()),
        repositories: Arc::new(fake.clone()),
        relay: None,
        gates: None,
    }
}
