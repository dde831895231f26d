//! Copying an image's directories for a new sandbox, from one container's archive into another's.
//!
//! The copy is made once, and a durable directory gets its name only when it is whole. Devices, pipes, capabilities and
//! the set-id bits of files are not copied. An engine does not hand over access lists, and on Podman every file becomes
//! the default user's.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandbox_domain::mounts::directories::seed_target;
use sandbox_domain::mounts::mount::Mount;
use sandbox_domain::mounts::worktrees::lexically;
use sandbox_domain::ports::{CopyDestination, ImageCopy, OnProgress};
use sandbox_domain::runtime::image_contents::{Amount, Seed};
use sandbox_domain::{Error, ErrorKind, Progress, Result};
use sandbox_fs::archive::{Kind, Member, Reader, Writer};
use tokio::io::AsyncReadExt;
use tokio_util::io::SyncIoBridge;

use crate::archives::{self, Archives, BUFFER_SIZE, GuestDirectory, OnTypeConflict, Tar};
use crate::refusals::Answer;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// A copy that stands still for so many intervals, five minutes, has stalled.
const MAX_IDLE_REPORTS: u32 = 1500;

pub async fn copy(
    engine: &dyn Archives,
    request: &ImageCopy<'_>,
    progress: OnProgress,
) -> Result<()> {
    let mut helpers = Vec::new();
    let mut outcome = copy_through(&mut helpers, engine, request, &progress).await;
    for id in helpers {
        outcome = outcome.and(engine.remove(&id, true).await.map(drop));
    }
    outcome
}

/// Copies each directory. The ids of the helper containers that it makes go into `helpers`, also if it fails.
async fn copy_through(
    helpers: &mut Vec<String>,
    engine: &dyn Archives,
    request: &ImageCopy<'_>,
    progress: &OnProgress,
) -> Result<()> {
    let mut make = async |helper| {
        let id = archives::make_helper(engine, helper, GuestDirectory::OnItsRoot).await?;
        helpers.push(id.clone());
        Ok::<_, Error>(id)
    };
    let is_little = request.seeds.iter().all(|seed| seed.from.amount < Amount::Much);
    let (to, mounts) = match &request.destination {
        CopyDestination::Durable(helper) => (make(helper).await?, None),
        CopyDestination::Root(id, mounts) => (id.to_string(), Some(*mounts)),
    };
    // A container serves one archive at a time, so one helper will do only for what fits in memory.
    let from =
        if is_little && mounts.is_none() { to.clone() } else { make(&request.source).await? };
    for seed in request.seeds {
        let path = &seed.from.path;
        let gone = || archives::unreadable(path, io::ErrorKind::NotFound.into());
        let mut tar = engine.export(&from, path).await?.ok_or_else(gone)?;
        if from == to {
            let mut bytes = Vec::new();
            tar.read_to_end(&mut bytes).await.map_err(|error| archives::unreadable(path, error))?;
            tar = Box::pin(Cursor::new(bytes));
        }
        let dir = if mounts.is_some() { seed.to.into() } else { seed_target(seed.to) };
        let rewriter = Rewriter::new(seed, mounts.unwrap_or_default());
        let bytes = rewriter.bytes.clone();
        let activity = format!("copying the image's {path}");
        let report = |finished| {
            if seed.from.amount == Amount::Much {
                progress(Progress::new(&activity, bytes.load(Ordering::Relaxed), None, finished));
            }
        };
        let outcome = tokio::select! {
            outcome = import_rewritten(engine, tar, rewriter, &to, &dir) => outcome,
            () = until_stalled(&bytes, || report(false)) => Ok(Err("it stalled".into())),
        };
        report(true);
        outcome?.map_err(|reason| {
            let message = format!("cannot copy the image's {path} to {}: {reason}", seed.to);
            let hint = "try again, or use {set layout=image}, which copies nothing";
            Error::new(ErrorKind::StartFailed, message, hint).caused_by_text(&reason)
        })?;
    }
    Ok(())
}

async fn import_rewritten(
    engine: &dyn Archives,
    tar: Tar,
    rewriter: Rewriter,
    id: &str,
    dir: &str,
) -> Result<Answer> {
    let (writer, reader) = tokio::io::duplex(4 * BUFFER_SIZE);
    let writer = BufWriter::with_capacity(BUFFER_SIZE, SyncIoBridge::new(writer));
    let (read, written) = tokio::join!(
        archives::read(tar, move |bytes| rewriter.rewrite(bytes, writer)),
        engine.import(id, dir, Box::pin(reader), OnTypeConflict::Fail)
    );
    // An engine may hang up once it has seen the archive's end.
    Ok(match read {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.to_string()),
        _ => written?,
    })
}

/// Ends once `bytes` has stood still for long.
async fn until_stalled(bytes: &AtomicU64, report: impl Fn()) {
    let (mut last, mut idle) = (0, 0);
    while idle < MAX_IDLE_REPORTS {
        report();
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let now = bytes.load(Ordering::Relaxed);
        (last, idle) = (now, if now == last { idle + 1 } else { 0 });
    }
}

/// Turns the archive of a directory into one of its content.
struct Rewriter {
    /// Where the directory is in the image.
    from: PathBuf,
    owner: Option<(u32, u32)>,
    /// The mounts in the destination, which are not ours to write.
    mounts: Vec<PathBuf>,
    bytes: Arc<AtomicU64>,
}

