//! Rollbacks that could lose work: repeated, killed, raced, or short of something.

use std::path::PathBuf;
use std::process::Child;

use super::snapshots::names;
use crate::notices::notice;
use crate::process::{Ran, eventually, file_has};
use crate::world::World;

crate::cases![
    a_second_rollback_keeps_the_first_undo_point: Snapshots & Kernel,
    a_change_to_the_root_alone_gets_an_undo_point: Images & Snapshots & Kernel,
    a_rollback_that_is_killed_among_its_renames_leaves_one_state: Snapshots & HostPaths & Kernel,
    commands_that_are_sent_during_a_rollback_wait_and_run: Snapshots & Kernel,
    a_write_through_another_users_mapping_is_saved_and_undone: Snapshots & Users & Kernel,
    a_present_that_is_too_deep_to_save_can_be_discarded: Snapshots & Kernel,
    a_present_that_is_too_large_to_save_can_be_discarded: Snapshots & Mounting & Kernel,
    directories_come_back_although_the_snapshots_image_was_pruned: Engine & Kernel,
];

fn a_second_rollback_keeps_the_first_undo_point(w: &World) {
    w.sh("echo saved | tee /tmp/f >f");
    w.ok(&["snapshot", "save", "s"]);
    w.ok(&["rollback", "s"]);
    assert_eq!(names(w), ["s"]);
    w.sh("echo first | tee /tmp/f >f");
    w.ok(&["rollback", "s"]);
    assert_eq!(w.sh("cat f /tmp/f"), "saved\nsaved");
    assert!(notice(&w.json(&["rollback", "s"]), "rolled_back").contains("no undo point"));
    assert_eq!(names(w), ["s", "before-rollback"]);

    w.sh("export ONLY=state");
    w.ok(&["rollback", "s"]);
    assert_eq!(names(w), ["s", "before-rollback-1", "before-rollback"]);
    w.ok(&["rollback", "before-rollback-1"]);
    assert_eq!(w.sh("cat f /tmp/f"), "first\nfirst");
    assert_eq!(names(w), ["s", "before-rollback-1", "before-rollback-2", "before-rollback"]);
}

fn a_change_to_the_root_alone_gets_an_undo_point(w: &World) {
    w.use_image("busybox");
    w.sh("mkdir -p /opt/deep; echo saved >/opt/deep/f");
    w.ok(&["snapshot", "save", "s"]);
    w.sh("echo other >/opt/deep/f");
    w.ok(&["rollback", "s"]);
    w.sh("rm /opt/deep/f");
    w.ok(&["rollback", "s"]);
    assert_eq!(names(w), ["s", "before-rollback-1", "before-rollback"]);
    assert_eq!(w.ok(&["run", "--from", "before-rollback-1", "cat /opt/deep/f"]), "other");
}

/// The default task's workspace, as the host has it.
fn workspace(w: &World) -> PathBuf {
    let name = w.json(&["status"])["name"].as_str().unwrap().to_owned();
    w.root.join("state/tasks").join(name).join("workspace")
}

fn a_rollback_that_is_killed_among_its_renames_leaves_one_state(w: &World) {
    let fill = |word: &str| w.sh(&format!("for n in {{1000..6999}}; do echo {word} >$n; done"));
    fill("saved");
    w.ok(&["snapshot", "save", "s"]);
    fill("present");
    let first = workspace(w).join("1000");
    let mut rollback = w.spawn(&["rollback", "s"]);
    while !file_has(&first, "saved") && rollback.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    rollback.kill().and_then(|()| rollback.wait()).unwrap();
    let look = "cat * | sort | uniq -c | xargs";
    // A private sandbox with the task's directories is no way round the repair.
    let found = w.ok(&["run", "--persistent", look]);
    assert!(["6000 present", "6000 saved"].contains(&&*found), "{found}");
    assert_eq!(w.sh(look), found);
}

