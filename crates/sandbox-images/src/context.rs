//! Reading the files of a `COPY` or an `ADD` from a build's context.
//!
//! A link is resolved as if the context were the root, so none leads out of it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use sandbox_domain::build::Build;
use sandbox_domain::build::steps::CopyStep;
use sandbox_fs::archive::{Kind, Member, Reader, Writer};
use sandbox_fs::sources::{self, Source};
use sandbox_fs::{Directory, Step, Walk, mode_of, type_of};
use sandbox_protocol::builds::{IN_ARCHIVE, IN_DIRECTORY, LONE_FILE};
use sha2::{Digest, Sha256};

use crate::dockerignore::Ignored;
use crate::layers::{Hashed, uncompressed};

/// Writes what `copy` takes to `output`, if there is one, as the guest's `copy` reads it. Gives a digest of all but the times.
///
/// The context's path has no link in it.
pub fn pack(build: &Build, copy: &CopyStep, output: Option<&mut dyn Write>) -> io::Result<String> {
    let mut packer = Packer {
        archive: output.map(Writer::new),
        hasher: Sha256::new(),
        count: 0,
        unpacks: copy.unpacks,
    };
    if !copy.sources.is_empty() {
        let ignored = Ignored::of(build)?;
        for name in &copy.sources {
            let before = packer.count;
            for source in sources::find(&build.context, name)? {
                packer.add_source(&build.context, &source, &ignored)?;
            }
            if packer.count == before && !sources::has_wildcard(name) {
                return Err(sources::not_found(
                    name,
                    &format!("{}, or .dockerignore leaves it out", build.context.display()),
                ));
            }
        }
    }
    for (name, content) in &copy.inline {
        let mut member =
            Member::new(Path::new(LONE_FILE).join(name.replace('/', "")), Kind::File, 0o644);
        member.size = content.len() as u64;
        member.modified.0 = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64);
        packer.add(&member, content.as_bytes())?;
    }
    packer.archive.map_or(Ok(()), Writer::finish)?;
    Ok(sandbox_fs::hex(packer.hasher.finalize()))
}

struct Packer<'a> {
    archive: Option<Writer<&'a mut dyn Write>>,
    hasher: Sha256,
    count: usize,
    unpacks: bool,
}

impl Packer<'_> {
    fn add_source(&mut self, root: &Path, source: &Source, ignored: &Ignored) -> io::Result<()> {
        let path = root.join(&source.resolved);
        if source.named != source.resolved && ignored.has(&source.named) {
            return Ok(());
        }
        let parent = Directory::locate(path.parent().unwrap_or(root))?;
        let mut walk = Walk::of_entry(parent, path.file_name().unwrap_or(".".as_ref())).sorted();
        // The directories above this entry that are left out themselves. An exception in one brings it in.
        let mut pending: Vec<Member> = Vec::new();
        while let Some(step) = walk.step()? {
            let Step::Entry(entry) = step else {
                pending.pop();
                continue;
            };
            let below: PathBuf = walk.path().iter().skip(1).collect();
            let in_context: PathBuf = source.resolved.iter().chain(&below).collect();
            let named = |error: io::Error| {
                io::Error::new(error.kind(), format!("{}: {error}", in_context.display()))
            };
            let is_ignored = ignored.has(&in_context);
            if is_ignored && !(entry.is_dir() && ignored.has_exceptions()) {
                continue;
            }
            let is_lone = walk.depth() == 0 && !entry.is_dir();
            let name = if is_lone {
                Path::new(LONE_FILE).join(source.named.file_name().unwrap_or_default())
            } else {
                Path::new(IN_DIRECTORY).iter().chain(&below).collect()
            };
            let Some(member) = describe(walk.dir(), &entry.name, name).map_err(named)? else {
                continue;
            };
            let is_dir = member.kind == Kind::Directory;
            if is_ignored {
                pending.push(member);
            } else {
                pending.drain(..).try_for_each(|dir| self.add(&dir, io::empty()))?;
                self.add_entry(walk.dir(), &entry.name, &member, is_lone).map_err(named)?;
            }
            if is_dir {
                walk.enter(&entry).map_err(named)?;
            }
        }
        Ok(())
    }

    fn add_entry(
        &mut self,
        dir: &Directory,
        name: &OsStr,
        member: &Member,
        is_lone: bool,
    ) -> io::Result<()> {
        if member.kind != Kind::File {
            return self.add(member, io::empty());
        }
        let mut file = dir.file(name)?;
        if !(is_lone && self.unpacks && self.archive.is_some() && is_tar(&mut file)?) {
            return self.add(member, file);
        }
        self.with_hashing(member, file, |archive, bytes| {
            let mut members = Reader::new(uncompressed(bytes)?);
            let placed =
                |name: &Path| Path::new(IN_ARCHIVE).iter().chain(sources::names_in(name)).collect();
            while let Some(mut member) = members.next_member()? {
                member.path = placed(&member.path);
                if let Kind::HardLink(target) = &mut member.kind {
                    *target = placed(target);
                }
                archive.append(&member, &mut members)?;
            }
            Ok(())
        })
    }

    fn add(&mut self, member: &Member, data: impl Read) -> io::Result<()> {
        self.with_hashing(member, data, |archive, data| archive.append(member, data))
    }

    /// Adds `member` and its data to the digest, while `write` puts them into the archive.
    fn with_hashing(
        &mut self,
        member: &Member,
        data: impl Read,
        write: impl FnOnce(&mut Writer<&mut dyn Write>, &mut dyn Read) -> io::Result<()>,
    ) -> io::Result<()> {
        let Member { path, kind, mode, size, .. } = member;
        self.count += 1;
        self.hasher.update(format!("{path:?} {kind:?} {mode} {size}\n"));
        let mut data = Hashed(data.take(*size), std::mem::take(&mut self.hasher), 0);
        if let Some(archive) = &mut self.archive {
            write(archive, &mut data)?;
        }
        io::copy(
            &mut io::BufReader::with_capacity((*size).clamp(1, 256 << 10) as usize, &mut data),
            &mut io::sink(),
        )?;
        self.hasher = data.1;
        Ok(())
    }
}

/// The member for an entry, which root is to own. `None` for one that is gone, or is a socket or a device.
fn describe(dir: &Directory, entry: &OsStr, name: PathBuf) -> io::Result<Option<Member>> {
    let Some(found) = dir.stat(entry)? else { return Ok(None) };
    let kind = match type_of(&found) {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Directory,
        FileType::Symlink => Kind::Symlink(OsStr::from_bytes(&dir.link(entry)?).into()),
        FileType::Fifo => Kind::Pipe,
        _ => return Ok(None),
    };
    let size = if kind == Kind::File { found.st_size.unsigned_abs() } else { 0 };
    Ok(Some(Member {
        size,
        modified: (found.st_mtime, found.st_mtime_nsec as u32),
        ..Member::new(name, kind, mode_of(&found))
    }))
}

/// Whether the file is a tar archive, compressed or not. As for Docker, its content decides and not its name.
fn is_tar(file: &mut File) -> io::Result<bool> {
    let first = uncompressed(&*file).and_then(|bytes| Reader::new(bytes).next_member());
    file.rewind()?;
    Ok(matches!(first, Ok(Some(_))))
}
