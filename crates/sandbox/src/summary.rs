//! Where a task's commands will run, as far as that is known without asking an engine.

use std::time::Duration;

use sandbox_domain::Result;
use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::runtime::selection;
use sandbox_domain::settings::{LayoutKind, Network};
use sandbox_domain::state::record::CreationMetadata;

use crate::Manager;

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
    let (task, context) = (&manager.task, manager.task.context());
    let previous =
        task.record().await?.filter(|_| !context.call.private).map(|record| record.metadata);
    let mut choices = match &previous {
        Some(old) => context.drift_check(false).inherit(&old.choices),
        None => context.choices.clone(),
    };
    let runtime = context.candidates(&choices.given, previous.as_ref()).first().copied();
    if let Some(traits) = runtime.and_then(|runtime| context.traits_of(runtime)) {
        selection::give_up_implied(&mut choices, &traits);
    }
    let kept = previous.as_ref().map(CreationMetadata::kept_defaults).unwrap_or_default();
    let settings = choices.given.or(kept).filled();
    let is_closed = settings.network == Network::Off;
    let stored = task.access().await?.filter(|_| previous.is_some());
    let rules = stored.unwrap_or_default().adapted_to(&context.call.asked).present;
    Ok(Surroundings {
        dir: context
            .call
            .cwd
            .clone()
            .or((settings.layout != LayoutKind::Image).then(|| WORKSPACE.into())),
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
