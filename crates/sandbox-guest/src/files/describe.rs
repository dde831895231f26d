//! Describing files, one line of JSON each.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_fs::unless_absent;
use sandbox_protocol::Metadata;

use crate::users::user::read_accounts;

/// The deepest that a listing goes, which bounds the stack.
const MAX_DEPTH: u32 = 256;

/// Has the names of users and groups, by their ids.
pub struct Describer {
    users: HashMap<String, String>,
    groups: HashMap<String, String>,
}

impl Describer {
    pub fn new() -> Self {
        // Of two rows with one id, the first counts.
        let names = |table| {
            read_accounts(table).iter().rev().map(|row| (row[2].clone(), row[0].clone())).collect()
        };
        Self { users: names("/etc/passwd"), groups: names("/etc/group") }
    }

    /// Writes the line for `path`. True if that is a directory.
    pub fn describe(&self, path: &Path, output: &mut impl Write) -> io::Result<bool> {
        let metadata = fs::symlink_metadata(path)?;
        let target = metadata.is_symlink().then(|| fs::read_link(path)).transpose()?;
        let name = |names: &HashMap<String, String>, id: u32| {
            names.get(&id.to_string()).cloned().unwrap_or_else(|| id.to_string())
        };
        let description = Metadata {
            name: path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned(),
            mode: metadata.mode(),
            size: metadata.len(),
            modified: metadata.mtime(),
            target_mode: target.as_ref().and_then(|_| Some(fs::metadata(path).ok()?.mode())),
            link: target.map(|target| target.display().to_string()),
            path: PathBuf::from_iter(path.components()).display().to_string(),
            owner: name(&self.users, metadata.uid()),
            group: name(&self.groups, metadata.gid()),
        };
        serde_json::to_writer(&mut *output, &description)?;
        output.write_all(b"\n").map(|()| metadata.is_dir())
    }

    /// Describes what is in `dir`, and in its directories down to `depth`. What vanishes meanwhile is left out.
    pub fn list(&self, dir: &Path, depth: u32, output: &mut impl Write) -> io::Result<()> {
        for entry in fs::read_dir(dir)? {
            let path = entry?.path();
            if unless_absent(self.describe(&path, output))? == Some(true) && depth > 1 {
                unless_absent(self.list(&path, depth.min(MAX_DEPTH) - 1, output))?;
            }
        }
        Ok(())
    }
}
