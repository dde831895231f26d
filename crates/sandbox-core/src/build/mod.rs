//! Getting an image from a Dockerfile. An engine builds it whole, and `steps` does for a runtime that has none.
//!
//! In `steps`, a `RUN` is a private sandbox on the layers so far, and its upper directory becomes the next layer. A
//! `COPY` is an archive, which the guest unpacks in the same jail as a pulled layer.
//!
//! The domain reads the Dockerfile. Its `build/lines` joins each instruction's lines and takes out its here-documents,
//! and the crate `parse-dockerfile` then parses the instruction.

mod steps;

use std::sync::Arc;

use sandbox_domain::build::Build;
use sandbox_domain::lifecycle::drift;
use sandbox_domain::mounts::host_paths::PathUse;
use sandbox_domain::ports::{Builder, Engine};
use sandbox_domain::runtime::capabilities::RuntimeTraits;
use sandbox_domain::settings::{Given, Runtime};
use sandbox_domain::state::identity::digest;
use sandbox_domain::{Error, Result};

use crate::context::Context;
use crate::mounts::paths;
use crate::runtime::select;
use crate::stack::boxed;
use crate::state::lock::lock_for_build;
use crate::state::records;

/// Builds what the call's sandbox and its sidecars run on, before any of them starts.
///
/// A task that has an earlier build is drift, unless the call agrees to replace it.
pub async fn for_sandbox(context: &Context) -> Result<()> {
    let given = &context.choices.given;
    let mut wanted =
        Vec::from_iter(given.build().map(|build| (context.identity.task.clone(), build)));
    if let Some(compose) = &given.compose {
        for (index, service) in compose.services.iter().enumerate().skip(1) {
            let task = compose.sidecar_task(index, &context.identity.task)?;
            wanted.extend(service.settings.build().map(|build| (task, build)));
        }
    }
    if wanted.is_empty() {
        return Ok(());
    }
    let record = if context.call.private { None } else { records::load_local(context).await? };
    let engine = match record.filter(|it| {
        given.runtime.is_none_or(|runtime| runtime == it.metadata.runtime)
            && it.metadata.image_id.is_some()
    }) {
        Some(record) => select::recorded_engine(context, &record).await?,
        None => engine_for(context, given).await?,
    };
    for (_, build) in &wanted {
        check(context, &*engine, build)?;
    }
    for (task, build) in wanted {
        let id = boxed(|| build_once(context, &*engine, build, &[])).await?;
        if !context.call.private
            && !context.call.recreate
            && let Some(old) = records::load_local(&context.on_task(&task)).await?
        {
            drift::check_build(&old.metadata, build, &id)?;
        }
    }
    Ok(())
}

pub async fn by_itself(
    context: &Context,
    build: &Build,
    names: &[String],
) -> Result<(Runtime, String)> {
    let given = Given { image: Some(build.image_name()), ..context.choices.given.clone() };
    let engine = engine_for(context, &given).await?;
    let build = &Build { platform: given.platform.clone(), ..build.clone() };
    Ok((engine.traits().runtime, boxed(|| build_once(context, &*engine, build, names)).await?))
}

pub fn preview(
    context: &Context,
    given: &Given,
    runtime: &RuntimeTraits,
) -> Result<Vec<(Build, Option<usize>)>> {
    let of_sidecars = given
        .compose
        .iter()
        .flat_map(|compose| &compose.services[1..])
        .map(|service| &service.settings);
    let with_length = |build: &Build| {
        let plan = runtime.is_engineless.then(|| steps::read(context, build)).transpose()?;
        Ok((build.clone(), plan.map(|plan| plan.length())))
    };
    [given].into_iter().chain(of_sidecars).filter_map(Given::build).map(with_length).collect()
}

async fn engine_for(context: &Context, given: &Given) -> Result<Arc<dyn Engine>> {
    match given.runtime.filter(|_| context.runtime_is(given.runtime, |traits| traits.has_no_daemon))
    {
        // Named so, it makes no trial start, which would take as long as a build that is cached.
        Some(runtime) => select::reach(context, runtime, given, Some(&runtime.to_string())).await,
        None => select::engine_for_new(context, given, None).await,
    }
}

fn builder_of(engine: &dyn Engine) -> Result<Builder<'_>> {
    engine.builder().ok_or_else(|| {
        let message = format!("the {} runtime cannot build a Dockerfile", engine.traits().runtime);
        Error::unsupported(message, "build and push the image, and name it with {set image}")
    })
}

/// Refuses a Dockerfile that we could not build to its end.
fn check(context: &Context, engine: &dyn Engine, build: &Build) -> Result<()> {
    match builder_of(engine)? {
        Builder::Whole(_) => Ok(()),
        Builder::ByStep(_) => steps::read(context, build).map(drop),
    }
}

/// Builds an image while no other caller builds the same, and gives its id. With no `names`, it has the build's own.
async fn build_once(
    context: &Context,
    engine: &dyn Engine,
    build: &Build,
    names: &[String],
) -> Result<String> {
    let (host, own_name) = (&context.host, [build.image_name().0]);
    let is_shared = names.is_empty();
    let names = if is_shared { &own_name } else { names };
    let context_dir = paths::safe_path(context, &build.context, PathUse::Copy)?.as_path().into();
    let build = &Build { context: context_dir, ..build.clone() };
    let key = digest(&[own_name[0].as_bytes(), engine.address().endpoint.as_bytes()]);
    let asked = host.now();
    let _lock =
        lock_for_build(context, &format!("build-{key}"), &format!("the build of {build}")).await?;
    let describe = async || {
        engine
            .images()
            .ok_or_else(|| Error::unsupported("the runtime keeps no images", ""))?
            .describe(&names[0])
            .await
    };

    // A build that began after this call did has seen all that this one would. It saves fifty samples fifty turns at the engine.
    let stamp = host.state_dir().join("builds-1").join(&key[..2]);
    let last_began = host
        .load_cached(&stamp)
        .and_then(|bytes| serde_json::from_slice::<(String, u64)>(&bytes).ok());
    if is_shared
        && last_began
            .is_some_and(|(of, began)| of == key && (asked + 1..=host.now()).contains(&began))
        && let Ok(image) = describe().await
    {
        return Ok(image.id);
    }
    let began = host.now();
    let id = match builder_of(engine)? {
        Builder::Whole(builder) => {
            builder.build(build, names, context.call.progress.clone()).await?;
            describe().await?.id
        }
        Builder::ByStep(store) => {
            boxed(|| steps::build(context, engine, store, build, names)).await?
        }
    };
    // Only a caller that had to wait can have others waiting behind it.
    if is_shared
        && began > asked + 1
        && let Err(error) =
            host.save_cached(&stamp, &serde_json::to_vec(&(&key, began)).unwrap_or_default())
    {
        tracing::debug!(%error, "the next caller builds again");
    }
    Ok(id)
}
