//! The set-up of a sandbox, in order.
//!
//! The first process is born into new user, mount, pid, IPC and UTS namespaces, and a network one
//! unless the host's is shared. It has every capability there, and gives them up at the end.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::mount::MountFlags;
use rustix::thread::CapabilitySet;
use sandbox_domain::mounts::directories::{GUEST_DIR, TMP};
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::settings::Network;
use sandbox_fs::unless_absent;
use sandbox_protocol::gate::SYSTEM_BUNDLES;

use crate::limits::cgroupfs;
use crate::limits::cgroups::{self, Cgroup, Placeholder};
use crate::overlay::{self, MOUNTED_AT, MountMode, SEALED};
use crate::sandbox_dir::{SandboxDir, TMP_ON_DISK};
use crate::setup::id_map::IdMap;
use crate::setup::script::{Access, DetachedMount, Script};
use crate::setup::seccomp;
use crate::setup::step::{Program, Step, c_string};
use crate::{host_files, installed_etc, unpacked};

/// What one start of a sandbox is set up from.
pub struct Jail<'a> {
    pub dir: &'a SandboxDir,
    /// The targets of the mounts to leave out.
    pub without: &'a [String],
    pub ids: IdMap,
    pub cgroups: &'a [(Cgroup, File)],
    /// Whether systemd will have put the first process into a scope, before its first step.
    pub has_scope: bool,
    /// The guest's stdin, stdout and stderr: the listening socket, something that it never writes to, and the log.
    pub stdio: [RawFd; 3],
}

