//! When a new private sandbox may start its session from the login that others like it came to, and run no profile.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::login::is_pristine;
use crate::mounts::directories::HOME;
use crate::runtime::capabilities::RuntimeTraits;
use crate::settings::{Given, Network};
use crate::state::identity::digest;
use crate::state::record::CreationMetadata;
use crate::state::versioned;

const FORMAT: u32 = 1;
/// The extension of its file among a snapshot's.
pub const OF_A_SNAPSHOT: &str = "login-1";
/// After this many milliseconds the profile is run again, in case it depends on something that nobody can see.
const LIFETIME: u64 = 10 * 60 * 1000;

/// All the sandboxes in which a profile finds the same.
pub struct AlikeSandboxes {
    key: String,
    snapshot: Option<String>,
}

/// What they have found of their profile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Profile {
    /// One sandbox has offered this login.
    Offered(String),
    /// Two have, so it stands in for the profile.
    Confirmed(String),
    /// Each sandbox must run it.
    Varies,
}

#[derive(Serialize, Deserialize)]
struct CacheEntry {
    key: String,
    /// When it was stored, in milliseconds since 1970.
    stored: u64,
    profile: Profile,
}

impl Profile {
    /// What is known once another sandbox has offered a login, or has found that it has none to offer.
    pub fn after(known: Option<Self>, offered: Option<String>) -> Self {
        match (known, offered) {
            (None, Some(login)) => Self::Offered(login),
            (Some(Self::Offered(first) | Self::Confirmed(first)), Some(login))
                if first == login =>
            {
                Self::Confirmed(login)
            }
            _ => Self::Varies,
        }
    }
}

impl AlikeSandboxes {
    /// Those like this new sandbox. `None` if its profile could read more than its image and its snapshot.
    pub fn of(metadata: &CreationMetadata, runtime: &RuntimeTraits) -> Option<Self> {
        let settings = metadata.effective();
        let snapshot = metadata.origin.as_ref().and_then(|origin| origin.snapshot.clone());
        let may_hold_one = |target: &str| ["/etc", HOME].iter().any(|dir| target.starts_with(dir));
        let has_no_profile = settings.image.is_none()
            && is_pristine(metadata)
            && !settings.mount_targets().any(may_hold_one);
        let is_closed = settings.network == Network::Off
            && settings.mount_targets().next().is_none()
            && settings.compose.is_none()
            && metadata.binds.as_ref().is_some_and(Vec::is_empty)
            && metadata.main_process.is_none()
            && metadata.persistent_dirs.is_empty();
        // Only with no daemon is the root known to be an overlay, in which the guest can find what a profile wrote.
        if !(metadata.private && runtime.has_no_daemon && (has_no_profile || is_closed)) {
            return None;
        }
        let made_from = (Given::from(settings), &metadata.image_id, &snapshot);
        Some(Self { key: digest(&[&serde_json::to_vec(&made_from).ok()?]), snapshot })
    }

    /// The file for what is known. A snapshot's is in its `store`, since its profile may hold secrets. All others share 256 names.
    pub fn cache_file(&self, state_dir: &Path, store: &Path) -> PathBuf {
        match &self.snapshot {
            Some(id) => store.join(format!("{id}.{OF_A_SNAPSHOT}")),
            None => state_dir.join(format!("logins-{FORMAT}/shared-{}.json", &self.key[..2])),
        }
    }

    pub fn encode(&self, profile: Profile, now: u64) -> Vec<u8> {
        versioned::encode(FORMAT, &CacheEntry { key: self.key.clone(), stored: now, profile })
    }

    /// Reads the cache file. `None` if it is for other sandboxes, is too old, or cannot be read.
    pub fn decode(&self, bytes: &[u8], now: u64) -> Option<Profile> {
        let entry: CacheEntry = versioned::decode(FORMAT, "", bytes).ok()??;
        (entry.key == self.key && now.abs_diff(entry.stored) < LIFETIME).then_some(entry.profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_counts_once_two_sandboxes_agree_and_never_after_two_differ() {
        let after = |offers: &[Option<&str>]| {
            let next =
                |known, offer: &Option<&str>| Some(Profile::after(known, offer.map(From::from)));
            offers.iter().fold(None, next).unwrap()
        };
        assert_eq!(after(&[Some("a")]), Profile::Offered("a".into()));
        assert_eq!(after(&[Some("a"), Some("a")]), Profile::Confirmed("a".into()));
        assert_eq!(after(&[Some("a"), Some("b"), Some("b")]), Profile::Varies);
        assert_eq!(after(&[None, Some("a"), Some("a")]), Profile::Varies);
    }

    #[test]
    fn an_entry_of_format_1_is_read_only_under_its_own_key_and_for_ten_minutes() {
        let sample = include_bytes!("../../tests/v1/shared_login.json");
        let read =
            |key: &str, now| AlikeSandboxes { key: key.into(), snapshot: None }.decode(sample, now);
        assert!(
            matches!(read("0f1e2d", 1000), Some(Profile::Confirmed(it)) if it.contains("conda"))
        );
        assert_eq!(read("0f0000", 1000), None);
        assert_eq!(read("0f1e2d", 1000 + LIFETIME), None);
    }
}
