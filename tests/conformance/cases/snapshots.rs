//! Snapshots, rollbacks and forks.

use super::working_copy::{changes, host, repository};
use crate::notices::{notice, notice_kinds};
use crate::process::eventually;
use crate::target::Need;
use crate::world::World;

crate::cases![
    a_fork_is_compared_with_the_snapshot_that_it_came_from: Snapshots,
    a_rollback_puts_back_files_and_shell_state_and_can_be_undone: Snapshots,
    forks_start_alike_share_nothing_and_outlive_the_snapshot: Snapshots,
    all_that_a_file_has_is_kept: Snapshots & Kernel & Api,
    all_that_a_file_has_is_kept_natively: Native,
    a_root_that_was_destroyed_comes_back: Engine & Kernel & Api,
    an_images_directory_is_compared_with_a_snapshot: Engine & Kernel & Api,
    only_what_differs_is_stored_and_rewritten_whatever_the_times_say: Native,
    a_snapshot_is_one_moment_and_processes_go_on: Native,
    the_services_of_an_images_init_stand_still_too: Engine & Kernel & Api,
    mounts_are_named_never_touched_and_not_handed_on: Native,
    a_snapshot_outlives_its_sandbox_and_a_forced_fork_can_be_undone: Native,
    a_full_disk_leaves_the_old_state: Native & Mounting,
    a_damaged_snapshot_changes_nothing: Native,
    a_fork_that_was_killed_is_undone_and_that_is_reported: Native,
    the_best_of_three_forks_of_a_copy_is_applied: Native,
    a_rollback_brings_back_the_baseline_that_fits_its_workspace: Native,
    a_cluster_has_no_snapshots: Kube,
];

pub fn names(w: &World) -> Vec<String> {
    let listed = w.json(&["snapshot", "ls"]);
    listed.as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap().into()).collect()
}

fn a_rollback_puts_back_files_and_shell_state_and_can_be_undone(w: &World) {
    let root = if w.target.has(Need::Images) { "/opt/f" } else { "g" };
    let (set, look) = (
        format!("export V; echo $V | tee f ~/f {root}"),
        format!("echo $V $(cat f ~/f {root}) $PWD *"),
    );
    w.sh(&format!("mkdir d; cd d; V=old; {set}; touch g"));
    w.ok(&["exec", "--session", "other", "export W=old"]);
    w.ok(&["snapshot", "save", "ready"]);
    assert!(w.error("already_exists", &["snapshot", "save", "ready"]).contains("--force"));
    w.sh(&format!("V=new; {set}; touch extra; sleep 600 >/dev/null 2>&1 &"));

    assert!(notice(&w.json(&["rollback", "ready"]), "rolled_back").contains("\"ready\""));
    let result = w.json(&["exec", "--session", "other", "echo $W"]);
    assert_eq!((&result["stdout"], notice_kinds(&result)), (&"old\n".into(), vec!["rolled_back"]));
    assert_eq!(w.sh(&look), "old old old old /workspace/d f g");
    assert_eq!(w.count("sleep 600"), 0);

    w.ok(&["rollback", "before-rollback"]);
    assert_eq!(w.sh(&look), "new new new new /workspace/d extra f g");
    assert_eq!(names(w), ["ready", "before-rollback-1", "before-rollback"]);
}

fn forks_start_alike_share_nothing_and_outlive_the_snapshot(w: &World) {
    let root = if w.target.has(Need::Images) { "/opt/f" } else { "g" };
    let look = format!("echo $V $(cat f ~/f {root})");
    // In memory, so that this case covers that too.
    w.ok(&["exec", "--persistent=false", &format!("export V=a; echo a | tee f ~/f {root}")]);
    w.ok(&["snapshot", "save", "ready"]);
    w.sh("echo later >f");
    assert_eq!(w.ok(&["run", "--from", "ready", &format!("{look}; rm f")]), "a a a a");
    w.ok(&["fork", "--from", "ready", "b"]);
    let result = w.json(&["fork", "b", "c"]);
    assert_eq!(result["forks"][0]["error"]["kind"], "already_exists");
    assert!(result["forks"][0]["error"]["message"].as_str().unwrap().contains("exists already"));
    assert!(result["forks"][1]["error"].is_null(), "{result}");

    w.ok(&["exec", "--task", "b", "echo b >~/f"]);
    assert_eq!(w.sh(&look), "a later a a");
    w.ok(&["rm", "--purge"]);
    assert_eq!(w.ok(&["exec", "--task", "b", &look]), "a a b a");
    assert_eq!(w.ok(&["exec", "--task", "c", &look]), "a later a a");
}

