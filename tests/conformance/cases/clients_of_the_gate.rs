//! Programs and servers that work as they would without the gate, or get a notice that says why not.

use crate::servers::Servers;
use crate::world::World;

crate::cases![
    a_program_with_no_variables_trusts_the_gate: Snapshots,
    a_calls_own_trust_is_merged_with_the_gates,
    a_placeholder_has_its_secrets_shape,
    what_the_gate_cannot_serve_gets_a_notice,
    many_names_resolve_at_once,
    a_servers_less_usual_answers_arrive,
    a_self_signed_server_is_trusted_for_its_own_name,
    status_names_the_hosts_and_counts_the_root: Snapshots,
];

const CURL: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;

fn start(w: &World) -> Servers {
    let servers = Servers::start(w);
    let rules = [
        ("api.test:443", "https"),
        ("api.test:80", "http"),
        ("*.wild.test:443", "https"),
        ("own.test:443", "selfSigned"),
        ("web.test:80", "counter"),
    ];
    w.set("SANDBOX_ALLOW", rules.map(|(inside, server)| servers.rule(inside, server)).join(","));
    w.set("SANDBOX_SECRETS", "TOKEN@api.test,own.test");
    w.set("TOKEN", "the-value-of-the-token");
    servers
}

fn a_program_with_no_variables_trusts_the_gate(w: &World) {
    let _servers = start(w);
    let clients = r#"env -i curl -sS https://api.test/; echo; env -i git ls-remote https://api.test/repo.git
        env -i /usr/bin/python3 -c 'import urllib.request as u; print(u.urlopen("https://api.test/").read().decode())'"#;
    assert_eq!(w.sh(clients), "hello\nhello");
    let count = "grep -c BEGIN /etc/ssl/certs/ca-certificates.crt";
    let with_one_authority = w.sh(count);
    w.ok(&["fork", "other"]);
    assert_eq!(
        w.ok(&["exec", "--task", "other", &format!("{clients}; {count}")]),
        format!("hello\nhello\n{with_one_authority}")
    );
    assert_eq!(w.host("grep -c \"sandbox's gate\" /etc/ssl/certs/ca-certificates.crt").stdout, "0");
}

fn a_calls_own_trust_is_merged_with_the_gates(w: &World) {
    let servers = start(w);
    w.write("own.pem", std::fs::read(servers.dir.join("self-signed.pem")).unwrap());
    w.write(
        "../home/.config/sandbox/config.toml",
        "env.NODE_EXTRA_CA_CERTS = '/workspace/own.pem'",
    );
    servers.open_with_clients(w, &[]);
    w.ok(&["put", "own.pem", "."]);
    let node = r#"node -e 'fetch("https://api.test/").then(r => r.text()).then(console.log)'; grep -c "$(sed -n 3p own.pem)" $NODE_EXTRA_CA_CERTS"#;
    assert_eq!(w.sh(node), "hello\n1");
    let java =
        w.run(&["exec", "-e", "JAVA_TOOL_OPTIONS=-Xmx256m", "java -cp . Fetch https://api.test/"]);
    assert!(java.stdout == "hello" && java.stderr.contains("-Xmx256m -Djavax"), "{java:?}");
}

