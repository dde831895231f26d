//! Hermes Agent's files. Each row is read by Hermes itself and by us, and the two containers are compared from inside.

use crate::lab::lab;
use crate::notices::notice;
use crate::world::World;

crate::cases![
    variables_in_the_file_are_filled_in_as_by_hermes: Docker & Api,
    the_network_is_off_wherever_it_is_in_hermes: Docker & Api,
    all_that_hermes_mounts_is_mounted: Docker & Api,
    raw_flags_work_as_in_hermes: Docker & Cli,
    a_filled_in_secret_is_fresh_and_not_stored: Docker & Api,
    a_damaged_line_is_refused_only_where_it_is_needed: Docker & Api,
    what_is_not_honoured_is_named: Docker & Api,
];

/// The directory, the user, the network, the limits, the variables, and each mount of the host's with its files.
const PROBE: &str = r#"pwd; id -u; ls /sys/class/net | xargs; env | grep ^T_ | sort
    cd /sys/fs/cgroup; cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us pids/pids.max memory.max cpu.max pids.max 2>/dev/null
    awk '$2 ~ /^\/($|data|root\/.hermes\/)/ {print $2, substr($4, 1, 2)}' /proc/mounts | sort | while read at mode; do
        if [ $at = / ] || [ -n "$(ls -A $at 2>/dev/null)" ] || [ $mode = rw ]; then echo $at $mode $([ $at = / ] || ls -A $at); fi
    done; grep -c ' /home tmpfs' /proc/mounts; true"#;

/// Writes the user's `config.yaml`, with these lines at the end of its `terminal:` block, and its `.env`.
fn files(w: &World, lines: &str, dotenv: impl AsRef<[u8]>) {
    let usual = "terminal:\n  backend: docker\n  docker_image: sandbox-lab/toolchain\n  docker_persist_across_processes: false\n  docker_orphan_reaper: false";
    let config = w.write("../home/.hermes/config.yaml", format!("{usual}\n  {lines}\n"));
    w.write("../home/.hermes/.env", dotenv);
    w.set("SANDBOX_CONFIG", config.display());
    w.set("HERMES_MANAGED_DIR", w.dir("../managed").display());
    ["SANDBOX_IMAGE", "SANDBOX_NETWORK"].iter().for_each(|name| w.unset(name));
}

