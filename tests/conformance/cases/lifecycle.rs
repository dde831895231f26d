use std::os::unix::net::UnixListener;
use std::time::Duration;

use rustix::process::Signal;

use crate::notices::notice;
use crate::process::{Ran, eventually, file_has, host_processes, run, signal};
use crate::target::Need;
use crate::world::World;

crate::cases![
    a_sandbox_removed_or_stopped_between_commands_comes_back_with_a_notice,
    a_paused_sandbox_is_resumed: Engine,
    a_sandbox_lost_during_a_command_is_outcome_unknown,
    a_sandbox_paused_during_a_command_is_outcome_unknown: Engine,
    a_dead_or_silent_engine_is_an_error: Engine,
    a_killed_run_leaves_no_process_and_the_reaper_takes_the_rest,
    a_failed_start_leaves_nothing,
    a_sandbox_that_cannot_start_is_replaced: Engine,
    an_idle_sandbox_stops_and_wakes_with_its_state,
    the_reaper_takes_only_what_has_been_stopped_long_enough,
    opening_reaps_now_and_then,
    a_loss_is_reported_although_the_call_then_fails,
];

fn a_sandbox_removed_or_stopped_between_commands_comes_back_with_a_notice(w: &World) {
    for (action, kind, variable) in [("stop", "restarted", "1"), ("rm", "recreated", "")] {
        w.sh("echo kept >f; touch /var/tmp/lost; export A=1");
        w.out_of_band(action);
        let result = w.json(&["exec", "cat f; ls /var/tmp; echo $A"]);
        assert_eq!(result["stdout"], format!("kept\n{variable}\n"), "{result}");
        assert!(notice(&result, kind).contains("Lost"));
        assert_eq!(w.json(&["exec", "true"])["notices"], serde_json::json!([]));
    }
}

fn a_paused_sandbox_is_resumed(w: &World) {
    w.sh("touch /tmp/kept");
    eventually("a relay is warm", || w.host("ls ../state/relays/*").code == 0);
    w.out_of_band("pause");
    let result = w.json(&["exec", "echo x >>/tmp/kept; cat /tmp/kept"]);
    assert!(
        result["stdout"] == "x\n" && notice(&result, "restarted").contains("paused"),
        "{result}"
    );
    w.out_of_band("pause");
}

pub fn assert_lost_during_a_command(w: &World, lose: impl Fn()) {
    w.sh("rm -f runs");
    let child = w.spawn(&["exec", "--json", "echo x >>runs; sleep 600"]);
    eventually("it started", || w.run(&["exec", "test -s runs"]).code == 0);
    lose();
    let ran = Ran::of(child);
    assert_eq!(
        (ran.code, &ran.json()["error"]["kind"]),
        (125, &"outcome_unknown".into()),
        "{ran:?}"
    );
    assert_eq!(w.sh("cat runs"), "x");
}

fn a_sandbox_lost_during_a_command_is_outcome_unknown(w: &World) {
    for action in ["stop", "rm"] {
        assert_lost_during_a_command(w, || w.out_of_band(action));
    }
}

fn a_sandbox_paused_during_a_command_is_outcome_unknown(w: &World) {
    assert_lost_during_a_command(w, || w.out_of_band("pause"));
    eventually("the command's processes ended", || w.count("sleep 600") == 0);
}

fn a_dead_or_silent_engine_is_an_error(w: &World) {
    let _silent = UnixListener::bind(w.root.join("silent")).unwrap();
    for (socket, expected) in [("dead", "cannot be reached"), ("silent", "no answer")] {
        let host = format!("unix://{}", w.root.join(socket).display());
        let children = ["exec --json true", "ls --json"].map(|line| {
            crate::process::spawn(
                w.command(&line.split(' ').collect::<Vec<_>>())
                    .env("DOCKER_HOST", &host)
                    .env("CONTAINER_HOST", &host)
                    .env_remove("SANDBOX_ENGINE_BINARY"),
            )
        });
        for error in children.map(|child| Ran::of(child).json()["error"].clone()) {
            assert!(
                error["kind"] == "engine_unavailable"
                    && error["message"].to_string().contains(expected),
                "{error}"
            );
        }
    }
}

