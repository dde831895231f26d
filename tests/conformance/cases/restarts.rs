use std::process::Command;
use std::sync::Mutex;

use super::lifecycle::assert_lost_during_a_command;
use crate::world::{World, lab, notice, run};

crate::cases![an_engine_restart_is_told_and_repeats_no_command: Restarts];

/// Both adapters' cases share the one private engine.
static ENGINE: Mutex<()> = Mutex::new(());

fn engine(action: &str) {
    run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../xtask/lab/dockerd"))
        .arg(action)
        .env("LAB_DIR", lab()))
    .ok();
}

fn an_engine_restart_is_told_and_repeats_no_command(w: &World) {
    let _turn = ENGINE.lock();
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
    w.assert_nothing_remains();
}
