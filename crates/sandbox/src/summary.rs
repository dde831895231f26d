//! A summary of where a task's commands will run, as far as that is known without asking an engine.

use std::time::Duration;

use sandbox_domain::Result;
use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::runtime::selection;
use sandbox_domain::settings::{LayoutKind, Network};
use sandbox_domain::state::record::CreationMetadata;

use crate::Manager;
use crate::preview::Inherited;

/// What a model should know of its sandbox before its first call.
pub struct TaskSummary {
    /// The sandbox's image. `None` on the host's system directories.
    pub image: Option<String>,
    /// The directory in which commands start. `None` where only the image knows it.
    pub dir: Option<String>,
    /// Whether the workspace is the user's own directory.
    pub is_mounted: bool,
    /// Whether it is a copy of that.
    pub is_a_copy: bool,
    /// The hosts that may be reached. `None` if every host may.
    pub allowed: Option<Vec<String>>,
    /// The secrets, each as `NAME@HOST[,HOST]`.
    pub secrets: Vec<String>,
    /// The timeout of a command that gives none.
    pub timeout: Option<Duration>,
}

/// Summarises the task that `manager` acts on.
pub async fn summary(manager: &Manager) -> Result<TaskSummary> {
    let context = manager.task.context();
    let Inherited { previous, mut choices, runtime } = manager.inherited().await?;
    if let Some(traits) = runtime.and_then(|runtime| context.traits_of(runtime)) {
        selection::drop_unsupported_defaults(&mut choices, &traits);
    }
    let kept = previous.as_ref().map(CreationMetadata::kept_defaults).unwrap_or_default();
    let settings = choices.given.or(kept).filled();
    let is_closed = settings.network == Network::Off;
    let rules = manager.rules(previous.as_ref()).await?;
    let workspace = (settings.layout != LayoutKind::Image).then(|| WORKSPACE.into());
    Ok(TaskSummary {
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