const ODD: &str = r#"set -e; mkdir -p a/b ro; echo x >a/b/f; ln a/b/f hard; ln a/b/f a/also; ln -s /etc/passwd link; mkfifo pipe
    truncate -s 1G holes; echo mid | dd of=holes bs=1M seek=500 conv=notrunc status=none; : >empty; echo y >ro/f
    touch $'\xff\n' ' -'; chmod 4751 a/b/f; chmod 0 empty; chown 12:34 ro/f a 2>/dev/null || true; chmod 555 ro
    python3 -c 'import os; os.setxattr("hard", "user.k", b"\0v"); os.setxattr("a", "user.d", b"")'
    touch -hd '2001-02-03 04:05:06.789' link a/b ro/f"#;
const DESCRIBE: &str = r#"find . -mindepth 1 \( -type d -printf '%p %m %U:%G %T@\n' \) -o -printf '%p %y %m %U:%G %n %s %T@ %l\n' | LC_ALL=C sort
    python3 -c 'import os; print([(n, os.getxattr(p, n)) for p in ("hard", "a", "ro") for n in os.listxattr(p)], os.stat("holes").st_blocks < 999)'
    dd if=holes bs=1M skip=500 count=1 status=none | head -c 3; stat -c %i hard a/also a/b/f | uniq | wc -l"#;

