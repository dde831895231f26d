//! What an operator learns from `--verbose` and from `state_dir/logs`, and what is never there.

use super::deployments::wrap_engine;
use super::network::gates;
use crate::notices::notice;
use crate::process::eventually;
use crate::servers::Servers;
use crate::target::Need;
use crate::world::World;

crate::cases![
    verbose_explains_a_drift_and_a_replacement,
    verbose_gives_each_engine_call_its_time,
    verbose_shows_which_call_made_a_start_slow: Docker & Cli,
    a_gate_that_fails_to_start_says_why: NetworkOff,
    no_log_holds_a_secret_a_value_a_command_or_its_output: NetworkOff,
];

/// The log of a call that ends with `code`. With `--json`, no error or notice is on stderr to explain anything.
#[track_caller]
fn verbose(w: &World, code: i32, verb: &str, rest: &[&str]) -> String {
    let ran =
        w.run(&[&verb.split(' ').collect::<Vec<_>>(), &["--verbose", "--json"][..], rest].concat());
    assert_eq!(ran.code, code, "{ran:?}");
    ran.stderr
}

#[track_caller]
fn assert_has_line(log: &str, parts: &[&str]) {
    let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
    assert!(log.lines().any(has_all), "no line has {parts:?}:\n{log}");
}

/// Each engine call that has ended, and its milliseconds.
fn engine_times(log: &str) -> Vec<(&str, u64)> {
    let ends = log.lines().filter_map(|line| {
        line.split_once("engine answered").or_else(|| line.split_once("engine failed"))
    });
    ends.map(|(_, fields)| {
        let (call, rest) = fields.split_once(" ms=").unwrap();
        (call, rest.split(' ').next().unwrap().parse().unwrap())
    })
    .collect()
}

fn verbose_explains_a_drift_and_a_replacement(w: &World) {
    w.ok(&["exec", "--task", "logged", "--idle-timeout", "7m", "true"]);
    let old = w.json(&["status", "--task", "logged"])["id"].as_str().unwrap().to_owned();
    let changed = ["--task", "logged", "--idle-timeout", "9m", "true"];
    let refused = verbose(w, 125, "exec", &changed);
    assert_has_line(
        &refused,
        &["logged", "drifted", "idle_timeout", "7m", "9m", "may_replace=false"],
    );

    let replaced = verbose(w, 0, "exec --recreate", &changed);
    assert_has_line(&replaced, &["logged", "replacing", "idle_timeout", &old]);
    assert!(!verbose(w, 0, "exec", &changed).contains("drifted"));
}

fn verbose_gives_each_engine_call_its_time(w: &World) {
    let log = verbose(w, 0, "exec", &["true"]);
    let times = engine_times(&log);
    assert_eq!(times.len(), log.matches("engine call").count(), "{log}");
    for step in ["create", "start"] {
        assert!(times.iter().any(|(call, _)| call.contains(step)), "{step}:\n{log}");
    }
    assert_has_line(&log, &["the guest answered", "ms="]);
}

fn verbose_shows_which_call_made_a_start_slow(w: &World) {
    wrap_engine(w, "[ $1 = start ] && sleep 3");
    let log = verbose(w, 0, "exec", &["true"]);
    let is_the_slow_one = |(call, ms): &(&str, u64)| call.contains("start") && *ms >= 3000;
    assert!(engine_times(&log).iter().any(is_the_slow_one), "{log}");
}

fn a_gate_that_fails_to_start_says_why(w: &World) {
    w.unset("SANDBOX_NETWORK");
    w.ok(&["exec", "--allow", "web.test", "true"]);
    w.ok(&["stop"]);
    eventually("the gate has ended", || gates(w).is_empty());
    w.host("cd ../state/gates/* && rm -f socket-1 && mkdir socket-1").ok();

    let cause = ["cannot listen", "socket-1", "Is a directory"];
    assert_has_line(notice(&w.json(&["exec", "true"]), "gate_degraded"), &cause);
    assert_has_line(&w.host("cat ../state/logs/gate.log").ok(), &cause);
}

fn no_log_holds_a_secret_a_value_a_command_or_its_output(w: &World) {
    let servers = Servers::start(w);
    w.set("SANDBOX_ALLOW", servers.rule("api.test:443", "https"));
    w.set("SANDBOX_SECRETS", "TOKEN@api.test");
    w.set("SANDBOX_FORWARD_ENV", "FORWARDED");
    w.set("SANDBOX_ENV", r#"{"FIXED": "unloggable-fixed-value"}"#);
    w.set("TOKEN", "unloggable-secret-of-the-user");
    w.set("FORWARDED", "unloggable-forwarded-value");
    w.write("file", "unloggable-content");
    let script = r#": unloggable-text; echo $FORWARDED $FIXED $GIVEN; printf 'unlog%s-output' gable | tee /dev/stderr
        curl -sS -H "Authorization: $TOKEN" https://api.test/echo?unloggable-query; curl -s https://other.test; exit 3"#;
    let command = ["-e", "GIVEN=unloggable-given-value", script];
    let calls: [(i32, &str, &[&str]); 8] = [
        (3, "exec", &command),
        (3, "run", &command),
        (125, "exec --idle-timeout 9m", &command),
        (3, "exec --idle-timeout 9m --recreate", &command),
        (0, "exec -d", &command),
        (0, "put", &["file", "."]),
        (0, "net ls", &[]),
        (0, "stop", &[]),
    ];
    for (code, verb, rest) in calls {
        let log = verbose(w, code, verb, rest);
        assert!(log.contains("DEBUG") && !log.contains("unloggable-"), "{verb}:\n{log}");
    }
    assert_eq!(servers.requests()[0]["headers"]["authorization"], "unloggable-secret-of-the-user");

    eventually("the gate and the relay have ended", || w.relays().is_empty());
    let logs = w.host("cat ../state/logs/*").ok();
    assert_has_line(&logs, &["the gate serves its guest"]);
    assert_eq!(logs.contains("the relay has started"), w.target.has(Need::Relay), "{logs}");
    assert!(!logs.contains("unloggable-"), "{logs}");
}