fn commands_that_are_sent_during_a_rollback_wait_and_run(w: &World) {
    w.sh("echo saved >f");
    w.ok(&["snapshot", "save", "s"]);
    // It takes a while to save, so that many commands find the sandbox frozen.
    w.sh("echo present >f; head -c 60M /dev/urandom >large");
    let mut rollback = w.spawn(&["rollback", "s"]);
    let mut commands = Vec::<Child>::new();
    while rollback.try_wait().unwrap().is_none() {
        let ended = commands.iter_mut().filter_map(|command| command.try_wait().unwrap()).count();
        if commands.len() - ended < 40 {
            commands.push(w.spawn(&["exec", "cat f"]));
        }
        std::thread::sleep(std::time::Duration::from_millis(40));
    }
    Ran::of(rollback).ok();
    let seen: Vec<String> = commands.into_iter().map(|command| Ran::of(command).ok()).collect();
    assert!(seen.iter().all(|text| text == "present" || text == "saved"), "{seen:?}");
    assert_eq!(seen.last().unwrap(), "saved");
}

fn a_write_through_another_users_mapping_is_saved_and_undone(w: &World) {
    // Its first write marks the page as dirty. Later ones change no time.
    let writer = "import mmap, os, time
page = mmap.mmap(os.open('/workspace/f', os.O_RDWR), 3)
for word in b'one', b'two', b'end':
    page[:] = word; print(word.decode(), flush=True)
    while not os.path.exists('/dev/shm/' + word.decode()): time.sleep(.02)";
    w.sh("printf new >f; chmod 666 f");
    let id = w.ok(&["exec", "--detach", "-u", "nobody", "python3", "-c", writer]);
    let wait_for =
        |word: &str| eventually("it wrote", || w.ok(&["job", "logs", &id]).contains(word));
    for word in ["one", "two"] {
        wait_for(word);
        w.ok(&["snapshot", "save", word]);
        w.sh(&format!("touch /dev/shm/{word}"));
    }
    wait_for("end");
    w.ok(&["rollback", "two"]);
    assert_eq!(w.sh("cat f"), "two");
    assert_eq!(w.ok(&["run", "--from", "before-rollback", "cat f"]), "end");
}

/// A rollback is refused for `cause`, changes nothing, and works with `--discard`.
fn is_discarded(w: &World, cause: &str, damage: &str) {
    w.sh("echo saved >f; mkdir kept");
    w.ok(&["snapshot", "save", "s"]);
    w.sh(&format!("echo present >f; {damage}"));
    let error = w.error("limit_exceeded", &["rollback", "s"]);
    assert!(
        error.contains(cause) && error.contains("rollback --discard") && error.len() < 999,
        "{error}"
    );
    assert_eq!(w.sh("cat f"), "present");
    assert!(notice(&w.json(&["rollback", "--discard", "s"]), "rolled_back").contains("discarded"));
    assert_eq!((w.sh("cat f; find * -type d"), names(w)), ("saved\nkept".into(), vec!["s".into()]));
}

fn a_present_that_is_too_deep_to_save_can_be_discarded(w: &World) {
    let dig = "import os\nfor _ in range(2100): os.mkdir(\"d\"); os.chdir(\"d\")";
    is_discarded(w, "too deep", &format!("python3 -c '{dig}'; (cd kept; python3 -c '{dig}')"));
}

fn a_present_that_is_too_large_to_save_can_be_discarded(w: &World) {
    w.disk("../state", "60m");
    is_discarded(w, "space", "head -c 36M /dev/urandom >log");
}

fn directories_come_back_although_the_snapshots_image_was_pruned(w: &World) {
    w.use_image("busybox");
    w.sh("echo saved | tee /etc/f >f");
    w.ok(&["snapshot", "save", "s"]);
    w.sh("echo present | tee /etc/f >f");
    let ours = format!("--filter=label={}-agent=1", w.namespace);
    w.engine(&["rmi", &w.engine(&["images", "-q", &ours]).ok()]).ok();

    assert!(notice(&w.json(&["snapshot", "ls"])[0], "not_in_snapshot").contains("is gone"));
    assert!(w.run(&["snapshot", "ls"]).stderr.contains("is gone"));
    w.error("image_unavailable", &["run", "--from", "s", "true"]);
    assert!(notice(&w.json(&["rollback", "s"]), "not_in_snapshot").contains("THE ROOT"));
    assert_eq!(w.sh("cat f /etc/f"), "saved\npresent");
    assert_eq!(w.json(&["snapshot", "ls"])[1]["notices"].to_string(), "[]");
}
