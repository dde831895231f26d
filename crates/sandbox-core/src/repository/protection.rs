//! Whether a sandbox's mounts cover all that `protect_git` and `hide` ask for today.

use std::path::PathBuf;

use sandbox_domain::Result;
use sandbox_domain::mounts::binds::{BindRole, MountedBind};
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::ports::MountedDirs;
use sandbox_domain::repository::coverage::{is_readable, is_writable};
use sandbox_domain::repository::mounted::MountSurvey;
use sandbox_domain::settings::Effective;
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::working_copy::tokens::Tokens;

use crate::context::Context;

/// The directories that these settings have looked through. Each source comes with whether it is writable.
pub fn dirs_among(
    context: &Context,
    settings: &Effective,
    sources: impl Iterator<Item = (PathBuf, bool)>,
) -> MountedDirs {
    let mut dirs = MountedDirs {
        patterns: settings.hide.clone(),
        included: settings.copy_include.clone(),
        state_dir: context.host.state_dir().into(),
        ..Default::default()
    };
    if settings.hide_credentials {
        dirs.tokens = Tokens::of(&context.call.caller);
    }
    for (dir, is_writable) in sources {
        if is_writable && settings.protect_git {
            dirs.protected.push(dir.clone());
        }
        if is_writable && settings.hide_credentials {
            dirs.with_credentials.push(dir.clone());
        }
        if !settings.hide.is_empty() {
            dirs.with_hidden.push(dir);
        }
    }
    dirs
}

/// Those of a sandbox that exists.
pub fn dirs_of(
    context: &Context,
    metadata: &CreationMetadata,
    mounted: &[MountedBind],
) -> MountedDirs {
    let users =
        mounted.iter().map(|mounted| &mounted.bind).filter(|bind| bind.is_users_directory());
    let sources = users.map(|bind| (bind.real.clone(), bind.role == BindRole::Writable));
    // A bare repository has no bind, since the sandbox's own git directory stands in its place.
    let bare = metadata
        .repositories
        .iter()
        .filter(|it| it.top.is_none())
        .map(|it| (it.on_host.own.clone(), true));
    dirs_among(context, &metadata.effective(), sources.chain(bare))
}

pub fn survey(context: &Context, dirs: &MountedDirs) -> Result<MountSurvey> {
    if dirs.all().next().is_none() {
        return Ok(MountSurvey::default());
    }
    context.repositories.survey(dirs, context.access())
}

/// How a sandbox's mounts differ from those that it would get today.
#[derive(Default)]
pub struct Gaps {
    /// What it can write or read and should not, where that breaks a promise.
    pub pressing: Vec<PathBuf>,
    /// What it can write of nested repositories.
    pub nested: Vec<PathBuf>,
    /// Whether it protects something that no longer needs it.
    pub has_excess: bool,
}

pub fn gaps(
    context: &Context,
    metadata: &CreationMetadata,
    mounted: &[MountedBind],
    survey: &MountSurvey,
) -> Result<Gaps> {
    let (mut gaps, mut wanted) = (Gaps::default(), Vec::new());
    for trusted in &survey.trusted {
        let trace = context.host.trace(&trusted.path)?;
        let mut ways = trace.links.iter().map(|link| &link.at).chain([&trace.real]);
        if let Some(open) = ways.find(|path| is_writable(metadata, mounted, path)) {
            (if trusted.is_of_a_root { &mut gaps.pressing } else { &mut gaps.nested })
                .push(open.clone());
        }
        wanted.push(trace.real.clone());
    }
    let hidden = survey.hidden.iter().map(|(path, _)| path);
    gaps.pressing.extend(hidden.filter(|path| is_readable(metadata, mounted, path)).cloned());
    let is_borrowed = |it: &MountedBind| {
        let lent = survey.roots.iter().flat_map(|root| {
            root.alternates.iter().map(|(_, real)| real).chain([&root.location.shared])
        });
        it.bind.kind == Some(PathKind::Directory) && { lent }
            .any(|dir| it.bind.real.starts_with(dir))
    };
    let is_excess = |it: &MountedBind| {
        it.bind.role == BindRole::ReadOnlyForGit
            && !wanted.contains(&it.bind.real)
            && !is_borrowed(it)
    };
    gaps.has_excess = mounted.iter().any(|it| it.is_stand_in || is_excess(it));
    Ok(gaps)
}

/// Whether all that the host's git would run is out of a running sandbox's reach. `None` if it mounts no repository.
pub fn holds(
    context: &Context,
    metadata: &CreationMetadata,
    mounted: &[MountedBind],
) -> Result<Option<bool>> {
    let dirs = MountedDirs {
        with_hidden: Vec::new(),
        with_credentials: Vec::new(),
        patterns: Vec::new(),
        ..dirs_of(context, metadata, mounted)
    };
    let survey = survey(context, &dirs)?;
    let is_inside = |path: &PathBuf| dirs.protected.iter().any(|dir| path.starts_with(dir));
    if !survey.trusted.iter().any(|trusted| is_inside(&trusted.path)) {
        return Ok(None);
    }
    let gaps = gaps(context, metadata, mounted, &survey)?;
    let mut holds =
        gaps.pressing.is_empty() && gaps.nested.is_empty() && survey.unfinished.is_none();
    for guard in mounted.iter().filter(|mounted| mounted.bind.is_protective()) {
        holds &= guard.is_unchanged(context.host.identify(&guard.bind.named)?);
    }
    Ok(Some(holds))
}