/// What both find. We go first, since Hermes makes directories and repairs files as it starts.
#[track_caller]
fn compared(w: &World, lines: &str, dotenv: impl AsRef<[u8]>) -> String {
    let is_installed = lab().join("hermes/installed").exists();
    crate::skip::unless(is_installed, "Hermes Agent could not be installed");
    files(w, lines, dotenv);
    let ours = w.ok(&["exec", PROBE]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../xtask/peers/hermes_terminal.py");
    // With no network of its own, Hermes can reach nothing but the engine's socket.
    let mut hermes = w.program("unshare");
    hermes.arg("--net").arg(lab().join("hermes/bin/python")).args([script, PROBE]);
    assert_eq!(ours, crate::process::run(&mut hermes).ok(), "{lines}");
    ours
}

fn variables_in_the_file_are_filled_in_as_by_hermes(w: &World) {
    w.write("shared/f", "");
    w.set("NAME", "stale");
    w.set("FROM_SHELL", "shell");
    w.set("TERMINAL_DOCKER_VOLUMES", "[]");
    let lines = "docker_image: sandbox-lab/${NAME}
  container_memory: ${MEMORY}
  container_cpu: 0.5
  container_persistent:
  cwd: /home/someone
  docker_volumes: ['${DIR}/shared:/data:ro', '${DIR}/missing/too:/data2']
  docker_forward_env: [T_FORWARDED]
  docker_env: {T_A: 'a-${FROM_SHELL}-${FROM_FILE}', T_B: '${UNSET}', T_C: $FROM_SHELL, T_D: true}";
    let mut dotenv =
        b"# caf\xe9\nNAME=toolchain\nMEMORY=300\nFROM_FILE='x y'\nT_FORWARDED=f\nDIR=".to_vec();
    dotenv.extend(w.cwd.to_str().unwrap().as_bytes());
    let found = compared(w, lines, dotenv);
    assert!(
        found.starts_with("/root\n")
            && found.contains("T_A=a-shell-x y")
            && found.contains("/data2 rw"),
        "{found}"
    );
}

fn the_network_is_off_wherever_it_is_in_hermes(w: &World) {
    let is_off = |lines: &str, dotenv: &str| compared(w, lines, dotenv).contains("\nlo\n");
    w.set("TERMINAL_DOCKER_NETWORK", "true");
    // The variable for volumes is one that Hermes never reads beside a `terminal:` block.
    assert!(is_off("docker_network: false", "TERMINAL_DOCKER_VOLUMES='[\"/usr:/data:ro\"]'"));
    assert!(is_off("docker_network:", ""));
    assert!(is_off("docker_network: y", ""));
    assert!(is_off("", "TERMINAL_DOCKER_NETWORK=false\nTERMINAL_CONTAINER_MEMORY=400"));
    assert!(!is_off("docker_network: yes", "TERMINAL_DOCKER_NETWORK=false"));
    w.write(
        "../managed/config.yaml",
        "terminal: {docker_network: false, docker_env: {T_A: managed}}",
    );
    w.write("../managed/.env", "T_F=managed");
    w.set("T_F", "shell");
    assert!(is_off(
        "docker_network: true\n  docker_env: {T_A: own, T_B: own}\n  docker_forward_env: [T_F]",
        ""
    ));
}

fn all_that_hermes_mounts_is_mounted(w: &World) {
    for file in [
        "image_cache/a.png",
        "cache/images/unused",
        "cache/web/page",
        "cache/secret",
        "skills/s",
        "token.json",
        "near/n",
    ] {
        w.write(&format!("../home/.hermes/{file}"), "x");
    }
    w.write("../home/far/f", "x");
    w.dir("../home/.hermes/audio_cache");
    let lines = "credential_files: [token.json]\n  docker_network: false\nskills:\n  external_dirs: [absent, ~/far, near, $HOME/far, skills]";
    let found = compared(w, lines, "");
    assert!(
        found.contains("/root/.hermes/cache/images ro a.png")
            && found.contains("external_skills/1 ro n"),
        "{found}"
    );

    // A directory that comes into use later is no reason to refuse the task's sandbox.
    w.set("SANDBOX_REUSE", "true");
    w.sh("true");
    w.write("../home/.hermes/web_cache/late", "x");
    assert_eq!(w.sh("ls .hermes/cache/web"), "page");
    assert_eq!(w.ok(&["exec", "--recreate", "ls .hermes/cache/web"]), "late");
}

fn raw_flags_work_as_in_hermes(w: &World) {
    assert!(compared(w, "docker_extra_args: [--read-only]", "").contains("\n/ ro\n"));
    assert!(
        compared(w, "docker_extra_args: [--user, '1234:1234']\n  cwd: /tmp", "")
            .starts_with("/tmp\n1234\n")
    );
}

fn a_filled_in_secret_is_fresh_and_not_stored(w: &World) {
    files(w, "docker_env: {URL: 'db://${PASSWORD}@host', LATER: '${UNSET}'}", "PASSWORD=hunter2");
    w.set("SANDBOX_REUSE", "true");
    w.set("SANDBOX_ENTRYPOINT", "keep");
    w.set("SANDBOX_IMAGE", w.image("s6"));
    let result = w.json(&["exec", "echo $URL"]);
    assert!(
        result["stdout"] == "db://hunter2@host\n"
            && result["notices"].to_string().contains("UNSET"),
        "{result}"
    );
    let id = w.json(&["status"])["id"].as_str().unwrap().to_owned();
    assert!(!w.engine(&["inspect", &id]).ok().contains("hunter2"));
    w.write("../home/.hermes/.env", "PASSWORD=rotated");
    assert_eq!(w.sh("echo $URL; grep -rl 'hunter[2]' /.sandbox; true"), "db://rotated@host");
}

fn a_damaged_line_is_refused_only_where_it_is_needed(w: &World) {
    let dotenv = b"GOOD=1\nA=oneOPENROUTER_API_KEY=two\nB=caf\xe9\n";
    files(w, "docker_forward_env: [GOOD]", dotenv);
    assert_eq!(w.sh("echo $GOOD"), "1");
    for (name, line) in [("A", "line 2"), ("OPENROUTER_API_KEY", "line 2"), ("B", "line 3")] {
        files(w, &format!("docker_forward_env: [{name}]"), dotenv);
        let message = w.error("invalid_input", &["exec", "true"]);
        assert!(message.contains(line) && !message.contains("two"), "{message}");
        w.ok(&["ls"]);
    }
}

fn what_is_not_honoured_is_named(w: &World) {
    files(w, "\nproxy: {enabled: true}", "");
    let message = w.error("unsupported", &["exec", "true"]);
    assert!(message.contains("`allow`") && message.contains("`secrets`"), "{message}");
    files(w, "docker_volumes: ['${UNSET}/a:/data']", "");
    assert!(w.error("invalid_input", &["exec", "true"]).contains("UNSET"));
    files(
        w,
        "container_disk: 0\n  docker_novelty: 1\n  ssh_host: far\nproxy: {enabled: false}",
        "",
    );
    let result = w.json(&["exec", "true"]);
    assert!(
        notice(&result, "setting_ignored").ends_with("not honoured: terminal.docker_novelty"),
        "{result}"
    );
    // Only for Hermes's own volumes is a missing source made.
    w.error("invalid_input", &["exec", "-v", "./missing:/data", "true"]);
}