fn a_placeholder_has_its_secrets_shape(w: &World) {
    let servers = start(w);
    let sent = || servers.requests().last().unwrap()["headers"]["authorization"].clone();
    let jwt =
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJzb21lb25lIiwiZXhwIjoxfQ.c2lnbmF0dXJlLW9mLXRoZS10b2tlbg";
    w.set("TOKEN", jwt);
    let parse = r#"python3 -c 'import base64, json, os; print(*(json.loads(base64.urlsafe_b64decode(part + "==")) for part in os.environ["TOKEN"].split(".")[:2]))'"#;
    assert_eq!(
        w.sh(&format!("{CURL} -o /dev/null https://api.test/; {parse}")),
        "{'alg': 'HS256'} {'exp': 4102444800}"
    );
    assert_eq!(sent(), format!("Bearer {jwt}"));

    w.set("TOKEN", "123456:the-key-of-this-account");
    let placeholder = w.sh(r#"curl -s -u "$TOKEN" https://api.test/echo"#);
    let (account, key) = placeholder.rsplit_once(' ').unwrap().1.split_once(':').unwrap();
    assert!(
        account.parse::<u32>().is_ok() && key.len() == 23 && !key.contains("key-of"),
        "{placeholder}"
    );
    assert_eq!(sent(), "Basic MTIzNDU2OnRoZS1rZXktb2YtdGhpcy1hY2NvdW50");
    w.sh(r#"curl -s -H "Authorization: ${TOKEN#*:}" https://api.test/"#);
    assert_eq!(sent(), "the-key-of-this-account");
}

fn what_the_gate_cannot_serve_gets_a_notice(w: &World) {
    let _servers = start(w);
    let look_up = |kind: u8| {
        format!(
            r#"python3 -c 'import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.sendto(b"ab\1\0\0\1\0\0\0\0\0\0\5_http\4_tcp\3api\4test\0\0\x{kind:02x}\0\1", ("127.0.0.1", 53)); s.recv(99)'"#
        )
    };
    for (script, said) in [
        ("curl -s https://api.test/?key=$TOKEN", "the secret TOKEN was in a URL"),
        ("curl -s -d key=$TOKEN https://api.test/", "the secret TOKEN was in a request's body"),
        (&format!("{CURL} http://api.test/"), "the secret TOKEN was in a request by plain HTTP"),
        ("curl -s --http2-prior-knowledge http://api.test/", "HTTP on port 80 must"),
        (
            "exec 3<>/dev/tcp/api.test/80; printf '\\1\\2 raw\\n' >&3; cat <&3",
            "HTTP on port 80 must",
        ),
        ("cat </dev/tcp/web.test/80", "HTTP on port 80 must"),
        (&look_up(33), "no SRV record"),
        (&look_up(16), "no TXT record"),
    ] {
        let ran = w.run(&["exec", script]);
        assert!(ran.stderr.contains(said), "{script}: {ran:?}");
    }
    assert_eq!(
        w.run(&["exec", &format!("{CURL} -d \"text=$TOKEN\" https://api.test/")]).stderr,
        ""
    );
}

fn many_names_resolve_at_once(w: &World) {
    let _servers = start(w);
    let script = r#"python3 -c 'import socket
addresses = [socket.gethostbyname(f"n{number}.wild.test") for number in range(600)]
for address in addresses: socket.create_connection((address, 443)).close()'"#;
    w.sh(script);
}

fn a_servers_less_usual_answers_arrive(w: &World) {
    let servers = start(w);
    servers.open_with_clients(w, &[]);
    let after_goaway = r#"node -e 'const session = require("http2").connect("https://api.test");
        const get = (path, body) => new Promise((done, fail) => session.request({":path": path, ":method": "POST"}).on("error", fail).once("data", done).end(body));
        get("/goaway").then(() => new Promise((done) => setTimeout(done, 100))).then(() => Promise.all([get("/", "one"), get("/", "two")]))
            .then((all) => { console.log(all.join()); process.exit() })'"#;
    assert_eq!(w.sh(after_goaway), "hello,hello");
    assert_eq!(servers.requests().iter().filter(|request| request["body"] == "one").count(), 1);

    w.sh("head -c 30M /dev/zero >large");
    let headers: String = (0..120).map(|number| format!("-H 'x-{number}: x' ")).collect();
    for start in ["http://api.test", "--http1.1 https://api.test"] {
        let upload = format!(
            "curl -sS --expect100-timeout 200 -o /dev/null -w '%{{http_code}} %{{size_upload}}' -T large {start}"
        );
        assert_eq!(w.sh(&format!("{upload}/too-large")), "413 0");
        assert_eq!(w.sh(&format!("curl -sS -H 'Expect: 100-continue' -d small {start}/")), "hello");
        assert_eq!(
            w.sh(&format!("curl -sSi {headers} {start}/headers | grep -c -e ^x- -e '^12[0-9]$'")),
            "121"
        );
    }
    assert_eq!(w.sh("curl -sSi https://api.test/headers | grep -c ^x-"), "120");
}

fn a_self_signed_server_is_trusted_for_its_own_name(w: &World) {
    let servers = start(w);
    assert!(
        w.run(&["exec", "curl -sS https://own.test/"]).stderr.contains("TLS with own.test failed")
    );
    w.set("SSL_CERT_FILE", servers.dir.join("self-signed.pem").display());
    assert_eq!(w.sh("curl -sS https://own.test/"), "hello");
    w.ok(&[
        "net",
        "add",
        &servers.rule("other.test:443", "selfSigned"),
        "--secret",
        "TOKEN@other.test",
    ]);
    ["SANDBOX_ALLOW", "SANDBOX_SECRETS"].into_iter().for_each(|name| w.unset(name));
    assert!(
        w.run(&["exec", "curl -sS https://other.test/"])
            .stderr
            .contains("TLS with other.test failed")
    );
}

fn status_names_the_hosts_and_counts_the_root(w: &World) {
    let _servers = start(w);
    w.sh("head -c 50M /dev/urandom >/tmp/installed");
    let status = w.json(&["status"]);
    assert_eq!(status["settings"]["network"], "only *.wild.test, api.test, own.test, web.test");
    assert!(status["usage"]["disk_bytes"].as_u64().unwrap() >= 50 << 20, "{status}");
}
