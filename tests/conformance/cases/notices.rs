//! A notice stays due until it is delivered, and says only what was checked.

use std::io::Read;
use std::net::TcpStream;

use rustix::process::Signal;

use crate::notices::{notice, notice_kinds};
use crate::process::{Ran, eventually, first_line, signal};
use crate::target::Need;
use crate::world::World;

crate::cases![
    a_loss_reaches_each_session_whoever_woke_the_sandbox,
    deleted_durable_directories_are_not_said_to_be_kept: HostPaths,
    an_earlier_workspace_is_reported,
    a_mount_is_what_its_path_names_now: HostPaths,
    nothing_of_the_users_changes_what_our_shell_code_does,
    a_move_to_the_directory_given_for_one_call_is_saved,
    a_long_script_is_not_taken_for_state,
    a_limit_on_file_size_does_not_fail_the_command,
    what_status_shows_is_no_drift_and_what_would_differ_is,
    a_default_limit_that_went_unenforced_is_refused_when_asked_for: Native,
    a_full_disk_on_the_host_is_named: Mounting,
];

fn a_loss_reaches_each_session_whoever_woke_the_sandbox(w: &World) {
    let restarts = |session| {
        let result = w.json(&["exec", "--session", session, "true"]);
        notice_kinds(&result).iter().filter(|kind| **kind == "restarted").count()
    };
    let each_is_reported_once = || assert_eq!(["a", "b", "a", "b"].map(restarts), [1, 1, 0, 0]);
    assert_eq!(["a", "b"].map(restarts), [0, 0]);

    let mut forward = w.spawn(&["forward", "0:7000"]);
    let address = first_line(&mut forward);
    w.ok(&["stop"]);
    let _ = TcpStream::connect(address).unwrap().read(&mut [0]);
    assert_eq!(w.state(), "running");
    signal(forward.id(), Signal::INT);
    Ran::of(forward);
    each_is_reported_once();

    w.ok(&["stop"]);
    let killed = w.spawn(&["exec", "--json", "--session", "a", "touch started; sleep 600"]);
    eventually("it woke", || w.state() == "running");
    eventually("it runs", || w.run(&["get", "started", "-"]).code == 0);
    signal(killed.id(), Signal::KILL);
    Ran::of(killed);
    each_is_reported_once();
}

fn deleted_durable_directories_are_not_said_to_be_kept(w: &World) {
    for (delete, end) in [
        ("rm -r workspace", "stop"),
        ("rm -r workspace; mkdir -m 777 workspace", "stop"),
        ("rm -r workspace", "reap"),
    ] {
        w.sh("touch f ~/f");
        w.ok(&["stop"]);
        if end == "reap" {
            w.ok(&["reap", "--older-than", "0"]);
        }
        crate::process::run(
            w.program("sh").args(["-c", &format!("cd ../state/tasks/*; {delete}")]),
        )
        .ok();
        let result = w.json(&["exec", "ls . ~"]);
        let message = notice(&result, if end == "reap" { "recreated" } else { "restarted" });
        let (kept, lost) = message.split_once("Lost").unwrap();
        assert!(
            kept.contains("/root") && !kept.contains("/workspace") && lost.contains("/workspace"),
            "{delete}: {result}"
        );
        w.ok(&["rm", "--purge"]);
    }
}

fn an_earlier_workspace_is_reported(w: &World) {
    assert_eq!(notice_kinds(&w.json(&["exec", "echo old >f"])), [""; 0]);
    w.ok(&["rm"]);
    let result = w.json(&["exec", "cat f"]);
    assert!(
        result["stdout"] == "old\n" && notice(&result, "adopted").contains("/workspace"),
        "{result}"
    );
    w.ok(&["rm", "--purge"]);
    assert_eq!(notice_kinds(&w.json(&["exec", "true"])), [""; 0]);
}

