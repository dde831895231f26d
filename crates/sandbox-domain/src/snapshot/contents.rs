//! What a snapshot holds, and what it leaves out.
//!
//! It holds the workspace and the home, whether durable or in memory, and the image's own volumes. It leaves out
//! `/dev/shm`, a `/tmp` in memory, and `/var/tmp` and `/run` unless they are the image's. In the directories and in the
//! root alike, files keep their owners, modes, modification times, links, hard links, holes, access lists and `user.`
//! attributes. Sockets are left out.

use std::path::{Path, PathBuf};

use super::catalogue::SavedSnapshot;
use crate::compose::Compose;
use crate::mounts::directories::{GUEST_DIR, HOME, TMP, WORKSPACE};
use crate::mounts::layout::is_scratch_dir;
use crate::mounts::volumes::MountTarget;
use crate::mounts::worktrees::lexically;
use crate::runtime::capabilities::RuntimeTraits;
use crate::settings::{CwdMount, Entrypoint, Given};
use crate::state::record::CreationMetadata;
use crate::{Error, Notice, NoticeKind, Result};

/// Refuses a sandbox whose work is partly in other services or their volumes, of which a snapshot would have nothing.
pub fn check_services(metadata: &CreationMetadata) -> Result<()> {
    let has_more = |compose: &Compose| compose.has_several() || !metadata.shared().1.is_empty();
    if metadata.choices.given.compose.as_deref().is_some_and(has_more) {
        let message = "a task with several services, or with named volumes, cannot have snapshots";
        return Err(Error::unsupported(
            message,
            "start the other programs in one sandbox, with `on_start`",
        ));
    }
    Ok(())
}

/// Refuses a runtime that has no snapshots.
pub fn check_runtime(traits: &RuntimeTraits) -> Result<()> {
    if !traits.keeps_root {
        let message = format!("the {} runtime has no snapshots", traits.runtime);
        let hint = "prepare an image instead, or use another runtime";
        return Err(Error::unsupported(message, hint));
    }
    Ok(())
}

/// The trees of a snapshot: the sandbox's own directories that are no part of its root's image.
///
/// `image_volumes` are those that the image declares: an engine mounts a volume of its own at each.
pub fn trees(metadata: &CreationMetadata, image_volumes: &[String]) -> Vec<String> {
    let settings = metadata.effective();
    let own = [HOME, WORKSPACE]
        .map(String::from)
        .into_iter()
        .filter(|dir| !metadata.on_root.contains(dir));
    let declared = image_volumes
        .iter()
        .filter_map(|path| Some(path.parse::<MountTarget>().ok()?.as_str().to_owned()));
    let is_tree =
        |path: &String| !is_scratch_dir(path, &settings) || metadata.on_root.contains(path);
    let mut trees: Vec<String> = own.chain(declared.filter(is_tree)).collect();
    // With an image, it is a part of the root.
    if settings.image.is_none() && metadata.has_tmp_on_disk() {
        trees.push(TMP.into());
    }
    trees
        .retain(|tree| settings.mount_targets().all(|target| !Path::new(tree).starts_with(target)));
    trees.sort();
    trees.dedup();
    trees
}

/// A notice that names the mounts, which no snapshot holds and no rollback touches.
pub fn left_out(metadata: &CreationMetadata) -> Option<Notice> {
    let settings = metadata.effective();
    let mut mounts: Vec<&str> = settings.mount_targets().collect();
    mounts.sort_unstable();
    mounts.dedup();
    let list = mounts.join(", ");
    if mounts.contains(&WORKSPACE) {
        let message = format!(
            "THE WORKSPACE IS NOT IN THE SNAPSHOT, since it is mounted: no rollback can undo what is done there. Left out: {list}"
        );
        let hint = "use `copy_cwd` in place of a mount";
        return Some(Notice::new(NoticeKind::NotInSnapshot, message).with_hint(hint));
    }
    let message =
        format!("mounts are not in a snapshot, and a rollback leaves them as they are: {list}");
    (!mounts.is_empty()).then(|| Notice::new(NoticeKind::NotInSnapshot, message))
}

/// The one directory that `paths` names, if the snapshot holds it.
pub fn dir_to_compare(paths: &[PathBuf], saved: &SavedSnapshot) -> Result<String> {
    let dir = match paths {
        [] => WORKSPACE.into(),
        [path] => lexically(WORKSPACE.as_ref(), path),
        _ => {
            let hint = "name one directory";
            return Err(Error::invalid("a snapshot is compared in one directory at a time", hint));
        }
    };
    let (metadata, settings) = (&saved.record.metadata, saved.record.metadata.effective());
    let is_in = |outer: &str| dir.starts_with(outer);
    let is_scratch =
        dir.ancestors().filter_map(Path::to_str).any(|above| is_scratch_dir(above, &settings));
    let is_special =
        dir.parent().is_none() || ["/proc", "/sys", "/dev", GUEST_DIR].into_iter().any(is_in);
    let is_on_root = metadata.on_root.iter().any(|outer| is_in(outer))
        || (is_in("/home") && saved.root.as_ref().is_some_and(|root| root.has_homes))
        || !(is_special || is_scratch);
    let is_held =
        saved.trees.iter().any(|tree| is_in(tree)) || (saved.root.is_some() && is_on_root);
    match dir.to_str() {
        Some(dir) if is_held && !settings.mount_targets().any(is_in) => Ok(dir.into()),
        _ => Err(Error::invalid(
            format!("the snapshot {:?} does not hold {}", saved.name.as_str(), dir.display()),
            "name a directory that is no mount or scratch directory",
        )),
    }
}

/// The settings that take the user's mounts and entrypoint from a sandbox that only reads a snapshot.
pub fn without_mounts() -> Given {
    Given {
        volumes: Some(Default::default()),
        mount_cwd: Some(CwdMount::Off),
        extra_args: Some(Vec::new()),
        entrypoint: Some(Entrypoint::Replace),
        ..Given::default()
    }
}