impl Jail<'_> {
    pub fn script(&self) -> io::Result<Script> {
        let (description, ids) = (&self.dir.description, self.ids);
        let mut script = Script::new(ids.shifted);

        // The limits come first, so that all that follows is charged to them.
        for (group, members) in self.cgroups {
            let purpose = format!("join the cgroup {}", group.path.display());
            script.then(purpose, Step::JoinCgroup(members.as_raw_fd()));
        }
        script.then("hide the host's cgroups", Step::OwnCgroupNamespace);
        // With no controlling terminal, nothing inside can read the user's or type into it.
        script.then("leave the caller's session", Step::NewSession);

        // All that is wanted of the host is cloned now, while its paths lead somewhere and we are still the caller.
        script.then("keep mounts from reaching the host", Step::PrivateMounts);
        let mut links = Vec::new();
        let mut shared: Vec<(String, DetachedMount)> = Vec::new();
        let overlay = match &description.root {
            Some(root) => {
                let how = if root.is_throwaway { MountMode::Volatile } else { MountMode::Writable };
                let flags =
                    if description.may_gain_privileges { MountFlags::NODEV } else { SEALED };
                Some(root.mount_step(&self.dir.path, how, flags, &mut script)?)
            }
            None => {
                for path in host_files::shared(description.network) {
                    let name = path.display().to_string();
                    match path.read_link() {
                        Ok(target) if host_files::DIRS.contains(&&*name) => {
                            links.push((name, target))
                        }
                        _ => shared.push((name, script.clone_tree(&path, Access::System)?)),
                    }
                }
                self.add_to_etc(&mut script, &mut shared, &mut links)?;
                None
            }
        };
        for path in host_files::IN_SYS.into_iter().filter(|path| Path::new(path).exists()) {
            shared.push((path.into(), script.clone_tree(path.as_ref(), Access::System)?));
        }
        for device in host_files::DEVICES.into_iter().filter(|device| Path::new(device).exists()) {
            shared.push((device.into(), script.clone_tree(device.as_ref(), Access::Device)?));
        }
        // The guest reads its counters here. Read-only, so that no command can lift a limit.
        for (group, _) in self.cgroups {
            for target in group.targets() {
                shared.push((target, script.clone_tree(&group.path, Access::System)?));
            }
        }
        let placeholders = cgroups::placeholders(self.cgroups.iter().map(|(group, _)| group));
        for Placeholder { source, target } in &placeholders {
            shared.push((target.clone(), script.clone_tree(source, Access::System)?));
        }
        let guest = self.dir.path.join("guest");
        shared.push((GUEST_DIR.into(), script.clone_tree(&guest, Access::System)?));
        let state = script.clone_tree(&guest.join("state"), Access::Ours)?;
        shared.push((format!("{GUEST_DIR}/state"), state));
        if description.has_tmp_dir() {
            let tmp = self.dir.path.join(TMP_ON_DISK);
            shared.push((TMP.into(), script.clone_tree(&tmp, Access::Ours)?));
        }
        let mut mounts: Vec<_> = description.mounts.iter().collect();
        mounts.retain(|mount| !self.without.contains(&mount.target));
        let mut planned = Vec::new();
        for mount in &mounts {
            let volume;
            let (path, access) = match &mount.source {
                MountSource::Volume(name) => {
                    volume = self.dir.volume(name);
                    (&volume, if mount.read_only { Access::OursReadOnly } else { Access::Ours })
                }
                MountSource::DurableDirectory(path) => (path, Access::Ours),
                MountSource::Host { path, .. } if mount.source == MountSource::null_device() => {
                    (path, Access::Device)
                }
                MountSource::Host { path, .. } if mount.read_only => (path, Access::ReadOnly),
                MountSource::Host { path, .. } => (path, Access::Writable),
                _ => {
                    planned.push(None);
                    continue;
                }
            };
            planned.push(Some(script.clone_tree(path, access)?));
        }
        // It hides the host's directory there, so it comes last.
        if let Some(overlay) = unpacked::mount_for(self.dir)? {
            script.attach_on_host(overlay, MOUNTED_AT)?;
            for (mount, tree) in mounts.iter().zip(&mut planned).filter(|it| it.0.is_overlay()) {
                *tree = Some(script.clone_attached(&format!("{MOUNTED_AT}{}", mount.target))?);
            }
        }

        // From here on, a sandbox that root started has none of root's rights on the host.
        script.become_user(ids);

        // The kernel grants a new /proc only while the old one is in view.
        let proc = script.new_proc();
        // The host's root is detached beneath the new one: what was not cloned above is now out of reach.
        match overlay {
            Some(mount) => script.then(overlay::PURPOSE, mount),
            None => script.then(
                "make an empty root",
                Step::mount("tmpfs", MOUNTED_AT, SEALED, "size=4m,mode=755")?,
            ),
        }
        script.then("leave the host's root", Step::PivotRoot(c_string(MOUNTED_AT)?));

        // A link that an image or an earlier command left can now only lead somewhere inside.
        let has_image = description.root.is_some();
        if has_image {
            self.add_system_files(&mut script)?;
        } else {
            for (path, content) in host_files::own_etc(&ids, description.network) {
                let step = Step::Write(c_string(path)?, content.into_bytes());
                script.parents(path)?.then(format!("write {path}"), step);
            }
        }
        let usual = host_files::LINKS
            .into_iter()
            .filter(|(path, _)| !has_image || path.starts_with("/dev/"));
        links.extend(usual.map(|(path, target)| (path.into(), target.into())));
        for (path, target) in links {
            let step = Step::Link { path: c_string(&path)?, target: c_string(target)? };
            script.parents(&path)?.then(format!("link {path}"), step);
        }
        for (target, tree) in shared {
            script.attach(tree, &target)?;
        }
        if self.has_scope {
            // Its top is that of the sandbox's cgroup namespace, which is the scope.
            let flags = SEALED | MountFlags::NOEXEC | MountFlags::RDONLY;
            script.mount("cgroup2", cgroupfs::ROOT, flags, "")?;
        }
        for placeholder in &placeholders {
            cover(&mut script, placeholder)?;
        }
        let options = "newinstance,ptmxmode=0666,mode=0620";
        script.mount("devpts", "/dev/pts", MountFlags::NOSUID | MountFlags::NOEXEC, options)?;
        script.mount("tmpfs", &format!("{GUEST_DIR}/homes"), SEALED, "size=64m,mode=755")?;
        for (mount, tree) in mounts.into_iter().zip(planned) {
            match (tree, &mount.source) {
                (Some(tree), _) => script.attach(tree, &mount.target)?,
                (None, MountSource::Scratch { size, exec }) => {
                    let flags = if *exec { SEALED } else { SEALED | MountFlags::NOEXEC };
                    let options = format!("size={},mode=1777", size.0);
                    script.mount("tmpfs", &mount.target, flags, &options)?;
                }
                (None, _) => {
                    let flags = SEALED | MountFlags::RDONLY;
                    script.mount("tmpfs", &mount.target, flags, "size=4k,mode=555")?;
                }
            }
        }
        // /proc comes last, since its links to our open descriptors do lead outside.
        script.attach(proc, "/proc")?;
        if description.network == Network::Off {
            script.then("let the guest listen on ports 53, 80 and 443", Step::LowPorts);
        }
        mask_kernel_files(&mut script)?;
        let path = if has_image { "/sys" } else { "/" };
        script.then(format!("make {path} read-only"), Step::ReadOnly(c_string(path)?));

        script.then("set the host name", Step::Hostname(description.hostname().into()));
        if description.network == Network::Off {
            script.then("bring up the sandbox's own loopback", Step::Loopback);
        }

        // Nothing else of the caller's comes along: no descriptor, ignored signal or variable.
        script.then("reset the caller's descriptors and signals", Step::ResetInherited(self.stdio));
        if !description.may_gain_privileges {
            script.then("forbid new privileges", Step::NoNewPrivileges);
        }
        // Root's `tar x` and `cp -a` would fail at each owner that the sandbox does not have.
        if ids.count == 1 && ids.inside.0 == 0 {
            let filter = seccomp::ignore_chown(ids.inside.1)?;
            script.then("ignore changes of owner", Step::Seccomp(filter));
        }
        if ids.shifted && description.forbids_set_uid {
            for filter in seccomp::forbid_set_uid()? {
                script.then("forbid set-uid files", Step::Seccomp(filter));
            }
        }
        // The filter also forbids the new user namespace that would bring capabilities back.
        script.then("filter system calls", Step::Seccomp(seccomp::filter()?));
        // This comes after the filters, which take a capability where new privileges are not forbidden.
        let names = description.privileges.iter().map(|privilege| privilege.name());
        let kept = names.filter_map(CapabilitySet::from_name).collect();
        script.then("drop capabilities", Step::KeepOnly(kept));
        let arguments = vec![c_string(format!("{GUEST_DIR}/guest"))?, c_string("boot-inherited")?];
        let variable = (!has_image).then_some(c"LANG=C.UTF-8");
        script.then("start the guest", Step::Exec(Program { file: None, arguments, variable }));
        Ok(script)
    }

    /// Adds to the `shared` files of the host's what its packages installed in /etc, and a bundle of roots that the guest can add to.
    fn add_to_etc(
        &self,
        script: &mut Script,
        shared: &mut Vec<(String, DetachedMount)>,
        links: &mut Vec<(String, PathBuf)>,
    ) -> io::Result<()> {
        let SandboxDir { path: dir, description, .. } = self.dir;
        // Without either, only some programs fail, so a full disk is no reason not to start.
        let log = |error: &io::Error| tracing::debug!(%error, "a part of /etc is left out");
        let cache = dir.ancestors().nth(2).unwrap_or(dir).join(installed_etc::CACHE);
        if let Ok(Some(files)) = installed_etc::cached(&cache).inspect_err(log) {
            let own = host_files::own_etc(&self.ids, description.network);
            let taken = (shared.iter().map(|(path, _)| path.as_str()))
                .chain(own.iter().map(|(path, _)| *path))
                .chain(host_files::LINKS.map(|(path, _)| path))
                .chain(description.mounts.iter().map(|mount| mount.target.as_str()));
            links.extend(installed_etc::links(&files, &Vec::from_iter(taken.map(Path::new))));
            shared.push((
                installed_etc::MOUNTED_AT.into(),
                script.clone_tree(&files, Access::System)?,
            ));
        }
        let is_shared = |path: &PathBuf| shared.iter().any(|(dir, _)| path.starts_with(dir));
        let bundle =
            SYSTEM_BUNDLES.into_iter().find_map(|path| Path::new(path).canonicalize().ok());
        if let Some(bundle) =
            bundle.filter(|it| description.network == Network::Off && is_shared(it))
        {
            let copy = dir.join("bundle.pem");
            let made = unless_absent(std::fs::remove_file(&copy))
                .and_then(|_| std::fs::copy(&bundle, &copy));
            let made =
                made.and_then(|_| std::fs::set_permissions(&copy, Permissions::from_mode(0o644)));
            if made.inspect_err(log).is_ok() {
                shared
                    .push((bundle.display().to_string(), script.clone_tree(&copy, Access::Ours)?));
            }
        }
        Ok(())
    }

    /// Adds what an engine would add to an image: places for devices, and the files that name hosts.
    fn add_system_files(&self, script: &mut Script) -> io::Result<()> {
        let description = &self.dir.description;
        // Through a link, the guest's own path could lead to one of our open descriptors.
        for path in ["/dev", "/sys", "/proc", GUEST_DIR] {
            script.then(format!("clear {path}"), Step::Unlink(c_string(path)?));
        }
        for path in ["/dev", "/sys"] {
            script.mount("tmpfs", path, SEALED, "size=4m,mode=755")?;
        }
        for (path, content) in
            host_files::network_files(description.network, description.hostname())
        {
            for step in
                [Step::Unlink(c_string(path)?), Step::Write(c_string(path)?, content.into_bytes())]
            {
                script.parents(path)?.then(format!("write {path}"), Step::Optional(step.into()));
            }
        }
        let link =
            Step::Link { path: c_string("/etc/mtab")?, target: c_string("/proc/self/mounts")? };
        script.then("link /etc/mtab", Step::Optional(link.into()));
        Ok(())
    }
}

