//! What private sandboxes share to start quickly, an unpacked snapshot and a login, and that none of them can tell.

use super::image_store::own_store;
use super::working_copy::changes;
use crate::notices::notice_kinds;
use crate::process::eventually;
use crate::world::World;

crate::cases![
    a_snapshots_files_behave_as_plain_ones_and_no_run_changes_them: Snapshots & Kernel,
    runs_that_start_at_once_share_one_unpacked_snapshot_which_goes_with_it: Native & MemoryLimit,
    a_run_outlives_its_snapshot: Native,
    a_run_from_a_copy_says_what_it_changed: Native,
    a_diff_from_a_snapshot_has_every_change_and_starts_no_sandbox: Native,
    a_diff_from_a_snapshot_has_what_git_tracked_then_in_an_ignored_directory: Native,
    a_profile_that_always_gives_the_same_is_run_twice: Native & MemoryLimit,
    a_profile_that_does_more_than_set_constants_is_run_each_time: Native & MemoryLimit,
    a_profile_that_writes_to_an_images_root_is_run_each_time: Store,
    a_mounted_profile_is_run_each_time: Native,
];

fn run_from(w: &World, script: &str) -> String {
    w.ok(&["run", "--from", "s", script])
}

fn unpacked(w: &World) -> usize {
    std::fs::read_dir(w.root.join("state/unpacked-1")).map_or(0, Iterator::count)
}

fn a_snapshots_files_behave_as_plain_ones_and_no_run_changes_them(w: &World) {
    w.sh(
        "mkdir -p d/e; echo old | tee d/e/f ~/h gone >one; ln one two; chmod 750 d; touch -d @9 d",
    );
    w.ok(&["snapshot", "save", "s"]);
    // `mv` would copy a directory that cannot be renamed.
    let script = "stat -c '%a %Y' d; cat gone ~/h two; python3 -c 'import os; os.rename(\"d\", \"moved\")'
        echo new | tee -a one moved/e/f ~/h >/dev/null; rm gone; echo $(cat two moved/e/f) $(stat -c %h two) *";
    for _ in 0..3 {
        assert_eq!(run_from(w, script), "750 9\nold\nold\nold\nold new old new 2 moved one two");
    }
    assert_eq!(w.sh("echo $(cat two d/e/f ~/h)"), "old old old");
}

fn runs_that_start_at_once_share_one_unpacked_snapshot_which_goes_with_it(w: &World) {
    w.sh("seq 300 | xargs touch");
    w.ok(&["snapshot", "save", "s"]);
    let runs =
        w.host("for n in 1 2 3 4 5 6; do sandbox run --from s \"rm $n; ls | wc -l\" & done; wait");
    assert_eq!(runs.ok().lines().collect::<Vec<_>>(), ["299"; 6]);
    assert_eq!(unpacked(w), 1);
    assert_eq!(run_from(w, "stat -fc %T ."), "overlayfs");
    assert_eq!(w.ok(&["run", "--from", "s", "--tmp-size", "8m", "stat -fc %T ."]), "tmpfs");

    // As after a power cut.
    w.host("cd ../state/unpacked-1/*; echo another boot >users; rm files/workspace/1*").ok();
    assert_eq!((run_from(w, "ls | wc -l"), unpacked(w)), ("300".into(), 1));

    w.sh("rm 1");
    w.ok(&["snapshot", "save", "--force", "s"]);
    assert_eq!((unpacked(w), run_from(w, "ls | wc -l")), (0, "299".into()));
    w.host("mkdir -p ../state/unpacked-1/0123456789ab/files").ok();
    w.ok(&["reap"]);
    assert_eq!(unpacked(w), 1);
    w.ok(&["rm", "--purge"]);
    assert_eq!(unpacked(w), 0);
}

fn a_run_outlives_its_snapshot(w: &World) {
    w.sh("mkdir d; echo kept >d/f");
    w.ok(&["snapshot", "save", "s"]);
    let signal = format!("{}:/signal:ro", w.dir("signal").display());
    let script = "echo started; until [ -e /signal/go ]; do sleep .05; done; grep -q kept d/f";
    let mut run = w.started(&["run", "--from", "s", "-v", &signal, script]);
    w.ok(&["snapshot", "rm", "s"]);
    w.write("signal/go", "");
    assert!(run.wait().unwrap().success());
    eventually("the unpacked snapshot goes", || unpacked(w) == 0);
}

fn a_run_from_a_copy_says_what_it_changed(w: &World) {
    w.write("d/f", "old\n");
    w.ok(&["exec", "--copy-cwd", "true"]);
    w.ok(&["snapshot", "save", "s"]);
    let discards =
        |script| notice_kinds(&w.json(&["run", "--from", "s", script])).contains(&"discarded");
    assert!(!discards("cat d/f"));
    assert!(discards("echo new >d/f") && discards("rm -r d"));
}

