//! With which settings a sandbox may start from a snapshot.

use std::path::Path;

use super::catalogue::SavedSnapshot;
use crate::mounts::directories::{HOME, WORKSPACE};
use crate::mounts::worktrees::lexically;
use crate::plan::Plan;
use crate::settings::{Choices, Given};
use crate::state::record::CreationMetadata;
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

/// The settings that must not have changed. A snapshot's files mean nothing under other values of these.
const FIXED_SETTINGS: [&str; 3] = ["image", "platform", "layout"];

/// Refuses to restore a snapshot under another image, platform or layout.
pub fn check_settings(saved: &SavedSnapshot, choices: &Choices) -> Result<()> {
    let metadata = &saved.record.metadata;
    let (then, now): (Given, Given) =
        (metadata.effective().into(), metadata.effective_with(choices.given.clone()).into());
    let Some(setting) =
        then.differing(&now).into_iter().find(|setting| FIXED_SETTINGS.contains(&setting.key))
    else {
        return Ok(());
    };
    let [then, now] = [then, now]
        .map(|side| side.display_values().remove(setting.key).unwrap_or_else(|| "unset".into()));
    let (name, key) = (saved.name.as_str(), setting.key);
    let message =
        format!("the snapshot {name:?} was taken when {key} was {then}, and now it is {now}");
    Err(Error::new(ErrorKind::Drift, message, "give the task that setting again, with {recreate}"))
}

/// `choices` with the snapshot's own `copy_cwd`, since the directory that a workspace is a copy of belongs to its files.
pub fn settings_for(saved: &SavedSnapshot, choices: &Choices) -> Choices {
    let mut choices = choices.clone();
    choices.given.copy_cwd.clone_from(&saved.record.metadata.choices.given.copy_cwd);
    choices
}

/// Refuses a plan that would hide a directory which the snapshot has in its root.
pub fn check_plan(saved: &SavedSnapshot, plan: &Plan) -> Result<()> {
    let is_hidden = |dir: &&str| {
        saved.record.metadata.on_root.iter().any(|then| then == dir)
            && !saved.trees.iter().any(|tree| tree == dir)
            && plan.mount_at(dir).is_some_and(|mount| mount.is_ours())
    };
    let Some(dir) = [HOME, WORKSPACE].into_iter().find(is_hidden) else { return Ok(()) };
    let name = saved.name.as_str();
    let message =
        format!("the snapshot {name:?} has {dir} in its root, which these settings would hide");
    let hint = "give the task its earlier `persistent` again, with {recreate}";
    Err(Error::new(ErrorKind::Drift, message, hint))
}

/// The notice for a rollback that brings back only the directories, since the snapshot's image is gone.
/// It is refused if the work was in that image.
pub fn without_its_root(saved: &SavedSnapshot, keeps_present_root: bool) -> Result<Notice> {
    let problem = root_is_gone(saved);
    if saved.record.metadata.works_in_its_root() {
        let message = format!("{problem}, and its workspace was in that");
        return Err(Error::new(ErrorKind::ImageUnavailable, message, "use another snapshot"));
    }
    let root = if keeps_present_root {
        "stays as it was before the rollback"
    } else {
        "is the image's own"
    };
    let message = format!(
        "{problem}, so only its shell state and {} came back. THE ROOT, with its installed packages, {root}",
        saved.trees.join(", ")
    );
    Ok(Notice::new(NoticeKind::NotInSnapshot, message))
}

/// Says that a snapshot's image is no longer on its engine.
pub fn root_is_gone(saved: &SavedSnapshot) -> String {
    let name = saved.name.as_str();
    format!("the image that held the root of the snapshot {name:?} is gone, as after a prune")
}

/// Adds `{discard}` to the hint of a rollback that failed for want of an undo point, or of the space that one takes.
pub fn suggest_discard(error: Error) -> Error {
    let hint =
        format!("{}; or use {{discard}} to roll back without saving the present", error.remedy());
    error.with_hint(hint)
}

/// Those of the snapshot's trees that are now in a mount of the user's, which is never touched.
pub fn mounted_trees(saved: &SavedSnapshot, now: &CreationMetadata) -> Vec<String> {
    let settings = now.effective();
    let is_mounted =
        |tree: &&String| settings.mount_targets().any(|target| Path::new(tree).starts_with(target));
    saved.trees.iter().filter(is_mounted).cloned().collect()
}

/// The directory that `named` means, if the snapshot holds it apart from all else and it is no mount today.
pub fn dir_to_roll_back(
    named: &str,
    saved: &SavedSnapshot,
    now: &CreationMetadata,
) -> Result<String> {
    let (dir, mounted) = (lexically(WORKSPACE.as_ref(), named.as_ref()), mounted_trees(saved, now));
    let held: Vec<&str> =
        saved.trees.iter().filter(|tree| !mounted.contains(tree)).map(String::as_str).collect();
    held.iter().find(|tree| dir == Path::new(tree)).map(|tree| (*tree).into()).ok_or_else(|| {
        let message = format!(
            "the snapshot {:?} cannot put back {} by itself",
            saved.name.as_str(),
            dir.display()
        );
        let hint = if held.is_empty() {
            "roll back all of it".into()
        } else {
            format!("name one of: {}", held.join(", "))
        };
        Error::invalid(message, hint)
    })
}

/// The settings for a fork: the caller's, over those of the task that it is forked from.
pub fn for_fork(caller: &Choices, source: &Choices, private: bool) -> Result<Choices> {
    let caller = &caller.deferring_to_a_task();
    let inherited = source.given.only(|setting| !caller.given.has(setting.key));
    let shared = [
        ("mount_cwd", inherited.mount_cwd.as_ref().is_some_and(|mount| mount.dir().is_some())),
        ("volumes", inherited.volumes.iter().flatten().any(|volume| !volume.read_only)),
        ("extra_args", inherited.extra_args.as_ref().is_some_and(|flags| !flags.is_empty())),
    ];
    if let Some((key, _)) = shared.into_iter().find(|(_, is_shared)| *is_shared) {
        return Err(Error::invalid(
            format!("the task's `{key}` may give a fork something to write that is not its own"),
            format!("give {{set {key}}} again, to share it or to change it"),
        ));
    }
    let mut implied = caller.implied.clone();
    implied.extend(source.implied.iter().filter(|key| inherited.has(key)).cloned());
    let mut given = caller.given.clone().or(inherited);
    // It has its source's name, and would otherwise be given that task's own durable directories.
    if private {
        given.persistent = Some(false);
    }
    Ok(Choices { given, implied, ..caller.clone() })
}

pub fn task_exists(task: &str) -> Error {
    let hint = "choose another name, or use {force} to replace its sandbox";
    Error::new(ErrorKind::AlreadyExists, format!("task {task:?} exists already"), hint)
}
