//! Describing one sandbox.

use sandbox_domain::lifecycle::drift;
use sandbox_domain::lifecycle::open::{OpenStep, next_step};
use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::settings::{Network, Setting};
use sandbox_domain::state::record::ManagedSandbox;
use sandbox_domain::{Notice, Result};

use super::info::Info;
use super::usage::Detail;
use crate::context::Context;
use crate::lifecycle::find::{self, Located};
use crate::logging;
use crate::network::rule_store;
use crate::repository::protection;
use crate::state::records;
use crate::working_copy::provide;

pub async fn status(context: &Context) -> Result<Info> {
    describe(context, &locate(context).await?).await
}

/// Finds the task's long-lived sandbox, in whatever state.
pub async fn locate(context: &Context) -> Result<Located> {
    let engine = find::engine_of_task(context).await?;
    let found = find::long_lived(context, &*engine).await?;
    let (OpenStep::Attach(sandbox)
    | OpenStep::Wake(sandbox)
    | OpenStep::Discard(sandbox)
    | OpenStep::Wait(sandbox)) = next_step(&found)
    else {
        let has_a_copy = provide::load_marker(context).is_ok_and(|marker| marker.is_some());
        if has_a_copy {
            let hint = "its copy is still there: {diff} shows its changes, and {purge} deletes it";
            return Err(context.not_found_with(hint));
        }
        return Err(context.not_found());
    };
    Ok(Located { engine, sandbox: sandbox.clone() })
}

pub async fn describe(context: &Context, located: &Located) -> Result<Info> {
    let Located { engine, sandbox } = located;
    logging::note_sandbox(sandbox.metadata.runtime, &sandbox.instance.id);
    let mut info = Info::measured(context, located, Detail::Full).await;
    if sandbox.metadata.private {
        return Ok(info);
    }
    info.notices = context.call.word(moved_tag(&**engine, sandbox).await);
    if sandbox.metadata.effective().network == Network::Off
        && let Some(rules) = rule_store::load(context, &**engine).await?
    {
        info.set_rules(&rule_store::prune(context, rules)?.current);
    }
    let seen = records::load_state(context)?.seen;
    let seen = seen.filter(|seen| seen.incarnation == sandbox.metadata.incarnation);
    for key in seen.iter().flat_map(|seen| &seen.unenforced) {
        if let Some(setting) = Setting::named(key) {
            info.set_enforced(setting.key, false);
        }
    }
    // A start mounts everything anew, so only a running sandbox's protection can have gone stale.
    if let Some(seen) = seen
        && sandbox.instance.state == State::Running
        && let Some(holds) = protection::holds(context, &sandbox.metadata, &seen.mounted)?
    {
        info.set_enforced("protect_git", holds);
    }
    Ok(info)
}

/// A notice if the image's tag now names another image than the sandbox runs on. It pulls nothing, and is `None` if the
/// engine cannot tell.
pub async fn moved_tag(engine: &dyn Engine, sandbox: &ManagedSandbox) -> Option<Notice> {
    let ManagedSandbox { instance, metadata } = sandbox;
    let (tag, images) = (&metadata.choices.given.image.as_ref()?.0, engine.images()?);
    let runs_on = match metadata.saved_root() {
        Some(root) => root.base.clone(),
        None => engine.roots()?.image_of(&instance.id).await.ok()?,
    };
    drift::moved_tag(tag, &runs_on, &images.describe(tag).await.ok()?.id)
}