fn a_mount_is_what_its_path_names_now(w: &World) {
    for path in ["proj/f", "data/f", "key"] {
        w.write(path, "old ");
    }
    let flags = "--mount-cwd -v ../data:/data --credential-files ../key:/key";
    let read = || w.host(&format!("cd proj && sandbox exec {flags} cat f /data/f /key"));
    assert_eq!(read().ok(), "old old old");
    w.host("mv proj was-proj").ok();
    w.write("proj/f", "new ");
    assert_eq!(read().ok(), "new old old");
    w.host("mv key was-key").ok();
    w.write("key", "new");
    assert_eq!(read().ok(), "new old new");

    w.host("cd proj && sandbox exec -d 'sleep 600' && mv ../data ../was-data").ok();
    w.write("data/f", "new ");
    let refused = read();
    assert!(refused.code == 125 && refused.stderr.contains("data has changed"), "{refused:?}");
    w.ok(&["stop"]);
    assert_eq!(read().ok(), "new new new");
}

fn nothing_of_the_users_changes_what_our_shell_code_does(w: &World) {
    let builtins = "eval builtin command printf declare exec read trap set shopt cd pwd unset export local return exit umask alias compgen test [ : source .";
    let functions = builtins.split(' ').map(|name| format!("function {name} {{ ((1)); }}"));
    let others = [
        "shopt -s expand_aliases; alias eval=: builtin=: printf=: declare=: if=:",
        "IFS=x; PATH=/nowhere",
        "FUNCNEST=1",
        "POSIXLY_CORRECT=1",
        "TMOUT=1; BASH_ENV=/dev/zero",
    ];
    for (index, change) in functions.chain(others.map(String::from)).enumerate() {
        let exec = |script: &str| w.run(&["exec", "--session", &index.to_string(), script]);
        exec(&change);
        let ran = exec("A=saved; echo ran; ((0))");
        assert_eq!((ran.code, &*ran.stdout), (1, "ran"), "{change}: {ran:?}");
        assert_eq!(exec("echo $A").ok(), "saved", "{change}");
    }
}

fn a_move_to_the_directory_given_for_one_call_is_saved(w: &World) {
    w.ok(&["exec", "--cwd", "/usr", "cd /usr"]);
    assert_eq!(w.sh("pwd"), "/usr");
}

fn a_long_script_is_not_taken_for_state(w: &World) {
    for value in 1..4 {
        w.write("script", format!("#{}\nX={value}", "x".repeat(15 << 20)));
        assert_eq!(notice_kinds(&w.json(&["exec", "-f", "script"])), [""; 0]);
        assert_eq!(w.sh("echo $X"), value.to_string());
    }
}

fn a_limit_on_file_size_does_not_fail_the_command(w: &World) {
    let result = w.json(&["exec", "A=1; ulimit -f 1; true"]);
    assert_eq!(result["exit_code"], 0, "{result}");
    assert!(w.sh("echo $A") == "1" || notice(&result, "state_lost").contains("ulimit -f"));
}

fn what_status_shows_is_no_drift_and_what_would_differ_is(w: &World) {
    w.ok(&["exec", "--persistent=false", "true"]);
    assert_eq!(w.json(&["status"])["settings"]["idle_timeout"], "0");
    w.ok(&["exec", "--idle-timeout", "0", "true"]);
    w.error("drift", &["exec", "--idle-timeout", "30m", "true"]);
}

fn a_default_limit_that_went_unenforced_is_refused_when_asked_for(w: &World) {
    w.sh("true");
    let is_enforced = w.json(&["status"])["enforced"]["memory"] == true;
    assert!(is_enforced || !w.target.has(Need::MemoryLimit));
    for verb in ["exec", "run"] {
        let result = w.json(&[verb, "--memory", "5g", "true"]);
        assert_eq!(result["error"]["kind"] == "unsupported", !is_enforced, "{result}");
    }
    w.ok(&["exec", "--memory", "5g", "--allow-unenforced", "true"]);
}

fn a_full_disk_on_the_host_is_named(w: &World) {
    w.disk("small", "64k");
    w.write("large", vec![7; 1 << 20]);
    w.ok(&["exec", "-v", "./small:/small", "head -c 1M /dev/urandom >large"]);
    for call in [["get", "large", "small/"], ["put", "large", "/small/"]] {
        let error = w.error("limit_exceeded", &call);
        assert!(error.contains("space") && !error.contains("memory"), "{error}");
    }
    assert_eq!(w.host("ls -A small").ok(), "");
}
