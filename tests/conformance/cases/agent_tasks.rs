//! All that `sandbox agent` does around an agent, shown with small programs in its place.

use serde_json::json;

use crate::process::eventually;
use crate::servers::Servers;
use crate::target::Need;
use crate::tmux::Tmux;
use crate::world::World;

crate::cases![
    a_task_is_bound_to_its_repository_until_it_is_purged: HostPaths,
    with_no_terminal_the_streams_and_the_status_pass_through: HostPaths,
    a_mount_hides_the_credentials_that_a_copy_leaves_behind: HostPaths,
    a_file_that_holds_a_token_of_the_callers_stays_outside: HostPaths,
    directories_of_one_name_that_start_at_once_get_a_task_each: HostPaths,
    an_entry_gets_its_line_its_arguments_and_its_files_paths: HostPaths,
    the_summary_and_a_conflict_give_steps_that_work: HostPaths,
    the_callers_program_comes_with_what_it_needs: HostPaths & Snapshots,
    toolchains_come_without_their_credentials: Native,
    a_bad_entry_or_a_missing_key_changes_nothing,
    the_key_goes_to_the_base_urls_host_alone: HostPaths,
    a_host_that_is_always_allowed_holds_for_every_agent_task: HostPaths,
    a_screen_outlives_its_terminal_its_program_and_a_stop: HostPaths & Kernel,
];

const INIT: &str =
    "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm first --allow-empty";

fn a_task_is_bound_to_its_repository_until_it_is_purged(w: &World) {
    w.write("my app/src/main.c", "");
    w.write("other/my app/second.c", "");
    w.host(&format!("cd 'my app'; {INIT}")).ok();
    assert_eq!(
        w.host("cd 'my app/src'; sandbox agent -- sh -c 'pwd; touch made'").ok(),
        "/workspace/src"
    );
    assert_eq!(w.host("cd 'other/my app'; sandbox agent -- ls").ok(), "second.c");
    let task_in = |dir: &str| w.host(&format!("cd '{dir}'; sandbox status --json")).json();
    assert_eq!(task_in("my app/src")["task"], "my_app");
    assert_eq!(task_in("other/my app")["task"], "my_app-2");
    assert!(task_in("other")["error"]["message"].as_str().unwrap().contains("\"default\""));
    assert_eq!(w.host("cd 'my app'; SANDBOX_TASK=my_app-2 sandbox exec ls").ok(), "second.c");
    assert_eq!(w.host("cd 'my app'; sandbox apply -q >/dev/null; ls src").ok(), "made\nmain.c");

    let named = w.host("cd 'my app'; sandbox agent --task 'b c' -- touch x");
    assert!(named.stderr.ends_with("then `sandbox apply --task 'b c'`"), "{named:?}");
    assert_eq!(task_in("my app")["task"], "my_app");
    w.ok(&["rm", "--purge", "--yes", "my_app", "my_app-2", "b c"]);
    assert!(task_in("my app")["error"]["message"].as_str().unwrap().contains("\"default\""));
    assert!(w.host("cd ~; sandbox agent -- true").stderr.contains("your home directory"));
}

fn with_no_terminal_the_streams_and_the_status_pass_through(w: &World) {
    w.set("SANDBOX_TIMEOUT", "1ms");
    let script = "sleep .2; cat; echo \"$0 $A\" >&2; exit 7";
    let ran =
        w.feed(&["agent", "-e", "A=b", "--", "sh", "-c", script, "$(x) 'y'"], b"in\0put".into());
    assert_eq!((ran.code, &*ran.stdout), (7, "in\0put"));
    assert!(ran.stderr.ends_with("$(x) 'y' b\nsandbox: no file changed"), "{ran:?}");
    assert_eq!(w.run(&["agent", "--timeout", "0.1", "--", "sleep", "600"]).code, 124);
    assert_eq!(w.json(&["agent", "--", "echo", "a"])["stdout"], "a\n");
}

