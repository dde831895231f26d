//! Engines and callers that are not the usual ones. A program in the engine's place plays those that the lab lacks.

use crate::lab::lab;
use crate::notices::notice;
use crate::process::Ran;
use crate::world::World;

crate::cases![
    a_caller_in_a_container_gets_its_own_files_or_an_error: Docker & Api,
    a_caller_in_a_container_keeps_git_directories_in_volumes: Docker & Api,
    each_remedy_for_native_in_a_container_works: Docker & Api,
    a_podman_connection_is_remote: Podman & Cli,
    an_engine_that_refuses_the_first_program_is_named: Docker & Cli,
    another_cpu_is_found_out_before_anything_is_made: Engine & Cli,
    status_says_what_the_guest_finds_in_its_cgroup: Engine & Cli,
    a_rootless_docker_takes_the_guest_beside_a_read_only_mount: Docker & Cli,
    a_read_only_root_and_a_raw_user_work: Engine & Cli,
];

/// Puts a script in the engine's place. It ends by running the real program, which it knows as `$real`.
pub fn wrap_program(w: &World, script: &str) {
    let real = if w.target.is_podman() { lab().join("podman/podman") } else { "docker".into() };
    let program = w.write(
        "../engine",
        format!("#!/bin/bash\nreal={}\n{script}\nexec $real \"$@\"\n", real.display()),
    );
    w.host("chmod +x ../engine").ok();
    w.set("SANDBOX_ENGINE_BINARY", program.display());
}

/// As [`wrap_program`], with the smallest image.
pub fn wrap_engine(w: &World, script: &str) {
    wrap_program(w, script);
    w.use_image("busybox");
}

/// Runs `script` in a container that has the engine's socket, and the directory `project`.
fn in_a_container(w: &World, uid: u32, script: &str) -> Ran {
    let socket = std::env::var("DOCKER_HOST")
        .map_or("/var/run/docker.sock".into(), |host| host.replace("unix://", ""));
    w.write("project/script", script);
    w.host(&format!(
        "chown {uid} project; docker run --rm --network=none --user={uid}:$(stat -c %g {socket}) --env=HOME=/tmp -v {socket}:/var/run/docker.sock -v {}:/bin/sandbox:ro -v $PWD/project:/project -v $PWD/project:/view:ro \
         --env=SANDBOX_{{IMAGE,NETWORK,LABEL_NAMESPACE}} sandbox-lab/debian bash /project/script",
        lab().join("bin/sandbox").display()
    ))
}

fn a_caller_in_a_container_keeps_git_directories_in_volumes(w: &World) {
    let script = "trap 'sandbox rm -q --purge' EXIT
        export SANDBOX_HOST_USER=true; cd /project; git init -q; git config user.name A; git config user.email a@localhost
        sandbox exec --mount-cwd 'git commit -q --allow-empty -m task'
        echo mine >a; git add a
        sandbox run --mount-cwd 'git stash -q; touch started; sleep 60' &
        until [ -e started ]; do sleep .1; done; kill -9 $!; wait
        sandbox run --mount-cwd 'git stash pop -q'; git log --format=%s; cat a";
    let ran = in_a_container(w, 1000, script);
    assert_eq!(ran.stdout, "task\nmine", "{ran:?}");
    assert_eq!(w.host("docker volume ls -qf name=$SANDBOX_LABEL_NAMESPACE").stdout, "");
}

fn a_caller_in_a_container_gets_its_own_files_or_an_error(w: &World) {
    w.write("project/f", "the caller's");
    let script = "trap 'sandbox rm -q --purge' EXIT
        sandbox exec 'echo kept >f' && sandbox rm -q && sandbox exec -q cat f
        (cd /project && sandbox run --mount-cwd 'cat f; echo; touch new')
        (cd /etc && sandbox run --mount-cwd true 2>&1 | grep -c 'runs in a container')
        (cd /view && sandbox run --mount-cwd true 2>&1 | grep -c 'is read-only')";
    let ran = in_a_container(w, 0, script);
    assert_eq!(ran.stdout, "kept\nthe caller's\n1\n1", "{ran:?}");
    assert!(w.cwd.join("project/new").exists());
}

fn each_remedy_for_native_in_a_container_works(w: &World) {
    let binary = lab().join("bin/sandbox");
    let run = |flags: &str| {
        w.host(&format!(
            "docker run --rm --init --network=none --env=HOME=/tmp {flags} -v {}:/bin/sandbox:ro sandbox-lab/debian sandbox run 'echo works'",
            binary.display()
        ))
    };
    let unconfined = "--security-opt seccomp=unconfined --security-opt systempaths=unconfined";
    for (flags, remedy) in
        [("", unconfined), (unconfined, "--cap-add SYS_ADMIN"), ("--user 1000", unconfined)]
    {
        let refusal = run(flags);
        assert!(refusal.code == 125 && refusal.stderr.contains(remedy), "{refusal:?}");
    }
    for flags in ["--cap-add SYS_ADMIN", "--user 1000"] {
        assert_eq!(run(&format!("{unconfined} {flags}")).ok(), "works");
    }
}

