//! Dockerfiles. What the native runtime builds is compared with what Docker builds.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use super::image_store::{in_store, own_store};
use super::peak_memory;
use crate::process::{Ran, eventually, run, signal};
use crate::servers::Servers;
use crate::skip;
use crate::world::World;

crate::cases![
    every_instruction_gives_dockers_files_and_configuration: Store,
    here_documents_modes_and_cache_mounts_work: Store,
    an_edit_is_noticed_and_nothing_else_runs_again: Store,
    a_killed_build_leaves_a_right_cache: Store,
    builds_of_one_image_at_once_run_each_step_once: Store,
    an_error_names_its_line_and_what_was_printed: Store,
    nothing_outside_the_context_is_copied: Store,
    a_step_has_the_callers_rules: Store,
    a_large_file_takes_little_memory: Store,
    a_sandbox_is_made_from_a_dockerfile_and_an_edit_is_never_missed: Images & Snapshots & Kernel,
    a_cluster_builds_nothing: Kube,
];

const SAMPLES: [(&str, &str); 4] = [
    ("copy", include_str!("../../samples/dockerfiles/copy.Dockerfile")),
    ("run", include_str!("../../samples/dockerfiles/run.Dockerfile")),
    ("config", include_str!("../../samples/dockerfiles/config.Dockerfile")),
    ("stages", include_str!("../../samples/dockerfiles/stages.Dockerfile")),
];
const CONTEXT: &str = r"mkdir -p app/tree/{sub,empty,skipped}; cd app
    for f in a.txt run.sh tree/{f,.hidden,sub/g,sub/no.log,sub/keep.log,skipped/h}; do echo $f >$f; done; echo spaced >'with space.txt'
    chmod 755 run.sh; chmod 640 tree/f; chmod 750 tree/sub; chown 9:9 tree/f; ln -s a.txt link; ln -s ../f tree/sub/up; ln -s /etc/passwd tree/absolute
    tar czf packed.tar.gz --owner 3 tree/sub; printf '%s\n' '**/*.log' '!**/keep.log' '# none' /tree/skipped Dockerfile >.dockerignore";
