//! Drift: a difference between what a caller asks for and what the task's sandbox was made with.
//!
//! A setting that was not given keeps the default that the task was made with. To give the value that is in force, as
//! `status` reports it, is never drift.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::build::Build;
use crate::diagnostics::hint;
use crate::mounts::binds::MountedBind;
use crate::mounts::layout::env_files;
use crate::network::requested_rules::RequestedRules;
use crate::network::stored_rules::StoredRules;
use crate::plan::limits;
use crate::settings::{Choices, CwdMount, Given, Setting, Tag, defaults, hermes_cache};
use crate::state::record::CreationMetadata;
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

/// What a caller wants of a sandbox that exists, or existed.
#[derive(Clone, Copy)]
pub struct DriftCheck<'a> {
    pub choices: &'a Choices,
    /// The caller's current directory.
    pub here: Option<&'a Path>,
    /// The env files that the caller reads, with no link in them.
    pub env_files: &'a [PathBuf],
    /// Whether it has agreed to a replacement.
    pub may_replace: bool,
}

/// What to do with a sandbox that the caller may use.
#[derive(Debug, PartialEq)]
pub enum DriftVerdict {
    Keep,
    /// These settings are to change.
    Replace(Vec<&'static str>),
}

impl DriftCheck<'_> {
    /// The settings for a sandbox that follows `old`: the caller's, and those that it inherits.
    ///
    /// Not inherited are a setting since taken out of the same file or a Compose file, and a current
    /// directory that the caller has left.
    pub fn inherit(&self, old: &Choices) -> Choices {
        let caller = &self.choices.deferring_to_a_task();
        let same_file = caller.file.is_some() && caller.file == old.file;
        let inherited = |key: &str| {
            let taken_out = same_file && old.from_file.contains(key);
            let dir_left = key == "mount_cwd" && self.left_dir(old).is_some();
            let of_old_file = old.given.service().is_some_and(|service| service.settings.has(key));
            let is_outdated = of_old_file && caller.given.compose.is_some();
            !caller.given.has(key) && !taken_out && !dir_left && !is_outdated
        };
        let kept =
            |keys: &BTreeSet<String>| keys.iter().filter(|key| inherited(key)).cloned().collect();
        let (file, from_file) = if caller.from_file.is_empty() && !same_file {
            (old.file.clone(), kept(&old.from_file))
        } else {
            (caller.file.clone(), caller.from_file.clone())
        };
        let from_old = hermes_cache::narrowed(&old.given).only(|setting| inherited(setting.key));
        // What was taken out of the file goes back to the caller's own default.
        let is_reset = |key| !caller.given.has(key) && !inherited(key);
        let reset = self.choices.given.only(|setting| is_reset(setting.key));
        let mut implied = &caller.implied | &kept(&old.implied);
        implied.extend(reset.display_values().into_keys().map(String::from));
        Choices { given: caller.given.clone().or(from_old).or(reset), file, from_file, implied }
    }

