//! Looks at the user's own paths, and makes the few files there that a mount needs.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, unlinkat};
use sandbox_core::on_the_host;
use sandbox_domain::Result;
use sandbox_domain::mounts::host_paths::{FileId, PathKind, PathLookup, PathTrace, SafePath};
use sandbox_domain::mounts::mountinfo;
use sandbox_domain::ports::HostPaths;
use sandbox_fs::{Directory, replace_link, type_of};
use sandbox_protocol::Failure;

use super::files;
use super::state_dir::{LocalHost, failed};
use super::trace::{change_time, failed_lookup, look_up, trace_path};

impl HostPaths for LocalHost {
    fn absolute(&self, path: &Path) -> Result<PathBuf> {
        std::path::absolute(path).map_err(|error| on_the_host(Failure::io(path.display(), error)))
    }

    fn trace(&self, path: &Path) -> Result<PathTrace> {
        self.classify_links(trace_path(path)?)
    }

    fn identify(&self, path: &Path) -> Result<Option<FileId>> {
        Ok(if let PathLookup::Some(_, file) = look_up(path)? { Some(file) } else { None })
    }

    fn change_times(&self, path: &Path) -> Result<Vec<i128>> {
        let Some(outermost) = self.writable_above(path)?.pop() else { return Ok(Vec::new()) };
        let mut times = Vec::new();
        for step in path.ancestors().take_while(|step| step.starts_with(outermost)) {
            times.push(match fs::symlink_metadata(step) {
                Ok(file) => change_time(&file),
                Err(error) => failed_lookup(step, error).map(|_| 0)?,
            });
        }
        times.reverse();
        Ok(times)
    }

    fn mount_points(&self) -> Vec<PathBuf> {
        let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
        let mounts = mountinfo::parse(&String::from_utf8_lossy(&table));
        mounts.into_iter().map(|mount| mount.at).collect()
    }

    fn owner(&self, path: &Path) -> Option<u32> {
        fs::metadata(path).ok().map(|file| std::os::unix::fs::MetadataExt::uid(&file))
    }

    fn read_small(&self, path: &Path) -> Option<Vec<u8>> {
        files::read_small(path).ok()
    }

    fn program_start(&self, path: &Path) -> Option<Vec<u8>> {
        files::program_start(path).ok()
    }

    fn names_in(&self, dir: &Path) -> Vec<String> {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    fn write_small(&self, path: &SafePath, content: &[u8]) -> Result<()> {
        files::write_small(path.as_path(), content).map_err(|error| failed(path.as_path(), error))
    }

    fn make_empty(&self, path: &Path, kind: PathKind) -> Result<()> {
        let hint = "create it first, or correct the path";
        files::make_empty(path, kind)
            .map_err(|error| files::path_error("cannot make", path, error, hint))
    }

    fn delete_empty(&self, path: &Path) {
        let Some((Ok(dir), name)) = path.parent().map(Directory::locate).zip(path.file_name())
        else {
            return;
        };
        let is_empty_file = dir
            .stat(name)
            .is_ok_and(|stat| stat.is_some_and(|it| type_of(&it).is_file() && it.st_size == 0));
        // It fails if anything is in a directory, which is what is wanted.
        let _ =
            unlinkat(&dir, name, if is_empty_file { AtFlags::empty() } else { AtFlags::REMOVEDIR });
    }

    fn point_link(&self, link: &Path, source: Option<&Path>, kind: PathKind) -> Result<()> {
        let dir = self.private_dir("links")?;
        let empty =
            dir.join(if kind == PathKind::Directory { "empty-folder" } else { "empty-file" });
        let point = || {
            match (source, kind) {
                (Some(_), _) => {}
                (None, PathKind::Directory) => {
                    fs::DirBuilder::new().recursive(true).mode(0o755).create(&empty)?
                }
                (None, _) => fs::write(&empty, "")?,
            }
            let target = source.unwrap_or(&empty);
            if fs::read_link(link).is_ok_and(|now| now == target) {
                return Ok(());
            }
            let name = link.file_name().unwrap_or_default();
            replace_link(&Directory::locate_trusted(&dir)?, name, target.as_os_str())
        };
        point().map_err(|error| failed(link, error))
    }
}
