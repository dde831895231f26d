//! Whatever a command or a copy started ends with it, and a purge always succeeds.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::notices::notice_kinds;
use crate::process::{Ran, eventually, file_has, first_line, host_processes, signal};
use crate::world::World;

crate::cases![
    killing_a_job_ends_what_its_shell_left_behind,
    a_child_started_while_a_command_is_being_ended_ends_too,
    an_interrupted_get_leaves_no_part,
    a_put_cut_off_by_a_stop_leaves_no_part,
    a_purge_goes_to_any_depth: HostPaths,
    a_forward_ends_with_its_task,
    a_deleted_state_directory_leaks_nothing_and_is_reported: HostPaths & Kernel,
];

fn killing_a_job_ends_what_its_shell_left_behind(w: &World) {
    w.sh("sleep 400 &");
    let job = w.ok(&["exec", "-d", "sleep 500 & (env -i setsid sleep 500 &)"]);
    eventually("both run", || w.count("sleep 500") == 2);
    w.ok(&["job", "kill", &job]);
    assert_eq!((w.count("sleep 500"), w.count("sleep 400")), (0, 1));
}

fn a_child_started_while_a_command_is_being_ended_ends_too(w: &World) {
    let program = "trap 'touch handled; setsid sleep 500 & exit' TERM; while :; do sleep .05; done";
    w.sh("true");
    assert_eq!(w.run(&["exec", "--timeout", "3", &format!("exec sh -c \"{program}\"")]).code, 124);
    assert_eq!((&*w.sh("ls"), w.count("sleep 500")), ("handled", 0));
}

fn an_interrupted_get_leaves_no_part(w: &World) {
    w.ok(&["exec", "python3", "-c", "open('/tmp/large', 'wb').writelines([b'x' * 2**20] * 400)"]);
    let get = w.spawn(&["get", "/tmp/large", "."]);
    eventually("it has begun", || std::fs::read_dir(&w.cwd).unwrap().next().is_some());
    signal(get.id(), Signal::INT);
    assert_eq!((Ran::of(get).code, &*w.host("ls -A").ok()), (130, ""));
}

fn a_put_cut_off_by_a_stop_leaves_no_part(w: &World) {
    w.sh("echo old >f");
    let mut put = w.spawn(&["put", "-", "f"]);
    put.stdin.as_mut().unwrap().write_all(&[7; 100_000]).unwrap();
    eventually("it has begun", || w.sh("ls -A").contains(".part"));
    w.ok(&["stop"]);
    assert_eq!(Ran::of(put).code, 125);
    assert_eq!(w.sh("ls -A; cat f"), "f\nold");
}

fn a_purge_goes_to_any_depth(w: &World) {
    let nest = "import os\nfor _ in range(19000): os.mkdir('d'); os.chdir('d')\nos.chmod('.', 0)";
    w.ok(&["exec", "python3", "-c", nest]);
    w.host("ulimit -n 256; sandbox rm --purge").ok();
    assert_eq!(w.host("ls -A ../state/tasks").ok(), "");
}

fn a_forward_ends_with_its_task(w: &World) {
    let mut forward = w.spawn(&["forward", "0:7000"]);
    let address = first_line(&mut forward);
    w.ok(&["rm", "--purge"]);
    let _ = TcpStream::connect(address).and_then(|mut connection| connection.read(&mut [0]));
    let ran = Ran::of(forward);
    assert!(ran.code == 125 && ran.stderr.contains("removed"), "{ran:?}");
    assert!(w.listed().is_empty());
}

fn a_deleted_state_directory_leaks_nothing_and_is_reported(w: &World) {
    let marker = format!("{}\x00600", w.namespace);
    let survivors = || host_processes(|process| file_has(process.join("cmdline"), &marker)).len();
    w.sh(&format!("touch old; (exec -a {} sleep 600) &", w.namespace));
    eventually("it runs", || survivors() == 1);
    // The sandbox and its relay still run, and may add a file meanwhile.
    eventually("it is deleted", || std::fs::remove_dir_all(w.root.join("state")).is_ok());
    let result = w.json(&["exec", "touch new; ls"]);
    assert!(result["stdout"] == "new\n" && !notice_kinds(&result).is_empty(), "{result}");
    assert_eq!((survivors(), &*w.host("ls ../state/tasks/*/workspace").ok()), (0, "new"));
}
