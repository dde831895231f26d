//! Finding the task of a project's directory, and binding the two.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandbox_core::Context;
use sandbox_domain::agent::directory::{self, BINDING_FILE, BINDINGS, Binding};
use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::ports::{Documents, Records};
use sandbox_domain::state::identity::{Identity, Name};
use sandbox_domain::state::record::{Record, TOMBSTONE};
use sandbox_domain::{Error, Result};
use sandbox_fs::{FileLock, LockMode};

use crate::host::{LocalHost, path_error};
use crate::settings::agents::nearest_binding;

pub async fn load_record(host: &LocalHost, name: &str) -> Result<Option<Record>> {
    let stored = host.load(name).await?;
    stored.map_or(Ok(None), |bytes| Record::decode(&bytes))
}

/// The project's directory, its task, and whether the two are bound already.
pub async fn find_task(
    context: &Context,
    host: &LocalHost,
    here: &Path,
    is_named: bool,
) -> Result<(PathBuf, Name, bool)> {
    let identity = &context.identity;
    let bound = nearest_binding(host, identity, here)?;
    let is_a_project = |dir: &Path| {
        bound.as_ref().is_some_and(|bound| bound.dir == dir)
            || dir.join(".git").is_file()
            || dir.join(".git/HEAD").exists()
    };
    let dir = directory::project(here, context.call.caller.home.as_deref(), is_a_project);
    if is_named {
        return Ok((dir.into(), identity.task.clone(), false));
    }
    if let Some(bound) = bound.clone().filter(|bound| bound.dir == dir) {
        return Ok((bound.dir, bound.task, true));
    }
    for task in directory::task_names(dir) {
        let name = Identity { task: task.clone(), ..identity.clone() }.name();
        let last = match load_record(host, &name).await? {
            None => load_record(host, &format!("{name}{TOMBSTONE}")).await?,
            record => record,
        };
        let is_free = || !task_dir(&host.state_dir, &name).exists();
        if last.map_or_else(is_free, |last| last.metadata.users_dir() == Some(dir)) {
            return Ok((dir.into(), task, false));
        }
    }
    Err(Error::invalid("no name is free for the task", "name one"))
}

/// Binds `dir` to the task of `identity`, until that is purged.
pub fn bind(host: &LocalHost, identity: &Identity, dir: &Path) -> Result<()> {
    let file = task_dir(&host.state_dir, &identity.name()).join(BINDING_FILE);
    host.save_cached(&file, &Binding { dir: dir.into(), task: identity.task.clone() }.encode())?;
    host.link_in(BINDINGS, &Binding::link_name(identity, dir), &file)
}

/// Takes a binding back. Its link then leads nowhere, as after a purge.
pub fn unbind(host: &LocalHost, identity: &Identity) {
    let dir = task_dir(&host.state_dir, &identity.name());
    // The directory stays if it holds anything else.
    let _ = fs::remove_file(dir.join(BINDING_FILE)).and_then(|()| fs::remove_dir(&dir));
}

/// The lock under which a name is found free, and bound.
pub fn lock_bindings(host: &LocalHost) -> Result<FileLock> {
    let (dir, timeout) = (host.private_dir(BINDINGS)?, Duration::from_secs(30));
    FileLock::acquire(&dir, LockMode::Exclusive, timeout)
        .map_err(|error| path_error("cannot lock", &dir, error, "try again"))
}
