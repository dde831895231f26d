use std::io::Write;

use serde_json::json;

use crate::notices::notice;
use crate::process::eventually;
use crate::servers::Servers;
use crate::world::World;

crate::cases![
    a_server_of_the_sandboxs_own_never_answers_for_an_allowed_host,
    the_rules_from_the_log_list_hosts_that_it_has_rotated_away,
    a_wildcard_for_a_public_suffix_is_refused: Kernel,
];

/// `HOST ADDRESS PORT` fetches from `HOST` while a server of its own is on that address and port.
const BESIDE_A_SERVER: &str = r"
import http.client, socket, sys, threading
host, address, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
def serve(server):
    with server.accept()[0] as client:
        client.recv(999)
        client.sendall(b'HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nown')
try:
    if address == '::':
        server = socket.create_server((address, port), family=socket.AF_INET6, dualstack_ipv6=True)
    else:
        server = socket.create_server((address, port))
    threading.Thread(target=serve, args=[server], daemon=True).start()
except OSError:
    print('taken', end=' ')
try:
    client = http.client.HTTPConnection(host, port)
    client.request('GET', '/')
    print(client.getresponse().read().decode(), end='')
except socket.gaierror:
    print('refused', end='')";

fn a_server_of_the_sandboxs_own_never_answers_for_an_allowed_host(w: &World) {
    let servers = Servers::start(w);
    let rules = ["web.test:8080", "other.test:80"].map(|inside| servers.rule(inside, "http"));
    w.set("SANDBOX_ALLOW", rules.join(","));
    let fetch = |host, address, port| {
        w.json(&["exec", "--", "python3", "-c", BESIDE_A_SERVER, host, address, port])
    };
    // There the gate has an interface of its own.
    let is_apart = w.target.runtime == "native";
    let has_ipv6 = w.run(&["exec", "test -e /proc/net/if_inet6"]).code == 0;
    for (host, port) in [("web.test", "8080"), ("other.test", "80")] {
        for address in ["0.0.0.0", "::"].into_iter().take(1 + usize::from(has_ipv6)) {
            let result = fetch(host, address, port);
            if is_apart {
                assert_eq!(result["stdout"], "hello", "{result}");
                continue;
            }
            assert_eq!(result["stdout"], "refused", "{result}");
            let message = notice(&result, "network_denied");
            assert!(
                message.contains(&format!("{host}:{port}")) && message.contains("127.0.0.1"),
                "{message}"
            );
        }
        assert_eq!(fetch(host, "127.0.0.1", port)["stdout"], "hello");
    }
    assert_eq!(
        fetch("web.test", "0.0.0.0", "8080")["stdout"],
        if is_apart { "hello" } else { "taken hello" }
    );
}

fn the_rules_from_the_log_list_hosts_that_it_has_rotated_away(w: &World) {
    let servers = Servers::start(w);
    w.set("SANDBOX_ALLOW", servers.rule("*.wild.test:80", "http"));
    let hosts = ["a", "b", "c", "d"].map(|name| format!("{name}.wild.test"));
    for host in &hosts {
        assert_eq!(w.sh(&format!("curl -sS http://{host}")), "hello");
        eventually("the connection has ended", || {
            w.json(&["net", "log"]).as_array().unwrap().iter().all(|entry| entry["open"] == false)
        });
        // As much as ten thousand connections write.
        let dir = std::fs::read_dir(w.root.join("state/gates")).unwrap().next().unwrap();
        let log = dir.unwrap().path().join("log-1.jsonl");
        let mut log = std::fs::File::options().append(true).open(log).unwrap();
        log.write_all(("x".repeat(4 << 20) + "\n").as_bytes()).unwrap();
    }
    assert!(!w.ok(&["net", "log"]).contains(&hosts[0]));
    let expected = hosts.map(|host| servers.rule(&format!("{host}:80"), "http"));
    assert_eq!(w.json(&["net", "log", "--rules"]), json!(expected));
}

fn a_wildcard_for_a_public_suffix_is_refused(w: &World) {
    for flag in ["--allow=*.co.uk", "--allow=*.com.au:443", "--secret=TOKEN@*.co.jp"] {
        assert!(w.error("invalid_input", &["plan", flag]).contains("anyone can register"));
    }
    for flag in ["--allow=*.example.co.uk", "--allow=*.wild.test", "--deny=*.co.uk"] {
        assert_eq!(w.json(&["net", "ls", flag])["network"], "off");
    }
}
