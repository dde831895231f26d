//! Settings and bad input, through the binary. None of this needs an engine.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

struct Caller(tempfile::TempDir);

impl Caller {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    fn write_program(&self, name: &str, script: &str) {
        self.write(name, format!("#!/bin/sh\n{script}"));
        std::fs::set_permissions(self.0.path().join(name), PermissionsExt::from_mode(0o755))
            .unwrap();
    }

    fn run(&self, env: &[(&str, &str)], arguments: &[&str]) -> (i32, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sandbox"));
        command
            .current_dir(&self.0)
            .env_clear()
            .env("HOME", self.0.path())
            .env("DOCKER_HOST", format!("unix://{}/none", self.0.path().display()));
        let output = command.envs(env.iter().copied()).args(arguments).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    #[track_caller]
    fn plan(&self, env: &[(&str, &str)], arguments: &[&str]) -> String {
        let (code, text) = self.run(env, &[&["plan"], arguments].concat());
        assert_eq!(code, 0, "{text}");
        text
    }

    /// It must fail with 125, name `expected`, give a remedy, and make nothing.
    #[track_caller]
    fn refuses(&self, kind: &str, arguments: &[&str], expected: &[&str]) {
        let (code, text) = self.run(&[], &[&[arguments[0], "--json"], &arguments[1..]].concat());
        let error =
            &serde_json::from_str::<Value>(&text).unwrap_or_else(|_| panic!("{text}"))["error"];
        assert!(code == 125 && error["kind"] == kind && error["hint"] != "", "{text}");
        assert!(
            expected.iter().all(|expected| text.contains(expected)) && !text.contains("hunter2"),
            "{text}"
        );
        assert!(!self.0.path().join(".local").exists());
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file_and_none_is_read_from_the_current_directory() {
    let caller = Caller::new();
    for name in ["config.toml", "sandbox.toml", ".sandbox.toml", ".env"] {
        caller.write(name, "memory = '9g'");
    }
    assert!(caller.plan(&[], &[]).contains("memory = 5g"));
    caller.write(".config/sandbox/config.toml", "memory = '1g'");
    assert!(caller.plan(&[], &[]).contains("memory = 1g"));
    assert!(caller.plan(&[("SANDBOX_MEMORY", "2g")], &[]).contains("memory = 2g"));
    assert!(caller.plan(&[("SANDBOX_MEMORY", "2g")], &["--memory", "3g"]).contains("memory = 3g"));
    assert!(caller.plan(&[], &["--persistent=false"]).contains("/workspace: scratch"));
    assert!(!caller.0.path().join(".local").exists());
}

#[test]
fn the_samples_are_read_however_they_were_saved_and_plan_hides_values() {
    let caller = Caller::new();
    let samples = [
        ("c.toml", include_str!("../../../tests/samples/config.toml"), "--cpus=1.5"),
        ("c.yaml", include_str!("../../../tests/samples/hermes-config.yaml"), "--pids-limit=256"),
    ];
    for (name, sample, expected) in samples {
        let utf16: Vec<u8> =
            format!("\u{feff}{sample}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let plans = [
            sample.into(),
            format!("\u{feff}{}", sample.replace('\n', "\r\n")).into_bytes(),
            utf16,
        ]
        .map(|content| {
            caller.write(name, content);
            caller.plan(&[("DATABASE_URL", "hunter2")], &["--config", name])
        });
        assert!(plans.iter().all(|plan| *plan == plans[0]));
        for expected in [
            expected,
            "--memory=1g",
            "--network=none",
            "PORT=<hidden>",
            "DATABASE_URL=<hidden>",
            "no-new-privileges",
        ] {
            assert!(plans[0].contains(expected), "{expected}: {}", plans[0]);
        }
        assert!(!plans[0].contains("hunter2") && !plans[0].contains("hello world"));
    }
}

#[test]
fn hermes_has_its_own_defaults_and_variables() {
    let caller = Caller::new();
    caller.write("project/f", "");
    caller.write("c.yml", "terminal:\n  cwd: project\n  docker_mount_cwd_to_workspace: yes\n  docker_volumes: [3, nonsense]\n  container_cpu: 4\n");
    let plan = caller.plan(
        &[("TERMINAL_CONTAINER_CPU", "2"), ("TERMINAL_CONTAINER_DISK", "2048")],
        &["--config", "c.yml"],
    );
    for expected in [
        "nikolaik/python-nodejs:python3.11-nodejs20",
        "cpus = 4",
        "memory = 5g",
        "disk = 2g",
        "project,target=/workspace",
        "nonsense",
    ] {
        assert!(plan.contains(expected), "{expected}: {plan}");
    }
    caller.write("c.yml", "terminal:\n  docker_volumes: ['/a:/b:nocopy']\n");
    caller.refuses("invalid_input", &["plan", "--config", "c.yml"], &["docker_volumes", "nocopy"]);
}

#[test]
fn a_bad_file_is_refused_with_its_key_and_line() {
    let caller = Caller::new();
    let cases: [(&str, &[&str]); 7] = [
        ("\nmemroy = '1g'", &["line 2", "memroy", "`memory`"]),
        ("volumes = 'a:/b'", &["line 1", "volumes", "a list"]),
        ("\n\nmemory = 'lots'", &["line 3", "memory", "lots"]),
        ("memory = 512", &["unit"]),
        ("[env]\nA = ['hunter2']", &["env", "A"]),
        ("[env]\nA = hunter2", &["line 2"]),
        ("forward_env = ['A=hunter2']", &["forward_env"]),
    ];
    for (content, expected) in cases {
        caller.write("c.toml", content);
        caller.refuses("invalid_input", &["exec", "--config", "c.toml", "true"], expected);
    }
    caller.refuses("invalid_input", &["ls", "--config", "absent.toml"], &["absent.toml"]);
}

#[test]
fn bad_usage_is_125_too() {
    let caller = Caller::new();
    let cases: [(&[&str], &str); 9] = [
        (&["exec"], "COMMAND"),
        (&["exec", "--nonsense", "true"], "--nonsense"),
        (&["exec", "--timeout", "-1", "true"], "timeout"),
        (&["exec", "-e", "hunter2", "true"], "NAME=VALUE"),
        (&["exec", "--image=--privileged", "true"], "image"),
        (&["exec", "-v", "/tmp:/.sandbox", "true"], "volumes"),
        (&["exec", "--task", "", "true"], "task"),
        (&["run", "--detach", "true"], "job"),
        (&["forward", "80:0"], "PORT"),
    ];
    for (arguments, expected) in cases {
        caller.refuses("invalid_input", arguments, &[expected]);
    }
    assert_eq!((caller.run(&[], &[]).0, caller.run(&[], &["--help"]).0), (125, 0));
    assert!(caller.run(&[], &["completions", "bash"]).1.contains("--mount-cwd"));
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let caller = Caller::new();
    caller.write("big.toml", "#".repeat((1 << 20) + 1));
    caller.write("script", "#".repeat((16 << 20) + 1));
    let bomb: String = (1..12)
        .map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)))
        .collect();
    caller.write("bomb.yaml", format!("a0: &a0 x\n{bomb}"));
    caller.write(
        "wide.yaml",
        format!("a: &a {}\nterminal: {{b: [{}]}}", "x".repeat(100_000), "*a,".repeat(50)),
    );
    for flags in [
        ["--config", "big.toml"],
        ["--env-file", "big.toml"],
        ["--config", "bomb.yaml"],
        ["--config", "wide.yaml"],
        ["--config", "/dev/zero"],
    ] {
        caller.refuses("limit_exceeded", &["plan", flags[0], flags[1]], &["1 MiB"]);
    }
    caller.refuses("limit_exceeded", &["exec", "-f", "script"], &["16 MiB"]);
    for flag in ["--task", "--profile", "--session"] {
        caller.refuses("limit_exceeded", &["exec", flag, &"x".repeat(1025), "true"], &["1 KiB"]);
    }
}

