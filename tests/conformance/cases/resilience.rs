//! No state that a command can reach keeps the next one from running.

use crate::notices::{notice, notice_kinds};
use crate::process::eventually;
use crate::world::World;

crate::cases![
    a_session_with_very_many_names_goes_on_working: Kernel,
    many_large_sessions_do_not_fill_the_guests_memory: MemoryLimit,
    one_callers_limits_do_not_bind_the_next: HostPaths,
    the_guests_own_files_are_put_back: Engine,
    a_full_state_disk_can_be_freed: HostPaths & Mounting,
    a_command_waits_for_a_sandbox_that_is_slow_to_stop,
    holes_are_kept_in_both_directions: Kernel,
    a_copy_goes_on_when_a_file_vanishes: Kernel,
];

fn a_session_with_very_many_names_goes_on_working(w: &World) {
    w.sh("for i in {1..30000}; do declare v$i=$i; done");
    assert_eq!(w.sh("echo $v30000; unset ${!v*}"), "30000");
    w.sh("for i in {1..8000}; do eval \"f$i() { echo $i; }\"; done");
    assert_eq!(w.sh("f8000; echo $v1"), "8000");
}

fn many_large_sessions_do_not_fill_the_guests_memory(w: &World) {
    w.set("SANDBOX_MEMORY", "128m");
    for session in 0..25 {
        let result = w.json(&["exec", "--session", &session.to_string(), "printf -v A %5000000s"]);
        assert!(result["exit_code"] == 0 && notice_kinds(&result).is_empty(), "{result}");
    }
    assert_eq!(w.ok(&["exec", "--session", "0", "echo ${#A}"]), "5000000");
    let kib: u64 = w.sh("awk '/^RssAnon/ {print $2}' /proc/$PPID/status").parse().unwrap();
    assert!(kib < 64 << 10, "{kib} KiB");
}

fn one_callers_limits_do_not_bind_the_next(w: &World) {
    let own = "ulimit -t; ulimit -f; ulimit -v; nice";
    let clean = w.ok(&["run", own]);
    for limit in ["-S -t 1", "-t 1", "-S -f 100000"] {
        w.host(&format!("ulimit {limit}; nice -n 5 sandbox exec true")).ok();
        let result = w.json(&["exec", own]);
        let is_free = result["stdout"] == format!("{clean}\n");
        assert!(
            is_free || notice(&result, "inherited_limit").contains("cannot be raised"),
            "{result}"
        );
        for relay in w.relays() {
            let limits =
                std::fs::read_to_string(format!("/proc/{relay}/limits")).unwrap_or_default();
            assert!(
                limits.lines().all(
                    |line| !line.contains("cpu time") || line.matches("unlimited").count() == 2
                ),
                "{limits}"
            );
        }
        w.ok(&["stop"]);
    }
}

fn the_guests_own_files_are_put_back(w: &World) {
    w.write("f", "put");
    for call in
        [&["put", "f", "/tmp/"][..], &["exec", "-d", "true"], &["exec", "--relay=false", "true"]]
    {
        let removal = w.json(&["exec", "rm -rf /.sandbox"]);
        let (next, last) = (w.json(call), w.json(&["exec", "true"]));
        assert!(next.get("error").is_none(), "{call:?}: {next}");
        assert!(
            [removal, next, last].iter().any(|result| !notice_kinds(result).is_empty()),
            "{call:?}"
        );
    }
}

fn a_full_state_disk_can_be_freed(w: &World) {
    w.disk("../state", "64m");
    let fill = || w.fails_with(&["No space left"], &["exec", "cat /dev/zero >big"]);
    fill();
    w.ok(&["stop"]);
    let result = w.json(&["exec", "rm big"]);
    assert!(result["exit_code"] == 0 && notice_kinds(&result).contains(&"restarted"), "{result}");
    fill();
    w.ok(&["rm", "--purge"]);
    assert_eq!(w.host("ls -A ../state/tasks").ok(), "");
}

fn a_command_waits_for_a_sandbox_that_is_slow_to_stop(w: &World) {
    w.sh("(trap '' TERM; touch /tmp/deaf; sleep 600) & until [ -e /tmp/deaf ]; do sleep .05; done");
    w.run(&["exec", "kill 1"]);
    // The signal may take a moment to arrive, and until then a command runs in the old boot or is cut off.
    eventually("it was started again", || {
        let result = w.json(&["exec", "true"]);
        assert!(
            result.get("error").is_none_or(|error| error["kind"] == "outcome_unknown"),
            "{result}"
        );
        notice_kinds(&result).contains(&"restarted")
    });
}

fn holes_are_kept_in_both_directions(w: &World) {
    w.host("truncate -s 1G sparse; echo end >>sparse; truncate -s 2G sparse").ok();
    w.ok(&["put", "sparse", "/workspace/"]);
    w.ok(&["get", "/workspace/sparse", "back"]);
    let blocks = [w.sh("stat -c %b /workspace/sparse"), w.host("stat -c %b back").ok()];
    assert!(blocks.iter().all(|blocks| blocks.parse::<u32>().unwrap() < 10_000), "{blocks:?}");
    assert_eq!(w.host("stat -c %s back; tail -c 1G back | head -c 3").ok(), "2147483648\nend");
}

fn a_copy_goes_on_when_a_file_vanishes(w: &World) {
    w.sh("mkdir /tmp/d; touch /tmp/d/stays{1..50}");
    w.ok(&["exec", "-d", "cd /tmp/d; while :; do touch goes{1..300}; rm goes*; done"]);
    eventually("one vanished during a copy", || {
        w.host("rm -rf d").ok();
        let result = w.json(&["get", "/tmp/d", "."]);
        assert_eq!(w.host("ls d | grep -c stays").ok(), "50", "{result}");
        assert!(result.get("error").is_none(), "{result}");
        result["notices"].to_string().contains("vanished")
    });
}
