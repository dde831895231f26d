use std::process::Command;

use rustix::process::Signal;

use super::network::gates;
use crate::notices::notice;
use crate::process::{eventually, file_has, first_line, host_processes, run, signal};
use crate::servers::Servers;
use crate::world::World;

crate::cases![
    real_clients_use_a_secret_that_is_nowhere_to_be_read: Kernel,
    an_answer_that_repeats_the_value_has_the_placeholder,
    no_spelling_and_no_long_part_of_the_value_arrives,
    a_compressed_answer_keeps_its_bytes_unless_it_holds_the_value,
    the_value_goes_only_into_headers_for_its_own_hosts,
    the_value_is_fresh_with_each_call_and_dies_with_the_gate,
    a_fork_uses_the_placeholder_that_its_files_hold: Snapshots,
];

/// Each case has a value of its own, so that it can look for that on the whole machine.
fn start(w: &World) -> (Servers, String) {
    let (servers, value) = (Servers::start(w), format!("ghp_{}{}", "Va1ue".repeat(5), w.namespace));
    let rules = ["api.test:443", "other.test:443"].map(|inside| servers.rule(inside, "https"));
    w.set("SANDBOX_ALLOW", format!("{},{}", rules.join(","), servers.rule("api.test:80", "http")));
    w.set("SANDBOX_SECRETS", "TOKEN@api.test");
    w.set("TOKEN", &value);
    std::fs::write(servers.dir.join("password"), &value).unwrap();
    (servers, value)
}

const CURL: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;

fn last_credentials(servers: &Servers) -> String {
    servers.requests().last().unwrap()["headers"]["authorization"].as_str().unwrap().into()
}

fn real_clients_use_a_secret_that_is_nowhere_to_be_read(w: &World) {
    let (servers, value) = start(w);
    w.set("SANDBOX_FORWARD_ENV", "TOKEN");
    servers.open_with_clients(w, &[]);
    let placeholder = w.sh("echo $TOKEN");
    assert!(
        placeholder.starts_with("ghp_") && placeholder.len() == value.len() && placeholder != value
    );
    for script in [
        &format!("{CURL} https://api.test/echo"),
        "node -e 'fetch(\"https://api.test/echo\", {headers: {authorization: `Bearer ${process.env.TOKEN}`}}).then(r => r.text()).then(console.log)'",
        "java -cp . Fetch https://api.test/echo",
        r#"wget -qO- --header "Authorization: Bearer $TOKEN" https://api.test/echo"#,
        "python3 -c 'import os, ssl, urllib.request as u; strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen(u.Request(\"https://api.test/echo\", headers={\"Authorization\": \"Bearer \" + os.environ[\"TOKEN\"]}), context=strict).read().decode())'",
    ] {
        let before = servers.requests().len();
        assert_eq!(w.sh(script), format!("Bearer {placeholder}"));
        assert_eq!((servers.requests().len(), last_credentials(&servers)), (before + 1, format!("Bearer {value}")));
    }
    // With Debian 12's libcurl, git can hang on its own pipe when it streams a push over HTTP/2.
    // So one push is streamed over HTTP/1.1, and the other goes over HTTP/2 in one piece.
    w.sh(
        "git init -q work && cd work && git remote add origin https://me:$TOKEN@api.test/repo.git",
    );
    for setting in ["http.version=HTTP/1.1", "http.postBuffer=8M"] {
        w.sh(&format!("head -c 3M /dev/urandom >file && git add file && git commit -qm pushed && git -c {setting} push -q origin HEAD:main"));
    }
    assert_eq!(
        w.host("git -c safe.directory='*' --git-dir ../servers/repo.git log --format=%s").ok(),
        "pushed\npushed"
    );

    let inside = w.sh("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; grep -rah ghp_ /.sandbox/state /.sandbox/homes /workspace /tmp; true");
    assert!(inside.contains(&placeholder) && !inside.contains(&value));
    // The key is P-256 in PKCS #8, as DER. Finding its public half shows that the search works.
    let key = w.host("cat ../state/gates/*/authority-1.key").bytes;
    let (private, public) = (&key[36..68], &key[key.len() - 65..]);
    let files = w.run(&["exec", "find /.sandbox/{homes,state} /tmp /run -type f -exec cat {} +"]);
    let holds = |bytes: &[u8]| files.bytes.windows(bytes.len()).any(|part| part == bytes);
    assert!(holds(public) && !holds(private) && !holds(b"PRIVATE KEY"));
    assert_eq!(w.host("grep -rlsF \"$TOKEN\" ../state ../home").stdout, "");
    let holders = host_processes(|process| {
        ["cmdline", "environ"].iter().any(|file| file_has(process.join(file), &value))
    });
    assert_eq!(holders, [0; 0]);
    for listing in [&["net", "ls"][..], &["net", "log"], &["status"], &["plan"]] {
        let listed = w.ok(listing);
        assert!(listed.contains("api.test") && !listed.contains(&value), "{listed}");
    }
}

