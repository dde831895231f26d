use crate::notices::notice;
use crate::target::Need;
use crate::world::World;

crate::cases![
    the_workspace_keeps_its_mount_beside_similar_ones: HostPaths,
    host_paths_may_hold_any_character: HostPaths,
    read_only_mounts_are_and_missing_ones_are_reported: HostPaths,
    a_mounted_repository_works_and_its_hooks_cannot_be_planted: HostPaths,
    a_link_in_a_repository_brings_nothing_in: HostPaths,
    settings_and_state_inside_a_mount_are_out_of_reach: HostPaths,
    durable_directories_outlive_the_sandbox_until_purged,
    a_named_volume_is_shared_and_never_removed: Engine,
    a_project_is_set_up_served_and_tested_in_three_commands: HostPaths,
];

fn the_workspace_keeps_its_mount_beside_similar_ones(w: &World) {
    w.write("a/f", "a");
    w.write("b/f", "b");
    assert_eq!(
        w.ok(&[
            "exec",
            "-v",
            "./a:/workspace2",
            "-v",
            "./b:/workspace/sub",
            "touch durable sub/new; cat /workspace2/f sub/f"
        ]),
        "ab"
    );
    assert!(w.cwd.join("b/new").exists());
    w.ok(&["rm"]);
    assert_eq!(w.sh("ls durable sub"), "durable\n\nsub:");
}

fn host_paths_may_hold_any_character(w: &World) {
    let names = ["a space", "a,comma", "a:colon", "all ,:\"$(x)"];
    let mut arguments = vec!["run".to_owned(), "-v".into(), "~/p:/m/home".into()];
    w.write("../home/p/f", "home");
    for (index, name) in names.iter().enumerate() {
        w.write(&format!("{name}/f"), name);
        arguments.extend(["-v".into(), format!("./{name}:/m/{index}:ro")]);
    }
    arguments.push("cat /m/*/f".into());
    assert_eq!(
        w.ok(&arguments.iter().map(String::as_str).collect::<Vec<_>>()),
        names.concat() + "home"
    );
}

fn read_only_mounts_are_and_missing_ones_are_reported(w: &World) {
    w.write("d/f", "1");
    w.write("key", "2");
    let flags = [
        "run",
        "-v",
        "./d:/ro:ro",
        "--readonly-dirs",
        "./d:/root/dir",
        "--credential-files",
        "./key:/root/.config/key",
        "--credential-files",
        "./d:/directory",
    ];
    let script = "for f in /ro/f /root/dir/f /root/.config/key; do cat $f; (echo x >$f) 2>/dev/null && echo written; done; test ! -e /directory";
    let result = w.json(&[&flags[..], &[script]].concat());
    assert_eq!((&result["stdout"], &result["exit_code"]), (&"112".into(), &0.into()), "{result}");
    assert!(notice(&result, "not_mounted").contains("credential_files"));
    assert!(w.error("invalid_input", &["exec", "-v", "./missing:/m", "true"]).contains("missing"));
    assert!(!w.cwd.join("missing").exists());
}

fn a_mounted_repository_works_and_its_hooks_cannot_be_planted(w: &World) {
    w.host("git init -q . && echo 1 >f").ok();
    if w.target.has(Need::Engine) {
        w.host("chown -R 1234 .").ok();
    }
    assert_eq!(w.ok(&["exec", "--mount-cwd", "git status --short"]), "?? f");
    w.sh("git add f && git -c user.name=n -c user.email=n@example.org commit -qm m");
    for attempt in ["touch .git/hooks/pre-commit", "mv .git .old", "mv .git/hooks .git/old"] {
        w.fails_with(&["Read-only file system", "resource busy"], &["exec", attempt]);
    }
    w.sh("git config core.pager x");
    let on_host = "git --git-dir=.git log --format=%s; grep -c pager .git/config; find .git ! -user $(stat -c %u .)";
    assert_eq!(w.host(on_host).stdout, "m\n0");
    w.ok(&["run", "--mount-cwd", "--protect-git=false", "touch .git/hooks/allowed"]);
}

fn a_link_in_a_repository_brings_nothing_in(w: &World) {
    w.write("../home/private/secret", "x");
    w.host("git init -q . && rm -r .git/hooks && ln -s ~/private .git/hooks").ok();
    let result = w.json(&["run", "--mount-cwd", "cat .git/hooks/secret"]);
    assert!(result["stdout"] == "" && result["exit_code"] == 1, "{result}");
    w.host("rm .git/hooks").ok();
    w.ok(&["run", "--mount-cwd", "mkdir -p .git/hooks && touch .git/hooks/pre-commit"]);
    assert!(!w.cwd.join(".git/hooks").exists());
}

fn settings_and_state_inside_a_mount_are_out_of_reach(w: &World) {
    w.write("conf/sandbox.toml", "mount_cwd = true\n");
    let script = "ls -A state; { echo x >>conf/sandbox.toml || mv conf old || mv state old || touch state/f || echo safe; } 2>/dev/null; touch conf/other";
    let result = w.json(&["exec", "--config", "conf/sandbox.toml", "--state-dir", "state", script]);
    assert_eq!(
        (&result["stdout"], &result["exit_code"]),
        (&"safe\n".into(), &0.into()),
        "{result}"
    );
    assert!(notice(&result, "protected").contains("move it"));
}

fn durable_directories_outlive_the_sandbox_until_purged(w: &World) {
    w.sh("echo w >w; echo h >~/h; echo t >/tmp/t; export A=1");
    assert_eq!(w.ok(&["run", "ls; ls ~"]), "");
    assert_eq!(w.ok(&["run", "--persistent", "cat w ~/h; echo $A"]), "w\nh");
    assert_eq!(w.json(&["rm"])["removed"], true);
    assert_eq!(w.sh("cat w ~/h; ls /tmp; echo $A"), "w\nh");
    if w.target.has(Need::HostPaths) {
        assert_eq!(w.host("stat -c %a ../state/tasks").ok(), "700");
    }
    w.ok(&["rm", "--purge"]);
    assert_eq!(w.sh("ls; ls ~"), "");
}

fn a_named_volume_is_shared_and_never_removed(w: &World) {
    let volume = format!("{}:/cache", w.namespace);
    w.ok(&["run", "-v", &volume, "echo kept >/cache/f"]);
    assert_eq!(w.ok(&["run", "-v", &volume, "cat /cache/f"]), "kept");
    w.engine(&["volume", "rm", &w.namespace]).ok();
}

fn a_project_is_set_up_served_and_tested_in_three_commands(w: &World) {
    w.write("site/index.html", "served");
    w.write(
        "test_site.py",
        "import sys, unittest, urllib.request\nclass Site(unittest.TestCase):\n  def test(self):\n    assert sys.prefix == '/workspace/.venv'\n    assert urllib.request.urlopen('http://127.0.0.1:8000').read() == b'served'\n",
    );
    w.host("git init -q .").ok();
    w.ok(&["exec", "--mount-cwd", "python3 -m venv --without-pip .venv && . .venv/bin/activate"]);
    w.sh("cd site; python -m http.server --bind 127.0.0.1 &");
    let ran = w.run(&[
        "exec",
        "until curl -fso /dev/null 127.0.0.1:8000; do sleep .1; done; cd .. && python -m unittest",
    ]);
    assert!(ran.code == 0 && ran.stderr.contains("Ran 1 test"), "{ran:?}");
}