    /// The settings in which the sandbox differs from what the caller would get.
    pub fn differences(&self, metadata: &CreationMetadata) -> Vec<&'static Setting> {
        let (is, wanted) = self.sides(metadata);
        let mut differing = is.differing(&wanted);
        differing.retain(|setting| !setting.is(Tag::NeverDrift));
        differing
    }

    /// Decides whether to keep or replace the task's sandbox. An error is a refusal to use it.
    pub fn judge(&self, metadata: &CreationMetadata) -> Result<DriftVerdict> {
        let differences = self.differences(metadata);
        let unenforced = self.required_but_unenforced(metadata);
        let whole_cache = hermes_cache::whole(&metadata.choices.given);
        let mut keys: Vec<_> = differences.iter().map(|setting| setting.key).collect();
        let exposure = env_files::exposed(metadata, self.env_files);
        let others = [
            unenforced,
            whole_cache.map(|_| "readonly_dirs"),
            exposure.as_ref().map(|_| "env_file"),
        ];
        for key in others.into_iter().flatten() {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        if self.may_replace && !keys.is_empty() {
            return Ok(DriftVerdict::Replace(keys));
        }
        if !differences.is_empty() {
            return Err(self.refusal(metadata, &differences));
        }
        if let Some(key) = unenforced {
            return Err(limits::refusal(key, &metadata.effective(), metadata.runtime));
        }
        // A task keeps its mounts, so one that was made with the file in view gets only a warning.
        if let Some(exposure) = exposure.filter(|exposure| !exposure.was_in_use) {
            return Err(exposure.refusal());
        }
        Ok(DriftVerdict::Keep)
    }

    /// Refuses to follow a sandbox that is `gone` with a change that the caller neither asked for nor agreed to.
    pub fn check_successor_of(&self, gone: &CreationMetadata) -> Result<()> {
        let mut unasked = self.differences(gone);
        unasked.retain(|setting| !self.choices.given.has(setting.key));
        if unasked.is_empty() || self.may_replace {
            Ok(())
        } else {
            Err(self.refusal(gone, &unasked))
        }
    }

    /// The settings that are in force, and those that the caller would get.
    fn sides(&self, metadata: &CreationMetadata) -> (Given, Given) {
        let is = metadata.effective_with(hermes_cache::narrowed(&metadata.choices.given));
        let is = is.into();
        let defaults = metadata.kept_defaults().or(defaults::current(metadata.private));
        let defaults = defaults.only(|setting| defaults::KEPT_BY_A_TASK.contains(&setting.key));
        let mut wanted =
            metadata.effective_with(self.inherit(&metadata.choices).given.or(defaults)).into();
        if !self.may_replace {
            hermes_cache::tolerate(&mut wanted, &is);
        }
        (is, wanted)
    }

    /// The key of a limit that the sandbox does not enforce, and that a new one would be refused for.
    fn required_but_unenforced(&self, metadata: &CreationMetadata) -> Option<&'static str> {
        let allow_unenforced = self.inherit(&metadata.choices).given.allow_unenforced == Some(true);
        let unenforced = metadata.unenforced.iter().filter_map(|key| Setting::named(key));
        unenforced
            .map(|setting| setting.key)
            .find(|key| limits::is_required(key, self.choices, allow_unenforced))
    }

    /// The directory that `old` mounts as the current one, if the caller is not in it.
    fn left_dir<'a>(&self, old: &'a Choices) -> Option<&'a Path> {
        let Some(CwdMount::At(dir)) = &old.given.mount_cwd else { return None };
        self.here.is_none_or(|here| !here.starts_with(dir)).then_some(dir)
    }

    /// A sentence for each of the [`differences`](Self::differences). No sensitive value is in them.
    pub fn describe(&self, metadata: &CreationMetadata) -> Vec<String> {
        self.describe_each(metadata, &self.differences(metadata))
    }

    fn describe_each(
        &self,
        metadata: &CreationMetadata,
        differences: &[&'static Setting],
    ) -> Vec<String> {
        let (is, wanted) = self.sides(metadata);
        let (is, wanted) = (is.display_values(), wanted.display_values());
        let unasked = self.choices.given.mount_cwd.is_none();
        let describe = |setting: &&Setting| {
            let key = setting.key;
            let [is, wanted] =
                [&is, &wanted].map(|side| side.get(key).map_or("unset", String::as_str));
            match self.left_dir(&metadata.choices) {
                _ if setting.is(Tag::Sensitive) => {
                    format!("{key} is one list, but another was asked for")
                }
                _ if is == wanted => format!("{key} is {is}, which has changed since"),
                Some(dir) if key == "mount_cwd" && unasked => format!(
                    "mount_cwd has {} mounted, but you are outside that directory",
                    dir.display()
                ),
                _ => format!("{key} is {is}, but {wanted} was asked for"),
            }
        };
        differences.iter().map(describe).collect()
    }

    fn refusal(&self, metadata: &CreationMetadata, differences: &[&'static Setting]) -> Error {
        let (task, lines) =
            (metadata.task.as_str(), self.describe_each(metadata, differences).join("\n  "));
        let message =
            format!("the sandbox of task {task:?} was created with other settings:\n  {lines}");
        let replace =
            "use {recreate} to replace it and keep its durable directories, or use another task";
        let hint = match (&metadata.choices.given.mount_cwd, differences) {
            (Some(CwdMount::At(dir)), [only]) if only.key == "mount_cwd" => {
                let dir = hint::literal(dir);
                format!("to use it as it is, call from {dir} with `mount_cwd`; else {replace}")
            }
            _ => replace.into(),
        };
        Error::new(ErrorKind::Drift, message, hint)
    }
}

/// A notice if `tag` now names another image than the sandbox's.
/// `runs_on` and `tagged` are their ids. That is no drift, since a new sandbox loses what was installed.
pub fn moved_tag(tag: &str, runs_on: &str, tagged: &str) -> Option<Notice> {
    let message =
        format!("the tag {tag} has moved to another image, and the sandbox stays on its own");
    let hint = "{recreate} takes the new one, which keeps the durable directories and the rules, and loses all that was written to the root";
    are_two_images(runs_on, tagged)
        .then(|| Notice::new(NoticeKind::ImageMoved, message).with_hint(hint))
}

/// Compares two ids, of which an engine may have written either without its prefix.
fn are_two_images(one: &str, other: &str) -> bool {
    one.trim_start_matches("sha256:") != other.trim_start_matches("sha256:")
}

/// Refuses a sandbox whose Dockerfile, or a file that it copies, has changed since. `id` is what `build` gives now.
pub fn check_build(metadata: &CreationMetadata, build: &Build, id: &str) -> Result<()> {
    let is_outdated = metadata.choices.given.image == Some(build.image_name())
        && metadata.image_id.as_ref().is_some_and(|runs_on| are_two_images(runs_on, id));
    if !is_outdated {
        return Ok(());
    }
    let (task, dockerfile) = (metadata.task.as_str(), build.dockerfile.display());
    let message = format!("the sandbox of task {task:?} runs on an earlier build of {dockerfile}");
    let hint = "use {recreate} to take the new one, which loses all that was written to its root; or leave out `dockerfile` and `compose` to use it as it is";
    Err(Error::new(ErrorKind::Drift, message, hint))
}

/// Whether a caller's consent to a replacement covers a newer image under the same tag.
///
/// Not if it was given for other `rules`, and a new image would cost the task its work.
pub fn may_take_new_image(
    old: &CreationMetadata,
    rules: &StoredRules,
    requested: &RequestedRules,
) -> bool {
    !old.works_in_its_root() || rules.satisfies(requested)
}

/// What each caller is told of a sandbox whose `mounts` show more than a new one's would. `env_files` are those that it reads.
pub fn exposures(
    metadata: &CreationMetadata,
    mounts: &[MountedBind],
    env_files: &[PathBuf],
) -> Vec<Notice> {
    let env_file = env_files::exposed(metadata, env_files).map(|exposure| exposure.warning());
    hermes_cache::warning(&metadata.choices.given, mounts).into_iter().chain(env_file).collect()
}
