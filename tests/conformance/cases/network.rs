use rustix::process::Signal;
use serde_json::{Value, json};

use crate::notices::{notice, notice_kinds};
use crate::process::{Ran, eventually, file_has, first_line, signal};
use crate::servers::Servers;
use crate::world::World;

crate::cases![
    real_clients_reach_what_is_allowed_with_no_step_of_the_users: Kernel,
    a_refusal_is_prompt_and_is_reported_and_logged,
    a_connection_cannot_ask_for_another_host_than_the_allowed_one,
    rules_change_at_once_and_a_call_with_others_meets_drift,
    a_job_keeps_its_network_and_a_killed_gate_means_offline_until_the_next_call: HostPaths,
    the_gate_ends_with_an_idle_sandbox_and_returns_with_the_next_command: HostPaths,
    a_commands_own_server_finds_port_80_free,
    many_connections_each_end_on_their_own_and_a_stalled_one_holds_up_nothing: Kernel,
    the_hosts_proxy_is_given_the_name,
    a_private_sandbox_has_its_rules_and_leaves_nothing,
    a_user_who_is_not_root_is_served_too: Engine,
    a_guest_that_is_not_root_serves_too: Cli,
    a_fork_inherits_rules_and_a_rollback_brings_none_back: Snapshots,
];

const CURL: &str = "curl -sS --max-time 30";

fn log(w: &World) -> Vec<Value> {
    w.json(&["net", "log"]).as_array().unwrap().clone()
}

/// A gate, and no relay, listens in the gates' directory.
pub fn gates(w: &World) -> Vec<u32> {
    let is_gate = |pid: &u32| {
        let open = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        open.filter_map(|file| file.path().read_link().ok())
            .any(|file| file.starts_with(w.root.join("state/gates")))
    };
    w.relays().into_iter().filter(is_gate).collect()
}

fn real_clients_reach_what_is_allowed_with_no_step_of_the_users(w: &World) {
    let servers = Servers::start(w).with_redis();
    let rules = [
        servers.rule("web.test:443", "https"),
        servers.rule("web.test:80", "http"),
        servers.rule("db.test:6379", "redis"),
    ];
    servers.open_with_clients(w, &["--allow", &rules.join(",")]);
    assert_eq!(w.sh("env | grep -ci _proxy= || true"), "0");
    for (script, expected) in [
        ("curl -sS https://web.test http://WEB.test.", "hellohello"),
        ("node -e 'fetch(\"https://web.test\").then(r => r.text()).then(console.log)'", "hello"),
        ("java -cp . Fetch https://web.test http://web.test", "hello\nhello"),
        ("redis-cli -h db.test set key value >/dev/null; redis-cli -h db.test get key", "value"),
        ("git clone -q https://web.test/repo.git 2>/dev/null && echo cloned", "cloned"),
        (
            "PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl) python3 -m pip install -q -i https://web.test/simple --target . demo && python3 demo.py",
            "installed",
        ),
    ] {
        let result = w.json(&["exec", script]);
        assert_eq!(result["stdout"].as_str().unwrap().trim(), expected, "{result}");
        assert_eq!(notice_kinds(&result), [""; 0], "{result}");
    }
    let mut reached: Vec<_> = w.ok(&["net", "log", "--rules"]).lines().map(String::from).collect();
    reached.sort_by_key(|rule| rules.iter().position(|given| given == rule));
    assert_eq!(reached, rules);
}

