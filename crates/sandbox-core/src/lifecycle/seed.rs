//! Finding out what an image has in a sandbox's own directories, and starting those as a copy of it.

use std::path::PathBuf;

use sandbox_domain::mounts::directories::{DURABLE, seed_target, task_dir};
use sandbox_domain::mounts::host_paths::PathUse;
use sandbox_domain::mounts::mount::{Mount, MountSource};
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{CopyDestination, Engine, ImageCopy, Images, Lock};
use sandbox_domain::runtime::capabilities::ImageFacts;
use sandbox_domain::runtime::image_contents::{self, ImageContents, Seed};
use sandbox_domain::{Notice, Result};

use crate::context::Context;
use crate::mounts::paths;
use crate::state::lock::lock_for_copy;

/// A durable directory that is still to be copied.
struct PendingCopy<'a> {
    mount: &'a Mount,
    /// A host's directory is copied here, and then renamed. For a volume, this is only a marker that the copy is unfinished.
    dir: PathBuf,
}

/// Finds what the image has in a sandbox's own directories. An image never changes, so this is cached where it can be.
pub async fn contents_of(
    context: &Context,
    images: &dyn Images,
    plan: &Plan,
    image: &ImageFacts,
) -> Result<ImageContents> {
    let Context { host, call, .. } = context;
    let file = call.cache_dir.as_ref().map(|dir| dir.join(ImageContents::cache_file(&image.key())));
    let file = file.and_then(|file| paths::safe_path(context, &file, PathUse::Mount).ok());
    let cached = file.as_ref().and_then(|file| host.read_small(file.as_path()));
    if let Some(contents) = cached.and_then(|bytes| ImageContents::decode(&bytes, &image.key())) {
        return Ok(contents);
    }
    let contents = images.survey_image(&source_helper(plan), image).await?;
    if let Some(file) = file
        && let Err(error) = host.write_small(&file, &contents.encode(&image.key()))
    {
        tracing::debug!(%error, "the image's contents were not cached");
    }
    Ok(contents)
}

/// Copies the image's files into the durable directories that are new, and returns their targets. The others get a notice.
pub async fn fill_durable(
    context: &Context,
    engine: &dyn Engine,
    plan: &Plan,
    image: &ImageFacts,
    notices: &mut Vec<Notice>,
) -> Result<Vec<String>> {
    let Some(images) = engine.images() else { return Ok(Vec::new()) };
    let (host, task) = (&context.host, plan.identity.name());
    let mut pending = pending_copies(context, engine, plan, image).await?;
    let mut _lock = None;
    if !pending.is_empty() {
        // A private sandbox may have the task's directories too, and takes no other lock.
        _lock = Some(lock_dirs(context, &task).await?);
        pending = pending_copies(context, engine, plan, image).await?;
    }
    let is_new = |seed: &Seed| pending.iter().any(|copy| copy.mount.target == seed.to);
    let is_durable = |seed: &&Seed| plan.mount_at(seed.to).is_some();
    let (seeds, passed_over): (Vec<_>, Vec<_>) =
        plan.seeds.iter().filter(is_durable).cloned().partition(is_new);
    notices.extend(passed_over.iter().filter_map(image_contents::not_copied_again));
    if seeds.is_empty() {
        return Ok(Vec::new());
    }
    let mut mounts = Vec::new();
    for PendingCopy { mount, dir } in &pending {
        host.make_durable_dir(dir)?;
        let source = match &mount.source {
            MountSource::DurableDirectory(_) => MountSource::DurableDirectory(dir.clone()),
            volume => volume.clone(),
        };
        mounts.push(Mount { target: seed_target(&mount.target), source, ..(*mount).clone() });
    }
    // Under these names, the next try clears away the helpers of one that was killed.
    let request = ImageCopy {
        seeds: &seeds,
        source: plan.helper_container(format!("{task}-from"), Vec::new()),
        destination: CopyDestination::Durable(Box::new(
            plan.helper_container(format!("{task}-to"), mounts),
        )),
    };
    images.copy(&request, context.call.progress.clone()).await?;
    for PendingCopy { mount, dir } in &pending {
        match &mount.source {
            MountSource::DurableDirectory(place) => host.rename_dir(dir, place)?,
            _ => drop(host.delete_dir(dir).await?),
        }
    }
    Ok(pending.iter().map(|copy| copy.mount.target.clone()).collect())
}

/// Copies the image's files into the root of the sandbox `id`, which has not started yet.
pub async fn fill_root(
    context: &Context,
    engine: &dyn Engine,
    plan: &Plan,
    id: &str,
) -> Result<()> {
    let Some(images) = engine.images() else { return Ok(()) };
    let seeds: Vec<Seed> =
        plan.seeds.iter().filter(|seed| plan.uncovered.contains(&seed.to)).cloned().collect();
    if seeds.is_empty() {
        return Ok(());
    }
    let destination = CopyDestination::Root(id, &plan.mounts);
    let request = ImageCopy { seeds: &seeds, source: source_helper(plan), destination };
    images.copy(&request, context.call.progress.clone()).await
}

async fn pending_copies<'p>(
    context: &Context,
    engine: &dyn Engine,
    plan: &'p Plan,
    image: &ImageFacts,
) -> Result<Vec<PendingCopy<'p>>> {
    let host = &context.host;
    let mut pending = Vec::new();
    for (part, target) in DURABLE {
        let is_seeded = plan.seeds.iter().any(|seed| seed.to == target);
        let Some(mount) = plan.mount_at(target).filter(|_| is_seeded) else { continue };
        let own = task_dir(host.state_dir(), &plan.identity.name());
        let (dir, is_due) = match (&mount.source, engine.volumes()) {
            (MountSource::DurableDirectory(place), _) => {
                let name = image_contents::draft_name(part, &image.key());
                (own.join(name), host.identify(place)?.is_none())
            }
            (volume, Some(volumes)) => {
                let marker = own.join(format!("{part}.unfinished"));
                let is_due = host.identify(&marker)?.is_some() || !volumes.exists(volume).await?;
                (marker, is_due)
            }
            (_, None) => continue,
        };
        if is_due {
            pending.push(PendingCopy { mount, dir });
        }
    }
    Ok(pending)
}

/// Locks the task's durable directories. The lock's holder gives up if its copy stalls.
async fn lock_dirs(context: &Context, task: &str) -> Result<Lock> {
    lock_for_copy(context, &format!("{task}.copy"), "the task's durable directories").await
}

/// Plans a helper container to read the image from, with a name that no other caller has.
fn source_helper(plan: &Plan) -> Plan {
    plan.helper_container(
        format!("{}-{}-from", plan.identity.name(), plan.metadata.incarnation),
        Vec::new(),
    )
}
