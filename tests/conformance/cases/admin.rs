use std::io::{BufRead, BufReader, Read};

use serde_json::{Value, json};

use crate::notices::notice;
use crate::process::{Ran, eventually};
use crate::target::Need;
use crate::world::World;

crate::cases![
    usage_is_shown_and_asking_neither_wakes_nor_keeps_awake,
    a_profile_is_stopped_and_removed_in_one_step: Snapshots,
    fifty_sandboxes_are_compared_in_one_call_and_leave_nothing: Native & Users,
    several_tasks_are_named_and_a_second_task_flag_is_warned_of,
    a_sandbox_stops_at_its_max_lifetime_and_says_so,
    a_history_has_each_command_and_no_value_or_output,
    a_history_that_is_read_during_a_rotation_is_complete,
    ports_are_listed_as_text_and_several_are_forwarded: Kernel,
    a_private_sandbox_is_entered_and_removed_by_its_name,
    a_new_sandbox_is_reported_on_a_terminal: Kernel & HostPaths,
    a_rootless_engine_is_found_with_only_home_and_path: Docker & Api,
];

const HOG: &str =
    "python3 -c 'import time; held = b\"x\" * (60 << 20); print(flush=True); time.sleep(600)'";

fn start_hog(w: &World, flags: &[&str]) {
    w.ok(&[&["exec"], flags, &[&format!("{{ {HOG} & }} | head -n 1")]].concat());
}

fn tasks(listed: &Value) -> Vec<String> {
    let row = |info: &Value| {
        ["profile", "task", "state"].map(|key| info[key].as_str().unwrap()).join(" ")
    };
    listed.as_array().unwrap().iter().map(row).collect()
}

fn usage_is_shown_and_asking_neither_wakes_nor_keeps_awake(w: &World) {
    start_hog(w, &["--idle-timeout", "2s"]);
    w.sh("head -c 20M /dev/urandom >file; ln file again; ln -s /usr everything");
    let quick = if w.target.has(Need::Kube) { &["ls", "--usage"][..] } else { &["ls"] };
    for usage in [&w.json(&["status"])["usage"], &w.json(quick)[0]["usage"]] {
        let memory = usage["memory_bytes"].as_u64().unwrap_or_default();
        assert!((60 << 20..400 << 20).contains(&memory), "{usage}");
        assert!(
            usage["cpu_seconds"].as_f64() > Some(0.0) && usage["pids"].as_u64() >= Some(2),
            "{usage}"
        );
    }
    assert!(w.ok(quick).contains(" MiB") && w.ok(&["status"]).contains(" MiB of memory"));
    w.sh("pkill python3");
    eventually("it has stopped, though it was asked about", || {
        w.ok(&["status"]);
        w.state() == "stopped"
    });
    let stopped = &w.json(&["ls", "--usage"])[0];
    assert_eq!(
        (&stopped["state"], &stopped["usage"]["memory_bytes"]),
        (&json!("stopped"), &Value::Null)
    );
    if w.target.has(Need::HostPaths) {
        assert!(
            (20 << 20..30 << 20).contains(&stopped["usage"]["disk_bytes"].as_u64().unwrap()),
            "{stopped}"
        );
    }
}

fn a_profile_is_stopped_and_removed_in_one_step(w: &World) {
    w.ok(&["exec", "--task", "a\n\x1b[2J", "true"]);
    w.ok(&["exec", "--task", "brief", "--persistent=false", "true"]);
    w.ok(&["snapshot", "save", "--task", "brief", "kept"]);
    w.ok(&["run", "--task", "private", "--persistent", "head -c 1M /dev/urandom >file"]);
    w.ok(&["exec", "--profile", "other", "true"]);
    let owner = w.started(&["run", "--history", "echo started; sleep 600"]);
    assert!(!w.ok(&["ls", "--all-profiles", "--stored"]).contains('\x1b'));

    assert_eq!(w.json(&["stop", "--all"])["tasks"].as_array().unwrap().len(), 2);
    assert_eq!(
        tasks(&w.json(&["ls", "--all-profiles"])),
        [
            "default a\n\x1b[2J stopped",
            "default brief stopped",
            "default default running",
            "other default running"
        ]
    );
    w.ok(&["rm", "--all"]);
    assert_eq!(Ran::of(owner).code, 125);
    let stored = w.json(&["ls", "--stored"]);
    assert_eq!(
        tasks(&stored),
        ["default a\n\x1b[2J stored", "default brief stored", "default private stored"]
    );
    assert!(stored[2]["usage"]["disk_bytes"].as_u64() >= Some(1 << 20), "{stored}");

    assert!(w.error("invalid_input", &["rm", "--all", "--purge"]).contains("--yes"));
    let answer = |word: &str| {
        w.host(&format!("echo {word} | script -qec 'sandbox rm --all --purge' /dev/null"))
    };
    assert!(answer("n").stdout.contains("of 3 tasks"));
    assert_eq!(w.json(&["ls", "--stored"]), stored);
    answer("y").ok();
    assert_eq!(tasks(&w.json(&["ls", "--stored", "--all-profiles"])), ["other default running"]);
    assert_eq!(w.host("ls ../state/tasks | wc -l; ls ../state/history").ok(), "1");
}

