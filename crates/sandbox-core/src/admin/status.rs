//! Describing one sandbox, or listing them.

use futures_util::{StreamExt, stream};
use sandbox_domain::lifecycle::drift;
use sandbox_domain::lifecycle::open::{OpenStep, next_step};
use sandbox_domain::mounts::binds::git_is_protected;
use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::settings::{Network, Setting};
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox};
use sandbox_domain::{Notice, Result};

use super::info::Info;
use super::usage::{Effort, disk_bytes, usage};
use crate::context::Context;
use crate::lifecycle::find;
use crate::lifecycle::reap::{remembered, sandboxes};
use crate::logging;
use crate::network::rule_store;
use crate::state::records;

/// How many sandboxes are measured side by side.
const AT_ONCE: usize = 8;

/// What a listing should have beyond the profile's sandboxes.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Listing {
    all_profiles: bool,
    stored: bool,
    usage: bool,
}

impl Listing {
    /// Lists every profile of this owner.
    pub fn all_profiles(self, all_profiles: bool) -> Self {
        Self { all_profiles, ..self }
    }

    /// Adds the tasks that have only durable directories or snapshots left, and gives every task's size on disk.
    pub fn stored(self, stored: bool) -> Self {
        Self { stored, ..self }
    }

    /// Measures each sandbox in full, as a status does. That takes a walk through its directories, and on another machine a connection.
    pub fn usage(self, usage: bool) -> Self {
        Self { usage, ..self }
    }
}

pub async fn status(context: &Context) -> Result<Info> {
    let engine = find::engine_of_task(context).await?;
    let found = find::long_lived(context, &*engine).await?;
    let (OpenStep::Attach(known)
    | OpenStep::Wake(known)
    | OpenStep::Discard(known)
    | OpenStep::Wait(known)) = next_step(&found)
    else {
        return Err(context.not_found());
    };
    describe(context, &*engine, known).await
}

pub async fn describe(
    context: &Context,
    engine: &dyn Engine,
    known: &ManagedSandbox,
) -> Result<Info> {
    logging::note_sandbox(known.metadata.runtime, &known.instance.id);
    let mut info = Info::new(known, &engine.traits());
    info.usage = usage(context, engine, known, Effort::Full).await;
    if known.metadata.private {
        return Ok(info);
    }
    info.notices = context.call.word(moved_tag(engine, &known.instance.id, &known.metadata).await);
    if known.metadata.effective().network == Network::Off
        && let Some(access) = rule_store::load(context, engine).await?
    {
        info.set_rules(&rule_store::prune(context, access)?.present);
    }
    let seen = records::load_state(context)?
        .seen
        .filter(|seen| seen.incarnation == known.metadata.incarnation);
    for key in seen.iter().flat_map(|seen| &seen.unenforced) {
        if let Some(setting) = Setting::named(key) {
            info.set_enforced(setting.key, false);
        }
    }
    // A start mounts everything anew, so only a running sandbox's protection can have lapsed.
    if let Some(seen) = seen
        && known.instance.state == State::Running
        && known.metadata.effective().protect_git
        && let Some(holds) =
            git_is_protected(&seen.mounted, |path| context.host.identify(path).ok().flatten())
    {
        info.set_enforced("protect_git", holds);
    }
    Ok(info)
}

/// It pulls nothing, and says nothing if the engine cannot tell.
pub async fn moved_tag(
    engine: &dyn Engine,
    id: &str,
    metadata: &CreationMetadata,
) -> Option<Notice> {
    let (tag, images) = (&metadata.choices.given.image.as_ref()?.0, engine.images()?);
    let runs_on = match metadata.saved_root() {
        Some(root) => root.base.clone(),
        None => engine.roots()?.image_of(id).await.ok()?,
    };
    drift::moved_tag(tag, &runs_on, &images.describe(tag).await.ok()?.id)
}

pub async fn list(context: &Context, listing: &Listing) -> Result<Vec<Info>> {
    let found = sandboxes(context, listing.all_profiles).await?;
    let effort = if listing.usage || listing.stored { Effort::Full } else { Effort::Quick };
    let mut measuring = Vec::new();
    for (engine, known) in &found {
        measuring.push(async move {
            let mut info = Info::new(known, &engine.traits());
            info.usage = usage(context, &**engine, known, effort).await;
            info
        });
    }
    let mut infos: Vec<Info> = stream::iter(measuring).buffer_unordered(AT_ONCE).collect().await;
    if listing.stored {
        let running: Vec<&ManagedSandbox> = found.iter().map(|(_, known)| known).collect();
        infos.extend(stored(context, listing.all_profiles, &running).await?);
    }
    infos.sort_by(|a, b| (a.profile(), a.task(), a.name()).cmp(&(b.profile(), b.task(), b.name())));
    Ok(infos)
}

/// The tasks that have left something, and have none of these sandboxes.
async fn stored(
    context: &Context,
    all_profiles: bool,
    sandboxes: &[&ManagedSandbox],
) -> Result<Vec<Info>> {
    let mut infos = Vec::new();
    for metadata in remembered(context, all_profiles)? {
        let name = context.identity_of(&metadata).name();
        let has_it = |known: &&ManagedSandbox| {
            (&known.metadata.profile, &known.metadata.task) == (&metadata.profile, &metadata.task)
                && (!known.metadata.private || known.metadata.effective().persistent)
        };
        let has_dir = context.host.identify(&task_dir(context.host.state_dir(), &name))?.is_some();
        if (has_dir || metadata.effective().persistent) && !sandboxes.iter().any(has_it) {
            let mut info = Info::stored(&metadata, name, context.traits_of(metadata.runtime));
            info.usage.disk_bytes = disk_bytes(context, &metadata).await;
            infos.push(info);
        }
    }
    Ok(infos)
}
