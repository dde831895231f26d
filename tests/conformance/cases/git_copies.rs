//! Days of work on a copy of a repository: nothing is lost, and nothing leaks in.

use super::working_copy::{changes, host, repository};
use crate::lab::lab;
use crate::notices::notice;
use crate::skip;
use crate::world::World;

crate::cases![
    work_that_was_never_committed_outlives_a_stash_or_a_clean_inside,
    a_new_file_is_a_change_if_it_is_tracked_moved_or_not_ignored,
    the_baseline_goes_with_a_rollback_and_a_fork: Snapshots,
    a_purge_asks_before_it_loses_work,
    a_call_that_names_the_directory_syncs,
    different_lines_merge_and_a_clash_can_be_marked_or_undone,
    a_rename_against_an_edit_is_left_to_git_and_takes_nothing_back,
    a_long_pull_and_a_rebase_leave_only_the_agents_work,
    what_a_job_changes_after_a_diff_is_not_applied_unseen,
    an_lfs_file_has_its_content_and_keeps_it,
    a_filtered_file_crosses_neither_as_plain_nor_as_cipher_text,
    status_is_the_same_as_on_the_host,
    a_patch_is_readable_and_a_file_is_written_no_wider_or_larger,
    an_interrupted_copy_with_odd_names_is_made_again,
    every_format_of_repository_works,
    a_moved_submodule_is_in_the_patch_and_on_the_branch,
    a_directory_that_has_moved_is_still_served,
    secrets_in_the_directory_and_its_history_stay_behind,
    nothing_that_is_brought_out_makes_the_hosts_git_run_code,
    a_bad_object_is_named_and_leaves_the_repository_as_it_was,
    a_real_project_is_worked_on_from_both_sides,
];

fn copy(w: &World, script: &str) -> String {
    w.ok(&["exec", "--copy-cwd", script])
}

/// The directory with a real project's source package, and a git that knows reftable.
pub fn downloads() -> String {
    let dir = lab().join("git");
    skip::unless(dir.join("installed").exists(), "xtask/lab/git could not download its files");
    dir.display().to_string()
}

fn work_that_was_never_committed_outlives_a_stash_or_a_clean_inside(w: &World) {
    repository(w);
    copy(w, "git stash -qu; echo 21 >>src/a.txt");
    let result = w.json(&["apply"]);
    assert!(notice(&result, "skipped").contains("b.txt, untracked.txt"), "{result}");
    assert_eq!(host(w, "cat b.txt untracked.txt; tail -1 src/a.txt"), "b\nmore\nnew\n21");
    // An edit on top of the reverted file merges with the user's.
    w.sh("sed -i '1i top' b.txt; git clean -qfd");
    w.ok(&["apply"]);
    assert_eq!(host(w, "cat b.txt untracked.txt"), "top\nb\nmore\nnew");
    assert_eq!(changes(w, &["apply", "untracked.txt"]), ["deleted untracked.txt"]);
    w.ok(&["apply", "--undo"]);
    assert_eq!(host(w, "cat untracked.txt"), "new");

    w.sh("echo agent >>old.txt");
    host(
        w,
        "sandbox apply old.txt; git commit -qm applied old.txt; sandbox sync; sandbox apply --undo",
    );
    assert_eq!(changes(w, &["diff"]), ["modified old.txt"]);
}

fn a_new_file_is_a_change_if_it_is_tracked_moved_or_not_ignored(w: &World) {
    repository(w);
    copy(
        w,
        "mkdir -p build venv/lib; git mv old.txt build/; mv src/a.txt build/; echo x >build/junk
        touch venv/lib/{1..700}; echo venv/ >>.gitignore",
    );
    let expected = [
        "modified .gitignore",
        "added build/a.txt",
        "added build/old.txt",
        "deleted old.txt",
        "deleted src/a.txt",
    ];
    assert_eq!(changes(w, &["apply"]), expected);
    assert_eq!(host(w, "ls build"), "a.txt\nold.txt\nout");
}

