use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::process::Command;

use super::lifecycle::assert_lost_during_a_command;
use crate::lab::lab;
use crate::notices::notice;
use crate::process::run;
use crate::world::World;

crate::cases![an_engine_restart_is_reported_and_repeats_no_command: Restarts,
    a_remote_engine_has_durable_volumes_and_no_host_paths: Restarts,
    where_namespaces_are_forbidden_the_engine_stands_in: Restarts,
];

fn engine(action: &str) {
    run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../xtask/lab/dockerd"))
        .arg(action)
        .env("LAB_DIR", lab()))
    .ok();
}

fn an_engine_restart_is_reported_and_repeats_no_command(w: &World) {
    w.use_image("busybox");
    w.sh("echo kept >f; export A=1");
    engine("down");
    w.error("engine_unavailable", &["exec", "true"]);
    engine("up");
    let result = w.json(&["exec", "cat f; echo $A"]);
    assert!(
        result["stdout"] == "kept\n1\n" && notice(&result, "restarted").contains("Lost"),
        "{result}"
    );
    assert_lost_during_a_command(w, || ["down", "up"].into_iter().for_each(engine));
}

/// Serves the private engine on loopback, as a remote one would be.
fn remote_address() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("tcp://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let engine = UnixStream::connect(lab().join("dockerd/docker.sock")).unwrap();
            let (from, to) = (client.try_clone().unwrap(), engine.try_clone().unwrap());
            std::thread::spawn(move || {
                (std::io::copy(&mut &from, &mut &to), to.shutdown(Shutdown::Write))
            });
            std::thread::spawn(move || {
                (std::io::copy(&mut &engine, &mut &client), client.shutdown(Shutdown::Write))
            });
        }
    });
    address
}

fn a_remote_engine_has_durable_volumes_and_no_host_paths(w: &World) {
    w.use_image("toolchain");
    w.set("DOCKER_HOST", remote_address());
    let volumes = || w.engine(&["volume", "ls", "-q"]).ok().matches(&w.namespace).count();
    assert!(w.error("unsupported", &["exec", "--mount-cwd", "true"]).contains("sandbox put"));
    assert_eq!(w.sh("echo kept >f; cargo; rm file"), "cargo");
    w.ok(&["rm"]);
    assert_eq!((volumes(), &*w.sh("cat *")), (2, "kept"));
    w.ok(&["rm", "--purge"]);
    assert_eq!(volumes(), 0);
}

fn where_namespaces_are_forbidden_the_engine_stands_in(w: &World) {
    w.engine(&["tag", &w.image("busybox"), "debian:stable-slim"]).ok();
    let command = "echo 0 >/proc/sys/user/max_user_namespaces; sandbox run ls /sys/class/net";
    let ran = w.host(&format!("unset SANDBOX_IMAGE SANDBOX_RUNTIME SANDBOX_NETWORK; unshare --user --map-root-user sh -c '{command}'"));
    assert!(ran.stdout == "lo" && ran.stderr.contains("debian:stable-slim"), "{ran:?}");
}