fn a_refusal_is_prompt_and_is_reported_and_logged(w: &World) {
    let servers = Servers::start(w);
    let wild = servers.rule("*.wild.test:443", "https");
    assert_eq!(
        w.ok(&[
            "exec",
            "--allow",
            &wild,
            "--deny",
            "bad.wild.test",
            "curl -sS https://a.wild.test"
        ]),
        "hello"
    );
    for (address, code, expected) in [
        ("https://other.test", 6, "sandbox net add other.test`"),
        ("https://wild.test", 6, "no rule allows it"),
        ("https://bad.wild.test", 6, "`deny` has bad.wild.test"),
        ("http://a.wild.test", 56, "a.wild.test:80 was refused"),
        ("http://a.wild.test:22", 56, "sandbox net add a.wild.test:22`"),
    ] {
        let result = w.json(&["exec", &format!("{CURL} {address}")]);
        assert!(
            [code, 55, 7].contains(&result["exit_code"].as_i64().unwrap())
                && result["stdout"] == "",
            "{result}"
        );
        assert!(notice(&result, "network_denied").contains(expected), "{result}");
    }
    assert_eq!(notice_kinds(&w.json(&["exec", "true"])), [""; 0]);
    eventually("every connection has ended", || log(w).iter().all(|entry| entry["open"] == false));
    let log = log(w);
    let seen: Vec<_> =
        log.iter().map(|entry| json!([entry["host"], entry["port"], entry["allowed"]])).collect();
    let expected = json!([
        ["a.wild.test", 443, true],
        ["other.test", null, false],
        ["wild.test", null, false],
        ["bad.wild.test", null, false],
        ["a.wild.test", 80, false],
        ["a.wild.test", 22, false],
    ]);
    assert_eq!(json!(seen), expected);
    assert!(log[0]["rule"] == *wild && log[0]["bytes_received"].as_u64() > Some(5), "{log:?}");
    assert_eq!(servers.requests().len(), 1);

    let mut follower = w.spawn(&["net", "log", "-f"]);
    w.run(&["exec", "curl -s https://later.test"]);
    while !first_line(&mut follower).contains("later.test") {}
    drop(follower.stdout.take());
    assert!(follower.wait().unwrap().success());
}

fn a_connection_cannot_ask_for_another_host_than_the_allowed_one(w: &World) {
    let servers = Servers::start(w);
    w.set(
        "SANDBOX_ALLOW",
        [servers.rule("web.test:443", "https"), servers.rule("web.test:80", "http")].join(","),
    );
    for script in [
        "curl -sS --connect-to other.test:443:web.test:443 https://other.test",
        "curl -sSk https://$(getent hosts web.test | cut -d' ' -f1)",
        "curl -sS http://web.test:443",
        "curl -sS -H 'Host: other.test' http://web.test",
        "curl -sS -x web.test:80 -H 'Host: web.test' http://other.test",
        "curl -sS -o /dev/null http://web.test/first --next -H 'Host: other.test' http://web.test",
    ] {
        let result = w.json(&["exec", script]);
        assert!(result["exit_code"] != 0 && result["stdout"] == "", "{script}: {result}");
        assert!(notice(&result, "network_denied").contains("the connection "), "{result}");
    }
    assert_eq!(
        servers.requests().iter().map(|request| &request["url"]).collect::<Vec<_>>(),
        ["/first"]
    );
}

fn rules_change_at_once_and_a_call_with_others_meets_drift(w: &World) {
    let servers = Servers::start(w);
    let [web, api] = ["web.test:443", "api.test:443"].map(|inside| servers.rule(inside, "https"));
    assert!(w.error("not_found", &["net", "set", &web]).contains("--allow"));
    w.ok(&["exec", "--network", "off", "export KEPT=yes"]);
    assert_eq!(gates(w), [0; 0], "a sandbox without rules has no gate");
    assert!(w.error("drift", &["exec", "--allow", &web, "true"]).contains("sandbox net set"));
    let id = w.json(&["status"])["id"].clone();

    w.ok(&["net", "set", &web]);
    w.ok(&["net", "add", &api]);
    assert!(w.error("invalid_input", &["net", "set", "fine.test", "*.com"]).contains("*.com"));
    assert_eq!(w.json(&["net", "ls"])["allow"], json!([api, web]));
    assert!(w.ok(&["status"]).contains(&api) && w.ok(&["plan"]).contains(&api));
    assert_eq!(
        [w.run(&["net", "check", "api.test"]).code, w.run(&["net", "check", "api.test:80"]).code],
        [0, 1]
    );
    assert!(w.error("drift", &["exec", "--network", "off", "true"]).contains("offline"));

    let stream = |host| {
        let mut child = w.spawn(&["exec", &format!("curl -sSN https://{host}/events")]);
        assert_eq!(first_line(&mut child), "data: nothing");
        child
    };
    let (cut, mut kept) = (stream("web.test"), stream("api.test"));
    w.ok(&["net", "set", &api]);
    let cut = Ran::of(cut);
    assert!(cut.code != 0 && cut.stderr.contains("its rule was taken away"), "{cut:?}");
    assert_eq!(w.run(&["exec", "curl -s https://web.test"]).code, 6);
    assert_eq!(
        w.ok(&["exec", "--allow", &api, "curl -sS https://api.test; echo $KEPT"]),
        "helloyes"
    );
    assert!(kept.try_wait().unwrap().is_none());

    w.ok(&["net", "set"]);
    assert_ne!(Ran::of(kept).code, 0);
    assert_eq!(w.run(&["exec", "--network", "off", "curl -s https://api.test"]).code, 6);
    assert_eq!(
        w.ok(&["exec", "--recreate", "--allow", &web, "curl -sS https://web.test"]),
        "hello"
    );
    assert_eq!(w.json(&["status"])["id"], id);
    w.ok(&["rm"]);
    assert_eq!(w.run(&["exec", "--network", "off", "curl -s https://web.test"]).code, 6);
}