impl Rewriter {
    fn new(seed: &Seed, mounts: &[Mount]) -> Self {
        let inside =
            |mount: &Mount| Some(Path::new(&mount.target).strip_prefix(seed.to).ok()?.into());
        Self {
            from: seed.from.path.clone().into(),
            owner: seed.owner,
            mounts: mounts.iter().filter_map(inside).collect(),
            bytes: Arc::default(),
        }
    }

    fn rewrite(&self, input: &mut dyn Read, output: impl Write) -> io::Result<()> {
        let mut archive = Reader::new(Counted(input, &self.bytes));
        let mut copy = Writer::new(output);
        while let Some(member) = archive.next_member()? {
            if let Some(member) = self.copy_of(member) {
                copy.append(&member, &mut archive)?;
            }
        }
        // Only the stream's own end tells a whole archive from one that stopped between two entries.
        archive.finish()?;
        copy.finish()
    }

    /// The member as the copy has it, or `None` if it is left out.
    fn copy_of(&self, mut member: Member) -> Option<Member> {
        let is_dir = member.kind == Kind::Directory;
        member.path = self.inner_path(&member.path, is_dir)?;
        member.kind = match member.kind {
            kind @ (Kind::File | Kind::Directory) => kind,
            Kind::Symlink(target) => Kind::Symlink(self.target_of(&member.path, target)),
            Kind::HardLink(target) => Kind::HardLink(self.inner_path(&target, false)?),
            Kind::Pipe | Kind::CharacterDevice | Kind::BlockDevice => return None,
        };
        // A durable directory is on the host, where a set-uid file of root's or a capability has no place.
        member.mode &= if is_dir { 0o3777 } else { 0o777 };
        member.attributes.retain(|(name, _)| {
            name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_")
        });
        if let Some((uid, gid)) = self.owner {
            member.owner = (uid.into(), gid.into());
        }
        Some(member)
    }

    /// A link's target in the copy. One that climbs out is made absolute: it would lead elsewhere, and Docker refuses it.
    fn target_of(&self, link: &Path, target: PathBuf) -> PathBuf {
        let dir = link.parent().unwrap_or(link);
        let climbs = target.components().filter(|part| *part == Component::ParentDir).count();
        if climbs > dir.components().count() {
            lexically(&self.from.join(dir), &target)
        } else {
            target
        }
    }

    /// An entry's name beneath the top directory. `None` for that directory, and for what would get in a mount's way.
    fn inner_path(&self, path: &Path, is_dir: bool) -> Option<PathBuf> {
        let name: PathBuf = path.components().skip(1).collect();
        let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
        let collides =
            |mount: &PathBuf| name.starts_with(mount) || (!is_dir && mount.starts_with(&name));
        (is_plain && !name.as_os_str().is_empty() && !self.mounts.iter().any(collides))
            .then_some(name)
    }
}

struct Counted<'a>(&'a mut dyn Read, &'a AtomicU64);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use tar::{EntryType, Header};

    use super::*;

    fn archive(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, kind, content) in entries {
            let mut header = Header::new_gnu();
            header.set_entry_type(*kind);
            header.set_mode(0o4755);
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(if kind.is_file() { content.len() as u64 } else { 0 });
            if kind.is_file() || kind.is_dir() {
                builder.append_data(&mut header, name, content.as_bytes()).unwrap();
            } else {
                builder.append_link(&mut header, name, content).unwrap();
            }
        }
        builder.into_inner().unwrap()
    }

    fn rewritten(mut bytes: &[u8]) -> io::Result<Vec<String>> {
        let rewriter = Rewriter {
            from: "/home/dev".into(),
            owner: Some((7, 8)),
            mounts: vec!["a/mount".into(), "b/mount".into()],
            bytes: Arc::default(),
        };
        let mut output = Vec::new();
        rewriter.rewrite(&mut bytes, &mut output)?;
        let describe = |entry: io::Result<tar::Entry<'_, _>>| {
            let entry = entry?;
            let (name, link, header) =
                (entry.path()?, entry.link_name()?.unwrap_or_default(), entry.header());
            Ok(format!(
                "{} {:o} {} {}",
                name.display(),
                header.mode()?,
                header.uid()?,
                link.display()
            ))
        };
        tar::Archive::new(&output[..]).entries()?.map(describe).collect()
    }

    #[test]
    fn nothing_is_copied_into_a_mount_or_over_the_way_to_one() {
        let entries = [
            ("dev", EntryType::Directory, ""),
            ("dev/a", EntryType::Directory, ""),
            ("dev/a/mount/x", EntryType::Regular, "x"),
            ("dev/a/f", EntryType::Regular, "f"),
            ("dev/b", EntryType::Symlink, "/elsewhere"),
            ("dev/same", EntryType::Link, "dev/a/f"),
        ];
        assert_eq!(
            rewritten(&archive(&entries)).unwrap(),
            ["a 755 7 ", "a/f 755 7 ", "same 755 7 a/f"]
        );
    }

    #[test]
    fn a_link_leads_where_it_led_in_the_image() {
        let links = [("dev/a/in", "../f"), ("dev/a/out", "../../other/f"), ("dev/far", "/opt")];
        let entries = links.map(|(name, target)| (name, EntryType::Symlink, target));
        assert_eq!(
            rewritten(&archive(&entries)).unwrap(),
            ["a/in 755 7 ../f", "a/out 755 7 /home/other/f", "far 755 7 /opt"]
        );
    }

    #[test]
    fn an_archive_that_ends_within_a_file_is_an_error() {
        let whole = archive(&[("dev/f", EntryType::Regular, &"x".repeat(2000))]);
        assert!(rewritten(&whole[..1500]).is_err());
    }
}
