//! `setup`, `on_start`, and what else a task remembers.

use crate::process::{Ran, eventually};
use crate::target::Need;
use crate::world::World;

crate::cases![
    setup_runs_once_in_each_new_sandbox,
    a_failed_setup_fails_the_call_and_is_tried_again: HostPaths,
    on_start_runs_after_every_start_fork_and_rollback: Snapshots,
    a_task_remembers_the_names_that_it_forwards_and_its_env_file,
];

fn setup_runs_once_in_each_new_sandbox(w: &World) {
    let setup = "sleep .3; echo ran >>count; export READY=yes; cd /tmp";
    let callers: Vec<_> = (0..3)
        .map(|_| w.spawn(&["exec", "--setup", setup, "echo $READY $PWD; cat count"]))
        .collect();
    for caller in callers {
        assert_eq!(Ran::of(caller).ok(), "yes /workspace\nran");
    }
    if w.target.has(Need::Snapshots) {
        w.ok(&["stop"]);
        assert_eq!(w.sh("cat count"), "ran");
        assert_eq!(w.ok(&["exec", "--recreate", "--idle-timeout", "1h", "cat count"]), "ran\nran");
    }
    assert_eq!(w.ok(&["run", "--setup", "echo ran >count\r\n", "cat count"]), "ran");
}

fn a_failed_setup_fails_the_call_and_is_tried_again(w: &World) {
    w.set("TOKEN", "the-forwarded-value");
    let flags =
        ["--copy-cwd", "--forward-env", "TOKEN", "--setup", "echo out $TOKEN; cat needed >made"];
    let error = w.error("start_failed", &[&["exec"], &flags[..], &["touch ran"]].concat());
    assert!(error.contains("exit status 1:\nout <hidden>\ncat: needed: No such file"), "{error}");
    w.error("start_failed", &["exec", "touch ran"]);
    assert!(w.ok(&["diff", "--stat"]).ends_with("made"));

    let corrected =
        w.error("start_failed", &["exec", "--setup", "cat needed >made; exit $?", "touch ran"]);
    assert!(!corrected.contains("out"), "{corrected}");
    w.write("needed", "copied first");
    assert_eq!(w.ok(&["exec", "--copy-cwd", "cat made; ! ls ran 2>/dev/null"]), "copied first");
    w.error("drift", &["exec", "--setup", "true", "true"]);
}

fn on_start_runs_after_every_start_fork_and_rollback(w: &World) {
    let flags = [
        "--setup",
        "echo setup >>~/log",
        "--on-start",
        "echo a, b >>~/log; sleep 600",
        "--on-start",
        "[ -d / ]",
    ];
    w.ok(&[&["exec"], &flags[..], &["true"]].concat());
    let has_started = |task: &str, times: usize| {
        let expected = format!("setup{}", "\na, b".repeat(times));
        // A call would start them too, so the host's copy of the home is read.
        let log = format!("cat ../state/tasks/*-{task}-*/home/log");
        eventually(&expected, || w.host(&log).stdout == expected);
        let jobs = w.json(&["job", "ls", "--task", task]);
        let sleeps =
            |job: &&serde_json::Value| job["state"] == "running" && job["command"] != "[ -d / ]";
        assert_eq!(jobs.as_array().unwrap().iter().filter(sleeps).count(), 1, "{jobs}");
    };
    has_started("default", 1);
    w.ok(&["snapshot", "save", "first"]);
    w.ok(&["stop"]);
    w.ok(&["ports"]);
    has_started("default", 2);
    w.ok(&["fork", "other"]);
    has_started("other", 3);
    w.sh("echo changed >>~/log");
    w.ok(&["rollback", "first"]);
    has_started("default", 2);
    assert_eq!(w.ok(&["run", "--from", "first", "grep -c setup ~/log"]), "1");
}

fn a_task_remembers_the_names_that_it_forwards_and_its_env_file(w: &World) {
    w.set("A", "first-of-a");
    w.set("ONCE", "only-once");
    w.write("../keys.env", "B=first-of-b");
    let echo = "echo $A $B $ONCE";
    assert_eq!(
        w.ok(&["exec", "--forward-env", "A,B", "--env-file", "../keys.env", echo]),
        "first-of-a first-of-b"
    );
    w.ok(&["stop"]);
    w.set("A", "second-of-a");
    assert_eq!(w.sh(echo), "second-of-a first-of-b");
    assert_eq!(w.ok(&["exec", "--forward-env", "ONCE", echo]), "only-once");
    assert_eq!(w.sh(echo), "second-of-a first-of-b");
    assert_eq!(w.ok(&["run", echo]), "");
    assert_eq!(w.host("grep -rl -e -of-a -e -of-b ../state").stdout, "");

    w.host("rm ../keys.env").ok();
    assert_eq!(w.sh(echo), "second-of-a");
    w.ok(&["exec", "--recreate", "--forward-env", "", "true"]);
    assert_eq!(w.sh(echo), "");

    w.write("../home/.config/sandbox/config.toml", "forward_env = ['A']");
    assert_eq!(w.ok(&["exec", "--task", "filed", echo]), "second-of-a");
    w.write("../home/.config/sandbox/config.toml", "");
    assert_eq!(w.ok(&["exec", "--task", "filed", echo]), "");
}
