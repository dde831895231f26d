//! What a fresh command starts from: the image's login environment, as no command can have changed it.
//!
//! A guest may read that itself only if nothing has run in its files yet. For any other sandbox the
//! host has it read in a private sandbox of the same image, and remembers the answer.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::mounts::directories::{HOME, WORKSPACE};
use crate::runtime::capabilities::RuntimeTraits;
use crate::settings::{Entrypoint, Given, ImageName, Network, Tag};
use crate::state::identity::digest;
use crate::state::record::CreationMetadata;
use crate::state::versioned;

const FORMAT: u32 = 1;
/// Where profiles are, and the files that they tend to read.
const PROFILE_DIRS: [&str; 4] = ["/etc", "/home", HOME, WORKSPACE];

/// Whether the sandbox starts only once, with profiles that no command can have written.
pub fn is_pristine(metadata: &CreationMetadata) -> bool {
    let settings = metadata.effective();
    let writable = settings.volumes.iter().filter(|volume| !volume.read_only);
    let mut targets = writable.map(|volume| Path::new(volume.target.as_str()));
    let holds_profiles = |target: &Path| PROFILE_DIRS.iter().any(|dir| target.starts_with(dir));
    metadata.private
        && metadata.origin.is_none()
        // Its commands are mostly direct, and must not wait for a profile or meet what that does.
        && settings.entrypoint != Entrypoint::Keep
        && metadata.persistent_dirs.is_empty()
        && !targets.any(holds_profiles)
}

/// A private sandbox in which to read the login for another.
pub struct LoginSource {
    pub settings: Given,
    /// The cache key. It is the same for all sandboxes that have the same login.
    key: String,
}

#[derive(Serialize, Deserialize)]
struct CacheEntry {
    key: String,
    login: String,
}

impl LoginSource {
    /// The source for this sandbox's login. `None` if its own guest knows that, or there is no image to have a profile.
    pub fn for_sandbox(metadata: &CreationMetadata, runtime: &RuntimeTraits) -> Option<Self> {
        let given = &metadata.choices.given;
        let image = given.image.clone().filter(|_| !is_pristine(metadata))?;
        // An entrypoint may set variables, and may need the network for that.
        let keeps_network = metadata.under_entrypoint || !runtime.networks.contains(&Network::Off);
        let settings = Given {
            runtime: Some(metadata.runtime),
            image: Some(metadata.image_id.clone().map_or(image, ImageName)),
            platform: given.platform.clone(),
            layout: given.layout,
            host_user: given.host_user,
            oci_runtime: given.oci_runtime.clone(),
            entrypoint: Some(if metadata.under_entrypoint {
                Entrypoint::Auto
            } else {
                Entrypoint::Replace
            }),
            network: keeps_network.then(|| metadata.effective().network),
            ..given.only(|setting| setting.is(Tag::ReachesEngine))
        };
        // With no id, the tag may mean another image in the next sandbox.
        let is_shared = metadata.image_id.is_some() && !metadata.under_entrypoint;
        let scope = if is_shared { "" } else { &metadata.incarnation };
        let key = digest(&[&serde_json::to_vec(&settings).ok()?, scope.as_bytes()]);
        Some(Self { settings, key })
    }

    /// The file that may cache the login. All logins share 256 names, so the cache stays small.
    pub fn cache_file(&self, state_dir: &Path) -> PathBuf {
        state_dir.join(format!("logins-{FORMAT}/{}.json", &self.key[..2]))
    }

    pub fn encode(&self, login: &str) -> Vec<u8> {
        versioned::encode(FORMAT, &CacheEntry { key: self.key.clone(), login: login.into() })
    }

    /// Reads the login from its cache file. `None` if the file is for other sandboxes, or cannot be read.
    pub fn decode(&self, bytes: &[u8]) -> Option<String> {
        let entry: CacheEntry = versioned::decode(FORMAT, "", bytes).ok()??;
        (entry.key == self.key).then_some(entry.login)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_of_format_1_is_read_only_under_its_own_key() {
        let sample = include_bytes!("../../tests/v1/login.json");
        let source = |key: &str| LoginSource { settings: Given::default(), key: key.into() };
        assert!(source("0f1e2d").decode(sample).unwrap().contains("/opt/conda/bin"));
        assert_eq!(source("0f0000").decode(sample), None);
    }
}
