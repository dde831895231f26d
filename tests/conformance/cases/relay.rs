use rustix::process::Signal;

use crate::notices::notice;
use crate::process::{Ran, eventually, signal};
use crate::world::World;

crate::cases![
    racing_calls_leave_one_relay_and_a_warm_call_asks_the_engine_nothing: Relay,
    a_killed_relay_and_its_stale_socket_cost_nothing: Relay,
    another_binary_does_not_use_this_ones_relay: Relay,
    a_relay_lets_no_drift_pass_and_ends_with_its_sandbox: Relay,
    a_relay_holds_none_of_its_callers_descriptors: Relay,
    root_takes_the_guests_own_socket_and_follows_no_link_there: Docker & Api,
];

fn engine_calls(ran: &Ran) -> usize {
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stderr.matches("engine call").count()
}

fn warm(w: &World) -> u32 {
    eventually("a call is warm", || engine_calls(&w.run(&["exec", "--verbose", "true"])) == 0);
    eventually("one relay is left", || w.relays().len() == 1);
    w.relays()[0]
}

fn racing_calls_leave_one_relay_and_a_warm_call_asks_the_engine_nothing(w: &World) {
    let children: Vec<_> = (0..8).map(|_| w.spawn(&["exec", "--verbose", "true"])).collect();
    assert!(children.into_iter().map(|child| engine_calls(&Ran::of(child))).sum::<usize>() > 0);
    warm(w);
    assert_eq!(w.host("stat -c %a ../state/relays; ls ../state/relays | wc -l").ok(), "700\n1");
}

fn a_killed_relay_and_its_stale_socket_cost_nothing(w: &World) {
    w.sh("export A=kept");
    let relay = warm(w);
    let running = w.started(&["exec", "echo x >>runs; echo started; sleep 600"]);
    signal(relay, Signal::KILL);
    assert_eq!(Ran::of(running).code, 125);
    let result = w.json(&["exec", "echo $A; cat runs"]);
    assert_eq!(
        (&result["stdout"], &result["notices"]),
        (&"kept\nx\n".into(), &serde_json::json!([]))
    );
    // One that hangs is passed by, too.
    let relay = warm(w);
    signal(relay, Signal::STOP);
    assert_eq!(w.sh("echo $A"), "kept");
    signal(relay, Signal::KILL);
}

fn another_binary_does_not_use_this_ones_relay(w: &World) {
    w.sh("export A=kept");
    warm(w);
    let ran = w.host("cp $(command -v sandbox) newer && ./newer exec --verbose 'echo $A'");
    assert!(engine_calls(&ran) > 0 && ran.stdout == "kept");
}

fn a_relay_lets_no_drift_pass_and_ends_with_its_sandbox(w: &World) {
    let old = warm(w);
    w.error("drift", &["exec", "--idle-timeout", "2", "true"]);
    notice(&w.json(&["exec", "--idle-timeout", "2", "--recreate", "true"]), "recreated");
    eventually("the old relay ended", || !w.relays().contains(&old));
    eventually("the new relay does not keep it awake", || w.state() == "stopped");
    eventually("no relay is left", || w.relays().is_empty());
}

fn a_relay_holds_none_of_its_callers_descriptors(w: &World) {
    w.host("sandbox exec true 7>held <held >>held 2>&1").ok();
    let relay = warm(w);
    let held = w.host(&format!("ls -l /proc/{relay}/fd /proc/{relay}/cwd")).stdout;
    assert!(held.contains("socket:") && !held.contains(w.cwd.to_str().unwrap()), "{held}");
}

fn root_takes_the_guests_own_socket_and_follows_no_link_there(w: &World) {
    w.set("SANDBOX_RELAY", false);
    assert_eq!(w.count("/.sandbox/guest connect"), 0);
    let decoy = w.root.join("decoy");
    let listener = std::os::unix::net::UnixListener::bind(&decoy).unwrap();
    listener.set_nonblocking(true).unwrap();
    // From outside, so that no command's end makes the guest put its socket back.
    let id = w.json(&["status"])["id"].as_str().unwrap().to_owned();
    let plant = "cd /.sandbox/run; mv socket moved; ln -s moved socket";
    w.engine(&["exec", &id, "sh", "-c", plant]).ok();
    assert_eq!(w.count("/.sandbox/guest connect"), 1);
    w.engine(&["exec", &id, "ln", "-sf", decoy.to_str().unwrap(), "/.sandbox/run/socket"]).ok();
    assert_eq!(w.sh("echo reconnected"), "reconnected");
    assert!(listener.accept().is_err());
}