fn the_baseline_goes_with_a_rollback_and_a_fork(w: &World) {
    repository(w);
    copy(w, "export V=old");
    w.ok(&["snapshot", "save", "s"]);
    w.sh("echo a >a; echo also >>kept.log; export V=new; touch ~/kept");
    assert_eq!(changes(w, &["diff", "--from", "s"]), ["added a", "modified kept.log"]);
    w.ok(&["apply"]);
    w.ok(&["fork", "--from", "s", "other"]);
    w.ok(&["exec", "--task", "other", "echo c >c"]);
    assert_eq!(changes(w, &["apply", "--task", "other"]), ["added c"]);
    w.ok(&["rollback", "s", "--only", "/workspace"]);
    assert_eq!(w.sh("test ! -e a -a -e ~/kept && echo b >b && echo $V"), "new");
    assert_eq!(changes(w, &["apply"]), ["added b"]);
    assert_eq!(host(w, "cat a b c"), "a\nb\nc");
}

fn a_purge_asks_before_it_loses_work(w: &World) {
    repository(w);
    copy(w, "git checkout -qb side; git commit -q --allow-empty -m side; git checkout -q -");
    assert!(w.error("conflict", &["rm", "--purge"]).contains("1 commit"));
    w.sh("git branch -qD side; echo x >work");
    w.ok(&["rm"]);
    assert!(w.error("conflict", &["rm", "--purge"]).contains("work"));
    let asked = w.host("echo n | script -qec 'sandbox rm --purge' /dev/null");
    assert!(asked.code == 125 && asked.stdout.contains("[y/N]"), "{asked:?}");
    assert_eq!(changes(w, &["apply"]), ["added work"]);
    w.ok(&["rm", "--purge"]);
    assert!(notice(&w.json(&["run", "--copy-cwd", "echo x >lost"]), "discarded").contains("lost"));
}

fn a_call_that_names_the_directory_syncs(w: &World) {
    host(w, "git init -q; echo true >test; chmod +x test; git add .; git commit -qm first");
    copy(w, "./test");
    host(w, "echo false >test; git commit -qam break");
    w.sh("./test");
    assert_eq!(w.run(&["exec", "--copy-cwd", "./test"]).code, 1);
    assert_eq!(w.sh("git status --short; git log -1 --format=%s"), "break");
}

fn different_lines_merge_and_a_clash_can_be_marked_or_undone(w: &World) {
    repository(w);
    copy(w, "sed -i 1s/.*/agent/ src/a.txt; echo x | tee .envrc notes.tmp");
    host(w, "sed -i 20s/.*/user/ src/a.txt; git checkout -qb other");
    let result = w.json(&["apply", "--exclude", "*.tmp"]);
    assert!(
        notice(&result, "runs_unasked").contains(".envrc")
            && notice(&result, "other_branch").contains("other")
    );
    assert_eq!(result["directory"], w.cwd.to_str().unwrap());
    assert_eq!(host(w, "sed -n '1p;20p' src/a.txt; test ! -e notes.tmp"), "agent\nuser");

    w.sh("sed -i 10s/.*/agent/ src/a.txt");
    host(w, "sed -i 10s/.*/user/ src/a.txt");
    w.error("conflict", &["apply"]);
    w.error("conflict", &["sync"]);
    assert_eq!(w.sh("tail -1 src/a.txt"), "20");
    assert!(notice(&w.json(&["apply", "--markers"]), "unmerged").contains("src/a.txt"));
    assert_eq!(
        host(w, "sed -n 10,14p src/a.txt"),
        "<<<<<<< host\nuser\n=======\nagent\n>>>>>>> sandbox"
    );
    w.ok(&["apply", "--undo"]);
    assert!(w.error("conflict", &["apply", "--undo"]).contains("src/a.txt"));
    w.ok(&["sync", "--markers"]);
    assert_eq!(w.sh("sed -n '10p;$p' src/a.txt"), "<<<<<<< sandbox\nuser");
    assert!(notice(&w.json(&["apply"]), "unmerged").contains("src/a.txt"));
}

