//! The work on files for a Dockerfile's steps: both ends of a `COPY`, and making a layer of what a `RUN` wrote.

use std::fs;
use std::io::{self, BufRead, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sandbox_fs::archive::{Kind, Member, Reader, Writer};
use sandbox_fs::sources::{self, names_in};
use sandbox_fs::{ReadOnlyDirs, unless_absent};
use sandbox_protocol::builds::{Destination, IN_ARCHIVE, IN_DIRECTORY, LONE_FILE};

use super::form::ArchiveForm;
use super::{pack, unpack};
use crate::users::user::read_accounts;

/// What each start of a sandbox writes into its root. Under an engine they are mounts, so no layer has them either.
const WRITTEN_AT_START: [&str; 4] =
    ["/.sandbox", "/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];

/// Writes the files that `COPY --from` takes of this image.
pub fn pack_sources(output: impl Write, names: &[String]) -> io::Result<()> {
    let (mut archive, root) = (Writer::new(output), Path::new("/"));
    for name in names {
        let found = sources::find(root, name)?;
        if found.is_empty() && !sources::has_wildcard(name) {
            return Err(sources::not_found(name, "the image that it copies from"));
        }
        for source in found {
            let (path, own_name) =
                (root.join(source.resolved), source.named.file_name().unwrap_or_default());
            let top_name = if path.is_dir() {
                IN_DIRECTORY.into()
            } else {
                Path::new(LONE_FILE).join(own_name)
            };
            pack::append_tree(&mut archive, &path, &top_name, ArchiveForm::Copy)?;
        }
    }
    archive.finish()
}

/// Puts the files of a `COPY` in their places.
pub fn copy(input: impl BufRead, destination: &Destination) -> io::Result<()> {
    let owner = destination.owner.as_deref().map(look_up_owner).transpose()?;
    let make_dirs = |dir: &Path| make_dirs(dir, owner.unwrap_or_default());
    let target =
        PathBuf::from_iter(["/".as_ref()].into_iter().chain(names_in(destination.path.as_ref())));
    if destination.path.ends_with('/') {
        make_dirs(&target)?;
    }
    // An archive's `..` cannot leave the destination.
    let below_target = |name: &Path| {
        target.join(PathBuf::from_iter(names_in(&PathBuf::from_iter(name.iter().skip(1)))))
    };
    let place = |mut member: Member| {
        let is_lone = member.path.starts_with(LONE_FILE);
        if !member.path.starts_with(IN_ARCHIVE) {
            member.mode = destination.mode.unwrap_or(member.mode);
        }
        member.path = if is_lone && !target.is_dir() {
            // A file is written through a link at its destination, as by `cp`.
            fs::canonicalize(&target).unwrap_or_else(|_| target.clone())
        } else {
            below_target(&member.path)
        };
        if member.kind == Kind::Directory && member.path == target {
            return make_dirs(&target).map(|()| None);
        }
        make_dirs(member.path.parent().unwrap_or(&target))?;
        // A link such as /bin stays, and gets the directory's files.
        if member.kind == Kind::Directory && member.path.is_symlink() && member.path.is_dir() {
            return Ok(None);
        }
        if member.kind != Kind::Directory
            && member.path.symlink_metadata().is_ok_and(|it| it.is_dir())
        {
            return Err(io::Error::other(format!(
                "{} is a directory, and cannot become a file",
                member.path.display()
            )));
        }
        if let Kind::HardLink(other) = &mut member.kind {
            *other = below_target(other);
        }
        if let Some((uid, gid)) = owner {
            member.owner = (uid.into(), gid.into());
        }
        Ok(Some(member))
    };
    let mut archive = Reader::new(input);
    unpack::unpack_placed(&mut archive, "/".as_ref(), ArchiveForm::Copy, place)?;
    archive.finish()
}

/// Makes the missing directories of a path, for `owner`.
fn make_dirs(dir: &Path, owner: (u32, u32)) -> io::Result<()> {
    let missing: Vec<&Path> = dir.ancestors().take_while(|dir| !dir.is_dir()).collect();
    for dir in missing.into_iter().rev() {
        // A link that leads nowhere yet. The kernel has told it from one that leads in a circle.
        if let (Ok(target), Ok(false)) = (dir.read_link(), dir.try_exists()) {
            make_dirs(&dir.parent().unwrap_or(dir).join(target), owner)?;
            continue;
        }
        let named = |error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("cannot make the directory {}: {error}", dir.display()),
            )
        };
        fs::create_dir(dir).map_err(named)?;
        unpack::set_owner(dir, owner.0, owner.1)?;
        fs::set_permissions(dir, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Reads `USER[:GROUP]`. With no group, a name has its own, and a number the one of that number.
fn look_up_owner(spec: &str) -> io::Result<(u32, u32)> {
    let row = |table, kind, name: &str| {
        let missing = || io::Error::other(format!("the image has no {kind} {name:?}"));
        read_accounts(table).into_iter().find(|row| row[0] == name).ok_or_else(missing)
    };
    let number = |text: &str| text.parse::<u32>().map_err(io::Error::other);
    let (user, group) = spec.split_once(':').unwrap_or((spec, ""));
    let (uid, own_gid) = match (user, number(user)) {
        ("root", _) => (0, 0),
        (_, Ok(id)) => (id, id),
        _ => row("/etc/passwd", "user", user)
            .and_then(|row| Ok((number(&row[2])?, number(&row[3])?)))?,
    };
    let gid = match group {
        "" => own_gid,
        "root" => 0,
        _ => number(group).or_else(|_| number(&row("/etc/group", "group", group)?[2]))?,
    };
    Ok((uid, gid))
}

/// Deletes from an upper directory what was put there to start its sandbox. `targets` are those of its mounts.
pub fn remove_mount_points(targets: &[String]) -> io::Result<()> {
    let is_ours =
        fs::read_link("/etc/mtab").is_ok_and(|target| target == Path::new("/proc/self/mounts"));
    for path in WRITTEN_AT_START.into_iter().chain(is_ours.then_some("/etc/mtab")) {
        // If /etc is no directory here, nothing was written into one.
        if Path::new(path)
            .parent()
            .is_some_and(|dir| dir.symlink_metadata().is_ok_and(|it| it.is_dir()))
        {
            unless_absent(sandbox_fs::remove_all(path.as_ref(), ReadOnlyDirs::Unlock))?;
        }
    }
    for target in targets.iter().map(String::as_str).chain(["/dev", "/proc", "/sys", "/etc"]) {
        for dir in Path::new(target).ancestors() {
            if fs::remove_dir(dir).is_err() {
                break;
            }
        }
    }
    Ok(())
}
