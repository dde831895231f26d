//! A Compose file, as a task's services. Start at [`project::read`], which gives a [`Compose`] or names the key that cannot be honoured.
//!
//! Each service is a sandbox. The main one has the task's name, and starts and stops the others, its sidecars.

mod documents;
mod keys;
mod mounts;
pub mod project;
mod scope;
pub mod service;
pub mod settle;
pub(crate) mod stored;
pub mod topology;
pub mod trust;

use crate::settings::{Choices, Given, Tag};
use crate::state::identity::Name;
use crate::{Error, ErrorKind, Result};
pub use service::Service;
pub use stored::{ComposeSource, Document};

pub type Compose = stored::Compose<Given>;

/// The task's settings that hold for each of its services, beside those that reach the engine.
#[rustfmt::skip]
const SHARED: [&str; 14] = [
    "allow_unenforced", "cpus", "disk", "extra_args", "max_lifetime", "memory", "network", "oci_runtime",
    "pids", "platform", "privileges", "runtime", "shm_size", "tmp_size",
];

impl Compose {
    /// A sandbox that is one service, with no file behind it.
    pub fn of_one(service: Service) -> Self {
        Self { services: vec![service], ..Self::default() }
    }

    /// The position of the service with this name.
    pub fn find(&self, name: &str) -> Result<usize> {
        self.services.iter().position(|service| service.name == name).ok_or_else(|| {
            let names: Vec<_> = self.services.iter().map(|service| service.name.as_str()).collect();
            Error::new(
                ErrorKind::NotFound,
                format!("the task has no service {name:?}"),
                format!("choose from {}", names.join(", ")),
            )
        })
    }

    /// The settings of the sidecar at `index`, for a task whose main sandbox has `main`.
    pub fn sidecar_choices(&self, index: usize, main: &Choices) -> Choices {
        let is_the_main_ones = |key| self.services[0].settings.has(key);
        let shared = main.given.only(|setting| {
            (SHARED.contains(&setting.key) || setting.is(Tag::ReachesEngine))
                && !is_the_main_ones(setting.key)
        });
        let mut implied = main.implied.clone();
        implied.retain(|key| shared.has(key) && !self.services[index].settings.has(key));
        let own = Given {
            compose: Some(Self { own: index, ..self.clone() }.into()),
            persistent: Some(false),
            ..self.services[index].settings.clone()
        };
        Choices {
            given: own.or(shared).or(service::as_under_docker()),
            implied,
            ..Choices::default()
        }
    }

    /// The task that has the sandbox of the sidecar at `index`.
    pub fn sidecar_task(&self, index: usize, main: &Name) -> Result<Name> {
        format!("{}+{}", main.as_str(), self.services[index].name).parse()
    }
}

/// The error for a service that has not come up. `reason` follows its name.
pub fn not_up(service: &str, reason: &str) -> Error {
    let hint = "correct the service, or name one in `service` to look inside; {recreate} starts them afresh";
    Error::new(ErrorKind::StartFailed, format!("the service {service} {reason}"), hint)
}

/// Refuses a call that names one service, but would act on all.
pub fn check_is_for_all(service: Option<&str>) -> Result<()> {
    let Some(service) = service else { return Ok(()) };
    let message =
        format!("a task's services stop and go together, so this cannot be for {service} alone");
    Err(Error::invalid(message, "leave out `service`"))
}