fn a_rename_against_an_edit_is_left_to_git_and_takes_nothing_back(w: &World) {
    host(w, "git init -q; seq 20 >a; git add .; git commit -qm first");
    copy(w, "git mv a b");
    host(w, "sed -i 15s/.*/user/ a; git commit -qam user");
    assert!(w.error("conflict", &["apply"]).contains("--branch"));
    assert!(notice(&w.json(&["sync", "--markers"]), "unmerged").contains("no lines to mark"));
    w.ok(&["apply", "--branch", "agent"]);
    assert_eq!(host(w, "git merge -q --no-edit agent >&2; sed -n 15p b"), "user");
    w.ok(&["sync", "--markers"]);
    assert_eq!(w.sh("grep -c user b"), "1");
}

fn a_long_pull_and_a_rebase_leave_only_the_agents_work(w: &World) {
    host(w, "git init -qb main; seq 20 >a; git add .; git commit -qm first");
    copy(w, "echo 21 >>a; echo n >n; git add .; git commit -qm agent");
    host(
        w,
        r"for n in {1..150}; do printf 'commit refs/heads/up\ncommitter t <t@t> 1 +0000\ndata 0\n'
            [ $n != 1 ] || echo from refs/heads/main; for f in {1..7}; do printf 'M 644 inline %s\ndata 1\nx\n' d$n/$f; done
        done | git fast-import --quiet; git merge -q up",
    );
    assert_eq!(changes(w, &["sync"]).len(), 1050);
    assert_eq!(
        w.sh("git rebase -q host/main >&2; git status --short; git diff --name-only host/main"),
        "a\nn"
    );
    assert_eq!(changes(w, &["diff"]), ["modified a", "added n"]);
}

fn what_a_job_changes_after_a_diff_is_not_applied_unseen(w: &World) {
    repository(w);
    copy(w, "echo x >seen");
    let job = w.ok(&["exec", "-d", "until [ -e /tmp/go ]; do sleep .05; done; echo x >unseen"]);
    assert_eq!(changes(w, &["diff"]), ["added seen"]);
    w.sh("touch /tmp/go");
    w.ok(&["job", "wait", &job]);
    assert!(w.error("conflict", &["apply"]).contains("unseen"));
    assert!(!w.cwd.join("seen").exists());
    w.ok(&["diff"]);
    assert_eq!(changes(w, &["apply"]), ["added seen", "added unseen"]);
}