fn a_mount_hides_the_credentials_that_a_copy_leaves_behind(w: &World) {
    w.write("tests/fixture.pem", "tracked\n");
    w.write(".gitignore", ".env\nnode_modules\n");
    w.host(INIT).ok();
    w.write("node_modules/a/test.key", "installed\n");
    w.write(".env.example", "example\n");
    for path in [".env", "deploy/id_rsa", "deploy/server.KEY"] {
        w.write(path, "SECRET\n");
    }
    let read = "cat .env deploy/* tests/* node_modules/a/* .env.example";
    let ran = w.run(&[
        "agent",
        "--mount-cwd",
        "--",
        "sh",
        "-c",
        &format!("{read}; git commit -qm x --allow-empty"),
    ]);
    assert_eq!(ran.stdout, "tracked\ninstalled\nexample", "{ran:?}");
    assert!(ran.stderr.ends_with("1 commit made: `git log`"), "{ran:?}");

    w.ok(&["stop"]);
    w.write(".npmrc", "SECRET\n");
    assert_eq!(w.ok(&["agent", "--", "sh", "-c", "cat .env .npmrc; echo mounted >new"]), "");
    assert_eq!(w.host("cat new .env").ok(), "mounted\nSECRET");
    w.write("deploy/.env", "SECRET\n");
    assert_eq!(w.ok(&["agent", "--", "cat", "deploy/.env"]), "");
}

