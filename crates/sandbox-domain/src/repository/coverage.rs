//! Which of the host's paths a sandbox's mounts let it read or write.

use std::path::Path;

use crate::mounts::binds::{Bind, BindRole, MountedBind};
use crate::state::record::CreationMetadata;

/// Whether the sandbox sees the host's `path` through a bind that passes `shows`, with nothing mounted over it that passes `covers`.
fn is_shown(
    metadata: &CreationMetadata,
    mounted: &[MountedBind],
    path: &Path,
    shows: impl Fn(&Bind) -> bool,
    covers: impl Fn(&Bind) -> bool,
) -> bool {
    let (settings, binds) = (metadata.effective(), || mounted.iter().map(|mounted| &mounted.bind));
    let own = metadata.repositories.iter().map(|repository| repository.git_dir.as_str());
    let mut over: Vec<&str> = own.chain(settings.mount_targets()).collect();
    over.extend(binds().filter(|bind| covers(bind)).map(|bind| bind.target.as_str()));
    binds().filter(|bind| shows(bind) && !bind.hidden).any(|bind| {
        let Ok(rest) = path.strip_prefix(&bind.real) else { return false };
        let place = Path::new(&bind.target).join(rest);
        !over.iter().any(|target| target.len() > bind.target.len() && place.starts_with(target))
    })
}

/// Whether a command can write the host's `path`, which has no link in it.
pub fn is_writable(metadata: &CreationMetadata, mounted: &[MountedBind], path: &Path) -> bool {
    let covers = |bind: &Bind| bind.hidden || bind.role == BindRole::ReadOnlyForGit;
    is_shown(metadata, mounted, path, |bind| bind.role == BindRole::Writable, covers)
}

/// Whether a command can read it.
pub fn is_readable(metadata: &CreationMetadata, mounted: &[MountedBind], path: &Path) -> bool {
    is_shown(metadata, mounted, path, Bind::is_users_directory, |bind| bind.hidden)
}
