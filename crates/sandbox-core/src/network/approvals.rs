//! Reading and changing the hosts that the user has allowed for every agent task.

use sandbox_domain::Result;
use sandbox_domain::network::approvals::Approvals;

use crate::context::Context;
use crate::state::lock::lock_for_copy;

pub fn load(context: &Context) -> Result<Approvals> {
    let stored = context.host.load_cached(&Approvals::file(context.host.state_dir()));
    stored.map_or_else(|| Ok(Approvals::default()), |bytes| Approvals::decode(&bytes))
}

/// Changes them. False if they stay as they were.
pub async fn change(context: &Context, change: impl FnOnce(&mut Approvals)) -> Result<bool> {
    let _lock = lock_for_copy(context, "approvals", "the list of approved hosts").await?;
    let before = load(context)?;
    let mut approvals = before.clone();
    change(&mut approvals);
    if approvals == before {
        return Ok(false);
    }
    context.host.save_cached(&Approvals::file(context.host.state_dir()), &approvals.encode())?;
    Ok(true)
}