fn a_job_keeps_its_network_and_a_killed_gate_means_offline_until_the_next_call(w: &World) {
    let (servers, shared) = (Servers::start(w), w.dir("shared"));
    let script = "for round in 1 2 3; do until [ -e /shared/go$round ]; do sleep 0.05; done
        curl -s https://web.test >/shared/got$round; echo \" $?.\" >>/shared/got$round; done";
    let job = w.ok(&[
        "exec",
        "-d",
        "-v",
        "./shared:/shared",
        "--allow",
        &servers.rule("web.test:443", "https"),
        script,
    ]);
    let round = |number: u8| {
        w.write(&format!("shared/go{number}"), "");
        let file = shared.join(format!("got{number}"));
        eventually("the job has tried", || file_has(&file, "."));
        std::fs::read_to_string(file).unwrap()
    };
    assert_eq!(round(1), "hello 0.\n");
    signal(gates(w)[0], Signal::KILL);
    eventually("the gate has gone", || gates(w).is_empty());
    assert!(!round(2).contains("hello"));
    w.ok(&["job", "ls"]);
    assert_eq!(round(3), "hello 0.\n");
    assert!(
        notice(&w.json(&["job", "wait", &job]), "network_denied")
            .contains("the gate was not running")
    );
}

fn the_gate_ends_with_an_idle_sandbox_and_returns_with_the_next_command(w: &World) {
    let servers = Servers::start(w);
    let script = "curl -sS https://web.test; getent hosts web.test";
    let first = w.ok(&[
        "exec",
        "--idle-timeout",
        "1s",
        "--allow",
        &servers.rule("web.test:443", "https"),
        script,
    ]);
    eventually("it stopped, and its gate too", || w.state() == "stopped" && gates(w).is_empty());
    assert_eq!(w.sh(script), first);
    assert!(first.starts_with(if w.target.runtime == "native" {
        "hello198.1"
    } else {
        "hello127."
    }));
}

fn a_commands_own_server_finds_port_80_free(w: &World) {
    let servers = Servers::start(w);
    w.set(
        "SANDBOX_ALLOW",
        [servers.rule("web.test:443", "https"), servers.rule("web.test:80", "http")].join(","),
    );
    let bind = "import socket; socket.create_server(('', 80)); print(' free')";
    let after_https =
        format!("import urllib.request as u; u.urlopen('https://web.test').read(); {bind}");
    assert_eq!(w.ok(&["exec", "--", "python3", "-c", &after_https]), " free");
    // The time-out is well short of the 75 s after which the guest lets the port go in any case.
    let after_http =
        format!("curl -sS http://web.test && until python3 -c \"{bind}\"; do sleep .1; done");
    assert_eq!(w.ok(&["exec", "--timeout", "30", &after_http]), "hello free");
}

const MANY_CLIENTS: &str = "
import socket
from concurrent.futures import ThreadPoolExecutor
stalled = socket.create_connection(('web.test', 80))
stalled.sendall(b'GET /large HTTP/1.1\\r\\nHost: web.test\\r\\n\\r\\n')
def count(size):
    with socket.create_connection(('count.test', 7)) as s, s.makefile() as lines:
        assert lines.readline() == 'ready\\n'
        s.sendall(bytes(size)); s.shutdown(socket.SHUT_WR)
        return int(lines.read()) == size
