//! Tokens that must not stay within a sandbox's reach.

use crate::notices::notice;
use crate::process::eventually;
use crate::servers::Servers;
use crate::target::Need;
use crate::world::World;

crate::cases![
    a_rule_or_secret_goes_when_its_line_does: NetworkOff & Kernel,
    a_file_that_a_call_does_not_name_still_takes_its_rules_back: NetworkOff & Kernel,
    a_rule_that_went_during_a_refused_call_is_reported_to_the_next: NetworkOff & Kernel,
    an_env_file_in_use_cannot_be_read_inside: HostPaths,
    an_env_file_is_not_brought_to_a_sandbox_that_can_read_it: HostPaths & Kernel,
    no_saved_state_holds_a_forwarded_value: Snapshots & Kernel,
    a_forwarded_value_is_found_as_a_plain_sh_quotes_it: Images,
    text_that_is_a_forwarded_value_by_chance_is_never_rewritten: Kernel,
    no_job_log_holds_a_forwarded_value: Kernel,
];

const VALUE: &str = "t0ken-of-the-user";
const FETCH: &str = r#"curl -sS --max-time 30 -H "Authorization: $TOKEN" https://api.test/echo"#;

/// Writes a settings file with a rule and a secret, and gives its rule's line.
fn file_with_a_secret(w: &World, servers: &Servers, file: &str) -> String {
    let rule = format!("allow = [\"{}\"]\n", servers.rule("api.test:443", "https"));
    w.write(file, format!("{rule}secrets = [\"TOKEN@api.test\"]\n"));
    w.set("TOKEN", VALUE);
    rule
}

fn times_sent(servers: &Servers) -> usize {
    servers.requests().iter().filter(|request| request["headers"]["authorization"] == VALUE).count()
}