const WEBSOCKET: &str = r"
import os, socket, ssl
s = ssl.create_default_context().wrap_socket(socket.create_connection(('api.test', 443)), server_hostname='api.test')
s.sendall(b'GET /socket HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: AAAA\r\n'
    + b'Authorization: Bearer ' + os.environb[b'TOKEN'] + b'\r\n\r\n')
stream = s.makefile('rb')
assert b'101' in stream.readline()
while stream.readline() != b'\r\n': pass
print(stream.read(stream.read(2)[1]).decode())
s.sendall(b'ping')
assert stream.read(4) == b'ping'";

fn an_answer_that_repeats_the_value_has_the_placeholder(w: &World) {
    let (servers, value) = start(w);
    let said = format!("Bearer {}", w.sh("echo $TOKEN"));
    for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2.0")] {
        for path in ["echo", "pieces", "gzip"] {
            assert_eq!(
                w.sh(&format!("{CURL} {flag} --compressed https://api.test/{path}")),
                said,
                "{flag} {path}"
            );
        }
        assert_eq!(servers.requests().last().unwrap()["version"], version);
        assert!(
            w.sh(&format!("{CURL} {flag} -I https://api.test/echo"))
                .contains(&format!("x-echo: {said}"))
        );
        let basic = w.sh(&format!("curl -sS {flag} -u me:$TOKEN https://api.test/echo"));
        assert_eq!(basic, w.sh("echo Basic $(printf me:$TOKEN | base64 -w0) me:$TOKEN"));
        let unsearchable = w.json(&["exec", &format!("{CURL} {flag} https://api.test/br")]);
        assert!(
            unsearchable["stdout"] == ""
                && notice(&unsearchable, "network_denied").contains("compressed")
        );

        let mut events = w.spawn(&["exec", &format!("{CURL} {flag} -N https://api.test/events")]);
        assert_eq!(first_line(&mut events), format!("data: {said}"));
        events.kill().and_then(|()| events.wait()).unwrap();
        assert_eq!(
            w.sh(&format!("{CURL} {flag} https://api.test/large | wc -c")),
            (64 << 20).to_string()
        );
    }
    assert_eq!(w.ok(&["exec", "--", "python3", "-c", WEBSOCKET]), said);
    assert_eq!(last_credentials(&servers), format!("Bearer {value}"));
}

/// Prints its input with every escape undone, and then each word as hex and as base64.
const DECODE: &str = r"
import base64, html, re, sys, urllib.parse
text = sys.stdin.read()
for _ in range(2):
    text = re.sub(r'\\u(\w{4})', lambda m: chr(int(m[1], 16)), text.replace('\\/', '/'))
    text = urllib.parse.unquote(html.unescape(text))
