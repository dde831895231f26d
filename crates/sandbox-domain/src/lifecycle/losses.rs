//! The notices that say what was lost since a task's sandbox was last seen. They claim only what was checked.

use serde::{Deserialize, Serialize};

use crate::mounts::binds::MountedBind;
use crate::mounts::directories::{HOME, TMP, WORKSPACE};
use crate::settings::LayoutKind;
use crate::state::record::CreationMetadata;
use crate::{Notice, NoticeKind};

/// One boot of a sandbox, as this host saw it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SeenBoot {
    /// The `incarnation` of the sandbox's metadata. It differs after a replacement.
    pub incarnation: String,
    /// The guest's id for this boot. It differs after a restart.
    pub boot: String,
    /// The directories that were to outlive it.
    #[serde(rename = "lasting")]
    pub persistent_dirs: Vec<String>,
    pub mounted: Vec<MountedBind>,
    /// How often its guest had put back its own files.
    #[serde(rename = "mends")]
    pub repairs: u32,
    /// The keys of the limits that it was given, and that its guest did not find.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unenforced: Vec<String>,
    /// When its guest said that it would reach `max_lifetime`, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<u64>,
}

impl SeenBoot {
    pub fn new(metadata: &CreationMetadata, boot: &str, mounted: Vec<MountedBind>) -> Self {
        Self {
            incarnation: metadata.incarnation.clone(),
            boot: boot.into(),
            persistent_dirs: metadata.persistent_dirs.clone(),
            mounted,
            repairs: 0,
            unenforced: Vec::new(),
            ends_at: None,
        }
    }

    /// Whether a boot that ended at this time had reached `max_lifetime`. Some runtimes keep only whole seconds.
    pub fn had_expired(&self, ended: u64) -> bool {
        self.ends_at.is_some_and(|ends_at| ended >= ends_at - ends_at % 1000)
    }

    fn at(&self, target: &str) -> Option<&MountedBind> {
        self.mounted.iter().find(|mounted| mounted.bind.target == target)
    }
}

/// Why a sandbox is not the one that was last seen.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum RestartCause {
    /// It stopped or vanished, and we do not know why.
    #[default]
    Unknown,
    /// These settings were to change.
    Drift(Vec<&'static str>),
    CannotStart(String),
    /// The host's path with this name was no longer what the sandbox had mounted.
    Remount(String),
    /// Its guest could no longer be reached.
    Damaged,
    /// It reached `max_lifetime`.
    Expired,
    /// Its guest was too old for a call.
    OutdatedGuest,
}

/// Which persistent directories existed just before a start, by target. One in neither list was not checked.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inspection {
    pub present: Vec<String>,
    pub missing: Vec<String>,
}

/// What became of a persistent directory between two boots.
#[derive(Debug, PartialEq)]
enum DirOutcome {
    Kept,
    Lost,
    /// Other settings may have put something else at its place.
    Unmounted,
    Unchecked,
}

/// All that is known of the change from the boot that was last seen to the present one.
pub struct Transition<'a> {
    pub earlier: &'a SeenBoot,
    pub now: &'a SeenBoot,
    pub cause: &'a RestartCause,
    pub inspection: &'a Inspection,
}