fn a_podman_connection_is_remote(w: &World) {
    let listing = r#"[{"Name": "far", "URI": "ssh://far/run/podman.sock"}]"#;
    wrap_engine(
        w,
        &format!("unset CONTAINER_CONNECTION; [ $1 = system ] && echo '{listing}' && exit"),
    );
    w.set("CONTAINER_CONNECTION", "far");
    assert!(w.error("unsupported", &["run", "--mount-cwd", "true"]).contains("another machine"));
    w.use_image("toolchain");
    assert_eq!((&*w.sh("cargo"), &*w.host("ls ../state/tasks/*").stdout), ("cargo", ""));
    w.unset("CONTAINER_CONNECTION");
}

fn an_engine_that_refuses_the_first_program_is_named(w: &World) {
    wrap_engine(
        w,
        "[ $1 = start ] && echo 'exec /.sandbox/guest: operation not permitted' >&2 && exit 1",
    );
    for verb in ["exec", "run"] {
        let message = w.error("start_failed", &[verb, "true"]);
        assert!(message.contains("snap") && !message.contains("CPU"), "{message}");
    }
}

fn another_cpu_is_found_out_before_anything_is_made(w: &World) {
    let foreign = |call: &str| {
        wrap_engine(
            w,
            &format!(
                r#"echo $1 >>calls; [[ "$*" =~ ^({call}) ]] && $real "$@" | sed -E 's/"(x86_64|amd64)"/"arm64"/' && exit"#
            ),
        );
    };
    foreign("info|image");
    let message = w.error("unsupported", &["exec", "true"]);
    assert!(message.contains("arm64") && message.contains("--guest-path"), "{message}");
    assert_eq!(w.host("grep create calls").code, 1);
    foreign("image");
    assert!(notice(&w.json(&["run", "true"]), "fallback").contains("arm64"));
    let message = w.error(
        "image_unavailable",
        &["run", "--platform", "linux/amd64", "--pull", "never", "true"],
    );
    assert!(message.contains("linux/amd64"), "{message}");
    foreign("nothing");
    assert_eq!(w.ok(&["run", "--platform", "linux/amd64", "echo ok"]), "ok");
}

fn status_says_what_the_guest_finds_in_its_cgroup(w: &World) {
    wrap_engine(w, r#"for word; do shift; [[ $word = --memory* ]] || set -- "$@" "$word"; done"#);
    assert!(w.error("unsupported", &["exec", "--memory", "1g", "true"]).contains("memory = 1g"));
    assert!(w.listed().is_empty());
    assert!(notice(&w.json(&["exec", "true"]), "not_enforced").contains("memory"));
    assert_eq!(w.json(&["status"])["enforced"], serde_json::json!({"memory": false, "pids": true}));
}

fn a_rootless_docker_takes_the_guest_beside_a_read_only_mount(w: &World) {
    wrap_engine(
        w,
        r#"[ $1 = info ] && $real "$@" | sed 's/"SecurityOptions":\[/&"name=rootless",/' && exit
        [ $1 = cp ] && [[ "$*" =~ ([0-9a-f]{64}) ]] && $real inspect ${BASH_REMATCH[1]} | grep -q '"RW": false' &&
            echo 'remount-ro: operation not permitted' >&2 && exit 1"#,
    );
    w.use_image("toolchain");
    let mount = format!("{}:/data:ro", w.write("data/f", "read").parent().unwrap().display());
    for verb in ["exec", "run"] {
        assert_eq!(w.ok(&[verb, "-v", &mount, "cargo; cat /data/f"]), "cargo\nread");
    }
}

fn a_read_only_root_and_a_raw_user_work(w: &World) {
    w.use_image("toolchain");
    let script = "export A=1; touch ~/a /workspace/b /tmp/c && id -u; grep -o ' / [^ ]* r.' /proc/mounts | tail -c 3";
    let cases: [(&[&str], &str); 2] =
        [(&["--read-only"], "0\nro"), (&["--user", "1234:1234"], "1234\nrw")];
    for (flags, expected) in cases {
        w.set("SANDBOX_EXTRA_ARGS", serde_json::json!(flags));
        for verb in ["run", "exec"] {
            assert_eq!(w.ok(&[verb, script]), expected, "{verb} {flags:?}");
        }
        w.ok(&["stop"]);
        assert_eq!(w.sh("echo $A; cargo"), "1\ncargo");
        w.ok(&["rm", "--purge"]);
    }
}