/// Each file of an image, but for those that an engine or we put into a running one.
const LISTING: &str = r#"find / -xdev \( -path /proc -o -path /sys -o -path /dev -o -path '/.*' -o -path /data -o -path /also -o -path /logs \
    -o -path /etc/hosts -o -path /etc/hostname -o -path /etc/resolv.conf -o -path /etc/mtab \) -prune -o -print | sort | while read -r f; do
    stat -c '%N %F %a %u:%g' "$f"; case $f in /out/*.gz) ;; /out/*) [ -L "$f" ] || [ ! -f "$f" ] || cat "$f"; esac; done"#;

/// Writes a Dockerfile on the lab's busybox.
fn write_dockerfile(w: &World, instructions: &str) {
    w.unset("SANDBOX_IMAGE");
    w.write("Dockerfile", format!("FROM {}\n{instructions}\n", w.image("busybox")));
}

/// Builds the current directory as `app`, and gives what `script` prints in it.
#[track_caller]
fn built(w: &World, script: &str) -> String {
    w.ok(&["image", "build", "-t", "app", "."]);
    w.ok(&["run", "--image", "app", "--layout", "image", script])
}

/// The configuration of the image with this id, with nothing that is empty or that only Docker records.
fn settings_of(config: &Value) -> Value {
    let mut config = config.as_object().unwrap().clone();
    let is_empty = |value: &Value| {
        value.is_null() || *value == "" || *value == false || *value == Value::Array(vec![])
    };
    config.retain(|key, value| !is_empty(value) && !["Image", "ArgsEscaped"].contains(&&**key));
    config.into()
}

/// A `docker` that can drive BuildKit. A new one cannot without its plugin.
fn docker_with_buildkit() -> impl Fn() -> Command {
    let call = |program: &Path| {
        let mut command = Command::new(program);
        command.env("DOCKER_BUILDKIT", "1");
        command
    };
    let path = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&path)
        .map(|dir| dir.join("docker"))
        .find(|program| program.exists() && run(call(program).args(["build", "--help"])).code == 0);
    skip::unless(found.is_some(), "no `docker` can drive BuildKit");
    move || call(found.as_ref().unwrap())
}

fn every_instruction_gives_dockers_files_and_configuration(w: &World) {
    let program = docker_with_buildkit();
    let docker = |arguments: &[&str]| run(program().args(arguments).current_dir(&w.cwd));
    skip::unless(
        docker(&["image", "inspect", "sandbox-lab/busybox"]).code == 0,
        "Docker does not have the lab's images",
    );
    own_store(w);
    w.host(CONTEXT).ok();
    let (tag, base) =
        (format!("{}/reference", w.namespace), format!("BASE={}", w.image("busybox")));
    for (name, text) in SAMPLES {
        w.write("app/Dockerfile", text);
        let flags = ["--build-arg", "GIVEN=given", "-t", &tag, "app"];
        docker(
            &[
                &[
                    "build",
                    "--network=none",
                    "--no-cache",
                    "--build-arg",
                    "BASE=sandbox-lab/busybox",
                ],
                &flags[..],
            ]
            .concat(),
        )
        .ok();
        let files = docker(&[
            "run",
            "--rm",
            "--network=none",
            "--user=0",
            "--entrypoint=sh",
            &tag,
            "-c",
            LISTING,
        ])
        .ok();
        let mut config = docker(&["image", "inspect", &tag]).json()[0]["Config"].clone();
        docker(&["rmi", &tag]).ok();
        // The lab gives only Docker's images a command.
        if config["Cmd"] == serde_json::json!(["sh"]) {
            config["Cmd"] = Value::Null;
        }

        let build = || w.json(&[&["image", "build", "--build-arg", &base], &flags[..]].concat());
        let image = build();
        let id = image["id"].as_str().unwrap_or_else(|| panic!("{name}: {image}"));
        let ours = w.ok(&["run", "--image", &tag, "--layout", "image", "--user", "0", LISTING]);
        let only_in = |one: &str, other: &str| {
            Vec::from_iter(
                one.lines().filter(|line| !other.lines().any(|it| it == *line)).map(String::from),
            )
        };
        assert!(
            ours == files,
            "{name}: only ours has {:#?}, only Docker's {:#?}",
            only_in(&ours, &files),
            only_in(&files, &ours)
        );
        let stored = w.host(&format!("cat $(grep -l {id} ../state/images-1/images/*)")).json();
        assert_eq!(settings_of(&stored["config"]), settings_of(&config), "{name}");

        w.write("app/Dockerfile", format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert_eq!(build()["id"], id, "{name}, as Windows saves it");
    }
}

/// The lab's Docker is too old to have here-documents to compare with.
fn here_documents_modes_and_cache_mounts_work(w: &World) {
    own_store(w);
    w.write("file", "");
    let steps = r#"ARG WHO=world
COPY --chmod=750 --chown=app file /out/
COPY <<ONE <<-'TWO' /out/
hello $WHO
ONE
	hello $WHO
	TWO
RUN <<END
echo "$WHO" >/out/script
# kept \
echo more >>/out/script
END
RUN <<END
#!/bin/awk -f
BEGIN { print "awk" > "/out/own" }
END
RUN cat <<A >/out/piped && echo '<<NOT' >>/out/piped
$WHO
A
RUN mkdir -m 2775 /out/team && chgrp 9 /out/team
RUN touch /out/team/inherits
RUN --mount=type=cache,target=/cache echo run >>/cache/runs && cp /cache/runs /out/"#;
    write_dockerfile(w, steps);
    assert_eq!(
        built(
            w,
            "cd /out; stat -c '%a %u:%g' file team/*; cat ONE TWO script own piped runs; ls /cache 2>/dev/null; true"
        ),
        "750 1000:1000\n644 0:9\nhello world\nhello $WHO\nworld\nmore\nawk\nworld\n<<NOT\nrun"
    );
    w.ok(&["image", "build", "--no-cache", "-t", "app", "."]);
    assert_eq!(built(w, "cat /out/runs"), "run\nrun");
}

const RANDOM: &str = "cat /proc/sys/kernel/random/uuid";

fn an_edit_is_noticed_and_nothing_else_runs_again(w: &World) {
    own_store(w);
    write_dockerfile(
        w,
        &format!("RUN {RANDOM} >/first\nCOPY src /src\nARG A\nRUN {RANDOM} >/second"),
    );
    w.host("mkdir src; echo one >src/f; echo '*/*.o' >.dockerignore").ok();
    let look = || built(w, "cat /first /second").lines().map(String::from).collect::<Vec<_>>();
    let mut last = look();
    for (edit, is_an_edit) in [
        ("touch src/f; echo x >src/a.o; echo x >beside", false),
        ("cp -p src/f old; echo two >src/f; touch -r old src/f", true),
        ("chmod +x src/f", true),
        ("mv src/f src/g", true),
        ("mkdir src/empty", true),
        ("ln -s g src/link", true),
        ("ln -sfn empty src/link", true),
        ("rm .dockerignore", true),
        ("sed -i 's/ARG A/ARG A=1/' Dockerfile", true),
    ] {
        w.host(edit).ok();
        let now = look();
        assert_eq!((now[0] == last[0], now[1] != last[1]), (true, is_an_edit), "{edit}");
        last = now;
    }
    let progress = w.run(&["image", "build", "-t", "app", "."]).stderr;
    assert!(progress.contains("[3/5] COPY src /src (cached)"), "{progress}");
}

