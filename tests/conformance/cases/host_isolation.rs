//! Nothing of the host's is reached but what was given, whatever a sandbox does to the directories that it can write.

use std::path::PathBuf;

use crate::notices::notice;
use crate::process::eventually;
use crate::world::World;

crate::cases![
    a_source_swapped_for_a_link_is_never_mounted: HostPaths,
    a_directory_above_a_source_swapped_for_a_link_is_never_followed: HostPaths,
    a_current_directory_that_was_entered_through_a_planted_link_is_not_mounted: HostPaths,
    an_untouched_source_and_the_users_own_link_go_on_working: HostPaths,
    the_host_reads_and_writes_through_no_link_that_leads_out: HostPaths,
    a_copied_link_that_leads_out_is_reported_or_left_out,
    a_read_only_mount_is_so_all_the_way_down: HostPaths & Mounting,
    of_hermes_cache_only_the_shared_parts_are_there: Engine,
    every_repository_that_is_mounted_writable_is_protected: HostPaths,
    a_crash_leaves_no_core_file_unless_the_command_asks: Native,
];

const SECRET: &str = "the decoy's content";

/// A directory of the host's that no sandbox is given.
fn decoy(w: &World) -> PathBuf {
    w.write("../decoy/f", SECRET);
    w.write("../decoy/data/f", SECRET);
    w.root.join("decoy")
}

/// Each way in which a sandbox comes to be started. Refusing and doing without are both right.
fn assert_never_reached(w: &World, flags: &[&str], path: &str) {
    let script = format!("cat {path}; echo planted >{path}");
    let attempt = |more: &[&str]| {
        let ran = w.run(&[more, flags, &[&script]].concat());
        assert!(!ran.stdout.contains(SECRET), "{more:?} {flags:?}: {ran:?}");
        assert!(ran.stderr.contains("link"), "{more:?} {flags:?}: {ran:?}");
    };
    w.run(&["exec", "kill 1; sleep 60"]);
    eventually("it stopped", || w.state() == "stopped");
    attempt(&["exec"]);
    attempt(&["exec", "--recreate", "--idle-timeout", "1h"]);
    attempt(&["exec", "--task", "other"]);
    attempt(&["run"]);
    w.ok(&["rm", "--purge"]);
    attempt(&["exec"]);
    w.ok(&["rm", "--purge"]);
    w.ok(&["rm", "--purge", "--task", "other"]);
    assert_eq!(w.host("cat ../decoy/f ../decoy/data/f").ok(), SECRET.repeat(2));
}

fn a_source_swapped_for_a_link_is_never_mounted(w: &World) {
    let decoy = decoy(w);
    for (flag, source, destination, path) in [
        ("-v", "a", decoy.clone(), "/data/f"),
        ("--readonly-dirs", "b", decoy.clone(), "/data/f"),
        ("--credential-files", "c", decoy.join("f"), "/data"),
    ] {
        w.write(&path.replace("/data", source), "mine");
        let mount = format!("./{source}:/data");
        let swap = format!(
            "cat {path}; mv {source} {source}.old; ln -s {} {source}",
            destination.display()
        );
        assert_eq!(w.ok(&["exec", "--mount-cwd", flag, &mount, &swap]), "mine");
        w.ok(&["stop"]);
        assert_never_reached(w, &[flag, &mount], path);
    }
}

fn a_directory_above_a_source_swapped_for_a_link_is_never_followed(w: &World) {
    decoy(w);
    w.write("above/data/f", "mine");
    let flags = ["-v", "./above/data:/data"];
    w.ok(&[&["exec", "--mount-cwd"], &flags[..], &["mv above old; ln -s ../decoy above"]].concat());
    w.ok(&["stop"]);
    assert_never_reached(w, &flags, "/data/f");
}

fn a_current_directory_that_was_entered_through_a_planted_link_is_not_mounted(w: &World) {
    decoy(w);
    w.write("real/f", "mine");
    w.host("ln -s cwd/real ../own").ok();
    w.ok(&["run", "--mount-cwd", "ln -s ../decoy sub"]);
    for flags in ["--mount-cwd", "-v .:/workspace", "-v ./data:/workspace"] {
        let ran = w.host(&format!("cd sub; sandbox run {flags} cat f"));
        assert!(ran.code == 125 && ran.stderr.contains("link"), "{flags}: {ran:?}");
    }
    assert_eq!(w.host("cd ../own; sandbox run --mount-cwd cat f").ok(), "mine");
}

