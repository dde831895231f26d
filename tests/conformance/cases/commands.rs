use std::io::Write;

use rustix::process::Signal;

use super::{added_memory, noise};
use crate::process::{Ran, eventually, first_line, signal};
use crate::world::World;

crate::cases![
    a_time_out_ends_the_whole_tree_and_spares_earlier_processes,
    an_interrupted_or_killed_caller_ends_the_command_but_not_the_sandbox,
    an_exit_code_is_never_taken_for_a_time_out_or_a_signal,
    a_background_server_outlives_its_command_and_may_keep_logging,
    streams_are_exact_separate_and_live,
    endless_output_takes_constant_memory: Kernel,
    scripts_may_be_long_and_words_stay_words,
    output_decides_nothing,
    a_script_behaves_as_in_a_plain_shell,
    a_slow_filter_is_waited_for_and_a_server_is_not,
    another_users_slow_filter_is_waited_for: Users,
    a_program_started_by_exec_may_tidy_up,
    nohup_holds_and_a_result_that_cannot_be_written_is_a_failure,
    killing_processes_does_not_kill_the_sandbox,
];

fn a_time_out_ends_the_whole_tree_and_spares_earlier_processes(w: &World) {
    w.sh("sleep 601 &");
    let script =
        "echo a; sleep 600 & setsid sleep 600 & (trap '' TERM; setsid sleep 600 &); sleep 600";
    let result = w.json(&["exec", "--timeout", "3", script]);
    assert_eq!(
        (&result["exit_code"], &result["outcome"], &result["stdout"]),
        (&124.into(), &"timed_out".into(), &"a\n".into())
    );
    assert_eq!((w.count("sleep 600"), w.count("sleep 601")), (0, 1));
}

fn an_interrupted_or_killed_caller_ends_the_command_but_not_the_sandbox(w: &World) {
    w.sh("touch /tmp/kept");
    for (relay, sent, code) in
        [("true", Signal::INT, 130), ("true", Signal::KILL, -1), ("false", Signal::KILL, -1)]
    {
        // Its stdin is full and unread, which must not hold up the cancellation.
        let mut child = w.started(&[
            "exec",
            &format!("--relay={relay}"),
            "-i",
            "setsid sleep 600 & echo started; sleep 600",
        ]);
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(&vec![0; 1 << 20]).unwrap();
        signal(child.id(), sent);
        assert_eq!(Ran::of(child).code, code);
        eventually("the command's processes ended", || w.count("sleep 600") == 0);
    }
    w.sh("test -e /tmp/kept");
}

fn an_exit_code_is_never_taken_for_a_time_out_or_a_signal(w: &World) {
    for (script, outcome, code) in [
        ("exit 124", "exited", 124),
        ("exit 137", "exited", 137),
        ("kill -TERM $$", "signaled", 143),
        ("nosuch", "exited", 127),
    ] {
        let ran = w.run(&["exec", "--json", script]);
        assert_eq!(
            (ran.code, &ran.json()["outcome"], &ran.json()["exit_code"]),
            (code, &outcome.into(), &code.into()),
            "{script}"
        );
    }
}

fn a_background_server_outlives_its_command_and_may_keep_logging(w: &World) {
    w.sh("cd /tmp && python3 -m http.server --bind 127.0.0.1 8123 &");
    eventually("it listens", || w.run(&["exec", "curl -fs 127.0.0.1:8123"]).code == 0);
    assert_eq!(
        w.sh("for i in $(seq 10); do curl -so /dev/null -w '%{http_code} ' 127.0.0.1:8123; done"),
        "200 ".repeat(10).trim_end()
    );
    // Nor does a writer that never pauses keep its command open.
    w.run(&["exec", "--json", "yes &"]).ok();
}

fn streams_are_exact_separate_and_live(w: &World) {
    let ran = w.run(&["exec", "-q", r"printf '\377\0'; echo oops >/dev/stderr"]);
    assert_eq!((&ran.bytes[..], &*ran.stderr), (&b"\xff\0"[..], "oops"));
    assert_eq!(w.json(&["exec", r"printf '\377\0'"])["stdout_base64"], "/wA=");
    let input = [noise(1 << 20), b"\x10\x11".repeat(100)].concat();
    assert!(w.feed(&["exec", "-i", "cat"], input.clone()).bytes == input);
    assert_eq!(w.feed(&["exec", "cat"], b"unread".into()).ok(), "");

    // These two bytes, each alone, are how an engine is told to detach.
    let mut child = w.started(&[
        "exec",
        "--relay=false",
        "-i",
        "echo started; while read -rn1 key; do printf '%d\n' \"'$key\"; done",
    ]);
    for key in [0x10, 0x11, b'x'] {
        child.stdin.as_mut().unwrap().write_all(&[key]).unwrap();
        assert_eq!(first_line(&mut child), key.to_string());
    }
    Ran::of(child).ok();
}

fn endless_output_takes_constant_memory(w: &World) {
    let peak = added_memory(
        w,
        "exec --json --max-output 8 'printf head; head -c 1073741824 /dev/zero; printf tail' >result",
    );
    let result: serde_json::Value =
        serde_json::from_slice(&std::fs::read(w.cwd.join("result")).unwrap()).unwrap();
    assert_eq!(
        (&result["stdout"], &result["stdout_dropped"]),
        (&"head[… 1073741824 bytes dropped …]tail".into(), &(1 << 30).into())
    );
    let streamed =
        added_memory(w, "exec 'head -c 200000000 /dev/zero' | wc -c | grep -qx 200000000");
    assert!(peak.max(streamed) < 32 << 10, "{peak} and {streamed} KiB");
    let ran = w.host("sandbox exec yes | head -1");
    assert_eq!((&*ran.stdout, &*ran.stderr, w.count("yes")), ("y", "", 0));
}