fn a_killed_build_leaves_a_right_cache(w: &World) {
    own_store(w);
    let marker = format!("sleep 3.0{}", std::process::id());
    write_dockerfile(
        w,
        &format!("RUN {RANDOM} >/first\nRUN echo half >>/f; {marker}; echo whole >>/f"),
    );
    let child = w.spawn(&["image", "build", "-t", "app", "."]);
    let is_running = || w.host(&format!("pgrep -fx '{marker}'")).code == 0;
    eventually("the second step runs", is_running);
    signal(child.id(), Signal::KILL);
    Ran::of(child);
    w.error("image_unavailable", &["run", "--pull", "never", "--image", "app", "true"]);
    assert_eq!(in_store(w, "steps"), 1);
    let again = w.run(&["image", "build", "-t", "app", "."]).stderr;
    assert_eq!(again.matches("(cached)").count(), 1, "{again}");
    assert_eq!(built(w, "cat /f"), "half\nwhole");
    eventually("the reaper took the killed step's sandbox", || {
        w.run(&["reap", "--older-than", "0"]);
        w.remains().is_empty()
    });
}

fn builds_of_one_image_at_once_run_each_step_once(w: &World) {
    own_store(w);
    write_dockerfile(w, &format!("RUN sleep 0.5; {RANDOM} >/made"));
    let runs = [(); 12].map(|()| w.spawn(&["run", "--dockerfile", "Dockerfile", "cat /made"]));
    let made = std::collections::BTreeSet::from(runs.map(|child| Ran::of(child).ok()));
    assert_eq!((made.len(), in_store(w, "layers")), (1, 2));
}

fn an_error_names_its_line_and_what_was_printed(w: &World) {
    own_store(w);
    for (instructions, kind, words) in [
        (
            "RUN echo out; \\\n echo err >&2; exit 3",
            "image_unavailable",
            &["line 2", "status 3", "out\nerr"][..],
        ),
        ("\nCOPY absent /", "image_unavailable", &["line 3", "absent"]),
        ("RUN sleep 600\nONBUILD RUN true", "unsupported", &["line 3", "ONBUILD"]),
        ("RUN --mount=type=secret,id=a true", "unsupported", &["line 2", "type=secret"]),
        ("ADD http://127.0.0.1:1/f /", "unsupported", &["line 2"]),
        ("RNU true", "invalid_input", &["line 2", "RNU"]),
        ("RUN <<END\ntrue", "invalid_input", &["line 2", "END"]),
        ("COPY --chown=nobody Dockerfile /", "image_unavailable", &["line 2", "nobody"]),
    ] {
        write_dockerfile(w, instructions);
        let said = w.error(kind, &["image", "build", "."]);
        assert!(words.iter().all(|word| said.contains(word)), "{instructions}: {said}");
    }
}