fn a_file_that_holds_a_token_of_the_callers_stays_outside(w: &World) {
    let token = "sk-ant-api03-T0KEN0123456789abcdef";
    w.set("ANY_NAME", token);
    w.host(INIT).ok();
    w.write(".envrc", format!("export KEY={token}\n"));
    w.write(".tool/settings.json", format!(r#"{{"key": "{token}"}}"#));
    w.write("notes", "harmless\n");
    let search = ["--", "sh", "-c", "grep -rl 'T0KE[N]' .; cat notes"];
    let ran = w.run(&[&["agent"][..], &search].concat());
    assert_eq!(ran.stdout, "harmless");
    assert!(ran.stderr.contains("credentials: .envrc, .tool/settings.json"), "{ran:?}");
    w.write("notes", token);
    assert_eq!(w.ok(&[&["agent"][..], &search].concat()), "harmless");
    assert_eq!(w.ok(&["diff"]), "");
    assert_eq!(w.host("grep -rlD skip T0KEN ../state").stdout, "");
    assert_eq!(w.ok(&[&["agent", "--task", "mounted", "--mount-cwd"][..], &search].concat()), "");
}

fn directories_of_one_name_that_start_at_once_get_a_task_each(w: &World) {
    let start = "(mkdir -p $n/app; cd $n/app; echo $n >f; sandbox agent -q -- cat f 2>&1) &";
    assert_eq!(
        w.host(&format!("{{ for n in 1 2 3; do {start} done; wait; }} | sort")).ok(),
        "1\n2\n3"
    );

    w.write("4/app/f", "");
    assert_eq!(w.host("cd 4/app; sandbox agent -v /no/such/dir:/x -- true").code, 125);
    assert!(w.host("cd 4/app; sandbox status").stderr.contains("\"default\""));
    w.ok(&["rm", "--purge", "--yes", "app", "app-2", "app-3"]);
}

fn an_entry_gets_its_line_its_arguments_and_its_files_paths(w: &World) {
    let hook = w.dir("../home/.mine/hooks").join("hook");
    w.write("../home/.mine/hooks/hook", "echo hooked");
    w.write("../home/.mine/a.json", json!({ "hook": hook, "token": "SECRET" }).to_string());
    w.write(
        "../home/.config/sandbox/config.toml",
        r#"
        agents.mine.command = "cd /tmp && . $(grep -o '/[^\"]*' ~/.mine/a.json) && A=1 printenv"
        agents.mine.files = ["~/.mine/a.json", "~/.mine/hooks"]
        agents.broken = { command = ["echo", "started"], prepare = "exit 3" }"#,
    );
    let ran = w.run(&["agent", "mine", "--", "A", "PWD"]);
    assert_eq!(ran.stdout, "hooked\n1\n/tmp", "{ran:?}");
    assert!(ran.stderr.contains("a.json is copied without the credentials in: token"), "{ran:?}");
    let ran = w.run(&["agent", "broken"]);
    assert!(ran.code == 125 && ran.stdout.is_empty() && ran.stderr.contains("`prepare` failed"));
}

fn the_summary_and_a_conflict_give_steps_that_work(w: &World) {
    w.write("f", "old\n");
    w.host(INIT).ok();
    let script =
        "git switch -qc topic; git commit -qm x --allow-empty; git switch -q -; echo agent >f";
    let ran = w.run(&["agent", "--", "sh", "-c", script]);
    assert!(ran.stderr.contains("1 commit made on another branch"), "{ran:?}");
    w.write("f", "user\n");
    let conflict = w.error("conflict", &["agent", "--", "true"]);
    assert!(conflict.contains("sync --markers") && !conflict.contains("copy-cwd"), "{conflict}");
    w.ok(&["sync", "--markers"]);
    assert_eq!(w.ok(&["agent", "--", "grep", "-c", "^<<<<<<<", "f"]), "1");
}

fn the_callers_program_comes_with_what_it_needs(w: &World) {
    w.set(
        "PATH",
        format!("{}:/usr/local/bin:/usr/bin:/bin", w.dir("../home/.local/bin").display()),
    );
    w.write("../home/.local/share/keyring", "SECRET");
    let missing = w.error("not_found", &["agent", "--", "helper"]);
    assert!(
        missing.contains("helper is neither in the sandbox") && missing.contains("install it"),
        "{missing}"
    );
    w.sh("echo kept >/tmp/file");

    let install = r#"cd ~; p=node/lib/node_modules/helper; mkdir -p $p runtime
        printf '#!/usr/bin/env my-runtime\ncat "$(dirname "$(readlink -f "$0")")/data" /tmp/file\n' >$p/cli; echo data >$p/data
        printf '#!/bin/sh\nexec /bin/sh "$@"\n' >runtime/my-runtime; chmod +x $p/cli runtime/*
        ln -s ~/$p/cli .local/bin/helper; ln -s ~/runtime/my-runtime .local/bin/"#;
    w.host(install).ok();
    assert_eq!(w.ok(&["agent", "--", "helper"]), "data\nkept");
    assert_eq!(w.sh("helper"), "data\nkept");
    let first = w.run(&["agent", "--task", "new", "--", "helper"]);
    assert!(first.stdout == "data" && !first.stderr.contains("restarted"), "{first:?}");
    let home = w.root.join("home").display().to_string();
    w.sh(&format!(
        "! touch {home}/node/lib/node_modules/helper/data && ! cat {home}/.local/share/keyring"
    ));

    let update = |version| {
        w.host(&format!("cd ~; mkdir -p tool/versions; rm -f tool/versions/*; printf '#!/bin/sh\necho {version}' >tool/versions/{version}; chmod +x tool/versions/*; ln -sf ~/tool/versions/{version} .local/bin/tool")).ok()
    };
    update(1);
    let job = w.ok(&["exec", "-d", "sleep 600"]);
    w.error("busy", &["agent", "--", "tool"]);
    w.ok(&["job", "kill", &job]);
    assert_eq!(w.ok(&["agent", "--", "tool"]), "1");
    w.ok(&["exec", "-d", "sleep 600"]);
    update(2);
    assert_eq!(w.ok(&["agent", "--", "tool"]), "2");
    if w.target.has(Need::Images) {
        w.sh("printf '#!/bin/sh\necho own' >/usr/local/bin/tool; chmod +x /usr/local/bin/tool");
        assert_eq!(w.ok(&["agent", "--", "tool"]), "own");
    }
}

fn toolchains_come_without_their_credentials(w: &World) {
    let programs = [
        ".cargo/bin/rustup",
        ".pyenv/shims/python",
        ".nvm/versions/node/v22/bin/node",
        ".local/bin/uv",
        "conda/bin/conda",
        "sdk/bin/go",
        "go/bin/gopls",
    ];
    for program in programs.into_iter().chain([".local/bin/unrelated"]) {
        w.write(&format!("../home/{program}"), format!("#!/bin/sh\necho {program}"));
    }
    let secrets = [
        ".cargo/credentials.toml",
        ".pyenv/versions/3/pip.conf",
        ".nvm/versions/node/v22/etc/npmrc",
        ".local/share/uv/credentials/a",
        "conda/.condarc",
        "conda/conda-meta/state",
        ".config/go/env",
    ];
    for secret in secrets {
        w.write(&format!("../home/{secret}"), "SECRET");
    }
    w.write("../home/.rustup/settings.toml", "toolchain\n");
    w.write("../home/.local/share/uv/python/a", "python\n");
    w.dir("../home/sdk/src/runtime");
    w.host("chmod -R +x ~").ok();
    let home = w.root.join("home").display().to_string();
    let dirs = programs.map(|program| format!("{home}/{}", program.rsplit_once('/').unwrap().0));
    w.set("PATH", format!("{}:/usr/bin:/bin", dirs.join(":")));

    let script = format!(
        "rustup; python; node; uv; conda; go; gopls; cat $RUSTUP_HOME/* $UV_PYTHON_INSTALL_DIR/*; unrelated; grep -rl SECRET {home}; touch $RUSTUP_HOME/x"
    );
    let ran = w.run(&["agent", "--", "sh", "-c", &script]);
    assert_eq!(ran.stdout, programs.join("\n") + "\ntoolchain\npython");
    assert!(ran.stderr.contains("Read-only file system"), "{ran:?}");
    assert_eq!(w.ok(&["run", "--host-tools", "rustup"]), programs[0]);
    assert_eq!(w.run(&["run", "gopls"]).code, 127);
}

fn a_bad_entry_or_a_missing_key_changes_nothing(w: &World) {
    w.unset("SANDBOX_NETWORK");
    let no_key = w.error("permission_denied", &["agent", "claude"]);
    assert!(
        ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "claude setup-token"]
            .iter()
            .all(|it| no_key.contains(it)),
        "{no_key}"
    );
    assert!(w.error("not_found", &["agent", "cloud"]).contains("claude, codex"));
    w.set("OPENAI_API_KEY", "a key of some length");
    for url in ["model.test", "https://me:password@model.test", "https://127.0.0.1:1"] {
        w.set("OPENAI_BASE_URL", url);
        let error = w.error("invalid_input", &["agent", "codex"]);
        assert!(error.starts_with("OPENAI_BASE_URL: ") && !error.contains("password"), "{error}");
    }
    for (entry, cause) in [
        ("[agents.a]\nenv.A = 'b'", "agents.a: it has no `command`"),
        ("[agents.a]\ncommand = ['a']\nhost = 'b'", "agents.a: host: there is no such field"),
        (
            "[agents.claude]\nfiles = ['~/../x']",
            "agents.claude: files: \"~/../x\" is not a path inside",
        ),
        ("[agents.claude]\nallow = ['*']", "agents.claude: allow: the rule \"*\""),
        ("[agents.codex]\nenv.OPENAI_API_KEY = 'x'", "both in `env` and a secret"),
        ("agents = ['a']", "agents: it is not a table"),
    ] {
        w.write("../home/.config/sandbox/config.toml", entry);
        let error = w.error("invalid_input", &["agent", "a"]);
        assert!(error.contains("config.toml") && error.contains(cause), "{error}");
    }
    w.write("../home/.config/sandbox/config.toml", "");
    assert!(!w.root.join("state").exists());
}

fn the_key_goes_to_the_base_urls_host_alone(w: &World) {
    let servers = Servers::start(w);
    let entry = r#"[agents.mine]
        command = 'curl -sS -H "Authorization: $KEY" "${URL:-https://web.test}/echo"'
        secrets = ["KEY@web.test"]
        base_url = "URL""#;
    w.write("../home/.config/sandbox/config.toml", entry);
    w.write("../keys.env", "KEY=the-real-key-of-mine");
    let rules = ["web.test:443", "api.test:443", "other.test:8443"]
        .map(|inside| servers.rule(inside, "https"));
    w.ok(&["agent", "--env-file", "../keys.env", "--allow", &rules.join(","), "mine"]);
    let plain = format!("http://{}", servers.address("http"));
    for (url, host) in [
        ("", "web.test"),
        ("https://api.test", "api.test"),
        ("https://other.test:8443", "other.test"),
        (&plain, "model.internal"),
        ("", "web.test"),
    ] {
        w.ok(&["stop"]);
        w.set("URL", url);
        let echoed = w.ok(&["agent", "mine"]);
        assert!(echoed.len() == 20 && !echoed.contains("real"), "{echoed}");
        assert_eq!(
            servers.requests().last().unwrap()["headers"]["authorization"],
            "the-real-key-of-mine"
        );
        assert_eq!(w.json(&["net", "ls"])["secrets"], json!([format!("KEY@{host}")]));
    }
    assert_eq!(w.json(&["net", "ls"])["allow"].as_array().unwrap().len(), 3);
}

fn a_host_that_is_always_allowed_holds_for_every_agent_task(w: &World) {
    w.unset("SANDBOX_NETWORK");
    let look_up = "for name in a.test b.test c.test denied.test db.internal 10.0.0.1.; do getent hosts $name; done; true";
    w.ok(&["agent", "--task", "running", "--", "true"]);
    let job =
        w.ok(&["exec", "--task", "running", "-d", "until getent hosts b.test; do sleep .1; done"]);
    w.ok(&["exec", "--task", "plain", "--allow", "z.test", "true"]);
    let ran = w.run(&["agent", "--deny", "denied.test", "--", "sh", "-c", look_up]);
    assert!(
        ran.stderr.contains("refused a.test, b.test, c.test")
            && ran.stderr.ends_with("`sandbox net approve`"),
        "{ran:?}"
    );
    assert_eq!(w.json(&["net", "approve"]), json!(["a.test", "b.test", "c.test"]));

    w.feed(&["net", "approve"], b"y\nwhat\nAlways\ns\n".into()).ok();
    assert_eq!(w.json(&["net", "ls"])["allow"], json!(["a.test", "b.test"]));
    assert_eq!(w.json(&["net", "approve"]), json!(["c.test"]));
    w.ok(&["job", "wait", "--task", "running", "--timeout", "200", &job]);
    w.ok(&["agent", "--task", "later", "--", "getent", "hosts", "b.test"]);
    assert_eq!(w.run(&["net", "check", "--task", "plain", "b.test"]).code, 1);

    w.error("not_found", &["net", "rm", "a.test", "c.test"]);
    w.ok(&["net", "rm", "a.test", "b.test"]);
    assert_eq!(w.json(&["net", "ls"])["allow"], json!([]));
    assert_eq!(w.run(&["agent", "--task", "later", "--", "getent", "hosts", "b.test"]).code, 2);
}

fn a_screen_outlives_its_terminal_its_program_and_a_stop(w: &World) {
    w.unset("SANDBOX_NETWORK");
    w.error("not_found", &["attach"]);
    // It asks for the cursor while nobody is attached, and prints far more than a terminal could be waiting for.
    w.write("work", r#"echo begun-$((1+1)); until [ -e /tmp/go ]; do sleep .1; done
        stty -icanon -echo; printf '\033[6n'; read -rd R; seq 400000; touch /tmp/printed; read -r name; echo "hello-$name $(stty size)"; exit 5"#);
    let terminal = Tmux::open(w, "/bin");
    terminal.enter("sandbox agent -- bash work");
    terminal.awaits("[y/N]");
    terminal.enter("yes");
    terminal.awaits("begun-2");
    assert_eq!(w.json(&["net", "ls"])["allow"], json!(["public"]));
    w.ok(&["net", "rm", "public"]);
    terminal.press("C-z");
    terminal.awaits("detached");
    w.sh("touch /tmp/go");
    eventually("it has printed all", || w.run(&["exec", "test -e /tmp/printed"]).code == 0);

    terminal.enter("clear; sandbox agent -- bash work; echo status-$?");
    terminal.awaits("400000");
    let second = w.feed(&["attach"], b"you\n".into());
    assert!(second.code == 5 && second.stdout.contains("hello-you 24 80"), "{second:?}");
    terminal.awaits("another terminal has attached");
    w.ok(&["stop"]);
    terminal.enter("clear; sandbox attach; echo status-$?");
    terminal.awaits("status-5");
    assert!(terminal.screen().contains("hello-you"));
    terminal.enter("clear; sandbox agent -- echo again-$((1+1))");
    terminal.awaits("again-2");
}