fn all_that_a_file_has_is_kept(w: &World) {
    w.sh(&format!("({ODD})"));
    let before = w.sh(DESCRIBE);
    assert!(before.contains("user.k") && before.ends_with("True\nmid1"), "{before}");
    w.ok(&["snapshot", "save", "s"]);
    w.ok(&["fork", "--from", "s", "b"]);
    assert_eq!(w.ok(&["exec", "--task", "b", DESCRIBE]), before);
    w.sh("rm -r a/b link pipe; ln -s /tmp a/b; mkdir link; touch link/x; cp hard pipe; ln -f empty ro/f; chmod 700 ro; echo z >>hard
        python3 -c 'import os; os.setxattr(\"ro\", \"user.new\", b\"1\")'");
    w.ok(&["rollback", "s"]);
    assert_eq!(w.sh(DESCRIBE), before);
}

fn all_that_a_file_has_is_kept_natively(w: &World) {
    all_that_a_file_has_is_kept(w);
}

fn a_root_that_was_destroyed_comes_back(w: &World) {
    w.use_image("volume");
    w.sh("echo kept | tee /data/f /etc/f >f");
    w.ok(&["snapshot", "save", "s"]);
    w.run(&["exec", "rm -rf /bin /etc /data /workspace /.sandbox"]);
    w.ok(&["stop"]);
    w.ok(&["rollback", "s"]);
    assert_eq!(w.sh("cat /data/f /etc/f f"), "kept\nkept\nkept");
}

fn an_images_directory_is_compared_with_a_snapshot(w: &World) {
    w.use_image("busybox");
    w.ok(&[
        "exec",
        "--layout",
        "image",
        "mkdir /app; cd /app; echo '*.pyc' >.gitignore; echo 1 | tee a b",
    ]);
    w.ok(&["snapshot", "save", "s"]);
    w.sh("echo 2 | tee a c x.pyc; rm b");
    assert_eq!(
        changes(w, &["diff", "--from", "s", "/app"]),
        ["modified a", "deleted b", "added c"]
    );
    w.error("invalid_input", &["diff", "--from", "s", "/proc"]);
    assert!(
        w.error("drift", &["fork", "--from", "s", "--layout", "workspace", "b"]).contains("layout")
    );
}

fn stored_kib(w: &World) -> u64 {
    host(w, "du -sk ../state/tasks/*/snapshots | cut -f1").parse().unwrap()
}

fn only_what_differs_is_stored_and_rewritten_whatever_the_times_say(w: &World) {
    w.sh("head -c 5M /dev/urandom >large; echo aaa >small; touch -d 2001-01-01 small; sleep .1");
    w.ok(&["snapshot", "save", "one"]);
    let (stored, large) = (stored_kib(w), w.sh("stat -c '%i %z' large"));
    w.sh("echo bbb >small; touch -d 2001-01-01 small; sleep .1");
    w.ok(&["snapshot", "save", "two"]);
    assert!(stored_kib(w) < stored + 100);
    for (name, content) in [("one", "aaa"), ("two", "bbb")] {
        w.ok(&["rollback", name]);
        assert_eq!(w.sh("cat small; stat -c '%i %z' large"), format!("{content}\n{large}"));
    }
    w.sh("rm large");
    w.ok(&["snapshot", "save", "--force", "two"]);
    for name in ["one", "before-rollback-1", "before-rollback"] {
        w.ok(&["snapshot", "rm", name]);
    }
    assert!(stored_kib(w) < 100);
    w.error("not_found", &["rollback", "one"]);
}

fn a_snapshot_is_one_moment_and_processes_go_on(w: &World) {
    w.sh("head -c 20M /dev/urandom >m; (n=0; while :; do n=$((n+1)); echo $n >>a; echo $n >>z; done) >/dev/null 2>&1 &");
    eventually("it writes", || w.run(&["exec", "test -s z"]).code == 0);
    w.ok(&["snapshot", "save", "s"]);
    let now = w.sh("tail -n1 z");
    eventually("it goes on", || w.sh("tail -n1 z") != now);
    w.ok(&["rollback", "s"]);
    assert!(["0", "1"].contains(&&*w.sh("echo $(($(wc -l <a) - $(wc -l <z)))")));
}

fn the_services_of_an_images_init_stand_still_too(w: &World) {
    w.use_image("s6");
    w.sh("head -c 20000000 /dev/urandom >m");
    // The init starts a service beside the guest, from the next start on.
    let service =
        "(n=0; while :; do n=$((n+1)); echo $n >>/workspace/a; echo $n >>/workspace/z; done) &";
    w.ok(&[
        "exec",
        "-e",
        &format!("S={service}"),
        r#"{ head -n2 /init; echo "$S"; tail -n+3 /init; } >/new; chmod +x /new; mv /new /init"#,
    ]);
    w.ok(&["stop"]);
    eventually("it writes", || w.run(&["exec", "test -s /workspace/z"]).code == 0);
    w.ok(&["snapshot", "save", "s"]);
    let apart = w.ok(&[
        "run",
        "--from",
        "s",
        "--entrypoint",
        "replace",
        "echo $(($(wc -l <a) - $(wc -l <z)))",
    ]);
    assert!(["0", "1"].contains(&&*apart), "{apart}");
}

fn mounts_are_named_never_touched_and_not_handed_on(w: &World) {
    w.write("data/f", "old\n");
    w.ok(&["exec", "-v", "./data:/workspace/in/data", "echo old >f"]);
    assert!(
        notice(&w.json(&["snapshot", "save", "s"]), "not_in_snapshot")
            .ends_with(": /workspace/in/data")
    );
    w.sh("echo new | tee f in/data/f in/data/g");
    w.ok(&["rollback", "s"]);
    assert_eq!(w.sh("cat f in/data/*"), "old\nnew\nnew");
    assert!(w.error("invalid_input", &["fork", "b"]).contains("volumes"));
    assert!(w.error("invalid_input", &["run", "--from", "s", "true"]).contains("volumes"));
    w.ok(&["fork", "-v", &format!("{}:/other", w.dir("other").display()), "b"]);
    assert_eq!(w.ok(&["exec", "--task", "b", "cat f; ls in"]), "old");

    w.ok(&["exec", "--task", "m", "--mount-cwd", "true"]);
    assert!(
        notice(&w.json(&["snapshot", "save", "--task", "m", "s"]), "not_in_snapshot")
            .starts_with("THE WORKSPACE IS NOT")
    );
    w.write("later", "");
    w.ok(&["rollback", "--task", "m", "s"]);
    assert!(w.cwd.join("later").exists());
}

fn a_snapshot_outlives_its_sandbox_and_a_forced_fork_can_be_undone(w: &World) {
    w.error("not_found", &["snapshot", "save", "s"]);
    w.ok(&["exec", "--idle-timeout", "7m", "echo old >f"]);
    w.ok(&["snapshot", "save", "../a b"]);
    w.sh("echo new >f");
    w.ok(&["rm"]);
    w.ok(&["rollback", "../a b"]);
    assert_eq!(
        (w.sh("cat f"), &w.json(&["status"])["settings"]["idle_timeout"]),
        ("old".into(), &"7m".into())
    );

    w.ok(&["exec", "--task", "b", "--copy-cwd", "echo b >f"]);
    w.ok(&["fork", "--force", "b", "b"]);
    w.error("invalid_input", &["diff", "--task", "b"]);
    assert_eq!(w.ok(&["exec", "--task", "b", "cat f"]), "old");
    w.ok(&["rollback", "--task", "b", "before-rollback"]);
    assert_eq!(changes(w, &["diff", "--task", "b"]), ["added f"]);
}

fn a_full_disk_leaves_the_old_state(w: &World) {
    w.disk("../state", "32m");
    w.sh("head -c 8M /dev/urandom >old");
    w.ok(&["snapshot", "save", "s"]);
    w.sh("rm old; echo new >new; sleep 600 >/dev/null 2>&1 &");
    host(
        w,
        "head -c $(($(df --output=avail ../state | tail -1) - 5120))K /dev/zero >../state/filler",
    );
    w.error("limit_exceeded", &["rollback", "s"]);
    assert!(w.error("limit_exceeded", &["fork", "--from", "s", "b"]).contains("space"));
    w.sh("head -c 4M /dev/urandom >more");
    w.error("limit_exceeded", &["snapshot", "save", "t"]);
    assert_eq!((w.sh("ls -A"), w.count("sleep 600")), ("more\nnew".into(), 1));
    assert_eq!(
        (names(w), w.listed().len(), host(w, "ls ../state/tasks | wc -l")),
        (vec!["s".into()], 1, "1".into())
    );
    assert!(stored_kib(w) < 8300);
}

fn a_damaged_snapshot_changes_nothing(w: &World) {
    w.sh("seq 9999 >f");
    w.ok(&["snapshot", "save", "s"]);
    w.sh("echo new >f");
    host(w, "sed -i s/5000/5001/ $(grep -l 5000 ../state/tasks/*/snapshots/objects/*)");
    assert!(w.error("corrupt", &["rollback", "s"]).contains("damaged"));
    assert_eq!(w.sh("ls -A; cat f"), "f\nnew");
}

fn a_fork_that_was_killed_is_undone_and_that_is_reported(w: &World) {
    w.sh("echo x >f");
    w.ok(&["snapshot", "save", "s"]);
    // With a pipe for a stored file, a fork gets no further than its new sandbox.
    host(w, "for o in ../state/tasks/*/snapshots/objects/*; do rm $o; mkfifo $o; done");
    let kill_a_fork = || {
        let mut fork = w.spawn(&["fork", "--from", "s", "b"]);
        eventually("it runs", || w.json(&["status", "--task", "b"])["state"] == "running");
        fork.kill().and_then(|()| fork.wait()).unwrap();
    };
    kill_a_fork();
    assert_eq!(w.json(&["reap"])["removed"][0]["task"], "b");
    assert_eq!(host(w, "ls ../state/tasks | wc -l"), "1");
    kill_a_fork();
    assert!(notice(&w.json(&["exec", "--task", "b", "true"]), "recreated").contains("cut off"));
}

fn the_best_of_three_forks_of_a_copy_is_applied(w: &World) {
    repository(w);
    w.ok(&["exec", "--copy-cwd", "true"]);
    w.ok(&["fork", "x", "y", "z"]);
    for task in ["x", "y", "z"] {
        w.ok(&[
            "exec",
            "--task",
            task,
            &format!("echo {task} >>src/a.txt; git commit -qam {task}"),
        ]);
        assert!(w.ok(&["diff", "--task", task]).ends_with(&format!("\n+{task}")));
    }
    assert_eq!(changes(w, &["apply", "--task", "y"]), ["modified src/a.txt"]);
    w.error("conflict", &["apply", "--task", "x"]);
    assert_eq!((w.ok(&["diff"]), host(w, "tail -n1 src/a.txt")), (String::new(), "y".into()));
}

fn a_rollback_brings_back_the_baseline_that_fits_its_workspace(w: &World) {
    w.write("a", "1\n");
    w.ok(&["exec", "--copy-cwd", "--persistent=false", "echo 2 >a"]);
    w.ok(&["snapshot", "save", "s"]);
    w.ok(&["apply"]);
    w.write("mine", "");
    w.ok(&["stop"]);
    assert_eq!(w.sh("echo *"), "a mine");
    w.ok(&["rollback", "s"]);
    // It lacks the user's newer file, which must not count as deleted. What was applied still counts as applied.
    assert_eq!((w.sh("echo *"), w.ok(&["diff"])), ("a".into(), String::new()));
}

fn a_cluster_has_no_snapshots(w: &World) {
    assert!(w.error("unsupported", &["snapshot", "save", "s"]).contains("no snapshots"));
}

fn a_fork_is_compared_with_the_snapshot_that_it_came_from(w: &World) {
    w.sh("echo old >f");
    w.ok(&["snapshot", "save", "ready"]);
    w.ok(&["fork", "r1", "--from", "ready"]);
    w.ok(&["exec", "--task", "r1", "echo new >f"]);
    assert!(w.ok(&["diff", "--task", "r1", "--from", "ready"]).ends_with("-old\n+new"));
}