fn a_rule_or_secret_goes_when_its_line_does(w: &World) {
    let (servers, file) = (Servers::start(w), "../home/.config/sandbox/config.toml");
    file_with_a_secret(w, &servers, file);
    w.sh(&format!("echo $TOKEN >placeholder; {FETCH}"));
    w.ok(&["net", "add", "mine.test"]);
    assert_eq!(times_sent(&servers), 1);

    w.write(file, "");
    w.unset("TOKEN");
    assert_eq!(w.json(&["net", "ls"])["secrets"].to_string(), "[]");
    let result = w.json(&["exec", &format!("TOKEN=$(cat placeholder); {FETCH}")]);
    assert!(notice(&result, "rules_changed").contains("TOKEN@api.test"));
    assert!(notice(&result, "network_denied").contains("api.test"));
    assert_eq!(times_sent(&servers), 1);
    assert_eq!(w.json(&["net", "ls"])["allow"].to_string(), r#"["mine.test"]"#);
}

fn a_file_that_a_call_does_not_name_still_takes_its_rules_back(w: &World) {
    let servers = Servers::start(w);
    let rule = file_with_a_secret(w, &servers, "own.toml");
    w.ok(&["exec", "--config", "own.toml", "echo $TOKEN >placeholder"]);
    w.sh(FETCH);
    w.write("own.toml", rule);
    w.sh(&format!("TOKEN=$(cat placeholder); {FETCH}"));
    assert_eq!((servers.requests().len(), times_sent(&servers)), (2, 1));
    // A file that was only made for one call takes nothing with it.
    std::fs::remove_file(w.cwd.join("own.toml")).unwrap();
    w.sh(FETCH);
}

fn a_rule_that_went_during_a_refused_call_is_reported_to_the_next(w: &World) {
    w.unset("SANDBOX_NETWORK");
    w.write("own.toml", "allow = [\"old.test\"]");
    w.ok(&["exec", "--config", "own.toml", "true"]);
    w.write("own.toml", "allow = [\"new.test\"]");
    w.error("drift", &["exec", "--config", "own.toml", "true"]);
    assert!(notice(&w.json(&["exec", "true"]), "rules_changed").contains("old.test"));
}

fn an_env_file_in_use_cannot_be_read_inside(w: &World) {
    w.unset("SANDBOX_NETWORK");
    w.write("conf/.env", format!("T={VALUE}\n"));
    let look = "mv conf moved; rm -f conf/.env; cat conf/.env /again/.env; grep -rh t0ken . /again; echo done";
    let flags = [
        "--mount-cwd",
        "-v",
        "./conf:/again:ro",
        "--env-file",
        "conf/.env",
        "--secret",
        "T@api.test",
    ];
    assert_eq!(w.ok(&[&["exec"], &flags[..], &[look]].concat()), "done");
    // Its successor is made by a call that does not name the file.
    assert_eq!(w.ok(&["exec", "--recreate", "--idle-timeout", "9m", look]), "done");
    // An editor puts another file in its place.
    w.host("cp conf/.env conf/new && mv conf/new conf/.env").ok();
    assert_eq!(w.sh(look), "done");
    assert_eq!(w.host("cat conf/.env").ok(), format!("T={VALUE}"));
}

fn an_env_file_is_not_brought_to_a_sandbox_that_can_read_it(w: &World) {
    w.ok(&["exec", "--mount-cwd", "true"]);
    w.write(".env", format!("T={VALUE}\n"));
    let error = w.error("drift", &["exec", "--env-file", ".env", "cat .env"]);
    assert!(error.contains("/workspace/.env") && error.contains("--recreate"), "{error}");
    assert_eq!(w.ok(&["exec", "--env-file", ".env", "--recreate", "cat .env"]), "");
    assert_eq!(w.ok(&["run", "--copy-cwd", "--env-file", ".env", "ls -A"]), "");
}

/// The files of the host's state and of the guest's own that hold a part of the value.
fn holders(w: &World) -> String {
    w.host("grep -rlsD skip t0ken ../state").stdout
        + &w.sh("grep -rls 't0ke[n]' /.sandbox/state; true")
}

fn no_saved_state_holds_a_forwarded_value(w: &World) {
    let look = r#"echo "${AUTH-unset}|${LIST[1]-}|$(type -t call)|$SHORT|$PLAIN""#;
    let forwarding = |script: &str| w.ok(&["exec", "--forward-env", "T,N", script]);
    // A task would remember the names of the call that creates it.
    w.sh("true");
    w.set("N", "1");
    w.set("T", "t0ken '\"$`\\\nend");
    forwarding(
        r#"AUTH="Bearer $T"; LIST=(a "$T"); alias curl="curl -H $T"; SHORT=x$N; PLAIN=kept"#,
    );
    let result = w.json(&["exec", look]);
    assert_eq!(result["stdout"], "unset|||x1|kept\n");
    assert!(notice(&result, "state_lost").contains("forwards T"));

    w.set("T", "t0ken-2 $(touch ran)");
    assert_eq!(forwarding(look), "Bearer t0ken-2 $(touch ran)|t0ken-2 $(touch ran)||x1|kept");
    w.set("T", VALUE);
    forwarding(r#"eval "call() { echo $T; }""#);
    w.ok(&["snapshot", "save", "s"]);
    assert_eq!(holders(w), "");
    w.ok(&["rm"]);
    w.ok(&["fork", "--from", "s", "b"]);
    assert_eq!(w.ok(&["exec", "--task", "b", look]), "unset|||x1|kept");
    assert_eq!(w.ok(&["exec", "--task", "b", "--forward-env", "T", "call; ls"]), VALUE);
}

fn a_forwarded_value_is_found_as_a_plain_sh_quotes_it(w: &World) {
    w.use_image("busybox");
    w.sh("true");
    w.set("T", "t0ken's \"value\"");
    w.ok(&["exec", "--forward-env", "T", r#"export AUTH="Bearer $T""#]);
    assert_eq!(w.sh("echo ${AUTH-unset}; grep -rls 't0ke[n]' /.sandbox/state; true"), "unset");
    assert_eq!(
        w.ok(&["exec", "--forward-env", "T", r#"echo "$AUTH""#]),
        "Bearer t0ken's \"value\""
    );
}

fn text_that_is_a_forwarded_value_by_chance_is_never_rewritten(w: &World) {
    let forwarding = |script: &str| w.json(&["exec", "--forward-env", "PGUSER", script]);
    let look = r#"echo "${BIN-unset} ${DATA-unset} $URL""#;
    w.set("PGUSER", "postgres");
    forwarding("BIN=/usr/lib/postgresql; echo $PGUSER");
    forwarding("DATA=/var/lib/post''gresql");
    forwarding("URL=db://$PGUSER@host");
    w.set("PGUSER", "readonly");
    let result = forwarding(look);
    assert_eq!(result["stdout"], "unset unset db://readonly@host\n");
    assert!(notice(&result, "state_lost").contains("forwards PGUSER, with that value"));
    w.set("PGUSER", "postgres");
    assert_eq!(
        forwarding(look)["stdout"],
        "/usr/lib/postgresql /var/lib/postgresql db://postgres@host\n"
    );
}

fn no_job_log_holds_a_forwarded_value(w: &World) {
    w.set("T", VALUE);
    let script = r#"echo "a $T b"; printf %s "${T:0:9}"; until [ -e go ]; do sleep .05; done; echo "${T:9}" >&2; printf t0"#;
    let id = w.ok(&["exec", "--detach", "--forward-env", "T", script]);
    eventually("it has begun", || w.ok(&["job", "logs", &id]).starts_with("a "));
    w.sh("touch go");
    w.ok(&["job", "wait", &id]);
    assert_eq!(w.ok(&["job", "logs", &id]), "a <hidden> b\n<hidden>\nt0");
    if !w.target.has(Need::Kube) {
        assert_eq!(holders(w), "");
    }
}
