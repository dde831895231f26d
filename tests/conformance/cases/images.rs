use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::notices::notice;
use crate::process::{eventually, run};
use crate::target::{Need, ORDINARY_UID};
use crate::world::World;

crate::cases![
    an_entrypoint_is_not_run_and_a_notice_says_so: Engine,
    an_s6_init_stays_pid_1: Engine,
    an_image_with_only_sh_keeps_its_directory_and_exports: Images,
    dash_will_do_as_the_shell: Engine,
    an_image_with_no_shell_is_a_clear_error_and_leaves_nothing: Images,
    what_the_profile_drops_from_the_path_comes_back: Images,
    an_images_own_user_has_a_home_and_workspace: Engine,
    the_host_user_needs_no_passwd_entry: Engine & Docker,
    what_root_made_inside_an_ordinary_user_can_purge: Engine & Docker,
    package_managers_tar_and_su_work: Images,
    an_images_volume_goes_with_its_sandbox: Engine,
    a_volume_that_outlived_its_sandbox_is_reaped_or_purged: Engine & Docker,
    extra_args_come_last: Cli,
    a_hermes_file_works_unchanged: Docker,
];

fn an_entrypoint_is_not_run_and_a_notice_says_so(w: &World) {
    w.use_image("entrypoint");
    let result = w.json(&["exec", "echo ok"]);
    assert_eq!(result["stdout"], "ok\n");
    assert!(notice(&result, "image_ignored").contains("entrypoint (python3)"));
}

