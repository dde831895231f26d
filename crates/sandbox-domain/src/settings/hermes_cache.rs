//! Hermes Agent's `cache` directory also holds secrets in plain text, so only parts of it are mounted.
//!
//! Release 0.1 mounted all of it, and sandboxes from then still have that in their settings.

use super::Given;
use crate::mounts::binds::MountedBind;
use crate::mounts::volumes::{MountTarget, ReadOnlyMount};
use crate::{Notice, NoticeKind};

/// Where Hermes's cache is mounted in a sandbox.
pub const TARGET: &str = "/root/.hermes/cache";
pub const SKILLS: &str = "/root/.hermes/skills";
/// The parts of the cache that Hermes itself mounts, each with the name that it once had beside `cache`.
pub const PARTS: [(&str, &str); 7] = [
    ("documents", "document_cache"),
    ("images", "image_cache"),
    ("audio", "audio_cache"),
    ("videos", "video_cache"),
    ("screenshots", "browser_screenshots"),
    ("web", "web_cache"),
    ("delegation", "delegation_cache"),
];

/// The mount of the whole cache, if these settings have it and the user did not ask for it.
pub fn whole(given: &Given) -> Option<&ReadOnlyMount> {
    given
        .readonly_dirs
        .as_ref()?
        .iter()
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
    let taken: Vec<MountTarget> =
        volumes.chain(mounts.iter().map(|mount| mount.target.clone())).collect();
    for (part, _) in PARTS {
        if let Ok(target) = format!("{TARGET}/{part}").parse()
            && !taken.contains(&target)
        {
            mounts.insert(ReadOnlyMount { source: whole.source.join(part), target, implied: true });
        }
    }
    narrowed
}

/// Makes Hermes's directories in `wanted` agree with `is`, if both are for the same Hermes.
/// They change as it runs, so one that a sandbox lacks or has from another place is no drift.
pub fn tolerate(wanted: &mut Given, is: &Given) {
    let (Some(wanted), Some(is)) = (&mut wanted.readonly_dirs, &is.readonly_dirs) else { return };
    let at = |target: &str| is.iter().find(|mount| mount.target.as_str() == target);
    if !at(SKILLS).is_some_and(|skills| wanted.contains(skills)) {
        return;
    }
    let as_it_is = |mount: &ReadOnlyMount| match at(mount.target.as_str()) {
        None if mount.implied => None,
        Some(old) if mount.implied && old.implied && old.target.as_str().starts_with(TARGET) => {
            Some(old.clone())
        }
        _ => Some(mount.clone()),
    };
    *wanted = wanted.iter().filter_map(as_it_is).collect();
}

/// The warning that each call gets if a sandbox that was `given` these settings has the whole cache mounted.
pub fn warning(given: &Given, mounted: &[MountedBind]) -> Option<Notice> {
    let whole =
        whole(given).filter(|_| mounted.iter().any(|mounted| mounted.bind.target == TARGET))?;
    let cache = whole.source.display();
    let message = format!("this sandbox can read all of {cache}, where Hermes keeps secrets too");
    let hint = "{recreate} replaces it with one that cannot";
    Some(Notice::new(NoticeKind::Exposed, message).with_hint(hint))
}