impl Transition<'_> {
    /// Says what was kept and lost, if anything changed. `metadata` is the present sandbox's, and `keeps_root` its runtime's.
    pub fn notice(&self, metadata: &CreationMetadata, keeps_root: bool) -> Option<Notice> {
        if self.earlier.incarnation != self.now.incarnation {
            let origin = metadata.origin.as_ref().filter(|_| !metadata.private);
            match origin {
                Some(origin) => Some(origin.notice(metadata.has_tmp_on_disk())),
                None => Some(self.recreated(metadata)),
            }
        } else if self.earlier.boot != self.now.boot {
            Some(self.restarted(metadata, keeps_root))
        } else {
            (self.now.repairs > self.earlier.repairs).then(guest_files_restored)
        }
    }

    fn outcome(&self, target: &String) -> DirOutcome {
        let (before, after) = (self.earlier.at(target), self.now.at(target));
        let may_remount =
            |key: &&str| ["persistent", "mount_cwd", "volumes", "runtime"].contains(key);
        let is_same_source = match (before, after, self.cause) {
            (Some(before), Some(after), _) => before.bind.named == after.bind.named,
            (_, _, RestartCause::Drift(keys)) => !keys.iter().any(may_remount),
            _ => self.now.persistent_dirs.contains(target),
        };
        // A device's number may change when the host restarts, and without a birth so may an inode's.
        let identity = |mounted: Option<&MountedBind>| {
            mounted?.file.filter(|file| file.born > 0).map(|file| (file.inode, file.born))
        };
        match identity(before).zip(identity(after)) {
            _ if !is_same_source => DirOutcome::Unmounted,
            _ if self.inspection.missing.contains(target) => DirOutcome::Lost,
            Some((before, after)) if before != after => DirOutcome::Lost,
            Some(_) => DirOutcome::Kept,
            None if self.inspection.present.contains(target) => DirOutcome::Kept,
            None => DirOutcome::Unchecked,
        }
    }

    fn dirs(&self, outcome: DirOutcome) -> Vec<String> {
        let dirs = self.earlier.persistent_dirs.iter();
        dirs.filter(|target| self.outcome(target) == outcome).cloned().collect()
    }

    fn lost_dirs(&self) -> Vec<String> {
        let describe =
            |target| format!("what was in {target} (its directory was deleted or replaced)");
        self.dirs(DirOutcome::Lost).into_iter().map(describe).collect()
    }

    fn recreated(&self, metadata: &CreationMetadata) -> Notice {
        let what = match self.cause {
            RestartCause::Drift(keys) => {
                format!("the sandbox was replaced to change {}", keys.join(", "))
            }
            RestartCause::CannotStart(reason) => {
                // An engine's reason must not crowd out the list of what was lost.
                format!("the sandbox could not start ({reason:.1000}), and was replaced")
            }
            RestartCause::Remount(path) => {
                format!("the sandbox was replaced, since {path} had changed on the host")
            }
            RestartCause::Expired => {
                format!("the sandbox {}, and this is a new one", expired(metadata))
            }
            RestartCause::Unknown | RestartCause::Damaged | RestartCause::OutdatedGuest => {
                "the sandbox was gone, and this is a new one".into()
            }
        };
        let mut lost = self.lost_dirs();
        lost.push("processes, jobs, shell state, installed packages and all other files".into());
        let kept = [self.dirs(DirOutcome::Kept), volumes_of(metadata)].concat();
        let mut message = kept_and_lost(&what, &kept, &lost);
        if let unmounted @ [_, ..] = &self.dirs(DirOutcome::Unmounted)[..] {
            message += &format!(
                ". What was in {} was not deleted, but the new settings may mount something else there",
                unmounted.join(", ")
            );
        }
        Notice::new(NoticeKind::Recreated, message)
    }

    fn restarted(&self, metadata: &CreationMetadata, keeps_root: bool) -> Notice {
        let what = match self.cause {
            RestartCause::Remount(path) => format!(
                "{path} had changed on the host, so the sandbox was started again to mount it anew"
            ),
            RestartCause::Damaged => {
                "the sandbox's guest could not be reached, so it was started again".into()
            }
            RestartCause::Expired => {
                format!("the sandbox {}, and was started again", expired(metadata))
            }
RestartCause::OutdatedGuest => "the sandbox was idle and ran an earlier release's guest, so it was started again with the current one".into(),
            _ => "the sandbox had stopped, and was started again".into(),
        };
        let (mut kept, mut lost) = (self.dirs(DirOutcome::Kept), self.lost_dirs());
        lost.push("running processes and jobs".into());
        lost.extend([WORKSPACE, HOME].map(String::from).into_iter().filter(|dir| {
            !metadata.persistent_dirs.contains(dir) && !metadata.on_root.contains(dir)
        }));
        kept.extend(metadata.on_root.iter().cloned().chain(volumes_of(metadata)));
        let keeps_state = keeps_root || metadata.effective().persistent;
        for (what, stays) in [("shell state", keeps_state), ("installed packages", keeps_root)] {
            if stays { &mut kept } else { &mut lost }.push(what.into());
        }
        let keeps_tmp = keeps_state && metadata.has_tmp_on_disk();
        if keeps_tmp {
            kept.push(TMP.into());
        }
        let files = match (keeps_tmp, keeps_root) {
            (true, true) if metadata.effective().layout == LayoutKind::Image => "/dev/shm",
            (true, true) => "/var/tmp, /run and /dev/shm",
            (true, false) => "all other directories",
            (false, true) => "/tmp and the other scratch directories",
            (false, false) => "/tmp and all other directories",
        };
        lost.push(format!("and files in {files}"));
        Notice::new(NoticeKind::Restarted, kept_and_lost(&what, &kept, &lost))
    }
}

/// Where its service's volumes are.
fn volumes_of(metadata: &CreationMetadata) -> Vec<String> {
    let volumes = metadata.choices.given.service().into_iter().flat_map(|service| &service.volumes);
    volumes.map(|volume| volume.target.as_str().into()).collect()
}

/// The words for a sandbox that reached `max_lifetime`, to follow "the sandbox".
pub fn expired(metadata: &CreationMetadata) -> String {
    format!("stopped at its max_lifetime of {}", metadata.effective().max_lifetime)
}

fn kept_and_lost(what: &str, kept: &[String], lost: &[String]) -> String {
    if kept.is_empty() {
        format!("{what}. Lost: {}", lost.join(", "))
    } else {
        format!("{what}. Kept: {}. Lost: {}", kept.join(", "), lost.join(", "))
    }
}

pub fn resumed() -> Notice {
    Notice::new(
        NoticeKind::Restarted,
        "the sandbox was paused, and was resumed. Nothing was lost, but its connections may have timed out",
    )
}

/// The notice for a guest that has put back its own deleted files.
pub fn guest_files_restored() -> Notice {
    let message = "a command deleted the sandbox's own files in /.sandbox, and they were put back. Saved shell state and the logs of earlier jobs may be lost";
    Notice::new(NoticeKind::StateLost, message)
}

/// The notice for a new sandbox whose predecessor left nothing to compare with.
pub fn state_was_deleted() -> Notice {
    Notice::new(
        NoticeKind::Recreated,
        "the sandbox's files in `state_dir` were deleted or damaged, so it was ended, and this is a new one. Lost: processes, jobs, shell state, and any durable directory that was deleted too",
    )
}

/// The notice for a new sandbox whose `dirs` have files from one that we do not know of.
pub fn adopted(dirs: &[String]) -> Option<Notice> {
    let list = dirs.join(" and ");
    let message = format!("this is a new sandbox, but an earlier one's files are still in {list}");
    let hint = "{purge} deletes them";
    (!dirs.is_empty()).then(|| Notice::new(NoticeKind::Adopted, message).with_hint(hint))
}