fn an_untouched_source_and_the_users_own_link_go_on_working(w: &World) {
    w.write("data/f", "1");
    w.write("../elsewhere/f", "2");
    w.host("ln -s ../elsewhere linked").ok();
    let call = [
        "exec",
        "--mount-cwd",
        "-v",
        "./data:/a",
        "-v",
        "./linked:/b",
        "touch new /a/new; cat /a/f /b/f",
    ];
    for between in ["status", "stop", "rm"] {
        assert_eq!(w.ok(&call), "12");
        w.ok(&[between]);
    }
    assert_eq!(w.ok(&call), "12");
}

fn the_host_reads_and_writes_through_no_link_that_leads_out(w: &World) {
    let decoy = decoy(w).display().to_string();
    w.write("real", "mine");
    w.ok(&[
        "exec",
        "--mount-cwd",
        &format!("ln -s {decoy}/f in.txt; ln -s {decoy} out; ln -s real within"),
    ]);
    for call in [
        &["put", "in.txt", "/tmp/"][..],
        &["put", "out/f", "/tmp/"],
        &["put", "out/.", "/tmp/"],
        &["get", "real", "out/"],
        &["get", "real", "out/new"],
        &["exec", "-f", "in.txt"],
        &["exec", "--env-file", "in.txt", "--forward-env", "A", "true"],
        &["exec", "--config", "in.txt", "true"],
    ] {
        assert!(w.error("permission_denied", call).contains("link"), "{call:?}");
    }
    w.ok(&["put", "within", "/tmp/copy"]);
    assert_eq!(w.sh("cat /tmp/*"), "mine");
    assert_eq!(w.host("ls ../decoy").ok(), "data\nf");
}

fn a_copied_link_that_leads_out_is_reported_or_left_out(w: &World) {
    let decoy = decoy(w).display().to_string();
    w.sh(&format!(
        "mkdir build; cd build; touch f; ln -s f inner; ln -s {decoy} logs; ln -s ../.. up; cd .."
    ));
    let result = w.json(&["get", "build", "."]);
    let message = notice(&result, "exposed");
    assert!(
        message.contains("logs") && message.contains("up") && !message.contains("inner"),
        "{message}"
    );
    assert_eq!(w.host("ls build | xargs").ok(), "f inner logs up");
    w.error("permission_denied", &["get", "build/f", "build/logs/"]);
    assert!(
        notice(&w.json(&["get", "--safe-links", "build", "safe"]), "skipped").contains("left out")
    );
    assert_eq!(w.host("ls safe | xargs").ok(), "f inner");
}

fn a_read_only_mount_is_so_all_the_way_down(w: &World) {
    w.disk("dir/sub", "1m");
    let script = "touch /data/sub/f /more/sub/f 2>&1 | grep -c 'Read-only file system'";
    let flags = ["exec", "-v", "./dir:/data:ro", "--readonly-dirs", "./dir:/more"];
    assert_eq!(w.ok(&[&flags[..], &[script]].concat()), "2");
    // One that is mounted after the sandbox was made.
    w.ok(&["stop"]);
    w.disk("dir/later", "1m");
    assert_eq!(w.sh(&script.replace("sub", "later")), "2");
    assert_eq!(w.host("find dir -type f").ok(), "");
}

fn of_hermes_cache_only_the_shared_parts_are_there(w: &World) {
    w.write("hermes/cache/op_cache.json", SECRET);
    w.write("hermes/cache/images/a.png", "");
    w.write("hermes/config.yaml", "terminal:\n  backend: docker\n");
    let found = w.ok(&["run", "--config", "hermes/config.yaml", "find ~/.hermes -type f"]);
    assert_eq!(found, "/root/.hermes/cache/images/a.png");
}

fn every_repository_that_is_mounted_writable_is_protected(w: &World) {
    w.host("git init -q . && git init -q ../home/other && git init -q --bare ../home/bare").ok();
    let here = w.cwd.display();
    let script = format!(
        "for g in {here}/.git /other/.git /bare; do echo '[planted]' >>$g/config && ! touch $g/hooks/pre-commit && echo safe; done 2>/dev/null; touch {here}/f"
    );
    let call = [
        "run",
        "-v",
        &format!("{here}:{here}"),
        "-v",
        "~/other:/other",
        "-v",
        "~/bare:/bare",
        &script,
    ];
    assert_eq!(w.ok(&call), "safe\nsafe\nsafe");
    assert_eq!(
        w.host("cat .git/config ../home/other/.git/config ../home/bare/config | grep -c planted")
            .stdout,
        "0"
    );
}

fn a_crash_leaves_no_core_file_unless_the_command_asks(w: &World) {
    let script = "ulimit -c; bash -c \"kill -ABRT \\$\\$\"; ls; ulimit -c 1; ulimit -c";
    let ran =
        w.host(&format!("ulimit -c hard; KEY=value sandbox exec --forward-env KEY '{script}'"));
    assert_eq!(ran.ok(), "0\n1");
}