print(sum(ThreadPoolExecutor(100).map(count, [*range(1500), 30_000_000])))";

fn many_connections_each_end_on_their_own_and_a_stalled_one_holds_up_nothing(w: &World) {
    let servers = Servers::start(w);
    w.set(
        "SANDBOX_ALLOW",
        [servers.rule("count.test:7", "counter"), servers.rule("web.test:80", "http")].join(","),
    );
    assert_eq!(w.ok(&["exec", "--", "python3", "-c", MANY_CLIENTS]), "1501");
    assert_eq!(w.sh("curl -sS http://web.test/large | wc -c"), (64 << 20).to_string());
    eventually("every connection is freed", || log(w).iter().all(|entry| entry["open"] == false));
    assert!(log(w).len() > 1500);
}

fn the_hosts_proxy_is_given_the_name(w: &World) {
    let servers = Servers::start(w);
    for name in ["HTTPS_PROXY", "http_proxy"] {
        w.set(name, format!("http://me:word@{}", servers.address("proxy")));
    }
    // The cluster, if there is one, is in one of these.
    w.set("NO_PROXY", "127.0.0.1,localhost,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16");
    assert_eq!(
        w.ok(&["exec", "--allow", "web.test", "curl -sS https://web.test http://web.test/plain"]),
        "hellohello"
    );
    let requests = servers.requests();
    assert_eq!(
        [&requests[0]["tunnel"], &requests[2]["url"]],
        ["web.test:443", "http://web.test/plain"]
    );
    let logins: Vec<_> =
        requests.iter().map(|request| request["headers"]["proxy-authorization"].as_str()).collect();
    assert_eq!(logins, [Some("Basic bWU6d29yZA=="), None, Some("Basic bWU6d29yZA==")]);
}

fn a_private_sandbox_has_its_rules_and_leaves_nothing(w: &World) {
    let servers = Servers::start(w);
    let result = w.json(&[
        "run",
        "--allow",
        &servers.rule("web.test:443", "https"),
        "curl -s https://web.test https://other.test",
    ]);
    assert_eq!(result["stdout"], "hello");
    assert!(notice(&result, "network_denied").contains("--allow other.test"));
    assert!(!w.root.join("state/gates").exists());
}

fn a_user_who_is_not_root_is_served_too(w: &World) {
    let servers = Servers::start(w);
    w.set("SANDBOX_ALLOW", servers.rule("web.test:443", "https"));
    assert_eq!(w.ok(&["exec", "-u", "1234", "curl -sS https://web.test"]), "hello");
}

fn a_guest_that_is_not_root_serves_too(w: &World) {
    let servers = Servers::start(w);
    w.set("SANDBOX_ALLOW", servers.rule("web.test:443", "https"));
    assert_eq!(
        w.ok(&["run", "--extra-args=--user=1234:1234", "id -u; curl -sS https://web.test"]),
        "1234\nhello"
    );
}

fn a_fork_inherits_rules_and_a_rollback_brings_none_back(w: &World) {
    let servers = Servers::start(w);
    let [web, api] = ["web.test:443", "api.test:443"].map(|inside| servers.rule(inside, "https"));
    // As a settings file would, every call gives the rules that the task was created with.
    w.set("SANDBOX_ALLOW", format!("{web},{api}"));
    w.sh("true");
    w.ok(&["snapshot", "save", "both"]);
    w.ok(&["net", "set", &web]);
    w.ok(&["rollback", "both"]);
    w.ok(&["fork", "--from", "both", "child"]);
    let script = "curl -s https://web.test; curl -s https://api.test; echo \" $?\"";
    for flags in [&["exec"][..], &["exec", "--task", "child"], &["run", "--from", "both"]] {
        assert_eq!(w.ok(&[flags, &[script]].concat()), "hello 6", "{flags:?}");
    }
    w.unset("SANDBOX_ALLOW");
    w.ok(&["rm"]);
    w.ok(&["rollback", "both"]);
    assert_eq!(w.sh(script), " 6");
}
