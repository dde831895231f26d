//! `allow_requests`, with real clients.

use serde_json::json;

use crate::process::{eventually, first_line};
use crate::servers::Servers;
use crate::world::World;

crate::cases![
    under_read_git_clones_and_cannot_push,
    only_a_matching_request_reaches_the_server,
    a_new_rule_cuts_the_connections_that_it_could_not_read,
];

fn under_read_git_clones_and_cannot_push(w: &World) {
    let servers = Servers::start(w);
    w.set("TOKEN", "a-token-that-may-push");
    std::fs::write(servers.dir.join("password"), "a-token-that-may-push").unwrap();
    let push = "git commit -qm more --allow-empty && git push -q https://me:$TOKEN@api.test/repo.git HEAD:main";
    let rule = servers.rule("api.test:443", "https");
    w.ok(&[
        "exec",
        "--allow",
        &rule,
        "--secret",
        "TOKEN@api.test",
        &format!("git init -q first && cd first && {push}; cd .."),
    ]);

    w.ok(&["net", "add", "--allow-request", "READ api.test/repo.git/**"]);
    for version in ["0", "2"] {
        w.sh(&format!(
            "git -c protocol.version={version} clone -q https://api.test/repo.git clone{version}"
        ));
    }
    let pushed = w.run(&["exec", &format!("cd clone2 && {push}")]);
    assert!(pushed.code == 128 && pushed.stderr.contains("403"), "{pushed:?}");
    assert!(pushed.stderr.contains("network_denied: api.test:443 was refused: no rule of `allow_requests` has GET /repo.git/info/refs"), "{pushed:?}");
    let by_hand = "curl -s -o /dev/null -w '%{http_code}' -u me:$TOKEN -d 0000 https://api.test/repo.git/git-receive-pack";
    assert_eq!(w.sh(by_hand), "403");
    assert_eq!(w.sh("git fetch -q; git rev-list --count origin/main"), "1");

    w.ok(&["net", "rm", "read api.test/repo.git/**"]);
    w.sh(push);
}

fn only_a_matching_request_reaches_the_server(w: &World) {
    let servers = Servers::start(w);
    let rules = [
        ("web.test:443", "https"),
        ("web.test:80", "http"),
        ("web.test:22", "counter"),
        ("other.test:443", "https"),
    ];
    w.set("SANDBOX_ALLOW", rules.map(|(inside, server)| servers.rule(inside, server)).join(","));
    let misspelt = w.error("invalid_input", &["exec", "--allow-request", "READ wep.test", "true"]);
    assert!(
        misspelt.contains("\"READ wep.test/**\" narrows wep.test, which is not allowed"),
        "{misspelt}"
    );
    assert!(
        w.error("invalid_input", &["exec", "--allow-request", "RAED web.test", "true"])
            .contains("RAED")
    );
    assert!(w.listed().is_empty());
    w.ok(&[
        "exec",
        "--allow-request",
        "READ web.test/org/**",
        "--allow-request",
        "POST|put web.test/org/*/issues",
        "head -c 5M /dev/zero >large",
    ]);

    for (options, path, status) in [
        ("", "/org/a?token=in-the-query", 200),
        ("-I", "/org", 200),
        ("-d x", "/org/a/issues", 200),
        ("-d x", "/org/a/b/issues", 403),
        ("-T large", "/org/a", 403),
        ("-X DELETE", "/org/a", 403),
        ("", "/organisation", 403),
        ("", "/org/../other", 403),
        ("", "/org/%2e%2e/other", 403),
        ("", "/org/a%2Fb", 403),
        ("", "/org//a", 403),
        ("-d x", "/org/git-upload-pack", 403),
        ("-H 'X-HTTP-Method-Override: DELETE'", "/org/a", 403),
    ] {
        let before = servers.requests().len();
        let each = ["https://web.test", "--http1.1 https://web.test", "http://web.test"]
            .map(|start| format!("curl -s --path-as-is -o /dev/null -w '%{{http_code}} ' {options} {start}'{path}'"));
        assert_eq!(
            w.sh(&each.join(";")),
            format!("{status} {status} {status}"),
            "{options} {path}"
        );
        assert_eq!(servers.requests().len() - before, if status == 200 { 3 } else { 0 });
    }
    assert!(w.sh("curl -s -X PATCH 'https://web.test/a?b'").ends_with("has PATCH /a"));
    assert_eq!(w.sh("curl -s -X DELETE https://other.test/a"), "hello");
    let other_port = w.run(&["exec", "cat </dev/tcp/web.test/22"]);
    assert!(
        other_port.stdout.is_empty() && other_port.stderr.contains("ports 80 and 443 alone"),
        "{other_port:?}"
    );

    let log = w.ok(&["net", "log"]);
    assert!(log.contains("DELETE web.test/org/a") && !log.contains("in-the-query"), "{log}");
    assert!(!w.ok(&["net", "log", "--rules"]).lines().any(|rule| rule == "web.test"));
    assert_eq!(
        w.ok(&["net", "check", "PUT web.test/org/a/issues?b"]),
        "PUT web.test:443/org/a/issues is allowed by POST|PUT web.test/org/*/issues"
    );
    assert_eq!(w.run(&["net", "check", "POST", "https://web.test/org"]).code, 1);
    assert_eq!(w.json(&["net", "check", "web.test"])["requests"].as_array().unwrap().len(), 2);
}

fn a_new_rule_cuts_the_connections_that_it_could_not_read(w: &World) {
    let servers = Servers::start(w);
    let mut stream = w.spawn(&[
        "exec",
        "--allow",
        &servers.rule("web.test:443", "https"),
        "curl -sN https://web.test/events",
    ]);
    assert_eq!(first_line(&mut stream), "data: nothing");
    w.ok(&["net", "add", "--allow-request", "GET web.test/other"]);
    eventually("the stream was cut", || stream.try_wait().unwrap().is_some());
    assert_eq!(w.json(&["net", "ls"])["allow_requests"], json!(["GET web.test/other"]));
}
