//! A caller that is suspended, as by Ctrl-Z, while it holds a lock.

use std::process::Child;

use rustix::process::Signal;

use crate::process::{Ran, eventually, file_has, first_line, signal, spawn};
use crate::world::World;

crate::cases![
    a_suspended_diff_does_not_hold_up_apply_for_ever,
    a_suspended_save_does_not_hold_up_commands_for_ever: Native,
    a_suspended_holder_of_any_other_lock_is_named: Native,
    a_suspended_holder_of_the_images_is_named: Store,
];

/// A stopped process. It is killed if a case fails.
struct Suspended(Child);

impl Suspended {
    fn stop(child: Child) -> Self {
        signal(child.id(), Signal::STOP);
        eventually("it has stopped", || file_has(format!("/proc/{}/stat", child.id()), ") T "));
        Self(child)
    }

    /// One that has locked the file or directory that `pattern` names, as a caller does.
    fn holding(w: &World, pattern: &str) -> Self {
        let script = format!("exec flock --no-fork {pattern} sh -c 'echo held; exec sleep 600'");
        let mut child = spawn(w.program("sh").args(["-c", &script]));
        assert_eq!(first_line(&mut child), "held");
        Self::stop(child)
    }

    #[track_caller]
    fn is_named_by(&self, mut call: Child) {
        eventually("the call gives up", || call.try_wait().unwrap().is_some());
        let ran = Ran::of(call);
        let named = format!("process {} is suspended", self.0.id());
        let error = &ran.json()["error"];
        assert!(ran.code == 125 && error["kind"] == "busy", "{ran:?}");
        assert!(error["message"].as_str().unwrap().contains(&named), "{ran:?}");
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn a_suspended_diff_does_not_hold_up_apply_for_ever(w: &World) {
    w.write("file", "old");
    w.ok(&["exec", "--copy-cwd", "echo new >file; head -c 8M /dev/urandom >large"]);
    let mut caught = None;
    eventually("a diff is stopped with the lock", || {
        let mut diff = w.spawn(&["diff", "--stat"]);
        let pid = diff.id();
        let has_lock = || {
            let locks = std::fs::read_dir(w.root.join("state/locks")).unwrap().flatten();
            let mut locks =
                locks.filter(|lock| lock.path().extension() == Some("baseline".as_ref()));
            locks.next().is_some() && file_has("/proc/locks", &format!("WRITE {pid} "))
        };
        while !has_lock() {
            if diff.try_wait().unwrap().is_some() {
                return false;
            }
        }
        caught = Some(Suspended::stop(diff)).filter(|_| has_lock());
        caught.is_some()
    });
    caught.unwrap().is_named_by(w.spawn(&["apply", "--json", "file"]));
    w.ok(&["apply", "file"]);
    assert_eq!(w.host("cat file").ok(), "new");
}

fn a_suspended_save_does_not_hold_up_commands_for_ever(w: &World) {
    w.sh("head -c 99M /dev/zero >large");
    let save = w.spawn(&["snapshot", "save", "s"]);
    eventually("it is frozen", || w.host("ls ../state/tasks/*/snapshots/*.list").code == 0);
    Suspended::stop(save).is_named_by(w.spawn(&["exec", "--json", "touch ran"]));
    assert_eq!(w.sh("ls"), "large");
}

fn a_suspended_holder_of_any_other_lock_is_named(w: &World) {
    w.sh("true");
    w.ok(&["snapshot", "save", "first"]);
    let snapshots = Suspended::holding(w, "../state/tasks/*/snapshots");
    let saving = w.spawn(&["snapshot", "save", "--json", "second"]);
    w.ok(&["exec", "--task", "other", "true"]);
    let name = w.json(&["status", "--task", "other"])["name"].as_str().unwrap().to_owned();
    let sandbox = Suspended::holding(w, &format!("../state/native/{name}"));
    sandbox.is_named_by(w.spawn(&["stop", "--json", "--task", "other"]));
    snapshots.is_named_by(saving);
}

fn a_suspended_holder_of_the_images_is_named(w: &World) {
    w.set("SANDBOX_IMAGE_DIR", w.dir("../images").display());
    Suspended::holding(w, "../images").is_named_by(w.spawn(&[
        "image",
        "pull",
        "--json",
        &w.image("busybox"),
    ]));
}
