//! Snapshots that are unpacked, and the overlays of them that private sandboxes have as their workspace and home.
//!
//! ```text
//! unpacked-1/ID/files/   the snapshot's directories, with the owners that sandboxes have on the host
//!              /users    the boot of the machine in which they were written; each sandbox that has them has a hard link to it
//! unpacked-1/.old-…      one that is to go once no sandbox has it
//! ```
//!
//! Only the machine's root can mount an overlay in which a directory can be renamed, and hard links stay one file. So nobody else gets one.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use rustix::fs::ResolveFlags;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use sandbox_domain::Result;
use sandbox_domain::mounts::mount::{Mount, MountSource};
use sandbox_domain::ports::Overlays;
use sandbox_domain::snapshot::overlay::Unpacking;
use sandbox_fs::unless_absent;

use crate::archive_helper;
use crate::errors::{failed, gone};
use crate::init_process::boot_id;
use crate::native::{Native, blocking};
use crate::sandbox_dir::{SandboxDir, names_in};
use crate::setup::id_map::{IdMap, has_all_ids};
use crate::setup::step::{c_string, clone_tree};

pub const FILES: &str = "files";
const USERS: &str = "users";
/// The kernel's own directory beside a sandbox's changes.
const WORK: &str = "files-work";
const DISCARDED: &str = ".old-";

/// The directory of the unpacked snapshots, for the sandboxes in `root`.
fn dir_beside(root: &Path) -> PathBuf {
    root.with_file_name("unpacked-1")
}

/// Mounts the overlay of a new sandbox, if it has one, and attaches it nowhere. Each of its directories is in that at its own path.
pub fn mount_for(sandbox: &SandboxDir) -> io::Result<Option<OwnedFd>> {
    let mounts = &sandbox.description.mounts;
    let Some(MountSource::Overlay { lower }) =
        mounts.iter().find(|mount| mount.is_overlay()).map(|mount| &mount.source)
    else {
        return Ok(None);
    };
    let (ids, upper) = (sandbox.ids(), sandbox.path.join(FILES));
    ids.make_dir(&upper)?;
    let Some(lower) = lower else {
        for Mount { target, .. } in mounts.iter().filter(|mount| mount.is_overlay()) {
            ids.make_dir(&upper.join(target.trim_start_matches('/')))?;
        }
        let tree = clone_tree(&c_string(upper)?, MountAttrFlags::empty(), ResolveFlags::empty());
        return Ok(Some(tree?));
    };
    let unpacked = dir_beside(sandbox.path.parent().unwrap_or(&sandbox.path)).join(lower);
    fs::hard_link(unpacked.join(USERS), sandbox.path.join(USERS))?;
    fs::create_dir(sandbox.path.join(WORK))?;
    mount_overlay(&unpacked.join(FILES), &upper, &sandbox.path.join(WORK)).map(Some)
}

fn mount_overlay(lower: &Path, upper: &Path, work: &Path) -> io::Result<OwnedFd> {
    let context = mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    let dirs = [File::open(lower)?, File::open(upper)?, File::open(work)?];
    for (key, dir) in ["lowerdir", "upperdir", "workdir"].into_iter().zip(&dirs) {
        mount::fsconfig_set_string(&context, key, format!("/proc/self/fd/{}", dir.as_raw_fd()))?;
    }
    for (key, value) in [("redirect_dir", "on"), ("index", "on"), ("metacopy", "off")] {
        mount::fsconfig_set_string(&context, key, value)?;
    }
    // It is never mounted again, so its end need not wait for the disk.
    mount::fsconfig_set_flag(&context, "volatile")?;
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}

