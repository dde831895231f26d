//! Finding and listing leases.

use sandbox_domain::Result;
use sandbox_domain::serve::lease::{Lease, Phase, not_found};

use super::backend::Backend;

impl Backend {
    /// The lease of a sandbox that is not over, whoever owns it.
    pub async fn any_lease(&self, id: &str) -> Result<Lease> {
        let lease = self.store.get::<Lease>(id).await?;
        lease.filter(|lease| lease.phase(self.now()) != Phase::Over).ok_or_else(|| not_found(id))
    }

    /// The lease of one of `owner`'s sandboxes. Another's is not found.
    pub async fn lease(&self, owner: &str, id: &str) -> Result<Lease> {
        Some(self.any_lease(id).await?)
            .filter(|lease| lease.owner == owner)
            .ok_or_else(|| not_found(id))
    }

    /// The leases of `owner`'s sandboxes, the oldest first.
    pub async fn leases(&self, owner: &str) -> Result<Vec<Lease>> {
        let mut leases = self.store.all::<Lease>().await?;
        leases.retain(|lease| lease.owner == owner && lease.phase(self.now()) != Phase::Over);
        leases.sort_by(|a, b| (a.started, &a.id).cmp(&(b.started, &b.id)));
        Ok(leases)
    }

    /// The ids of all sandboxes, whoever owns them.
    pub async fn sandbox_ids(&self) -> Result<Vec<String>> {
        self.store.ids::<Lease>().await
    }

    /// Changes a lease whose removal has not begun, and gives it as it is then.
    pub(super) async fn change_lease(
        &self,
        id: &str,
        edit: impl Fn(&mut Lease) -> Result<()>,
    ) -> Result<Lease> {
        let edit = |stored: &mut Option<Lease>| {
            let lease =
                stored.as_mut().filter(|lease| !lease.is_killed).ok_or_else(|| not_found(id))?;
            edit(lease).map(|()| lease.clone())
        };
        self.store.change(id, edit).await
    }

    /// Sets for how many seconds a sandbox is kept once it is paused.
    pub async fn set_retention(&self, owner: &str, id: &str, seconds: Option<u64>) -> Result<()> {
        self.lease(owner, id).await?;
        let edit = |lease: &mut Lease| {
            lease.retention = seconds;
            Ok(())
        };
        self.change_lease(id, edit).await.map(drop)
    }
}