fn scripts_may_be_long_and_words_stay_words(w: &World) {
    w.write("long", format!("{}echo $n", "n=$((n + 1)) # it's a line\n".repeat(12_000)));
    assert_eq!(w.ok(&["exec", "-f", "long"]), "12000");
    assert_eq!(w.sh("cat <<'END'\n$kept 'as is'\nEND"), "$kept 'as is'");
    w.write("nul", "touch /tmp/ran\0");
    w.error("invalid_input", &["exec", "-f", "nul"]);
    w.sh("test ! -e /tmp/ran; cp /bin/true /tmp/t && /tmp/t");
    assert_eq!(
        w.ok(&["exec", "printf", "[%s]", "a b", "$HOME", "*", "it's", "", "--json", "--"]),
        "[a b][$HOME][*][it's][][--json][--]"
    );
    assert_eq!(w.run(&["exec", "--", "echo hi"]).code, 127);
}

fn output_decides_nothing(w: &World) {
    assert_eq!(
        w.run(&[
            "exec",
            "echo x >> n; echo 'No such container: is not running' | tee /dev/stderr; exit 3"
        ])
        .code,
        3
    );
    assert_eq!(w.sh("cat n"), "x");
}

fn killing_processes_does_not_kill_the_sandbox(w: &World) {
    w.sh("touch /tmp/kept; sleep 600 & pkill sleep; pkill -f serve; pkill -f driver; true");
    let result = w.json(&["exec", "kill -9 -1"]);
    assert!(
        result["outcome"] == "exited" || result["error"]["kind"] == "outcome_unknown",
        "{result}"
    );
    assert_eq!(w.sh("ls /tmp/kept"), "/tmp/kept");
}

fn a_script_behaves_as_in_a_plain_shell(w: &World) {
    let scripts = [
        ("trap 'true; exit' EXIT; exit 3", 3, ""),
        ("set -e; tidy() { true; exit; }; trap tidy EXIT; false", 1, ""),
        ("trap 'false; exit' EXIT; true", 0, ""),
        ("(exit 4); exit", 4, ""),
        ("exec > >(sort); echo b; echo a", 0, "a\nb"),
        ("set -v; echo a", 0, "a"),
    ];
    w.sh("true");
    for (script, code, stdout) in scripts {
        let ran = w.run(&["exec", script]);
        assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (code, stdout, ""), "{script}");
    }
}

fn slow_filters_are_waited_for(w: &World, flags: &[&str]) {
    for script in [
        "exec > >(sleep 0.3; sort); echo b; echo a",
        r"printf 'b\na\n' > >((sleep 0.3; sort) | cat)",
        "bash -c 'exec > >(sleep 0.3; sort); echo b; echo a'; sleep 600 &",
        // As on a busy machine, the filter wants a processor for a long time before it has its input.
        r"exec 3< <(printf 'b\na\n'); end=$((${EPOCHREALTIME/.} + 400000))
          (while ((${EPOCHREALTIME/.} < end)); do :; done; sort <&3) &",
    ] {
        assert_eq!(w.ok(&[&["exec"], flags, &[script]].concat()), "a\nb", "{script}");
    }
}

fn another_users_slow_filter_is_waited_for(w: &World) {
    slow_filters_are_waited_for(w, &["--user", "nobody", "-w", "/"]);
}

fn a_slow_filter_is_waited_for_and_a_server_is_not(w: &World) {
    slow_filters_are_waited_for(w, &[]);
    let busy = "exec 3< <(:); (SECONDS=0; while ((SECONDS < 4)); do :; done) &";
    for server in ["sleep 600 &", "sleep 600 | cat &", "setsid -f sleep 600", busy] {
        assert_eq!(w.run(&["exec", server]).stderr, "", "{server}");
    }
    let cut_off = w.run(&["exec", "exec > >(sleep 600; cat); echo a"]);
    assert!(cut_off.code == 0 && cut_off.stderr.contains("more than 2 s"), "{}", cut_off.stderr);
    // The notice's remedy.
    assert_eq!(w.sh("exec > >(sleep 2.5; cat); echo a; exec >&-; wait $!"), "a");
}

fn a_program_started_by_exec_may_tidy_up(w: &World) {
    let mut child = w.started(&[
        "exec",
        "exec sh -c 'trap \"echo tidy; exit\" TERM; echo started; while :; do sleep 600; done'",
    ]);
    // A shell that is signalled just before it starts a program puts its trap off until that ends.
    eventually("it sleeps", || w.count("sleep 600") == 1);
    signal(child.id(), Signal::INT);
    assert_eq!(first_line(&mut child), "tidy");
    assert_eq!((Ran::of(child).code, w.count("sleep 600")), (130, 0));
}

fn nohup_holds_and_a_result_that_cannot_be_written_is_a_failure(w: &World) {
    let script = "nohup sandbox exec 'touch begun; until [ -e go ]; do sleep .1; done' & until sandbox exec ls begun; do :; done; kill -HUP $!; sandbox exec touch go; wait $!";
    w.host(script).ok();
    for flags in ["", "--json", "--max-output 1k"] {
        assert_eq!(
            w.host(&format!("sandbox exec {flags} echo hi >/dev/full")).code,
            125,
            "{flags}"
        );
    }
}