fn a_diff_from_a_snapshot_has_every_change_and_starts_no_sandbox(w: &World) {
    w.sh("git init -q; mkdir -p d/e many build; echo old | tee same edited d/e/gone moded touched >build/out
        echo build >.gitignore; echo local >>.git/info/exclude; ln -s same link; truncate -s 1M holes
        echo end >>holes; (cd many; seq 1200 | xargs touch); sleep .1");
    w.ok(&["snapshot", "save", "s"]);
    w.sh("cp -p edited was; echo new >edited; touch -r was edited; rm was d/e/gone many/700; chmod +x moded
        touch touched local build/more; ln -sfn edited link; echo new >d/added; cp holes copy; mv copy holes");
    let diff = w.run(&["diff", "--from", "s", "--verbose"]);
    assert!(!diff.stderr.contains("creating a sandbox"), "{}", diff.stderr);
    assert!(diff.ok().contains("@@ -1 +1 @@\n-old\n+new\n"));
    let expected = [
        "added d/added",
        "deleted d/e/gone",
        "modified edited",
        "modified link",
        "deleted many/700",
        "modified moded",
    ];
    assert_eq!(changes(w, &["diff", "--from", "s"]), expected);
    assert_eq!(changes(w, &["diff", "--from", "s", "d"]), ["added added", "deleted e/gone"]);
    w.error("not_found", &["diff", "--from", "s", "absent"]);

    // No file of a fork's is the snapshot's own, so each is compared by its content.
    w.ok(&["fork", "other"]);
    assert_eq!(changes(w, &["diff", "--task", "other", "--from", "s"]), expected);
}

fn a_diff_from_a_snapshot_has_what_git_tracked_then_in_an_ignored_directory(w: &World) {
    w.sh(
        "git init -q; mkdir build; echo build >.gitignore; echo old | tee build/tracked >build/out
        git add -f build/tracked; sleep .1",
    );
    w.ok(&["snapshot", "save", "s"]);
    w.sh("git rm -qf build/tracked; echo new >build/out");
    assert_eq!(changes(w, &["diff", "--from", "s"]), ["deleted build/tracked"]);
}

/// Saves a snapshot with this profile, and gives what `look` prints in each of four runs from it.
fn runs_with_profile(w: &World, profile: &str, look: &str) -> Vec<String> {
    w.feed(&["put", "-", "~/.profile"], profile.into()).ok();
    w.ok(&["snapshot", "save", "--force", "s"]);
    (0..4).map(|_| run_from(w, look)).collect()
}

fn a_profile_that_always_gives_the_same_is_run_twice(w: &World) {
    w.set("SANDBOX_HOST_TOOLS", "false");
    // The command's shell has a later pid where the profile has started programs.
    let profile =
        "for n in $(seq 50); do /bin/true; done; export A=$(cat /workspace/a); f() { echo $A; }";
    w.sh("echo first >a");
    let look = "f; [ $(sh -c 'echo $$') -lt 50 ] || echo read";
    let runs = runs_with_profile(w, profile, look);
    assert_eq!(runs, ["first\nread", "first\nread", "first", "first"]);
    assert_eq!(w.ok(&["run", "--from", "s", "--fresh", "echo ${A-unset}"]), "unset");
    assert_eq!(w.ok(&["run", "--from", "s", "--memory", "300m", look]), "first\nread");

    w.sh("echo second >a");
    assert_eq!(runs_with_profile(w, profile, "f"), ["second"; 4]);
    w.ok(&["snapshot", "rm", "s"]);
    assert_eq!(w.host("grep -rl 'A=.*second' ../state || :").ok(), "");
}

fn a_profile_that_does_more_than_set_constants_is_run_each_time(w: &World) {
    w.set("SANDBOX_HOST_TOOLS", "false");
    w.sh("mkdir -p a/b; touch a/b/log");
    for (profile, look) in [
        ("echo ran >a/b/log", "cat a/b/log"),
        ("mkdir /dev/shm/ran", "ls /dev/shm"),
        ("(exec -a ran sleep 600) >/dev/null 2>&1 &", "pgrep -fa '^ran ' | grep -o ran"),
    ] {
        assert_eq!(runs_with_profile(w, profile, look), ["ran"; 4], "{profile}");
    }
    let random = "export A=$(tr -dc a-z </dev/urandom | head -c 20)";
    let runs = runs_with_profile(w, random, "echo $A");
    assert_eq!(std::collections::BTreeSet::from_iter(&runs).len(), 4);

    let runs = runs_with_profile(w, "export A=$(date +%s)", "echo $A");
    w.host("sleep 1").ok();
    assert_ne!(run_from(w, "echo $A"), runs[3]);
}

fn a_profile_that_writes_to_an_images_root_is_run_each_time(w: &World) {
    own_store(w);
    w.write("Dockerfile", format!("FROM {}\nRUN echo 'echo ran >>/usr/share/dict/log' >>/etc/profile; mkdir -p /usr/share/dict", w.image("debian")));
    w.ok(&["image", "build", "-t", "with-profile", "."]);
    for _ in 0..4 {
        assert_eq!(w.ok(&["run", "--image", "with-profile", "cat /usr/share/dict/log"]), "ran");
    }
}

fn a_mounted_profile_is_run_each_time(w: &World) {
    for value in ["a", "a", "a", "b"] {
        let profile = w.write("profile", format!("export A={value}\n"));
        let volume = format!("{}:/root/.profile:ro", profile.display());
        assert_eq!(w.ok(&["run", "-v", &volume, "echo $A"]), value);
    }
}
