//! Linux's table of mounts, as /proc/PID/mountinfo gives it.

use std::path::{Path, PathBuf};

#[derive(Debug, Clone, PartialEq)]
pub struct MountPoint {
    pub at: PathBuf,
    /// The directory of its file system that is mounted.
    pub root: PathBuf,
}

pub fn parse(table: &str) -> Vec<MountPoint> {
    let path = |field: &str| {
        let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
        escapes.iter().fold(field.to_owned(), |path, (code, text)| path.replace(code, text)).into()
    };
    let mount = |line: &str| {
        let mut fields = line.split(' ').skip(3);
        Some(MountPoint { root: path(fields.next()?), at: path(fields.next()?) })
    };
    table.lines().filter_map(mount).collect()
}

/// The path of `path` from the top of the file system that it is on.
pub fn within_its_file_system(path: &Path, mounts: &[MountPoint]) -> Option<PathBuf> {
    let above = mounts.iter().filter(|mount| path.starts_with(&mount.at));
    let innermost = above.max_by_key(|mount| mount.at.as_os_str().len())?;
    Some(innermost.root.join(path.strip_prefix(&innermost.at).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_named_from_its_innermost_mount_whatever_characters_that_has() {
        let mounts = parse("1 0 8:1 / / rw\n2 1 8:2 /@home /my\\040home rw\nshort");
        let within = |path: &str| within_its_file_system(path.as_ref(), &mounts).unwrap();
        assert_eq!(
            [within("/my home/me"), within("/my homes")],
            ["/@home/me", "/my homes"].map(PathBuf::from)
        );
    }
}