#[test]
fn an_engines_program_fails_in_four_different_ways() {
    let caller = Caller::new();
    caller.write("plain", "");
    for (name, script) in [
        ("silent", "exec /bin/sleep 60"),
        ("refusing", "echo 'permission denied on the socket' >&2; exit 1"),
    ] {
        caller.write_program(name, script);
    }
    for (program, expected) in [
        ("./absent", "not found"),
        ("./plain", "cannot be run"),
        ("./silent", "no answer in 5 s"),
        ("./refusing", "refused this user"),
    ] {
        caller.refuses(
            "engine_unavailable",
            &["exec", "--image", "i", "--engine-binary", program, "true"],
            &[expected],
        );
    }
}

#[test]
fn podman_is_offered_where_docker_does_not_answer() {
    let caller = Caller::new();
    let path = [("PATH", caller.0.path().to_str().unwrap())];
    for (name, offered) in [("docker", false), ("podman", true)] {
        caller.write_program(name, "echo no daemon >&2; exit 1");
        let (code, text) = caller.run(&path, &["exec", "--runtime", "cli", "--image", "i", "true"]);
        assert_eq!((code, text.contains("--engine-binary podman")), (125, offered), "{text}");
    }
}

#[test]
fn a_switchs_value_is_never_taken_for_the_command() {
    let caller = Caller::new();
    caller.refuses(
        "invalid_input",
        &["exec", "--mount-cwd", "false", "ls"],
        &["--mount-cwd=false"],
    );
    caller.refuses(
        "invalid_input",
        &["run", "--persistent", "True", "-q", "ls"],
        &["--persistent=True"],
    );
}