/// Tries an overlay in `dir`, since on some file systems the kernel turns those options off without an error.
fn try_overlay(dir: &Path) -> io::Result<()> {
    let [lower, upper, work] = ["lower", "upper", "work"].map(|name| dir.join(name));
    for made in [&lower.join("dir"), &upper, &work] {
        fs::create_dir_all(made)?;
    }
    File::create(lower.join("file"))?;
    fs::hard_link(lower.join("file"), lower.join("link"))?;
    let overlay = mount_overlay(&lower, &upper, &work)?;
    let top = PathBuf::from(format!("/proc/self/fd/{}", overlay.as_raw_fd()));
    fs::rename(top.join("dir"), top.join("moved"))?;
    fs::write(top.join("file"), "changed")?;
    if fs::read(top.join("link"))?.is_empty() {
        return Err(io::Error::other("a write has parted two hard links"));
    }
    Ok(())
}

/// Deletes the discarded snapshots that no sandbox has any more. What stays is left to the next call.
pub fn collect(root: &Path) {
    let dir = dir_beside(root);
    for name in names_in(&dir).unwrap_or_default().iter().filter(|it| it.starts_with(DISCARDED)) {
        let users = unless_absent(fs::metadata(dir.join(name).join(USERS)));
        if users.is_ok_and(|users| users.is_none_or(|users| users.nlink() == 1))
            && let Err(error) = archive_helper::delete(&dir.join(name))
        {
            tracing::debug!(%error, "an unpacked snapshot stays");
        }
    }
}

#[async_trait]
impl Overlays for Native {
    async fn unpacking(&self, snapshot: &str) -> Result<Unpacking> {
        if !(IdMap::for_caller(None).shifted && has_all_ids()) {
            return Ok(Unpacking::Unsupported);
        }
        // Its files were not synced, so they count only until the machine starts again.
        let boot = fs::read_to_string(dir_beside(&self.root).join(snapshot).join(USERS));
        if boot.is_ok_and(|then| boot_id().is_ok_and(|now| now == then)) {
            return Ok(Unpacking::Done);
        }
        let root = self.root.clone();
        blocking(move || {
            let make = || {
                DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
                tempfile::tempdir_in(&root)
            };
            let tried = try_overlay(make().map_err(|error| failed(&root, error))?.path());
            let tried = tried.inspect_err(|error| tracing::debug!(%error, "no overlay works here"));
            Ok(if tried.is_ok() { Unpacking::Due } else { Unpacking::Unsupported })
        })
        .await
    }

    async fn keep(&self, helper: &str, snapshot: &str) -> Result<()> {
        let helper = self.find(helper)?.ok_or_else(|| gone(&self.root))?.path;
        self.discard(snapshot).await?;
        let (dir, snapshot) = (dir_beside(&self.root), snapshot.to_owned());
        blocking(move || {
            let keep = || {
                let draft = helper.join("unpacked");
                fs::create_dir(&draft)?;
                fs::rename(helper.join(FILES), draft.join(FILES))?;
                fs::write(draft.join(USERS), boot_id()?)?;
                DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
                fs::rename(draft, dir.join(snapshot))
            };
            keep().map_err(|error| failed(&dir, error))
        })
        .await
    }

    fn is_untouched(&self, id: &str, dir: &str) -> Result<bool> {
        let sandbox = self.find(id)?.ok_or_else(|| gone(&self.root))?;
        // It is the top of a mount inside, so no command can have put a link in its place.
        let upper = sandbox.path.join(FILES).join(dir.trim_start_matches('/'));
        let entries = unless_absent(fs::read_dir(&upper)).map_err(|error| failed(&upper, error))?;
        Ok(entries.is_none_or(|mut entries| entries.next().is_none()))
    }

    fn unpacked(&self) -> Result<Vec<String>> {
        let mut names = names_in(&dir_beside(&self.root))?;
        names.retain(|name| !name.starts_with(DISCARDED));
        Ok(names)
    }

    async fn discard(&self, snapshot: &str) -> Result<()> {
        let (root, dir) = (self.root.clone(), dir_beside(&self.root));
        let now = sandbox_fs::fingerprint::now();
        let renamed = fs::rename(dir.join(snapshot), dir.join(format!("{DISCARDED}{now}")));
        if unless_absent(renamed).map_err(|error| failed(&dir, error))?.is_none() {
            return Ok(());
        }
        blocking(move || {
            collect(&root);
            Ok(())
        })
        .await
    }
}
