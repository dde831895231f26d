//! Where in cgroup v2 the caller may make groups.
//!
//! Each part of the tree has one writer. Under systemd that is systemd, also for root, except below
//! a unit with `Delegate=yes`.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::cgroupfs::{AVAILABLE, ENABLED, is_writable, listed_in};

/// Where a delegated unit's own processes go.
const LEAF: &str = "supervisor";
/// How often processes are moved. One that forks while it is moved leaves a child behind, for the next round.
const MAX_ROUNDS: usize = 100;

/// A cgroup that is the caller's to divide.
#[derive(Debug, PartialEq)]
pub struct ParentCgroup {
    pub path: PathBuf,
    /// Whether it is a delegated unit's own cgroup, where systemd starts the unit's processes.
    is_unit: bool,
}

impl ParentCgroup {
    /// Finds the nearest one at or above `own`, the caller's cgroup. `root` is where the tree is mounted.
    pub fn find(root: &Path, own: &Path, has_systemd: bool) -> Option<Self> {
        let groups: Vec<_> = own.ancestors().take_while(|group| group.starts_with(root)).collect();
        let below_root = &groups[..groups.len().checked_sub(1)?];
        let unit = below_root.iter().copied().find(|group| is_unit(group));
        let top = match unit {
            Some(unit) => is_delegated(unit).then_some(unit)?,
            // An administrator has made a tree beside systemd's.
            None if has_systemd => below_root.last()?,
            None => root,
        };
        let ours = groups.iter().filter(|group| group.starts_with(top) && is_writable(group));
        ours.map(|group| Self { path: group.into(), is_unit: Some(*group) == unit })
            .find(Self::can_have_children)
    }

    /// Whether its children can have controllers. But for the true root, those of a cgroup with processes cannot.
    fn can_have_children(&self) -> bool {
        let has_memory = |file| listed_in(&self.path, file).contains(&"memory");
        let is_root = || !self.path.join("cgroup.type").exists();
        let is_empty = || self.processes().is_ok_and(|pids| pids.is_empty());
        self.is_unit || has_memory(ENABLED) || (has_memory(AVAILABLE) && (is_root() || is_empty()))
    }

    fn processes(&self) -> io::Result<String> {
        fs::read_to_string(self.path.join("cgroup.procs"))
    }

    /// Gives its children these controllers.
    pub fn enable(&self, controllers: &[&str]) -> io::Result<()> {
        let enabled = listed_in(&self.path, ENABLED);
        let missing = controllers.iter().filter(|controller| !enabled.contains(controller));
        let request: Vec<_> = missing.map(|controller| format!("+{controller}")).collect();
        if request.is_empty() {
            return Ok(());
        }
        for _ in 0..MAX_ROUNDS {
            if self.is_unit {
                self.move_processes_to_leaf()?;
            }
            match fs::write(self.path.join(ENABLED), request.join(" ")) {
                Err(error) if self.is_unit && error.kind() == io::ErrorKind::ResourceBusy => {}
                written => return written,
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    /// Moves the unit's processes into [`LEAF`], as systemd asks of a delegated unit. They stay in the unit, and under its limits.
    fn move_processes_to_leaf(&self) -> io::Result<()> {
        let leaf = self.path.join(LEAF);
        for pid in self.processes()?.lines() {
            fs::create_dir_all(&leaf)?;
            match fs::write(leaf.join("cgroup.procs"), pid) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                moved => moved?,
            }
        }
        Ok(())
    }
}

fn is_unit(group: &Path) -> bool {
    let kinds = ["service", "scope", "slice", "socket", "mount", "swap"];
    group.extension().is_some_and(|ending| kinds.iter().any(|kind| ending == *kind))
}

/// Whether the unit is delegated to us. systemd marks such a unit, and gives it to its user. Before release 251 only root sees the mark.
fn is_delegated(unit: &Path) -> bool {
    let is_ours = |group: &Path| {
        group.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw())
    };
    let is_marked = ["user.delegate", "trusted.delegate"].iter().any(|name| {
        let mut value = [0; 1];
        rustix::fs::getxattr(unit, *name, &mut value).is_ok() && value == *b"1"
    });
    // All below a user's manager has that user as its owner, delegated or not.
    is_ours(unit) && (is_marked || !unit.parent().is_some_and(is_ours))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tree in which every group has every controller, and only `own` has a process.
    fn tree(own: &str) -> (tempfile::TempDir, PathBuf) {
        let root = tempfile::tempdir().unwrap();
        let own = root.path().join(own);
        fs::create_dir_all(&own).unwrap();
        for group in own.ancestors().take_while(|group| group.starts_with(root.path())) {
            let processes = if group == own { "7\n" } else { "" };
            for (file, content) in [
                (AVAILABLE, "cpu memory pids"),
                (ENABLED, ""),
                ("cgroup.type", "domain"),
                ("cgroup.procs", processes),
            ] {
                fs::write(group.join(file), content).unwrap();
            }
        }
        (root, own)
    }

    #[test]
    fn nothing_that_systemd_has_not_delegated_is_a_parent_though_it_is_writable() {
        for own in ["system.slice/a.service", "user.slice/user@1.service/app.slice/a.scope", ""] {
            let (root, own) = tree(own);
            assert_eq!(ParentCgroup::find(root.path(), &own, true), None, "{own:?}");
        }
    }

    #[test]
    fn outside_systemds_tree_the_parent_is_the_nearest_group_with_no_process() {
        for has_systemd in [false, true] {
            let (root, own) = tree("jobs/mine");
            let parent = ParentCgroup::find(root.path(), &own, has_systemd).unwrap();
            assert_eq!(parent, ParentCgroup { path: root.path().join("jobs"), is_unit: false });
        }
        // As in a container, whose processes are not ours to move.
        let (root, own) = tree("");
        assert_eq!(ParentCgroup::find(root.path(), &own, false), None);
    }
}