fn nothing_outside_the_context_is_copied(w: &World) {
    own_store(w);
    let outside = w.write("../outside/secret", "secret");
    w.host(&format!("ln -s {} absolute; ln -s ../outside up; echo ignored >.dockerignore; echo secret >ignored; ln -s ignored alias", outside.display())).ok();
    for source in ["absolute", "up/secret", "up/", "../outside/secret", "ignored", "alias"] {
        write_dockerfile(w, &format!("COPY {source} /out/"));
        w.error("image_unavailable", &["image", "build", "."]);
    }
    // Nor does a link in the image lead a copy to the host.
    write_dockerfile(
        w,
        &format!(
            "RUN ln -s {} /out\nCOPY Dockerfile /out/\nCOPY . up/* /all/",
            w.root.join("outside").display()
        ),
    );
    assert_eq!(built(w, "grep -rl secret$ /all; ls /out/"), "Dockerfile");
    assert_eq!(w.host("ls ../outside").ok(), "secret");
}

fn a_step_has_the_callers_rules(w: &World) {
    let servers = Servers::start(w);
    own_store(w);
    write_dockerfile(w, "RUN wget -qO /got http://files.test/ && ! wget -qO- http://other.test/");
    w.ok(&["image", "build", "--allow", &servers.rule("files.test:80", "http"), "-t", "app", "."]);
    assert_eq!(servers.requests().len(), 1);
    let left = "test -s /got && env | grep -ci -e proxy -e ssl; ls /etc | xargs";
    assert_eq!(
        w.ok(&["run", "--network", "off", "--image", "app", "--layout", "image", left]),
        "0\nhostname hosts mtab passwd resolv.conf"
    );
}

fn a_large_file_takes_little_memory(w: &World) {
    own_store(w);
    w.host("head -c 300M /dev/zero | tr '\\0' x >large").ok();
    write_dockerfile(w, "COPY large /\nRUN cat /large");
    assert!(peak_memory(w, "image build . >/dev/null") < 200 << 10);
}

fn a_sandbox_is_made_from_a_dockerfile_and_an_edit_is_never_missed(w: &World) {
    write_dockerfile(w, &format!("LABEL {}-built=1\nCOPY version /", w.namespace));
    w.set("DOCKER_BUILDKIT", "0");
    w.write("version", "one");
    let call = |verb| [verb, "--dockerfile", "Dockerfile", "cat /version"];
    assert_eq!(w.ok(&call("exec")), "one");
    w.write("version", "two");
    assert_eq!(w.ok(&call("run")), "two");
    assert!(w.error("drift", &call("exec")).contains("--recreate"));
    assert_eq!(w.sh("cat /version"), "one");
    assert_eq!(w.ok(&[&call("exec")[..3], &["--recreate", "cat /version"]].concat()), "two");
    w.ok(&["rm", "--purge"]);
    remove_built_images(w);
}

/// Deletes an engine's images that have the label `NAMESPACE-built`.
pub fn remove_built_images(w: &World) {
    if w.target.has(crate::target::Need::Engine) {
        w.engine(&["image", "prune", "-af", &format!("--filter=label={}-built=1", w.namespace)])
            .ok();
    }
}

fn a_cluster_builds_nothing(w: &World) {
    write_dockerfile(w, "");
    assert!(
        w.error("unsupported", &["exec", "--dockerfile", "Dockerfile", "true"]).contains("push")
    );
}
