//! What a service's keys mean for its sandbox.

pub use super::stored::{Condition, NamedVolume, Restart, Tmpfs};
use crate::plan::users;
use crate::runtime::capabilities::ImageFacts;
use crate::settings::environment::Variables;
use crate::settings::{Entrypoint, Given, LayoutKind};

pub type Service = super::stored::Service<Given>;

/// The settings under which an image is used as Docker uses it.
pub fn as_under_docker() -> Given {
    Given {
        layout: Some(LayoutKind::Image),
        entrypoint: Some(Entrypoint::Keep),
        ..Given::default()
    }
}

impl Service {
    /// Puts its keys in the place of what its image says.
    pub fn override_image(&self, image: &mut ImageFacts) {
        if let Some(entrypoint) = &self.entrypoint {
            image.entrypoint.clone_from(entrypoint);
            // The image's command was for the image's entrypoint.
            image.command.clear();
        }
        if let Some(command) = &self.command {
            image.command.clone_from(command);
        }
        if let Some(user) = &self.user {
            image.user = Some(user.clone()).filter(|user| !users::is_root(user));
        }
        if let Some(dir) = &self.working_dir {
            image.workdir = Some(dir.clone());
        }
        if let Some(health) = self.health.clone() {
            image.health = Some(health.over(image.health.take().unwrap_or_default()));
        }
    }

    /// Those of its variables that a shell could have.
    pub fn variables(&self) -> Variables {
        self.environment
            .iter()
            .filter_map(|(name, value)| name.parse().ok().zip(value.parse().ok()))
            .collect()
    }
}
