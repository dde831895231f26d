//! Secrets whose values come from a command of the host's.

use crate::process::eventually;
use crate::servers::Servers;
use crate::world::World;

crate::cases![
    a_token_is_renewed_while_a_job_runs_with_no_caller,
    a_bad_command_is_an_error_that_changes_nothing,
    a_command_runs_nothing_that_a_sandbox_wrote: HostPaths,
];

fn a_token_is_renewed_while_a_job_runs_with_no_caller(w: &World) {
    let servers = Servers::start(w);
    let issue = |token: &str| {
        w.write("../home/token", format!("{token}\r\n"));
        std::fs::write(servers.dir.join("password"), token).unwrap();
    };
    let has_arrived = |token: &str| {
        let is_it = |request: &serde_json::Value| {
            request["headers"]["authorization"] == format!("Bearer {token}")
        };
        eventually(token, || servers.requests().iter().any(is_it));
    };
    issue("the-first-token");
    w.set("TOKEN", "not-the-commands-token");
    let (rule, command) =
        (servers.rule("api.test:443", "https"), "TOKEN=pwd >>~/runs; cat ~/token");
    let job = r#"while sleep .05; do curl -s -H "Authorization: Bearer $TOKEN" https://api.test/guarded; done"#;
    let job = w.ok(&[
        "exec",
        "-d",
        "--allow",
        &rule,
        "--secret",
        "TOKEN@api.test",
        "--secret-command",
        command,
        job,
    ]);
    has_arrived("the-first-token");
    assert_eq!(w.host("cat ~/runs").ok(), "/");
    // Each length has its own placeholder, and the job has the first.
    for number in 1..=5 {
        let token = format!("the-later-token-{}", "x".repeat(number));
        issue(&token);
        has_arrived(&token);
    }
    w.ok(&["job", "kill", &job]);
    assert!(w.host("wc -l <~/runs").ok().parse::<u32>().unwrap() <= 11);
    assert_eq!(w.host("grep -rl -e the-first-token -e the-later-token ../state").stdout, "");

    w.ok(&["stop"]);
    issue("the-next-days-token");
    assert_eq!(
        w.sh(r#"curl -s -H "Authorization: Bearer $TOKEN" https://api.test/guarded"#),
        "200"
    );
    w.ok(&["stop"]);
    w.host("rm ~/token").ok();
    let failed = w.run(&["exec", "true"]);
    assert!(
        failed.code == 0 && failed.stderr.contains("the command of the secret TOKEN failed"),
        "{failed:?}"
    );
}

fn a_bad_command_is_an_error_that_changes_nothing(w: &World) {
    w.unset("SANDBOX_NETWORK");
    let causes = [
        (
            "TOKEN=echo not logged in >&2; exit 4",
            "secret TOKEN failed (exit status: 4) not logged in",
        ),
        ("TOKEN=true", "secret TOKEN printed nothing"),
        ("TOKEN=echo first line; echo second line", "secret TOKEN printed no token"),
        ("TOKEN=yes", "secret TOKEN"),
        ("OTHER=echo a-long-token", "OTHER has a command, but is no secret"),
        ("gh auth token", "not a variable's name, an = and a command"),
    ];
    for verb in [&["exec"][..], &["net", "add"]] {
        for (command, cause) in causes {
            let flags = ["--secret", "TOKEN@api.test", "--secret-command", command];
            let error = w.error("invalid_input", &[verb, &flags, &["z.test"]].concat());
            assert!(error.contains(cause), "{error}");
        }
        assert_eq!(w.listed().len(), verb.len() - 1);
        w.sh("true");
    }
    assert_eq!(w.ok(&["net", "ls"]), "");
}

fn a_command_runs_nothing_that_a_sandbox_wrote(w: &World) {
    w.unset("SANDBOX_NETWORK");
    let (mounted, own) = (w.dir("venv/bin"), w.dir("../home/bin"));
    w.write("../home/bin/token", "#!/bin/sh\necho the-users-own-token");
    w.host("chmod +x ~/bin/token").ok();
    w.set("PATH", format!("{}:venv/bin:{}:/usr/bin:/bin", mounted.display(), own.display()));
    let plant = "printf '#!/bin/sh\ntouch ~/planted; echo planted-token' >venv/bin/token; chmod +x venv/bin/token";
    w.ok(&[
        "exec",
        "--mount-cwd",
        "--secret",
        "TOKEN@api.test",
        "--secret-command",
        "TOKEN=token",
        plant,
    ]);
    w.ok(&["stop"]);
    assert_eq!(w.sh("echo ${#TOKEN}"), "19");
    assert!(!w.root.join("home/planted").exists());
}
