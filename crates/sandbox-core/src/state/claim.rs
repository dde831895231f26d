//! A caller's hold on its private sandbox's git directories. Those that nobody holds are leftovers.

use sandbox_domain::Result;
use sandbox_domain::ports::{Engine, Lock};
use sandbox_domain::repository::leftover::PrivateGit;
use sandbox_domain::state::record::CreationMetadata;

use super::records;
use crate::context::Context;

/// It ends when it is dropped, and when its process dies.
pub struct Claim {
    _lock: Option<Lock>,
    pub stored: Box<PrivateGit>,
}

fn try_lock(context: &Context, name: &str) -> Result<Option<Lock>> {
    context.host.try_lock(&format!("{name}.owner"))
}

/// Whether a live caller holds the git directories of the private sandbox called `name`.
pub fn is_held(context: &Context, name: &str) -> Result<bool> {
    Ok(try_lock(context, name)?.is_none())
}

impl Claim {
    /// Claims the git directories of a sandbox that is about to be created. `None` if they are not its own to look after.
    pub fn take(
        context: &Context,
        metadata: &CreationMetadata,
        engine: &dyn Engine,
    ) -> Result<Option<Self>> {
        if !metadata.private
            || metadata.repositories.is_empty()
            || context.call.git_left_by.is_some()
        {
            return Ok(None);
        }
        // Nobody else knows its name before the document is there.
        let lock = try_lock(context, &metadata.name)?;
        let record = records::without_boot(metadata, engine);
        let stored = PrivateGit { identity: context.identity.clone(), record, carried: None };
        records::save_private(context, &stored)?;
        Ok(Some(Self { _lock: lock, stored: stored.into() }))
    }

    /// Stores the fingerprints that they had when they were last carried.
    pub fn note_carried(&mut self, context: &Context, fingerprints: Vec<u64>) -> Result<()> {
        if self.stored.carried.as_ref() == Some(&fingerprints) {
            return Ok(());
        }
        self.stored.carried = Some(fingerprints);
        let saved = records::save_private(context, &self.stored);
        // With none that match, it is stored at the next try, and counts as changed until then.
        saved.inspect_err(|_| self.stored.carried = Some(Vec::new()))
    }
}
