//! Hermes Agent's `cache` folder also holds secrets in plain text, so only parts of it are mounted.
//!
//! Release 0.1 mounted all of it, and sandboxes from then still have that in their settings.

use crate::Notice;
use crate::binds::Mounted;
use crate::settings::Given;
use crate::volumes::{ReadOnly, Target};

const TARGET: &str = "/root/.hermes/cache";
/// Those that Hermes itself mounts.
const PARTS: [&str; 7] =
    ["documents", "images", "audio", "videos", "screenshots", "web", "delegation"];

/// The mount of the whole cache, if these settings have it and the user did not ask for it.
pub fn whole(given: &Given) -> Option<&ReadOnly> {
    given
        .readonly_dirs
        .iter()
        .flatten()
        .find(|mount| mount.implied && mount.target.as_str() == TARGET)
}

/// The same settings with the parts in place of the whole.
pub fn narrowed(given: &Given) -> Given {
    let mut narrowed = given.clone();
    let (Some(whole), Some(mounts)) = (whole(given), &mut narrowed.readonly_dirs) else {
        return narrowed;
    };
    mounts.remove(whole);
    let volumes = given.volumes.iter().flatten().map(|volume| volume.target.clone());
    let taken: Vec<Target> =
        volumes.chain(mounts.iter().map(|mount| mount.target.clone())).collect();
    for part in PARTS {
        if let Ok(target) = format!("{TARGET}/{part}").parse()
            && !taken.contains(&target)
        {
            mounts.insert(ReadOnly { source: whole.source.join(part), target, implied: true });
        }
    }
    narrowed
}

/// For each call to a sandbox that was `given` these settings, if it has the whole cache among its mounts.
pub fn warning(given: &Given, mounted: &[Mounted]) -> Option<Notice> {
    let whole =
        whole(given).filter(|_| mounted.iter().any(|mounted| mounted.bind.target == TARGET))?;
    Some(Notice::skipped(format!(
        "this sandbox can read all of {}, where Hermes keeps secrets too; --recreate replaces it with one that cannot",
        whole.source.display()
    )))
}