fn an_s6_init_stays_pid_1(w: &World) {
    w.use_image("s6");
    w.set("SANDBOX_ENV", r#"{"A": "at creation", "B": "two\nlines"}"#);
    assert_eq!(
        w.sh("tr '\\0' ' ' </proc/1/cmdline | cut -d' ' -f1,2; cat /run/ready"),
        "/bin/sh /init\nat creation two\nlines"
    );
    w.set("SANDBOX_ENV", r#"{"A": "now"}"#);
    assert_eq!(w.sh("echo $A ${B-unset}"), "now unset");
    assert_eq!(w.run(&["exec", "--timeout", "0.5", "setsid sleep 600 & sleep 600"]).code, 124);
    assert_eq!(w.count("sleep 600"), 0);
}

fn keeps_dir_and_exports(w: &World) {
    assert_eq!(
        w.run(&[
            "exec",
            "trap 'echo bye' EXIT; cd /tmp; export A=\"it's\nB=2\"; (cd /bin; exit 1); exit 3"
        ])
        .code,
        3
    );
    assert_eq!(w.sh("echo $0 $PWD; echo \"$A\" ${B-unset}; unset A"), "sh /tmp\nit's\nB=2 unset");
    assert_eq!(w.sh("echo ${A-unset}"), "unset");
    assert_eq!(
        ["(exit 4); exit", "set -e; (exit 5); true", "(exit 6)"]
            .map(|script| w.run(&["exec", script]).code),
        [4, 5, 6]
    );
}

fn an_image_with_only_sh_keeps_its_directory_and_exports(w: &World) {
    w.use_image("busybox");
    keeps_dir_and_exports(w);
    w.write("file", "content");
    w.ok(&["put", "file", "/tmp/deep/file"]);
    let job = w.ok(&["exec", "-d", "cat /tmp/deep/file"]);
    assert_eq!(w.ok(&["job", "logs", "-f", &job]), "content");
    assert!(w.feed(&["shell"], b"echo in-$PWD; exit\n".into()).ok().contains("in-/tmp"));
}

fn dash_will_do_as_the_shell(w: &World) {
    w.sh("rm /usr/bin/bash");
    w.ok(&["stop"]);
    keeps_dir_and_exports(w);
}

fn an_image_with_no_shell_is_a_clear_error_and_leaves_nothing(w: &World) {
    w.use_image("shell-less");
    assert!(w.error("start_failed", &["exec", "true"]).contains("no shell"));
    assert!(w.listed().is_empty());
}

fn what_the_profile_drops_from_the_path_comes_back(w: &World) {
    w.use_image("own-path");
    for _ in 0..2 {
        assert_eq!(w.sh("echo $PATH; cat /tmp/reads"), "/from/profile:/opt/tool/bin:/bin\nread");
    }
}

fn an_images_own_user_has_a_home_and_workspace(w: &World) {
    w.use_image("non-root");
    for verb in ["exec", "run"] {
        assert_eq!(w.ok(&[verb, "touch ~/a /workspace/b /tmp/c && id -u"]), "1000");
    }
    // Root must not start from a profile that the lesser user wrote.
    w.sh("echo 'export PLANTED=1' >~/.profile");
    assert_eq!(w.ok(&["exec", "-u", "root", "echo $(id -u) ${PLANTED-unset}"]), "0 unset");
    assert_eq!(w.ok(&["run", "--entrypoint", "keep", "touch ~/a /workspace/b && id -u"]), "1000");
}

/// `sandbox` as a user who is not root, but may use the engine.
pub fn as_ordinary_user(w: &World, arguments: &[&str]) -> String {
    let socket = std::env::var("DOCKER_HOST")
        .map_or("/var/run/docker.sock".into(), |host| host.replace("unix://", ""));
    for dir in [w.dir("../own"), w.cwd.clone()] {
        std::os::unix::fs::chown(dir, Some(ORDINARY_UID), None).unwrap();
    }
    let mut command = w.command(arguments);
    run(command
        .env("SANDBOX_STATE_DIR", w.root.join("own"))
        .env("HOME", w.root.join("own"))
        .env_remove("XDG_CACHE_HOME")
        .uid(ORDINARY_UID)
        .gid(std::fs::metadata(socket).unwrap().gid()))
    .ok()
}

fn the_host_user_needs_no_passwd_entry(w: &World) {
    let script =
        "touch ~/a ~/.bashrc /workspace/new && id -u && whoami && grep CapBnd /proc/self/status";
    for flags in [
        &["exec", "--host-user"][..],
        &["run", "--host-user"],
        &["run", "--host-user", "--mount-cwd"],
    ] {
        assert_eq!(
            as_ordinary_user(w, &[flags, &[script]].concat()),
            format!("{ORDINARY_UID}\nuser\nCapBnd:\t000000000000000b")
        );
    }
    assert_eq!(std::fs::metadata(w.cwd.join("new")).unwrap().uid(), ORDINARY_UID);
    as_ordinary_user(w, &["rm", "--purge"]);
}

fn what_root_made_inside_an_ordinary_user_can_purge(w: &World) {
    as_ordinary_user(
        w,
        &["exec", "mkdir -p a/b ~/c && touch a/b/f ~/c/f && chmod 0 a/b && git init -q r"],
    );
    as_ordinary_user(w, &["rm"]);
    w.host(&format!("git init -q; chown -R {ORDINARY_UID} .")).ok();
    as_ordinary_user(w, &["run", "--mount-cwd", "git commit -q --allow-empty -m root"]);
    eventually("its git directory is deleted", || w.host("ls ../own/private").ok().is_empty());
    w.unset("SANDBOX_IMAGE");
    as_ordinary_user(w, &["rm", "--purge"]);
    assert_eq!(w.host("ls ../own/tasks").ok(), "");
}

pub const INSTALLING: &str = r"set -e; mkdir -p p/DEBIAN p/usr/share/demo; echo hi >p/usr/share/demo/f
        printf 'Package: demo\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: demo\n' >p/DEBIAN/control
        dpkg-deb -b p /tmp/demo.deb >/dev/null; apt-get install -y /tmp/demo.deb >/dev/null; cat /usr/share/demo/f
        tar -c --owner 77 -C p usr | tar x; stat -c %u usr/share/demo/f; su nobody -s /bin/sh -c 'id -u'";

fn package_managers_tar_and_su_work(w: &World) {
    assert_eq!(w.sh(INSTALLING), "hi\n77\n65534");
}

/// Opens the default task with an image that has a `VOLUME`, and names the volume.
fn images_volume(w: &World) -> String {
    w.use_image("volume");
    w.sh("touch /data/f");
    let id = w.json(&["status"])["id"].as_str().unwrap().to_owned();
    w.engine(&["inspect", "-f", "{{range .Mounts}}{{.Name}}{{end}}", &id]).ok()
}

fn exists(w: &World, volume: &str) -> bool {
    w.engine(&["volume", "inspect", volume]).code == 0
}

fn an_images_volume_goes_with_its_sandbox(w: &World) {
    let volume = images_volume(w);
    w.ok(&["exec", "--image", &format!("{}:latest", w.image("volume")), "test -e /data/f"]);
    assert!(exists(w, &volume));
    w.ok(&["rm"]);
    assert!(!exists(w, &volume));
}

fn a_volume_that_outlived_its_sandbox_is_reaped_or_purged(w: &World) {
    w.set("SANDBOX_TASK", "a \"task\", with\na comma");
    let orphan = images_volume(w);
    w.ok(&["stop"]);
    assert_eq!(w.json(&["reap"])["volumes"], json!([]), "a stopped sandbox still uses it");
    w.out_of_band("rm");
    let in_use = images_volume(w);

    assert_eq!(w.json(&["reap", "--profile", "other"])["volumes"], json!([]));
    assert_eq!(w.json(&["reap", "--state-dir", "../state2"])["volumes"], json!([]));
    assert_eq!(w.json(&["reap", "--dry-run"])["volumes"], json!([orphan]));
    assert!(exists(w, &orphan));
    assert!(w.run(&["reap"]).stderr.contains(&orphan));
    assert!(!exists(w, &orphan) && exists(w, &in_use));

    w.out_of_band("rm");
    w.ok(&["rm", "--purge", "--task", "other"]);
    assert!(exists(w, &in_use));
    w.ok(&["rm", "--purge"]);
    assert!(!exists(w, &in_use));
}

fn extra_args_come_last(w: &World) {
    assert!(w.target.has(Need::Cli));
    assert_eq!(
        w.ok(&[
            "run",
            "--extra-args",
            "--hostname=custom",
            "--extra-args",
            "--env=X=1",
            "echo $(uname -n) $X"
        ]),
        "custom 1"
    );
    w.error("invalid_input", &["run", "--extra-args", "--network=host", "true"]);
    assert!(
        w.error("start_failed", &["exec", "--extra-args", "--no-such-flag", "true"])
            .contains("no-such-flag")
    );
}

fn a_hermes_file_works_unchanged(w: &World) {
    let sample = include_str!("../../samples/hermes-config.yaml").to_owned()
        + "    A: 1\n    A: 022\n    B: n\n    C: 1234e56\n  credential_files: [token.json, missing.json]\n";
    w.set("SANDBOX_CONFIG", w.write("../home/.hermes/config.yaml", sample).display());
    w.write("../home/.hermes/.env", include_str!("../../samples/secrets.env"));
    for file in ["token.json", "skills/s", "cache/images/i", "sandboxes/docker/default/own"] {
        w.write(&format!("../home/.hermes/{file}"), "x");
    }
    w.unset("SANDBOX_IMAGE");
    w.unset("SANDBOX_NETWORK");
    let result = w.json(&["exec", "echo $PWD $PORT $DEBUG $A $B $C $DATABASE_URL $QUOTED; cd .hermes; cat token.json skills/s cache/images/i; touch skills/t || ls /sys/class/net"]);
    assert_eq!(
        result["stdout"],
        "/root 8080 True 022 n 1234e56 postgres://app:pa$word@db.example/app\nxxxlo\n"
    );
    for expected in ["not a name", "missing.json", "sandboxes/docker/default", "disk"] {
        assert!(result["notices"].to_string().contains(expected), "{expected}: {result}");
    }
}
