//! Whether this machine allows the namespaces. Its settings can say yes where it does not, so we try.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::thread::{CapabilitySet, capabilities};
use sandbox_domain::{Error, ErrorKind, Result};

use crate::setup::child::PausedChild;
use crate::setup::id_map::IdMap;
use crate::setup::script::{Access, Script};
use crate::setup::step::Step;

static PROVED: AtomicBool = AtomicBool::new(false);

const CONTAINER_REMEDY: &str = "start this container with --security-opt seccomp=unconfined --security-opt systempaths=unconfined";

/// Each sysctl that can forbid user namespaces, the value that does, and the remedy.
const SYSCTLS: [(&str, &str, &str); 3] = [
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "give this program an AppArmor profile with `userns,`, or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`",
    ),
    ("user/max_user_namespaces", "0", "run `sudo sysctl user.max_user_namespaces=15000`"),
];

/// Runs the steps that locked-down machines refuse.
pub fn try_namespaces() -> Result<()> {
    let attempt = || {
        let ids = IdMap::for_caller(None);
        let mut script = Script::new(false);
        script.then("keep mounts from reaching the host", Step::PrivateMounts);
        script.clone_tree("/dev/null".as_ref(), Access::Device)?;
        script.become_user(ids);
        script.new_proc();
        PausedChild::spawn(&mut script, ids, false)?.run()
    };
    if !PROVED.load(Ordering::Relaxed) {
        check_root_may_mount()?;
        attempt().map_err(forbidden)?;
        PROVED.store(true, Ordering::Relaxed);
    }
    Ok(())
}

/// Root's sandboxes are other users, for whom it makes id-mapped mounts. Letting one be root itself would weaken it.
fn check_root_may_mount() -> Result<()> {
    let may_mount =
        || capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::SYS_ADMIN));
    if !IdMap::for_caller(None).shifted || may_mount() {
        return Ok(());
    }
    let remedy = if is_in_container() {
        format!(
            "{CONTAINER_REMEDY}, and with either --cap-add SYS_ADMIN or a --user other than root"
        )
    } else {
        "give it that capability, or run it as an ordinary user".into()
    };
    Err(Error::unsupported(
        "the native runtime needs CAP_SYS_ADMIN when root runs it, and this process lacks that",
        format!("{remedy}; or use {{set image}} to run on an engine"),
    ))
}

fn is_in_container() -> bool {
    ["/.dockerenv", "/run/.containerenv"].iter().any(|sign| Path::new(sign).exists())
}

/// The error for namespaces that could not be made, with the likeliest remedy.
pub fn forbidden(error: io::Error) -> Error {
    let is_set = |switch: &str, value: &str| {
        std::fs::read_to_string(format!("/proc/sys/{switch}"))
            .is_ok_and(|found| found.trim() == value)
    };
    let remedy = match SYSCTLS.iter().find(|(switch, value, _)| is_set(switch, value)) {
        Some((_, _, remedy)) => remedy,
        None if is_in_container() => CONTAINER_REMEDY,
        None => "use Linux 5.12 or later (WSL 2, not WSL 1) with user namespaces allowed",
    };
    let forbidden = Error::unsupported(
        format!("this machine does not allow the user namespaces of the native runtime: {error}"),
        format!("{remedy}; or use {{set image}} to run on an engine"),
    );
    // "No space" is the kernel's word for the limit on namespaces, and says nothing of a disk.
    if error.kind() == io::ErrorKind::StorageFull {
        return forbidden;
    }
    let message = format!("cannot start a native sandbox: {error}");
    let failed = Error::new(ErrorKind::StartFailed, message, "").caused_by(error);
    if failed.machine_fault().is_some() { failed } else { forbidden }
}

#[cfg(test)]
mod tests {
    use rustix::process::{DumpableBehavior, dumpable_behavior};

    #[test]
    fn launches_leave_the_caller_dumpable() {
        let launches = [(); 8].map(|()| std::thread::spawn(super::try_namespaces));
        if launches.map(|launch| launch.join().unwrap()).iter().any(Result::is_err) {
            return eprintln!("skipped: this machine does not allow the namespaces");
        }
        assert_eq!(dumpable_behavior(), Ok(DumpableBehavior::Dumpable));
    }
}