#[test]
fn a_pipe_is_read_if_it_has_a_writer_and_refused_if_none_comes() {
    let caller = Caller::new();
    let script = r#"mkfifo pipe; "$0" plan --config <(sleep .2; echo "memory = '1g'")"#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script, env!("CARGO_BIN_EXE_sandbox")]).current_dir(&caller.0);
    let output = bash.env("HOME", caller.0.path()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("memory = 1g"), "{output:?}");
    caller.refuses("invalid_input", &["plan", "--config", "pipe"], &["pipe"]);
}

#[test]
fn a_name_is_offered_only_if_it_is_near_and_would_work() {
    let caller = Caller::new();
    caller.write("near.toml", "cpu = 1");
    caller.write("far.toml", "banana = 1");
    let cases: [(&[&str], &str); 13] = [
        (&["claude"], "did you mean `sandbox agent claude`?"),
        (&["undo"], "did you mean `sandbox apply --undo`?"),
        (
            &["agent", "claude", "-p", "hello"],
            "put -- before the agent's own arguments, as in `sandbox agent claude -- -p PROMPT`",
        ),
        (&["exce", "true"], "did you mean `sandbox exec`?"),
        (&["logs", "1"], "did you mean `sandbox job logs`?"),
        (&["snapshot", "svae", "a"], "did you mean `sandbox snapshot save`?"),
        (&["cp", "a", "b"], "`sandbox --help` lists the commands"),
        (&["exec", "--memroy", "1g", "true"], "did you mean --memory?"),
        (&["exec", "--rm", "true"], "`sandbox exec --help` lists the options"),
        (&["run", "--detatch", "true"], "`sandbox run --help` lists the options"),
        (&["--task", "a", "ls"], "put --task after the command's name"),
        (&["plan", "--config", "near.toml"], "did you mean `cpus`?"),
        (&["plan", "--config", "far.toml"], "the reference lists the settings"),
    ];
    for (arguments, hint) in cases {
        let (code, text) = caller.run(&[], arguments);
        assert_eq!((code, text.lines().nth(1)), (125, Some(&*format!("hint: {hint}"))), "{text}");
    }
}

#[test]
fn only_the_long_help_has_every_setting() {
    let caller = Caller::new();
    let help = |arguments: &[&str]| caller.run(&[], arguments).1;
    assert!(help(&["--help"]).contains("\nYour repository:\n  diff "));
    for short in [help(&["exec", "-h"]), help(&["exec", "-ih"]), help(&["net", "add", "-h"])] {
        assert!(short.contains("--task") && !short.contains("--kube-context"), "{short}");
    }
    for long in [help(&["exec", "--help"]), help(&["help", "net", "add"])] {
        assert!(long.contains("--kube-context"), "{long}");
    }
}
