//! What is checked around each command of a sandbox with mounts. If nothing has changed, that is only some metadata.
//!
//! A command that touches no ref, the stash, HEAD or the index causes no run of git. A new match of `hide` at a mount's
//! top is covered before the next command, and a deeper one at the next start. `sandbox agent` has the whole mount
//! looked through at each of its starts.

use std::path::{Path, PathBuf};

use sandbox_domain::repository::coverage::{is_readable, is_writable};
use sandbox_domain::repository::mounted::{self, MountWatch};
use sandbox_domain::{Notice, Result};
use sandbox_protocol::Request;

use super::{carry, protection};
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::guest::blocking::blocking;

/// What must happen before a command may run.
pub enum Readiness {
    Ready,
    /// The sandbox needs other mounts, and runs nothing that it would lose.
    Remount,
}

/// Whether the sandbox has anything to watch. One whose guest is older gets its protection at its next start.
fn is_watched(attachment: &Attachment) -> bool {
    let has_mounts =
        attachment.seen.mounted.iter().any(|mounted| mounted.bind.is_users_directory());
    (has_mounts || !attachment.record.metadata.repositories.is_empty())
        && attachment.guest_version >= Request::GitFingerprints { dirs: Vec::new() }.min_version()
}

/// Brings the host's changes in, and checks that the mounts still cover all that they should.
pub async fn before_command(
    context: &Context,
    attachment: &Attachment,
    notices: &mut Vec<Notice>,
) -> Result<Readiness> {
    if !is_watched(attachment) {
        return Ok(Readiness::Ready);
    }
    let (metadata, mounted) = (&attachment.record.metadata, &attachment.seen.mounted);
    let mut watch = attachment.watch(context)?;
    if carry::has_changed_on_host(context, metadata, &watch) {
        notices.extend(carry::carry(context, attachment).await);
        watch = attachment.watch(context)?;
    }
    let dirs = protection::dirs_of(context, metadata, mounted);
    let tops = context.repositories.fingerprint_of_tops(&dirs);
    if watch.is_surveyed && watch.is_in_use && tops == watch.tops {
        return Ok(Readiness::Ready);
    }
    let is_new = attachment.is_new && !watch.is_in_use;
    let mut tolerated = Vec::new();
    if !is_new
        && (!watch.is_surveyed || !appeared(context, attachment, &watch)?.iter().all(Vec::is_empty))
    {
        let surveying = context.clone();
        let survey = blocking(move || protection::survey(&surveying, &dirs)).await?;
        let mut gaps = protection::gaps(context, metadata, mounted, &survey)?;
        for paths in [&mut gaps.pressing, &mut gaps.nested] {
            // What a repository of the sandbox's own names is as much its own as that is.
            let is_own = |path: &PathBuf| watch.tolerated.iter().any(|own| path.starts_with(own));
            paths.retain(|path| !is_own(path));
        }
        if !gaps.pressing.is_empty() || !gaps.nested.is_empty() || gaps.has_excess {
            let is_idle = !watch.is_in_use || attachment.is_busy().await == Some(false);
            if is_idle
                && !metadata.private
                && context.runtime_is(Some(metadata.runtime), |it| it.keeps_root)
            {
                return Ok(Readiness::Remount);
            }
            if !gaps.pressing.is_empty() {
                attachment.update_watch(context, |watch| watch.is_surveyed = false);
                return Err(mounted::needs_new_mounts(&gaps.pressing, metadata.private));
            }
            notices.extend((!gaps.nested.is_empty()).then(|| mounted::left_writable(&gaps.nested)));
            tolerated = gaps.nested;
        }
    }
    attachment.update_watch(context, |watch| {
        (watch.is_surveyed, watch.is_in_use, watch.tops) = (true, true, tops);
        watch.tolerated.extend(tolerated.iter().cloned());
    });
    Ok(Readiness::Ready)
}

/// The git directories, and the files to hide, that are near the mounts' tops and are not covered.
fn appeared(
    context: &Context,
    attachment: &Attachment,
    watch: &MountWatch,
) -> Result<[Vec<PathBuf>; 2]> {
    let (metadata, mounted) = (&attachment.record.metadata, &attachment.seen.mounted);
    let [mut git_dirs, mut hidden] =
        context.repositories.glance(&protection::dirs_of(context, metadata, mounted))?;
    git_dirs.retain(|path| is_writable(metadata, mounted, path) && !watch.tolerated.contains(path));
    hidden.retain(|path| is_readable(metadata, mounted, path) && !watch.tolerated.contains(path));
    Ok([git_dirs, hidden])
}

/// Carries out what a command has done to git's state. `fingerprints` are the guest's, from the command's end.
pub async fn after_command(
    context: &Context,
    attachment: &Attachment,
    fingerprints: &[u64],
) -> Vec<Notice> {
    if !is_watched(attachment) {
        return Vec::new();
    }
    let dirs = protection::dirs_of(context, &attachment.record.metadata, &attachment.seen.mounted);
    let tops = context.repositories.fingerprint_of_tops(&dirs);
    let count = attachment.record.metadata.repositories.len();
    let is_agreed = |watch: &MountWatch| {
        watch.agreed.len() == count && watch.agreed.iter().map(|it| &it.sandbox).eq(fingerprints)
    };
    let last = attachment.last_watch();
    if tops == last.tops && is_agreed(&last) {
        return Vec::new();
    }
    let (watch, mut notices) = (attachment.watch(context).unwrap_or_default(), Vec::new());
    // If this fails, the next command looks again.
    if tops != watch.tops
        && let Ok([git_dirs, hidden]) = appeared(context, attachment, &watch)
    {
        let is_at_a_top = |path: &&PathBuf| {
            dirs.protected.iter().any(|dir| path.parent() == Some(Path::new(dir)))
        };
        let at_tops: Vec<_> = git_dirs.iter().filter(is_at_a_top).cloned().collect();
        notices.extend((!at_tops.is_empty()).then(|| mounted::left_writable(&at_tops)));
        attachment.update_watch(context, |watch| {
            watch.tops = tops;
            watch.tolerated.extend(git_dirs.iter().chain(&hidden).cloned());
        });
    }
    if !is_agreed(&watch) {
        notices.extend(carry::carry(context, attachment).await);
    }
    notices
}
