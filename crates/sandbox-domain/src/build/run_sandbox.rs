//! The sandbox in which one `RUN` is carried out.

use super::steps::RunStep;
use crate::compose::service::{NamedVolume, as_under_docker};
use crate::compose::{Compose, Service};
use crate::settings::units::ByteSize;
use crate::settings::{Choices, Given, ImageName, Privileges, Runtime, Tag};

/// The caller's settings that hold for a step too, where the caller gave them.
const OF_THE_CALLER: [&str; 6] =
    ["allow_unenforced", "cpus", "memory", "network", "pids", "platform"];

/// Its settings. `image` is the id of what the earlier steps have made.
pub fn choices(step: &RunStep, image: String, runtime: Runtime, caller: &Choices) -> Choices {
    let cache = |it: &super::steps::CacheMount| NamedVolume {
        name: it.name.clone(),
        target: it.target.clone(),
        read_only: it.read_only,
    };
    let service = Service {
        entrypoint: Some(Vec::new()),
        environment: step.env.clone(),
        // The step names its own user. For a default one, the guest might add an account to the image.
        user: Some("0".into()),
        working_dir: Some("/".into()),
        networks: [("default".into(), Vec::new())].into(),
        volumes: step.caches.iter().map(cache).collect(),
        is_build_step: true,
        ..Service::default()
    };
    let is_for_running = |key| {
        caller.given.service().is_some_and(|service| service.settings.has(key)) && key != "platform"
    };
    let given = caller.given.only(|setting| {
        setting.is(Tag::ReachesEngine)
            || (OF_THE_CALLER.contains(&setting.key)
                && caller.is_explicit(setting.key)
                && !is_for_running(setting.key))
    });
    let own = Given {
        runtime: Some(runtime),
        image: Some(ImageName(image)),
        compose: Some(Compose::of_one(service).into()),
        privileges: Some(Privileges::Docker),
        // As under Docker, since a compiler may need more than the task that runs its output.
        memory: Some(ByteSize(0)),
        ..as_under_docker()
    };
    given.or(own).into()
}
