//! Where a task's commands will run, as far as that is known without asking an engine.

use std::time::Duration;

use sandbox_domain::Result;
use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::runtime::selection;
use sandbox_domain::settings::{LayoutKind, Network};
use sandbox_domain::state::record::CreationMetadata;

use crate::Manager;
use crate::preview::Inherited;

/// What a model is told before its first call.
pub struct Surroundings {
    /// `None` on the host's system directories.
    pub image: Option<String>,
    /// `None` where only the image knows it.
    pub dir: Option<String>,
    /// Whether the workspace is the user's own directory.
    pub is_mounted: bool,
    /// Whether it is a copy of that.
    pub is_a_copy: bool,
    /// `None` if every host can be reached.
    pub allowed: Option<Vec<String>>,
    /// Each as `NAME@HOST[,HOST]`.
    pub secrets: Vec<String>,
    /// For a command that gives none.
    pub timeout: Option<Duration>,
}

/// For the task that `manager` acts on.
pub async fn surroundings(manager: &Manager) -> Result<Surroundings> {
    let context = manager.task.context();
    let Inherited { previous, mut choices, runtime } = manager.inherited().await?;
    if let Some(traits) = runtime.and_then(|runtime| context.traits_of(runtime)) {
        selection::give_up_implied(&mut choices, &traits);
    }
    let kept = previous.as_ref().map(CreationMetadata::kept_defaults).unwrap_or_default();
    let settings = choices.given.or(kept).filled();
    let is_closed = settings.network == Network::Off;
    let rules = manager.rules(previous.as_ref()).await?;
    let workspace = (settings.layout != LayoutKind::Image).then(|| WORKSPACE.into());
    Ok(Surroundings {
        dir: context.call.cwd.clone().or(workspace),
        is_mounted: settings.mount_cwd.dir().is_some(),
        is_a_copy: settings.copy_cwd.dir().is_some(),
        image: settings.image.map(|image| image.0),
        // Where a rule leads on the host is not the model's business.
        allowed: is_closed.then(|| {
            rules.allow.iter().map(|rule| rule.to_string().split('=').take(1).collect()).collect()
        }),
        secrets: rules.secrets.iter().map(ToString::to_string).collect(),
        timeout: context.call.timeout,
    })
}
