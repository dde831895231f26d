use crate::notices::notice;
use crate::process::eventually;
use crate::skip;
use crate::target::Need;
use crate::world::World;

crate::cases![
    a_full_pid_limit_is_named_and_the_next_command_works: PidLimit,
    background_processes_at_the_pid_limit_still_let_it_stop: PidLimit,
    one_process_over_the_memory_limit_dies_alone: MemoryLimit,
    a_full_scratch_workspace_can_be_emptied: MemoryLimit,
    the_cpu_limit_reaches_the_kernel: MemoryLimit,
    java_sizes_itself_by_the_limits: MemoryLimit & NetworkOff,
    a_limit_that_cannot_be_enforced_is_refused_or_reported,
    the_limits_that_a_caller_cannot_set_are_one_notice_with_the_remedy: Native,
];

/// Takes each pid that is or becomes free, and keeps it.
const FILL: &str = "python3 -c '
import os, time
while True:
    try:
        if os.fork() == 0: time.sleep(600)
    except OSError: time.sleep(.01)'";

fn a_full_pid_limit_is_named_and_the_next_command_works(w: &World) {
    w.ok(&["exec", "--pids", "48", "true"]);
    let result = w.json(&["exec", "--timeout", "6", FILL]);
    assert!(
        result["outcome"] == "timed_out" && notice(&result, "pid_limit").contains("pids = 48"),
        "{result}"
    );
    assert_eq!(w.sh("/bin/echo ok; pgrep -c python3; true"), "ok\n0");
}

fn background_processes_at_the_pid_limit_still_let_it_stop(w: &World) {
    w.ok(&["exec", "--pids", "48", &format!("{FILL} &")]);
    eventually("a command is refused", || {
        w.json(&["exec", "true"])["error"]["kind"] == "limit_exceeded"
    });
    assert!(w.error("limit_exceeded", &["exec", "--relay=false", "true"]).contains("pids = 48"));
    w.ok(&["stop"]);
    assert_eq!(w.sh("/bin/echo ok"), "ok");
}

fn one_process_over_the_memory_limit_dies_alone(w: &World) {
    w.ok(&["exec", "--memory", "128m", "touch /tmp/kept"]);
    let result = w.json(&["exec", "python3 -c 'b\"x\" * (400 << 20)'"]);
    assert_eq!(
        (&result["outcome"], &result["exit_code"]),
        (&"out_of_memory".into(), &137.into()),
        "{result}"
    );
    assert!(notice(&result, "memory_limit").contains("memory = 128m"));
    assert_eq!(w.json(&["exec", "test -e /tmp/kept && kill -9 $$"])["outcome"], "signaled");
    assert!(!w.cwd.join("oom").exists(), "the engine left its mark in the caller's directory");
}

fn a_full_scratch_workspace_can_be_emptied(w: &World) {
    let result =
        w.json(&["exec", "--memory", "128m", "--persistent=false", "head -c 200M /dev/zero >big"]);
    assert!(
        result["stderr"].to_string().contains("No space left")
            && notice(&result, "scratch_full").contains("/workspace"),
        "{result}"
    );
    w.sh("for d in /tmp /var/tmp /run /dev/shm /root /home; do head -c 200M /dev/zero >$d/big; done; rm big /tmp/big && echo fits >f");
}

fn the_cpu_limit_reaches_the_kernel(w: &World) {
    assert!(
        w.ok(&[
            "run",
            "--cpus",
            "0.5",
            "cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us || cat /sys/fs/cgroup/cpu.max"
        ])
        .starts_with("50000")
    );
}

fn java_sizes_itself_by_the_limits(w: &World) {
    if w.target.has(Need::Images) {
        w.use_image("clients");
    } else {
        skip::without(&["java"]);
    }
    let heap = "java -XX:+PrintFlagsFinal -version 2>/dev/null | awk '$2 == \"MaxHeapSize\" {print $4 / 2^20}'";
    // A quarter of the memory. The host's own cgroups stay out of view.
    let script = format!("{heap}; find /sys/fs/cgroup/*/ -mindepth 1 -type d 2>/dev/null; true");
    assert_eq!(w.ok(&["run", "--memory", "512m", &script]), "128");
    let cpus = "java -XshowSettings:system -version 2>&1 | grep -o 'CPU Count: .*'";
    assert_eq!(w.ok(&["run", "--memory", "0", "--cpus", "1", cpus]), "CPU Count: 1");
}

fn a_limit_that_cannot_be_enforced_is_refused_or_reported(w: &World) {
    let has_pid_limit = w.json(&["doctor"])[0]["enforces"].to_string().contains("pids");
    if !has_pid_limit {
        assert!(
            w.error("unsupported", &["exec", "--pids", "100", "true"])
                .contains("--allow-unenforced")
        );
    }
    let result = w.json(&["exec", "--pids", "100", "--disk", "1g", "--allow-unenforced", "true"]);
    let enforced = &w.json(&["status"])["enforced"];
    assert_eq!(enforced["pids"], has_pid_limit);
    for key in ["pids", "disk", "memory"] {
        let is_reported = result["notices"].as_array().unwrap().iter().any(|notice| {
            notice["kind"] == "not_enforced" && notice["message"].to_string().contains(key)
        });
        assert_eq!(enforced[key], !is_reported, "{key}: {result}");
    }
}

fn the_limits_that_a_caller_cannot_set_are_one_notice_with_the_remedy(w: &World) {
    let checkup = &w.json(&["doctor"])[0];
    let result = w.json(&["exec", "true"]);
    let notices = result["notices"].as_array().unwrap();
    if checkup["enforces"].to_string().contains("memory") {
        return assert!(notices.is_empty(), "{result}");
    }
    assert_eq!(notices.len(), 1, "{result}");
    let remedy = checkup["limits_remedy"].as_str().unwrap();
    let message = notice(&result, "not_enforced");
    assert!(
        message.starts_with("memory = 5g and pids = 4096 are") && message.ends_with(remedy),
        "{message}"
    );
    assert!(w.error("unsupported", &["run", "--memory", "1g", "true"]).contains(remedy));
    assert!(w.ok(&["doctor"]).contains(remedy));
}