fn a_killed_run_leaves_no_process_and_the_reaper_takes_the_rest(w: &World) {
    let script = format!("echo started; exec -a {} sleep 600", w.namespace);
    let mut children = vec![w.started(&["run", &script])];
    let marker = format!("{}\x00600", w.namespace);
    let survivors = || host_processes(|process| file_has(process.join("cmdline"), &marker));
    eventually("the host sees it", || !w.target.has(Need::Kernel) || !survivors().is_empty());
    signal(children[0].id(), Signal::KILL);
    // The sleeps choose the point at which the caller dies. Any point must do.
    for millis in [5, 15, 40, 100, 200, 350, 550, 800] {
        children.push(w.spawn(&["run", &script]));
        std::thread::sleep(Duration::from_millis(millis));
        signal(children.last().unwrap().id(), Signal::KILL);
    }
    children.into_iter().for_each(|mut child| drop(child.wait()));
    eventually("the reaper took all", || {
        w.run(&["reap", "--older-than", "0"]);
        w.remains().is_empty()
    });
    assert_eq!(survivors(), [0; 0]);
}

fn a_failed_start_leaves_nothing(w: &World) {
    w.write("no-program", "neither a script nor a binary\n\0");
    for verb in ["exec", "run"] {
        w.error("start_failed", &[verb, "--guest-path", "no-program", "true"]);
        assert!(w.listed().is_empty());
    }
    assert_eq!(w.json(&["exec", "true"])["exit_code"], 0);
}

fn a_sandbox_that_cannot_start_is_replaced(w: &World) {
    w.sh("echo kept >f; rm /.sandbox/guest; mkdir /.sandbox/guest");
    w.ok(&["stop"]);
    let result = w.json(&["exec", "cat f"]);
    assert!(
        result["stdout"] == "kept\n" && notice(&result, "recreated").contains("could not start"),
        "{result}"
    );
}

fn an_idle_sandbox_stops_and_wakes_with_its_state(w: &World) {
    // The process outlasts the idle time-out, and its last act shows that it was not cut short.
    w.ok(&[
        "exec",
        "--idle-timeout",
        "1",
        "cd /root; f() { echo state; }; (sleep 3; touch finished) &",
    ]);
    eventually("it stopped by itself", || w.state() == "stopped");
    let result = w.json(&["exec", "f; ls"]);
    assert!(
        result["stdout"] == "state\nfinished\n" && notice(&result, "restarted").contains("/tmp"),
        "{result}"
    );
}

fn the_reaper_takes_only_what_has_been_stopped_long_enough(w: &World) {
    w.set("SANDBOX_REAPER", "false");
    w.ok(&["exec", "--task", "running", "true"]);
    for profile in ["default", "other"] {
        w.ok(&["exec", "--profile", profile, "echo kept >f"]);
        w.ok(&["stop", "--profile", profile]);
    }
    let reaped =
        |flags: &[&str]| w.json(&[&["reap"], flags].concat())["removed"].as_array().unwrap().len();
    assert_eq!(
        [
            reaped(&[]),
            reaped(&["--older-than", "1h"]),
            reaped(&["--older-than", "0", "--dry-run", "--all-profiles"])
        ],
        [0, 0, 2]
    );
    if !w.target.has(Need::Kube) {
        assert_eq!(reaped(&["--older-than", "0", "--state-dir", "../state2"]), 0);
    }
    assert_eq!(
        [reaped(&["--older-than", "0"]), reaped(&["--older-than", "0", "--all-profiles"])],
        [1, 1]
    );
    assert_eq!(w.listed()[0]["task"], "running");
    let result = w.json(&["exec", "cat f"]);
    assert!(
        result["stdout"] == "kept\n" && notice(&result, "recreated").contains("gone"),
        "{result}"
    );
}

fn opening_reaps_now_and_then(w: &World) {
    w.ok(&["exec", "--task", "old", "true"]);
    w.ok(&["stop", "--task", "old"]);
    eventually("the old one was reaped", || {
        run(&mut w.command(&["exec", "--keep-stopped", "1", "true"])).ok();
        w.listed().len() == 1
    });
}

fn a_loss_is_reported_although_the_call_then_fails(w: &World) {
    w.ok(&["exec", "--persistent=false", "true"]);
    for call in [&["exec", "-w", "/absent", "true"][..], &["get", "absent", "here"]] {
        w.ok(&["stop"]);
        let result = w.json(call);
        let (_, lost) = notice(&result, "restarted").split_once("Lost").unwrap();
        assert!(result["error"]["kind"] == "not_found" && lost.contains("/workspace"), "{result}");
    }
    w.ok(&["stop"]);
    let ran = w.run(&["exec", "-d", "-w", "/absent", "true"]);
    assert!(ran.code == 125 && ran.stderr.contains("restarted"), "{ran:?}");
}
