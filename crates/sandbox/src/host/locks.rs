//! Named locks, as files in the state directory that exist while they are held.

use std::path::Path;
use std::time::Duration;

use sandbox_domain::Result;
use sandbox_domain::mounts::directories::LOCKS;
use sandbox_domain::ports::{Lock, LockWait, Locks};
use sandbox_fs::{FileLock, suspended_holder};

use super::state_dir::{LocalHost, failed};

impl Locks for LocalHost {
    fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let path = self.private_dir(LOCKS)?.join(name);
        let lock = FileLock::try_create(&path).map_err(|error| failed(&path, error))?;
        Ok(lock.map(|lock| Box::new(lock) as Lock))
    }

    fn begin_wait(&self, file: &Path, timeout: Duration) -> LockWait {
        let (file, mut wait) = (file.to_owned(), sandbox_fs::LockWait::new(timeout));
        Box::new(move |waited| {
            wait.check(waited, || suspended_holder(&file.metadata().ok()?))
                .map_err(|why| why.to_string())
        })
    }
}