/// Leaves nothing of a placeholder in view but its list of CPUs, by which Java measures their load.
fn cover(script: &mut Script, Placeholder { source, target }: &Placeholder) -> io::Result<()> {
    script.mount("tmpfs", target, SEALED, "size=64k,mode=755")?;
    if let Ok(cpus) = std::fs::read(source.join("cpuset.cpus")) {
        let path = format!("{target}/cpuset.cpus");
        script.then(format!("write {path}"), Step::Write(c_string(&path)?, cpus));
    }
    script.then(format!("make {target} read-only"), Step::ReadOnly(c_string(target)?));
    Ok(())
}

/// Hides the parts of /proc and /sys that describe the host, and makes the kernel's settings read-only.
fn mask_kernel_files(script: &mut Script) -> io::Result<()> {
    for path in host_files::hidden() {
        let Ok(found) = std::fs::metadata(&path) else { continue };
        let mask = if found.is_dir() {
            Step::mount("tmpfs", &path, SEALED | MountFlags::RDONLY, "size=4k,mode=555")?
        } else {
            Step::Bind { source: c_string("/dev/null")?, target: c_string(&path)? }
        };
        script.then(format!("hide {path}"), mask);
    }
    for path in host_files::READ_ONLY_IN_PROC.into_iter().filter(|path| Path::new(path).exists()) {
        let bind = Step::Bind { source: c_string(path)?, target: c_string(path)? };
        script.then(format!("make {path} a mount"), bind);
        script.then(format!("make {path} read-only"), Step::ReadOnly(c_string(path)?));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use runtime_fake::samples;
    use rustix::mount::MountAttrFlags;
    use sandbox_domain::ports::GuestFiles;

    use super::*;

    /// The steps for an ordinary user's sandbox, by what each is for.
    fn steps() -> Vec<(String, Step)> {
        let (root, plan) = (tempfile::tempdir().unwrap(), samples::strict(&crate::TRAITS).unwrap());
        let guest = GuestFiles { program: Vec::new().into(), boot: String::new() };
        SandboxDir::create(root.path(), &plan, &guest, None).unwrap();
        let dir = SandboxDir::open(&root.path().join(&plan.metadata.name)).unwrap().unwrap();
        let mut ids = IdMap::for_caller(None);
        (ids.shifted, ids.count) = (false, 1);
        Jail { dir: &dir, without: &[], ids, cgroups: &[], has_scope: false, stdio: [0, 1, 2] }
            .script()
            .unwrap()
            .steps
    }

    #[test]
    fn the_last_steps_give_up_capabilities_privileges_and_system_calls() {
        let steps: Vec<Step> = steps().into_iter().map(|(_, step)| step).collect();
        let [
            ..,
            Step::ResetInherited(_),
            Step::NoNewPrivileges,
            Step::Seccomp(_),
            Step::Seccomp(_),
            Step::KeepOnly(kept),
            Step::Exec(_),
        ] = steps[..]
        else {
            panic!("a step of the hardening is missing");
        };
        assert_eq!(
            kept,
            CapabilitySet::DAC_OVERRIDE | CapabilitySet::CHOWN | CapabilitySet::FOWNER
        );
    }

    #[test]
    fn nothing_of_the_hosts_is_taken_after_its_root_is_left_and_little_is_writable() {
        let steps = steps();
        let left = steps.iter().position(|(_, step)| matches!(step, Step::PivotRoot(_))).unwrap();
        for (index, (purpose, step)) in steps.iter().enumerate() {
            if let Step::CloneTree { attributes, .. } = step {
                assert!(index < left && attributes.contains(MountAttrFlags::MOUNT_ATTR_NOSUID));
                let writable = !attributes.contains(MountAttrFlags::MOUNT_ATTR_RDONLY);
                let is_its_own =
                    ["/guest/state", "/tmp", "/bundle.pem"].iter().any(|it| purpose.ends_with(it));
                assert_eq!(writable, is_its_own, "{purpose}");
            }
        }
        assert!(steps.iter().any(|(_, step)| matches!(step, Step::Loopback)));
    }
}