fn fifty_sandboxes_are_compared_in_one_call_and_leave_nothing(w: &World) {
    w.host("for n in $(seq 25); do for p in a b; do sandbox exec --profile $p --task $n 'echo >file' || exit; done; done").ok();
    start_hog(w, &["--profile", "b", "--task", "7"]);
    let listed = w.json(&["ls", "--all-profiles"]);
    let listed = listed.as_array().unwrap();
    let most =
        listed.iter().max_by_key(|info| info["usage"]["memory_bytes"].as_u64().unwrap()).unwrap();
    assert_eq!((listed.len(), &most["profile"], &most["task"]), (50, &json!("b"), &json!("7")));
    for profile in ["a", "b"] {
        w.ok(&["rm", "--all", "--purge", "--yes", "--profile", profile]);
    }
    assert_eq!(
        (w.remains(), w.host("find ../state/{tasks,records,states} -mindepth 1").ok()),
        ("".into(), "".into())
    );
}

fn several_tasks_are_named_and_a_second_task_flag_is_warned_of(w: &World) {
    for task in ["a", "b", "c"] {
        w.ok(&["exec", "--task", task, "true"]);
    }
    assert!(w.run(&["rm", "--task", "a", "--task", "c"]).stderr.contains("only the last --task"));
    w.error("invalid_input", &["stop", "a", ""]);
    assert_eq!(tasks(&w.json(&["ls"])), ["default a running", "default b running"]);
    w.ok(&["stop", "a", "b"]);
    assert_eq!(tasks(&w.json(&["ls"])), ["default a stopped", "default b stopped"]);
    let removed = w.json(&["rm", "a", "c", "b"]);
    let done: Vec<_> =
        removed["tasks"].as_array().unwrap().iter().map(|task| task["done"] == true).collect();
    assert_eq!((done, w.listed().len()), (vec![true, false, true], 0));
}

fn a_sandbox_stops_at_its_max_lifetime_and_says_so(w: &World) {
    let cut =
        w.error("outcome_unknown", &["exec", "--max-lifetime", "15s", "sleep 600 & sleep 600"]);
    assert!(cut.contains("max_lifetime of 15s"), "{cut}");
    eventually("it has stopped", || w.state() == "stopped");
    assert!(
        notice(&w.json(&["exec", "true"]), "restarted")
            .contains("stopped at its max_lifetime of 15s")
    );

    w.ok(&["exec", "--max-lifetime", "1h", "--recreate", "true"]);
    w.ok(&["stop"]);
    assert!(!notice(&w.json(&["exec", "true"]), "restarted").contains("max_lifetime"));
}

fn a_history_has_each_command_and_no_value_or_output(w: &World) {
    w.ok(&["exec", "--task", "unrecorded", "true"]);
    assert_eq!(w.json(&["history", "--task", "unrecorded"]), json!([]));
    w.set("TOKEN", "it's-a-secret");
    w.set("SANDBOX_FORWARD_ENV", "TOKEN");
    w.run(&[
        "exec",
        "--history",
        "--session",
        "s",
        "--user",
        "0",
        "echo $((6 * 7))output; sleep 0.1; exit 3",
    ]);
    w.ok(&["exec", "echo", "it's-a-secret", "\x1b[2J"]);
    w.run(&["exec", "--timeout", "0.1", "sleep 600"]);
    w.ok(&["exec", "-d", "exit 4"]);
    eventually("the job's end is known", || w.json(&["history"])[3]["exit_code"] == 4);
    w.ok(&["exec", &format!(": {}", "x".repeat(100_000))]);
    w.ok(&["rm"]);

    let history = w.json(&["history"]);
    let codes: Vec<_> =
        history.as_array().unwrap().iter().map(|past| past["exit_code"].clone()).collect();
    assert_eq!(codes, [3, 0, 124, 4, 0]);
    let first = &history[0];
    assert_eq!([&first["user"], &first["session"], &first["outcome"]], ["0", "s", "exited"]);
    assert!(
        first["duration_ms"].as_u64() >= Some(100) && first["time"].as_u64() > Some(1_700_000_000)
    );
    assert!(
        history[1]["command"].as_str().unwrap().contains("<hidden>")
            && history[4].to_string().len() < 5000
    );
    assert_eq!(w.host("grep -rl -e a-secret -e 42output ../state/history").stdout, "");
    assert!(!w.ok(&["history"]).contains('\x1b'));
    w.ok(&["rm", "--purge"]);
    assert_eq!(w.host("ls ../state/history").ok(), "");
}