print(text)
for word in re.findall(r'[\w-]{40,}', text):
    print(base64.urlsafe_b64decode(word[:len(word) // 4 * 4]))
    print(bytes.fromhex(word) if re.fullmatch('([0-9A-Fa-f]{2})+', word) else '')";

fn no_spelling_and_no_long_part_of_the_value_arrives(w: &World) {
    let (servers, value) = (start(w).0, "k3Qz/9wLm+x7Rt=5vYb&2nJ8/Hc4Ue+s6DgA/1fWi0");
    w.set("TOKEN", value);
    for flag in ["--http1.1", "--http2"] {
        let arrived = w.sh(&format!(
            "curl -sS {flag} -D - -H \"Authorization: $TOKEN\" https://api.test/spellings"
        ));
        assert_eq!(last_credentials(&servers), value);
        assert!(arrived.contains("x-mixed: "), "{arrived}");
        assert!(flag == "--http1.1" || arrived.contains("x-last: "), "{arrived}");
        let decoded = w.feed(&["exec", "-i", "--", "python3", "-c", DECODE], arrived.into()).ok();
        for start in 0..=value.len() - 8 {
            assert!(!decoded.contains(&value[start..start + 8]), "{flag}: {decoded}");
        }
        assert!(decoded.contains(&format!("x-url: {}", w.sh("echo $TOKEN"))), "{decoded}");
    }
}

fn a_compressed_answer_keeps_its_bytes_unless_it_holds_the_value(w: &World) {
    let (servers, value) = start(w);
    let on_the_host = |script: &str| {
        run(Command::new("bash").args(["-c", script]).current_dir(&servers.dir)).ok()
    };
    on_the_host("head -c 1300K /dev/urandom >data && tar -czf archive.tar.gz data");
    let address = "https://api.test/archive.tar.gz";
    // The last is the rest of a download, which does not start as gzip does.
    for (flag, from) in [("--http1.1", 0), ("--http2", 0), ("--http2", 1_300_000)] {
        assert_eq!(
            w.sh(&format!("set -o pipefail; {CURL} {flag} {address}?from={from} | sha256sum")),
            on_the_host(&format!("tail -c +{} archive.tar.gz | sha256sum", from + 1))
        );
    }
    assert_eq!(w.sh(&format!("{CURL} https://api.test/gzip | gunzip")), w.sh("echo Bearer $TOKEN"));

    let late = w.json(&["exec", &format!("{CURL} -o late.gz {address}?secret")]);
    assert!(late["exit_code"] != 0 && notice(&late, "network_denied").contains("holds the secret"));
    assert!(!w.sh("zcat late.gz 2>/dev/null | tail -c 999; true").contains(&value[..12]));
}

fn the_value_goes_only_into_headers_for_its_own_hosts(w: &World) {
    let (servers, value) = start(w);
    w.sh(&format!(
        "set -e; {CURL} https://other.test; {CURL} http://api.test; curl -sS -d $TOKEN https://api.test/?$TOKEN; curl -sS -d $TOKEN https://other.test"
    ));
    for flag in ["--http1.1", "--http2"] {
        let result =
            w.json(&["exec", &format!("{CURL} {flag} -H 'Host: other.test' https://api.test")]);
        assert!(notice(&result, "network_denied").contains("another host"), "{result}");
    }
    assert_eq!(servers.requests().len(), 4);
    assert!(!file_has(servers.dir.join("requests"), &value));

    let placeholder = w.sh("echo $TOKEN");
    w.sh("curl -sS --location-trusted -H \"Authorization: $TOKEN\" https://api.test/away");
    assert_eq!(servers.requests()[4]["headers"]["authorization"], *value);
    assert_eq!(last_credentials(&servers), placeholder);

    // A server that the host does not trust is sent nothing.
    w.set("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt");
    let result = w.json(&["exec", &format!("{CURL} -k https://api.test")]);
    assert!(notice(&result, "network_denied").contains("TLS with api.test failed"), "{result}");
    assert_eq!(servers.requests().len(), 6);
}

fn the_value_is_fresh_with_each_call_and_dies_with_the_gate(w: &World) {
    let (servers, value) = start(w);
    w.unset("SANDBOX_SECRETS");
    w.unset("TOKEN");
    w.sh("curl -sS https://api.test");
    w.set("TOKEN", format!("{value}\n"));
    assert!(
        w.error("invalid_input", &["net", "add", "--secret", "TOKEN@api.test"])
            .contains("line break")
    );
    w.set("TOKEN", &value);
    w.ok(&["net", "add", "--secret", "TOKEN@api.test"]);
    w.sh("echo $TOKEN >kept; cp $SSL_CERT_FILE roots.pem");
    let with_the_first =
        "curl -sS --cacert roots.pem -H \"Authorization: $(cat kept)\" https://api.test";
    for next in [value.clone(), format!("{value}-rotated")] {
        w.set("TOKEN", &next);
        w.sh(with_the_first);
        assert_eq!(last_credentials(&servers), next);
    }
    w.unset("TOKEN");
    w.sh(&format!("{CURL} https://api.test"));
    assert_eq!(last_credentials(&servers), format!("Bearer {value}-rotated"));

    signal(gates(w)[0], Signal::KILL);
    eventually("the gate has gone", || gates(w).is_empty());
    let (sent, result) = (servers.requests().len(), w.json(&["exec", with_the_first]));
    // The kill may also have cut the last command's connection, which has a notice of its own.
    let message = result["notices"].to_string();
    assert!(
        message.contains("refused: the secret TOKEN has no value")
            && message.contains("gate_degraded"),
        "{message}"
    );
    assert_eq!(servers.requests().len(), sent);
    w.set("TOKEN", &value);
    w.sh(with_the_first);
    assert_eq!(last_credentials(&servers), value);

    assert!(
        notice(&w.json(&["net", "set", &servers.rule("api.test:443", "https")]), "rules_changed")
            .contains("TOKEN@api.test")
    );
    assert_eq!(w.sh(&format!("{with_the_first}; echo $TOKEN")), "hello");
    assert_eq!(last_credentials(&servers), w.sh("cat kept"));
}

fn a_fork_uses_the_placeholder_that_its_files_hold(w: &World) {
    let (servers, value) = start(w);
    w.sh("echo $TOKEN >kept");
    ["SANDBOX_ALLOW", "SANDBOX_SECRETS"].into_iter().for_each(|name| w.unset(name));
    w.ok(&["fork", "child"]);
    w.ok(&["rm", "--purge"]);
    w.ok(&[
        "exec",
        "--task",
        "child",
        "curl -sS -H \"Authorization: $(cat kept)\" https://api.test",
    ]);
    assert_eq!(last_credentials(&servers), value);
}