fn an_lfs_file_has_its_content_and_keeps_it(w: &World) {
    let sum = host(w, "git init -q; git lfs install --local >&2; git lfs track '*.bin' >&2; head -c 200k /dev/urandom >a.bin
        echo 1 >f; git add .; git commit -qm first; cksum a.bin");
    assert_eq!(copy(w, "git status --short; cksum a.bin"), sum);
    let script =
        "echo 2 >f; git stash -q; rm a.bin; git reset -q --hard; git status --short; cksum a.bin";
    assert_eq!(w.sh(script), sum);
    assert_eq!(w.ok(&["diff"]), "");
    let new =
        w.sh("head -c 200k /dev/urandom >b.bin; git add .; git commit -qm second; cksum b.bin");
    w.ok(&["apply", "--branch", "agent"]);
    let found =
        host(w, "git checkout -q agent; cksum a.bin b.bin; git show agent:b.bin | head -c 7");
    assert_eq!(found, format!("{sum}\n{new}\nversion"));
}

fn a_filtered_file_crosses_neither_as_plain_nor_as_cipher_text(w: &World) {
    host(w, "git init -q; git crypt init >&2; echo 'key filter=git-crypt' >.gitattributes; echo s3cret >key; echo 1 >f
        git add .; git commit -qm first");
    let script = "git status --short; echo 2 >f; git commit -qam second; git show --name-only --format=; grep -rl s3cret .; git reset -q --hard";
    assert_eq!(copy(w, script), "f");
    w.sh("echo more >>key");
    assert_eq!(changes(w, &["apply"]), ["modified f"]);
    assert_eq!(host(w, "cat key"), "s3cret");
    assert_eq!(
        w.ok(&["run", "--task", "other", "--copy-cwd", "--copy-include", "key", "cat key"]),
        "s3cret"
    );
}

fn status_is_the_same_as_on_the_host(w: &World) {
    host(w, "git init -q; echo 1 >f; ln -s f link; echo '*.pem' >.gitignore; git add .; git commit -qm first
        git config core.fileMode false; git config core.symlinks false; git config core.ignoreCase true
        chmod +x f; rm link; git checkout -q link; echo s | tee KEY.PEM notes.mine new >/dev/null
        echo '*.mine' >~/ignore; git config --global core.excludesFile ~/ignore; echo 1 >staged; git add staged");
    let status = host(w, "git status --short");
    assert_eq!(
        copy(w, "test ! -e KEY.PEM -a ! -e notes.mine && touch also.mine && git status --short"),
        status
    );
    assert_eq!(w.ok(&["diff"]), "");
}

fn a_patch_is_readable_and_a_file_is_written_no_wider_or_larger(w: &World) {
    host(
        w,
        "git init -q; seq 300000 >big.csv; seq 50 >old; echo 'echo hi' >run.sh; git add .; git commit -qm first",
    );
    copy(
        w,
        r"sed -i 5s/5/five/ big.csv; mv old new; printf 'evil # \0\n' >>run.sh; (umask 77; echo x >private)",
    );
    let patch = w.ok(&["diff"]);
    let parts = ["-5\n+five\n", "rename from old\nrename to new", "+evil # "];
    assert!(parts.iter().all(|part| patch.contains(part)) && patch.len() < 1000, "{patch}");
    host(w, "sandbox diff | git apply --check");
    w.sh("truncate -s 64m hole; echo end >>hole");
    w.ok(&["apply"]);
    assert_eq!(
        host(
            w,
            "stat -c %a private; stat -c %s hole; test $(du -sck hole ../state/tasks/*/copy | tail -1 | cut -f1) -lt 9000"
        ),
        "600\n67108868"
    );
}

fn an_interrupted_copy_with_odd_names_is_made_again(w: &World) {
    host(
        w,
        r"git init -q; echo 1 | tee $'\xff' a >/dev/null; mkdir $'b\xff'; seq 300000 | split -l 9000 - $'b\xff'/",
    );
    // The baseline is written as the files are sent, so this is in the middle of them.
    let strace =
        "strace -f -b execve -o /dev/null -e trace=pwrite64 -e inject=pwrite64:signal=KILL:when=4";
    assert_ne!(w.host(&format!("{strace} sandbox exec --copy-cwd true")).code, 0);
    host(w, r#"grep -q '"is_whole": false' ../state/tasks/*/copy/marker.json; echo 2 >a"#);
    assert_eq!(w.sh(r"cat $'\xff' a; cat b*/* | wc -l"), "1\n2\n300000");
    assert_eq!(changes(w, &["diff"]), [""; 0]);
}

fn every_format_of_repository_works(w: &World) {
    let shapes = [
        ("sha256", "git init -q --object-format=sha256 sha256"),
        ("reftable", "git init -q --ref-format=reftable reftable"),
        ("blobless", "git init -q first; (cd first; for n in 1 2; do echo $n >old; git add .; git commit -qm $n; done
            git config uploadpack.allowFilter true); git clone -q --filter=blob:none file://$PWD/first blobless; rm -rf first"),
    ];
    for (name, make) in shapes {
        let script = format!(
            "PATH={}/bin:$PATH; {make}; cd {name}; seq 9 >a; head -c 99 /dev/urandom >bin; git add .; git commit -qm first
            git update-ref -m 'pull https://me:s3cret@example.invalid' refs/heads/side HEAD; export SANDBOX_TASK={name}
            trap 'sandbox rm --purge --yes' EXIT
            sandbox exec --copy-cwd '! grep -r s3cret .git && echo 10 >>a && head -c 99 /dev/urandom >bin && git commit -qam agent'
            sandbox diff | git apply --check; echo u >u; git add u; git commit -qm user; sandbox sync >&2
            sandbox exec 'git rebase -q host/$(git branch --show-current)' >&2; sandbox apply --branch agent >&2
            git fsck --no-dangling; git log --format=%s -2 agent",
            downloads()
        );
        assert_eq!(host(w, &script), "agent\nuser", "{name}");
    }
}

fn a_moved_submodule_is_in_the_patch_and_on_the_branch(w: &World) {
    host(
        w,
        "git init -q ~/lib; echo 1 >~/lib/l; git -C ~/lib add .; git -C ~/lib commit -qm lib
        git init -q; git submodule -q add ~/lib; git commit -qm top",
    );
    let commit = copy(
        w,
        "cd lib; echo 2 >l; git commit -qam inner; git rev-parse HEAD; cd ..; git commit -qam moved",
    );
    assert!(w.ok(&["diff"]).contains(&format!("+Subproject commit {commit}")));
    w.ok(&["apply", "--branch", "agent"]);
    assert_eq!(host(w, "git checkout -q agent; git submodule -q update; cat lib/l"), "2");
}

fn a_directory_that_has_moved_is_still_served(w: &World) {
    host(
        w,
        "git init -q old; cd old; echo 1 >a; sandbox exec --copy-cwd 'echo 2 >a'; cd ..; mv old new",
    );
    assert_eq!(changes(w, &["diff"]), ["modified a"]);
    assert!(w.error("not_found", &["apply"]).contains("--to"));
    w.ok(&["apply", "--to", "new"]);
    w.sh("echo 3 >a");
    w.ok(&["apply"]);
    assert_eq!(host(w, "cat new/a"), "3");
}

fn secrets_in_the_directory_and_its_history_stay_behind(w: &World) {
    repository(w);
    host(w, "git stash -q --all; echo s3cret >oops; git add oops; git commit -qm oops; git reset -q --hard HEAD~
        echo s3cret | tee .env.local id_rsa .npmrc >/dev/null; echo x >.env.example");
    let script =
        "git cat-file --batch --batch-all-objects | grep -ac s3cret; grep -rl s3cret .; ls .env*";
    let result = w.json(&["exec", "--copy-cwd", script]);
    assert_eq!(result["stdout"], "0\n.env.example\n");
    assert!(notice(&result, "skipped").contains(".env.local, .npmrc, id_rsa"), "{result}");
    // The user fills in what the agent has made.
    w.sh("mkdir conf; echo x | tee .env.production later conf/later");
    w.ok(&["apply"]);
    host(
        w,
        "echo later >>.gitignore; echo conf/ >>.gitignore; echo s3cret | tee -a .env.production later >>conf/later",
    );
    assert_eq!(changes(w, &["sync"]), ["modified .gitignore"]);
    assert_eq!(w.sh("cat .env.production later conf/later"), "x\nx\nx");
    for (dir, flag) in [("~", "--copy-cwd"), ("~", "--mount-cwd"), ("~/..", "--mount-cwd")] {
        let ran = w.host(&format!("cd {dir}; sandbox run --task other {flag} true"));
        assert!(ran.code == 125 && ran.stderr.contains("home directory"), "{ran:?}");
    }
}

fn nothing_that_is_brought_out_makes_the_hosts_git_run_code(w: &World) {
    repository(w);
    host(
        w,
        "mkdir docs hooks; touch docs/x hooks/x shared.conf; git config core.hooksPath hooks; git config include.path ../shared.conf",
    );
    copy(
        w,
        r#"git init -q --bare /tmp/r; cp -r /tmp/r/HEAD docs/; mkdir -p docs/{objects,refs}; touch docs/{objects,refs}/x
        printf '[core]\nrepositoryformatversion=0\nbare=false\nworktree=.\nfsmonitor=touch ~/ran\n' | tee docs/config shared.conf >>.git/config
        printf '#!/bin/sh\ntouch ~/ran\n' >hooks/pre-commit; chmod +x hooks/pre-commit; echo x >fine"#,
    );
    let check = "git status >/dev/null; git -C docs status >/dev/null 2>&1 || true; git commit -q --allow-empty -m x; test ! -e ~/ran; cat fine; rm fine";
    assert!(notice(&w.json(&["apply"]), "skipped").contains("hooks/pre-commit"));
    assert_eq!(host(w, check), "x");
    w.ok(&["get", "./.", "."]);
    assert_eq!(host(w, check), "x");
    assert_eq!(changes(w, &["apply", "hooks/pre-commit"]), ["added hooks/pre-commit"]);
}

fn a_bad_object_is_named_and_leaves_the_repository_as_it_was(w: &World) {
    repository(w);
    let state = "find .git -type f | sort | xargs cat | cksum";
    let before = host(w, state);
    let tree = copy(
        w,
        r"inner=$(git ls-tree HEAD b.txt | git mktree); tree=$(printf '040000 tree %s\t.git\n' $inner | git mktree)
        bad=$(git commit-tree -p HEAD -m bad $tree); git reset -q --soft $(git commit-tree -p $bad -m fine HEAD^{tree}); echo $tree",
    );
    let result = w.json(&["apply", "--branch", "agent"]);
    assert!(result["error"]["message"].as_str().is_some_and(|it| it.contains(&tree)), "{result}");
    let existing = host(w, "git branch --show-current");
    w.error("already_exists", &["apply", "--branch", &existing]);
    w.error("invalid_input", &["apply", "--branch", "a..b"]);
    assert_eq!(host(w, state), before);
}

fn a_real_project_is_worked_on_from_both_sides(w: &World) {
    let core = "src/click/core.py";
    host(
        w,
        &format!(
            "tar xf {}/click-*.tar.gz --strip-components=1 --no-same-owner; git init -qb main; git add .; git commit -qm click",
            downloads()
        ),
    );
    let only_the_agents = || {
        let patch = w.ok(&["diff"]);
        let changed: Vec<_> = patch
            .lines()
            .filter(|line| {
                line.starts_with(['+', '-']) && !line.starts_with("+++") && !line.starts_with("---")
            })
            .collect();
        assert_eq!(changed, ["+Not committed.", "+# By the agent."]);
    };
    copy(
        w,
        &format!(
            "sed -i '30i # By the agent.' {core}; git commit -qam agent; echo Not committed. >>README.rst"
        ),
    );
    only_the_agents();
    host(
        w,
        &format!(
            "sed -i '900i # By the user.' {core}; git mv CHANGES.rst docs/; git commit -qam user"
        ),
    );
    only_the_agents();
    w.ok(&["sync"]);
    only_the_agents();
    assert_eq!(w.sh("git rebase -q host/main >&2; git status --short"), " M README.rst");
    only_the_agents();
    w.ok(&["apply", "--branch", "agent"]);
    only_the_agents();
    let found = host(
        w,
        &format!(
            "git fsck --strict --no-dangling; git status --short; git merge -q --ff-only agent; git log --format=%s HEAD~; grep '^# By' {core}"
        ),
    );
    assert_eq!(found, "agent\nuser\nclick\n# By the agent.\n# By the user.");
    assert_eq!(w.ok(&["diff"]), "");
}