const TWO_SERVERS: &str = r#"{ python3 -c '
import ctypes, socket
ctypes.CDLL(None).prctl(15, b"\x1b[2Jserver")
servers = [socket.create_server(address) for address in [("127.0.0.1", 7001), ("0.0.0.0", 7002)]]
print(flush=True)
for server in servers: server.accept()[0].sendall(b"%d" % server.getsockname()[1])
' & } | head -n 1"#;

fn a_history_that_is_read_during_a_rotation_is_complete(w: &World) {
    w.ok(&["exec", "--history", "echo first"]);
    // The older file is a pipe, which holds the reader there while the next command finds the newer full.
    let script = r#"set -e; directory=$(echo ../state/history/*/*)
        yes "$(printf %999s)" | head -c 2100000 >>$directory/1.jsonl
        mkfifo $directory/1.old.jsonl
        sandbox history --json >listed & exec 3>$directory/1.old.jsonl
        sandbox exec 'echo second' >&2 3>&-
        exec 3>&-; wait $!; test -f $directory/1.old.jsonl; cat listed"#;
    let listed = w.host(script).json();
    assert_eq!(listed[0]["command"], "echo first", "{listed}");
}

fn ports_are_listed_as_text_and_several_are_forwarded(w: &World) {
    w.error("not_found", &["ports"]);
    w.sh(TWO_SERVERS);
    let ports = w.json(&["ports"]);
    let rows: Vec<_> = ports
        .as_array()
        .unwrap()
        .iter()
        .map(|port| json!([port["address"], port["port"], port["program"]]))
        .collect();
    assert_eq!(
        rows,
        [json!(["127.0.0.1", 7001, "\x1b[2Jserver"]), json!(["0.0.0.0", 7002, "\x1b[2Jserver"])]
    );
    assert!(w.ok(&["ports"]).contains(r"\u{1b}[2Jserver"));

    let mut forward = w.spawn(&["forward", "0:7001", "0:7002"]);
    for (address, port) in
        BufReader::new(forward.stdout.as_mut().unwrap()).lines().take(2).zip([b"7001", b"7002"])
    {
        let mut answer = [0; 4];
        std::net::TcpStream::connect(address.unwrap()).unwrap().read_exact(&mut answer).unwrap();
        assert_eq!(&answer, port);
    }
    forward.kill().and_then(|()| forward.wait()).unwrap();
}

fn a_private_sandbox_is_entered_and_removed_by_its_name(w: &World) {
    w.ok(&["exec", "--task", "other", "echo long-lived >file"]);
    let owner = w.started(&["run", "echo private >file; echo started; sleep 600"]);
    let listed = w.listed();
    let [private, other] = [0, 1].map(|row| listed[row]["name"].as_str().unwrap());
    for _ in 0..2 {
        assert_eq!(w.ok(&["exec", "--id", private, "cat file"]), "private");
    }
    assert!(
        w.feed(&["shell", "--id", private], b"cat file; exit\n".into()).ok().contains("private")
    );
    assert_eq!(w.ok(&["exec", "--id", other, "cat file"]), "long-lived");
    assert_eq!(w.json(&["status", "--id", private])["private"], true);
    assert_eq!(w.json(&["rm", "--id", private])["removed"], true);
    assert_eq!(Ran::of(owner).code, 125);
    w.error("not_found", &["exec", "--id", private, "true"]);
    assert_eq!(tasks(&w.json(&["ls"])), ["default other running"]);
}

fn a_new_sandbox_is_reported_on_a_terminal(w: &World) {
    let on_a_terminal = || w.host("script -qec 'sandbox exec true' /dev/null").ok();
    assert!(on_a_terminal().contains("created a sandbox for task \"default\", on "));
    assert!(!on_a_terminal().contains("created"));
    assert!(!w.run(&["exec", "--task", "unwatched", "true"]).stderr.contains("created"));
}

/// In a mount namespace of its own, the engine's socket is only where a rootless one's would be.
fn a_rootless_engine_is_found_with_only_home_and_path(w: &World) {
    w.write(
        "elsewhere.sh",
        "host=${DOCKER_HOST:-unix:///var/run/docker.sock}; unset DOCKER_HOST
        touch socket && mount --bind \"${host#unix://}\" socket && mount -t tmpfs none /run && ! sandbox run true &&
        mkdir -p /run/user/0 && ln -s \"$PWD/socket\" /run/user/0/docker.sock && sandbox run 'echo found'",
    );
    assert_eq!(w.host("unshare --mount bash elsewhere.sh").ok(), "found");
}
