//! The directories that a sandbox gets of its own, and what becomes of the image's files at those places.

use std::collections::BTreeSet;
use std::path::Path;

use super::inputs::Layout;
use super::scratch;
use super::table::{MountEntry, MountTable};
use crate::mounts::binds::BindRole;
use crate::mounts::directories::{DURABLE, HOME, TMP, WORKSPACE, task_dir};
use crate::mounts::host_paths::PathKind;
use crate::mounts::mount::{Mount, MountSource};
use crate::plan::users::RunAs;
use crate::runtime::image_contents::{Amount, ImageDirectory, Seed};
use crate::settings::units::ByteSize;
use crate::settings::{CwdMount, LayoutKind};
use crate::{Notice, NoticeKind};

impl Layout<'_> {
    /// Adds the durable and scratch directories. Returns those of the home and the workspace that stay on the root.
    pub(super) fn add_own_dirs(
        &self,
        table: &mut MountTable,
        notices: &mut Vec<Notice>,
    ) -> Vec<&'static str> {
        let as_image = self.settings.layout == LayoutKind::Image;
        let persistent = self.settings.persistent && !as_image;
        for (part, target) in DURABLE {
            if persistent || (self.settings.persistent && self.is_for_a_copy(target)) {
                table.try_add(self.durable(part, target));
            }
        }
        if let Some(overlay) = self.overlay {
            for target in &overlay.dirs {
                let reason = "the snapshot's files, with the sandbox's changes over them";
                let source = MountSource::Overlay { lower: overlay.lower.clone() };
                table.try_add(MountEntry::new(target, source, false, reason));
            }
        }
        let mut uncovered = Vec::new();
        for (target, size, exec, reason) in scratch::dirs(self.settings) {
            let is_the_images = match target {
                HOME | WORKSPACE => as_image && !self.is_for_a_copy(target),
                "/home" => as_image || persistent || self.root_has_homes,
                "/var/tmp" | "/run" => as_image && !self.read_only_root,
                _ => false,
            };
            if is_the_images || table.has(target) {
                continue;
            }
            let would_hide = self.image.contents.dirs.contains_key(target)
                || (target == HOME && self.image.contents.home.is_some());
            // On the root, /var/tmp would lose its `noexec`.
            let must_cover = self.read_only_root || (target == "/var/tmp" && !as_image);
            let must_cover = must_cover || (would_hide && self.is_for_a_copy(target));
            let must_cover = must_cover || (target == TMP && self.is_tmp_size_explicit);
            if !must_cover && (would_hide || self.cannot_own_mount_points_in(target, table)) {
                uncovered.extend([HOME, WORKSPACE].into_iter().filter(|own| *own == target));
                continue;
            }
            if self.sources_for(target).iter().any(|dir| dir.amount > Amount::Skeleton) {
                let why = if self.read_only_root {
                    "the root is read-only"
                } else if target == TMP {
                    "`tmp_size` is set"
                } else {
                    "`layout` is not image"
                };
                let message = format!(
                    "what the image has for {target} is hidden by a directory in memory, since {why}"
                );
                notices.push(Notice::new(NoticeKind::ImageIgnored, message));
            }
            let exec = exec
                || (target == "/run" && self.exec_in_run)
                || (target == "/var/tmp" && as_image);
            let source = MountSource::Scratch { size: ByteSize(size), exec };
            table.try_add(MountEntry::new(target, source, false, reason));
        }
        uncovered
    }

    /// Whether `target` gets a copy of the user's directory. That hides the image's files, as a mount does.
    fn is_for_a_copy(&self, target: &str) -> bool {
        target == WORKSPACE && self.settings.copy_cwd != CwdMount::Off
    }

    fn durable(&self, part: &str, target: &str) -> MountEntry {
        let reason = format!("the task's durable {part}");
        let dir = task_dir(&self.host.state_dir, self.task).join(part);
        if self.runtime.sharing.shares_at_same_path(&self.host.state_dir) {
            return MountEntry::host(target, &dir, PathKind::Directory, BindRole::Durable, &reason);
        }
        let volume = MountSource::DurableVolume { task: self.task.into(), part: part.into() };
        MountEntry::new(target, volume, false, &reason)
    }

    /// Whether a scratch directory at `target` would have directories that its user cannot write.
    /// An engine makes the parents of a mount as root at each start, and only root can change their owner.
    fn cannot_own_mount_points_in(&self, target: &str, table: &MountTable) -> bool {
        let is_root = matches!(self.run_as, RunAs::Root | RunAs::HostUser { uid: 0, .. });
        [HOME, WORKSPACE].contains(&target)
            && self.runtime.traits.inspects_images
            && !self.runtime.traits.is_engineless
            && !is_root
            && table.has_any_beneath(target)
    }

    /// The image's directories whose files its user would expect at `target`. A later one's files win.
    fn sources_for(&self, target: &str) -> Vec<&ImageDirectory> {
        let contents = &self.image.contents;
        let there = contents.dirs.get(target).filter(|_| !self.is_for_a_copy(target));
        if target != HOME {
            return there.into_iter().collect();
        }
        let is_visible = |dir: &&ImageDirectory| self.image.user.is_none() || dir.is_open;
        there.filter(is_visible).into_iter().chain(&contents.home).collect()
    }

    /// Decides which of the image's directories are copied into the home and the workspace.
    pub(super) fn seeds(
        &self,
        mounts: &[Mount],
        uncovered: &[&str],
        is_sealed: bool,
        notices: &mut Vec<Notice>,
    ) -> Vec<Seed> {
        let owner =
            if let RunAs::HostUser { uid, gid } = self.run_as { Some((uid, gid)) } else { None };
        let mut seeds = Vec::new();
        for (_, to) in DURABLE {
            let is_durable = mounts.iter().any(|mount| mount.target == to && mount.is_durable());
            for from in self.sources_for(to) {
                let seed = Seed { from: from.clone(), to, owner };
                // What is in its place already needs a copy only to change hands.
                let is_in_place = self.image.contents.dirs.get(to) == Some(from);
                if is_durable {
                    seeds.push(seed);
                } else if !uncovered.contains(&to)
                    || (is_in_place && owner.is_none_or(|(uid, _)| uid == 0))
                {
                    continue;
                } else if is_in_place && from.amount == Amount::Much {
                    let message = format!(
                        "the image's files in {to} keep their owners, so this user may be unable to change them"
                    );
                    let hint = "with `persistent` it gets a copy of its own";
                    notices.push(Notice::new(NoticeKind::Fallback, message).with_hint(hint));
                } else if is_sealed {
                    let message = format!(
                        "the image's {} is not copied to {to}, since this engine copies nothing into a sandbox with read-only mounts",
                        from.path
                    );
                    let hint = "use `persistent`, or set `layout` to image";
                    notices.push(Notice::new(NoticeKind::ImageIgnored, message).with_hint(hint));
                } else {
                    seeds.push(seed);
                }
            }
        }
        seeds
    }
}

/// The directories between the home or the workspace, if we made that, and the mounts inside it.
pub fn mount_parents(mounts: &[Mount], uncovered: &[&str]) -> Vec<String> {
    let mount_at = |path: &Path| mounts.iter().find(|mount| path == Path::new(&mount.target));
    let mut parents = BTreeSet::new();
    for mount in mounts {
        let mut between = Vec::new();
        for above in Path::new(&mount.target).ancestors().skip(1) {
            let (name, holder) = (above.to_string_lossy(), mount_at(above));
            if uncovered.contains(&&*name)
                || ([HOME, WORKSPACE].contains(&&*name) && holder.is_some_and(Mount::is_ours))
            {
                parents.extend(between.drain(..));
            }
            if holder.is_some() {
                break;
            }
            between.push(name.into_owned());
        }
    }
    parents.into_iter().collect()
}
