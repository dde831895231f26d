use crate::process::{Ran, eventually, first_line};
use crate::world::World;

crate::cases![
    a_job_outlives_its_caller_and_keeps_its_log_and_status,
    killing_a_job_ends_its_tree,
    a_wait_that_times_out_leaves_the_job_running,
    a_jobs_log_is_bounded,
    a_job_keeps_the_sandbox_awake_and_one_cut_off_is_reported,
];

fn a_job_outlives_its_caller_and_keeps_its_log_and_status(w: &World) {
    assert_eq!(w.json(&["job", "ls"]), serde_json::json!([]));
    assert!(w.listed().is_empty());
    w.sh("export A=state; mkfifo /tmp/go");
    w.set("SANDBOX_TIMEOUT", "0.001");
    let job = w.ok(&["exec", "-d", "echo $A; cat /tmp/go >&2; exit 7"]);
    w.unset("SANDBOX_TIMEOUT");
    let mut following = w.spawn(&["job", "logs", "-f", &job]);
    assert_eq!(first_line(&mut following), "state");
    assert_eq!(w.json(&["job", "ls"])[0]["state"], "running");
    w.sh("echo later >/tmp/go");
    assert_eq!(Ran::of(following).ok(), "later");
    assert_eq!(
        (w.run(&["job", "wait", &job]).code, &*w.ok(&["job", "logs", &job])),
        (7, "state\nlater")
    );
    assert!(w.error("not_found", &["job", "wait", "nosuch"]).contains("job ls"));
}

fn killing_a_job_ends_its_tree(w: &World) {
    let job = w.ok(&["exec", "-d", "setsid sleep 600 & sleep 600"]);
    eventually("it runs", || w.count("sleep 600") == 2);
    assert_eq!(w.json(&["job", "kill", &job])["outcome"], "cancelled");
    assert_eq!(w.count("sleep 600"), 0);
    let late = w.ok(&["exec", "-d", "--timeout", "0.2", "sleep 600"]);
    assert_eq!(w.run(&["job", "wait", &late]).code, 124);
}

fn a_wait_that_times_out_leaves_the_job_running(w: &World) {
    let job = w.ok(&["exec", "-d", r"printf '\377'; until [ -e go ]; do sleep .1; done; exit 4"]);
    let waited = w.run(&["job", "wait", "--json", "--timeout", "0.2", &job]);
    assert_eq!((waited.code, &waited.json()["state"]), (124, &"running".into()));
    w.sh("touch go");
    assert_eq!(w.run(&["job", "wait", "--timeout", "60", &job]).code, 4);
    assert_eq!(w.json(&["job", "logs", &job])["log_base64"], "/w==");
}

fn a_jobs_log_is_bounded(w: &World) {
    let job = w.ok(&["exec", "-d", "head -c 20M /dev/zero; printf end"]);
    w.ok(&["job", "wait", &job]);
    let ran = w.run(&["job", "logs", &job]);
    assert!(ran.bytes.len() == 16 << 20 && ran.bytes.ends_with(b"end"));
    assert!(ran.stderr.contains(&((4 << 20) + 3).to_string()), "{}", ran.stderr);
}

fn a_job_keeps_the_sandbox_awake_and_one_cut_off_is_reported(w: &World) {
    let finished = w.ok(&["exec", "--idle-timeout", "1", "-d", "sleep 3; echo whole; exit 5"]);
    eventually("it stopped by itself", || w.state() == "stopped");
    let cut_off = w.ok(&["exec", "-d", "sleep 600"]);
    w.ok(&["stop"]);
    assert_eq!(
        (w.run(&["job", "wait", &finished]).code, &*w.ok(&["job", "logs", &finished])),
        (5, "whole")
    );
    w.error("outcome_unknown", &["job", "wait", &cut_off]);
}
