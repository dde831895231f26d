//! Checking a sandbox's host paths: before a start, after it, and before each command.

use sandbox_domain::lifecycle::losses::Inspection;
use sandbox_domain::mounts::binds::{
    Bind, BindAction, BindRole, MountedBind, may_have_been_swapped,
};
use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::mounts::host_paths::{PathKind, PathTrace};
use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::capabilities::RuntimeTraits;
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox};
use sandbox_domain::{Notice, Result};

use super::paths;
use crate::context::Context;
use crate::state::records::unless_disk_is_full;

/// Binds that have been checked, and made ready for one start.
#[derive(Default)]
pub struct PreparedMounts {
    pub mounted: Vec<MountedBind>,
    /// The targets of the binds that this start leaves out.
    pub without: Vec<String>,
    pub inspection: Inspection,
    pub notices: Vec<Notice>,
    /// For each of `mounted`, when each directory on its path last changed.
    times: Vec<Vec<i128>>,
}

/// The sandbox's binds, from its metadata or, if that lists none, from the engine.
pub async fn of_sandbox(
    context: &Context,
    engine: &dyn Engine,
    sandbox: &ManagedSandbox,
) -> Result<Vec<Bind>> {
    if let Some(binds) = &sandbox.metadata.binds {
        return Ok(binds.clone());
    }
    let own = task_dir(context.host.state_dir(), &sandbox.metadata.name);
    let mounts = engine.host_mounts(&sandbox.instance.id).await?;
    let binds: Vec<Bind> = mounts.into_iter().map(|mount| Bind::from_engine(mount, &own)).collect();
    unless_disk_is_full(paths::note_writable(context, &binds)).map(|()| binds)
}

fn traces(context: &Context, binds: &[Bind]) -> Result<Vec<PathTrace>> {
    paths::trace_all(context, binds.iter().map(|bind| &bind.named))
}

/// Fails if a start with these binds would be refused. It changes nothing.
pub fn check(context: &Context, binds: &[Bind]) -> Result<()> {
    let state_dir = context.host.state_dir();
    let mut pairs = binds.iter().zip(traces(context, binds)?);
    pairs.try_for_each(|(bind, now)| bind.at_start(&now, state_dir).map(drop))
}

/// Checks the binds for one start, and creates the directories that are missing.
pub fn prepare(
    context: &Context,
    metadata: &CreationMetadata,
    binds: &[Bind],
    traits: &RuntimeTraits,
) -> Result<PreparedMounts> {
    let (host, mut prepared) = (&context.host, PreparedMounts::default());
    // The times come first, so that a swap during the check itself shows too.
    for bind in binds {
        let is_looked_up =
            !traits.mounts_open_files && !bind.hidden && bind.role != BindRole::Durable;
        let times = if is_looked_up { host.change_times(&bind.real)? } else { Vec::new() };
        prepared.times.push(times);
    }
    for (bind, now) in binds.iter().zip(traces(context, binds)?) {
        let (mut file, mut source) = (now.file(), Some(bind.real.as_path()));
        let action = bind.at_start(&now, host.state_dir())?;
        let is_stand_in = action == BindAction::MakeEmpty;
        match action {
            BindAction::Mount => prepared.inspection.present.push(bind.target.clone()),
            BindAction::Make => {
                host.make_durable_dir(&bind.real)?;
                file = host.identify(&bind.real)?;
                prepared.inspection.missing.push(bind.target.clone());
            }
            BindAction::MakeEmpty => {
                host.make_empty(&bind.real, bind.kind.unwrap_or(PathKind::Directory))?;
                file = host.identify(&bind.real)?;
            }
            BindAction::LeaveEmpty(notice) => {
                source = None;
                prepared.without.push(bind.target.clone());
                prepared.notices.push(notice);
            }
        }
        if let Some(link) =
            bind.optional_link(host.state_dir()).filter(|_| metadata.has_optional_links(traits))
        {
            host.point_link(&link, source, bind.kind.unwrap_or(PathKind::Directory))?;
        }
        prepared.mounted.push(MountedBind {
            bind: bind.clone(),
            file,
            is_verified: true,
            is_stand_in,
        });
    }
    Ok(prepared)
}

/// The binds whose paths changed during the start, so that the engine may have mounted something else than was checked.
pub fn possibly_swapped(
    context: &Context,
    prepared: &mut PreparedMounts,
) -> Result<Vec<MountedBind>> {
    let mut suspect = Vec::new();
    for (mounted, before) in prepared.mounted.iter_mut().zip(&prepared.times) {
        let Bind { real, target, hidden, .. } = &mounted.bind;
        if *hidden {
            // The start may have made the directory that it covers.
            mounted.file = context.host.identify(real)?;
        } else if !before.is_empty()
            && !prepared.without.contains(target)
            && may_have_been_swapped(before, &context.host.change_times(real)?)
        {
            suspect.push(mounted.clone());
        }
    }
    Ok(suspect)
}

/// Works out what a running sandbox has mounted, if its start was not seen. `inside` is what its guest finds at each target.
pub fn observe(
    context: &Context,
    binds: &[Bind],
    inside: &[Option<(u64, u64)>],
) -> Result<Vec<MountedBind>> {
    let observe = |(index, (bind, now)): (usize, (&Bind, PathTrace))| {
        let is_verified = bind.at_start(&now, context.host.state_dir()) == Ok(BindAction::Mount);
        let mounted =
            MountedBind { bind: bind.clone(), file: now.file(), is_verified, is_stand_in: false };
        let is_refuted = mounted.is_refuted_by(inside.get(index).copied().flatten());
        MountedBind { is_verified: is_verified && !is_refuted, ..mounted }
    };
    Ok(binds.iter().zip(traces(context, binds)?).enumerate().map(observe).collect())
}

/// A bind that is no longer what the sandbox has, and whether its name now leads nowhere. A durable directory comes first.
pub fn find_stale<'m>(
    context: &Context,
    mounted: &'m [MountedBind],
) -> Result<Option<(&'m MountedBind, bool)>> {
    let mut stale = Vec::new();
    for mounted in mounted {
        let now = context.host.identify(&mounted.bind.named)?;
        if !mounted.is_unchanged(now) {
            stale.push((mounted, now.is_none()));
        }
    }
    Ok(stale.into_iter().min_by_key(|(mounted, _)| mounted.bind.role != BindRole::Durable))
}
