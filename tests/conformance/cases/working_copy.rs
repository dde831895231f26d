//! Working on a copy of the user's directory, and bringing the changes back.

use crate::notices::notice;
use crate::world::World;

crate::cases![
    a_copy_is_changed_compared_and_applied_and_the_users_own_things_are_untouched,
    a_conflict_is_listed_and_nothing_is_written: Native,
    a_patch_of_odd_changes_gives_git_the_sandboxs_tree: Native,
    git_works_in_the_copy_of_a_worktree_with_a_submodule: Native,
    a_part_of_a_repository_keeps_the_rules_around_it: Native,
    nothing_is_written_through_a_link_or_into_git: Native,
    a_sandbox_cannot_hide_a_change_to_a_file_that_it_was_given: Native,
    a_directory_that_was_found_unchanged_shows_each_later_change: Native,
    a_forged_pointer_does_not_bring_in_another_repository: Native,
    a_lost_workspace_is_copied_again_and_never_read_as_deletions: Native,
    a_workspace_with_other_files_is_not_copied_over: Native,
    a_copy_of_another_directory_is_refused_before_anything_changes: Native,
    a_terminal_gets_colour_and_no_control_character: Native,
    a_copy_belongs_to_the_images_user: Images & Kernel,
];

const GIT: &str =
    "git() { command git -c user.name=t -c user.email=t@t -c protocol.file.allow=always \"$@\"; }";

/// Runs a script on the host, in which git can commit.
pub fn host(w: &World, script: &str) -> String {
    w.host(&format!("set -e; {GIT}; {script}")).ok()
}

pub fn repository(w: &World) {
    host(w, "git init -q; mkdir src; seq 20 >src/a.txt; echo b >b.txt; echo gone >old.txt
        printf '.env\nbuild/\n*.log\n' >.gitignore; echo kept >kept.log; git add . ; git add -f kept.log
        git commit -qm first; git remote add origin https://me:s3cret@example.invalid/r.git
        git config http.extraheader 'Authorization: s3cret'
        echo TOKEN=s3cret >.env; mkdir build; echo x >build/out; echo new >untracked.txt; echo more >>b.txt");
}

/// Each change's kind and path.
pub fn changes(w: &World, arguments: &[&str]) -> Vec<String> {
    let result = w.json(arguments);
    let changes = result["changes"].as_array().unwrap_or_else(|| panic!("{result}"));
    changes.iter().map(|one| format!("{} {}", one["kind"], one["path"]).replace('"', "")).collect()
}

fn a_copy_is_changed_compared_and_applied_and_the_users_own_things_are_untouched(w: &World) {
    repository(w);
    let status = host(w, "git status --short");
    assert_eq!(w.ok(&["exec", "--copy-cwd", "git status --short"]), status);
    assert_eq!(
        w.sh("grep -rl s3cret . ; test -e build || git remote get-url origin"),
        "https://example.invalid/r.git"
    );
    assert_eq!(w.ok(&["diff"]), "");

    let git = host(w, "find .git -type f | sort | xargs cat | cksum");
    w.sh("git commit -qam inside; git clean -qfdx; echo x >.env; mkdir -p build lib; echo y >build/y; echo fresh >lib/new.txt
        echo 21 >>src/a.txt; rm old.txt; echo also >>kept.log; chmod +x b.txt");
    host(w, "echo mine >mine.txt; echo '*.tmp' >>.gitignore");
    let expected = [
        "modified b.txt",
        "modified kept.log",
        "added lib/new.txt",
        "deleted old.txt",
        "modified src/a.txt",
    ];
    assert_eq!(changes(w, &["apply", "--dry-run"]), expected);
    host(w, "sandbox diff | git apply --check; test -e old.txt");
    assert_eq!(changes(w, &["apply", "src"]), ["modified src/a.txt"]);
    assert_eq!(changes(w, &["apply"]).len(), 4);
    assert_eq!(changes(w, &["apply", "--undo"]).len(), 4);
    host(w, "test -e old.txt; sed -i 1s/1/one/ src/a.txt");
    assert_eq!(changes(w, &["apply"]).len(), 4);
    assert_eq!(
        host(
            w,
            "tail -qn1 src/a.txt lib/new.txt .env mine.txt .gitignore; ls build; test -x b.txt -a ! -e old.txt"
        ),
        "21\nfresh\nTOKEN=s3cret\nmine\n*.tmp\nout"
    );
    assert_eq!(host(w, "find .git -type f | sort | xargs cat | cksum"), git);
    assert_eq!(w.ok(&["diff"]), "");

    assert_eq!(
        changes(w, &["sync"]),
        ["modified .gitignore", "added mine.txt", "modified src/a.txt"]
    );
    assert_eq!(w.sh("head -1 src/a.txt"), "one");
    w.ok(&["apply", "--branch", "agent"]);
    assert_eq!(
        host(
            w,
            "git fsck --no-dangling; git log -1 --format=%s agent~; git show agent:lib/new.txt"
        ),
        "inside\nfresh"
    );
}

fn a_conflict_is_listed_and_nothing_is_written(w: &World) {
    repository(w);
    w.ok(&[
        "exec",
        "--copy-cwd",
        "echo theirs | tee b.txt both.txt fine.txt; echo same >src/a.txt; rm old.txt",
    ]);
    host(w, "echo mine | tee b.txt both.txt old.txt; echo same >src/a.txt");
    let refusal = w.error("conflict", &["apply"]);
    assert!(refusal.contains(":\n  b.txt\n  both.txt\n  old.txt /"), "{refusal}");
    assert!(!w.cwd.join("fine.txt").exists());
    assert_eq!(changes(w, &["apply", "fine.txt", "/workspace/src"]), ["added fine.txt"]);
    assert_eq!(
        w.json(&["apply"])["error"]["paths"],
        serde_json::json!(["b.txt", "both.txt", "old.txt"])
    );
    // The user's own edits never join the baseline.
    assert_eq!(
        changes(w, &["diff", "--stat"]),
        ["modified b.txt", "added both.txt", "deleted old.txt"]
    );
    w.error("not_found", &["diff", "typo.txt"]);
    w.error("invalid_input", &["diff", "../home"]);
    assert_eq!(
        host(w, "cd src; sandbox diff --stat ../both.txt"),
        "added     +1 -0        both.txt"
    );
}

fn a_patch_of_odd_changes_gives_git_the_sandboxs_tree(w: &World) {
    host(
        w,
        r"mkdir d; echo 1 | tee d/f file to-link 'a b' Case >/dev/null; ln -s file link; printf 'a\r\nb' >crlf; : >empty
        head -c 3000 /dev/urandom >bin; seq 100 >long; cp -a . ../home/patched",
    );
    w.ok(&["exec", "--copy-cwd", r#"rm -r d file to-link link empty; echo 2 >d; mkdir file; echo 3 >file/f; ln -s d to-link; echo 4 >link
        printf 'a\r\nc' >crlf; head -c 70000 /dev/urandom >bin; echo 5 >>'a b'; mv Case case; : >void
        sed -i '1d;50s/$/x/;100d' long; printf '\xe9\n' | tee $'new\nline' 'q"\' $'\xff' é ./-x '*' >/dev/null"#]);
    let tree = r"find . -mindepth 1 \( -type f -exec cksum {} + \) -o -printf '%p %y %l\n' | LC_ALL=C sort | cksum";
    assert_eq!(
        host(
            w,
            &format!(
                "sandbox diff >../home/patch; cd ../home/patched; git apply ../patch 2>/dev/null; {tree}"
            )
        ),
        w.sh(tree)
    );
    assert!(w.json(&["diff"])["patch_base64"].is_string());
    w.ok(&["apply"]);
    assert_eq!(host(w, tree), w.sh(tree));
}

fn git_works_in_the_copy_of_a_worktree_with_a_submodule(w: &World) {
    host(w, "cd ../home; git init -q lib; echo l >lib/l; echo '*.o' >lib/.gitignore; git -C lib add .; git -C lib commit -qm lib
        git init -q first; git -C first submodule -q add ../lib; git -C first commit -qm top
        git clone -q --shared first main; git -C main worktree add -qb side ../../cwd/tree
        cd ../cwd/tree; git submodule -q update --init; echo o >lib/x.o");
    let script = "git status --short; git branch --show-current; git -C lib log --format=%s; echo m >>lib/l; git -C lib commit -qam m; git commit -qam up; git fsck --no-dangling; ls lib";
    assert_eq!(host(w, &format!("cd tree; sandbox exec --copy-cwd '{script}'")), "side\nlib\nl");
    assert_eq!(changes(w, &["apply"]), ["modified lib/l"]);
}

fn a_part_of_a_repository_keeps_the_rules_around_it(w: &World) {
    repository(w);
    let result = w.host("cd src; echo s | tee .env a.log b.log >/dev/null; sandbox exec --json --copy-cwd --copy-include a.log 'ls -A; echo x >a.log'").json();
    assert_eq!(result["stdout"], "a.log\na.txt\n");
    assert!(notice(&result, "skipped").contains("no git history"));
    assert_eq!(w.ok(&["diff"]), "");
}

fn nothing_is_written_through_a_link_or_into_git(w: &World) {
    repository(w);
    host(w, "ln -s ../home out");
    w.ok(&["exec", "--copy-cwd", "mkdir -p .GIT/hooks src/.Git; echo x | tee .GIT/hooks/h src/.Git/config .git/hooks-x
        ln -s /etc abs; ln -s ../.. src/up; ln -s .git/config git; ln -s out/x via; ln -s ../b.txt src/fine"]);
    let result = w.json(&["apply"]);
    assert_eq!(result["changes"].as_array().unwrap().len(), 1, "{result}");
    let message = result["notices"].to_string();
    assert!(
        message.contains(".GIT/hooks/h, src/.Git/config")
            && message.contains("abs, git, src/up, via"),
        "{message}"
    );
    assert_eq!(
        host(
            w,
            "cat src/fine; ls -d .GIT abs git via src/up src/.Git .git/hooks-x 2>/dev/null || true"
        ),
        "b\nmore"
    );

    host(w, "rm -r src; ln -s ../home src");
    w.sh("echo x >src/planted");
    assert!(w.error("conflict", &["apply"]).contains("src/planted"));
    assert!(!w.root.join("home/planted").exists());
}

fn a_sandbox_cannot_hide_a_change_to_a_file_that_it_was_given(w: &World) {
    repository(w);
    w.ok(&["exec", "--copy-cwd", "mkdir -p .venv/lib; echo '*' | tee .gitignore src/.gitignore .venv/.gitignore >.venv/lib/x
        echo x >src/new; touch -r src/a.txt /tmp/t; sed -i s/1/7/ src/a.txt; touch -r /tmp/t src/a.txt"]);
    assert_eq!(changes(w, &["diff"]), ["modified .gitignore", "modified src/a.txt"]);
}

fn a_directory_that_was_found_unchanged_shows_each_later_change(w: &World) {
    host(w, "mkdir -p d/e; echo 1 | tee d/a d/b d/e/c d/z");
    w.ok(&["exec", "--copy-cwd", "true"]);
    // The second look goes by what the first has noted.
    let assert_shows = |expected: &[&str]| {
        for _ in 0..2 {
            w.sh("sleep .05");
            assert_eq!(changes(w, &["diff"]), expected);
        }
    };
    assert_shows(&[]);
    let steps = [
        ("echo 2 >d/a", "modified d/a"),
        ("rm d/z", "deleted d/z"),
        ("touch d/n", "added d/n"),
        ("rm -r d/e", "deleted d/e/c"),
    ];
    for (script, change) in steps {
        w.sh(script);
        assert_shows(&[change]);
        w.ok(&["apply"]);
        assert_shows(&[]);
        // This moves the baseline, and no file in the sandbox.
        w.ok(&["apply", "--undo"]);
        assert_shows(&[change]);
        w.ok(&["apply"]);
    }
}

fn a_forged_pointer_does_not_bring_in_another_repository(w: &World) {
    host(w, "git init -q ../home/private");
    let forge =
        format!("mkdir inner; echo gitdir: {}/home/private/.git >inner/.git", w.root.display());
    w.ok(&["run", "--mount-cwd", &forge]);
    assert!(
        w.error("permission_denied", &["run", "--copy-cwd", "true"]).contains("could have written")
    );
}

fn a_lost_workspace_is_copied_again_and_never_read_as_deletions(w: &World) {
    repository(w);
    w.ok(&["exec", "--copy-cwd", "--persistent=false", "echo x >>b.txt"]);
    w.ok(&["stop"]);
    let result = w.json(&["apply"]);
    assert!(notice(&result, "copied").contains("again"));
    assert_eq!(result["changes"], serde_json::json!([]));
    w.ok(&["rm"]);
    assert_eq!(w.host("ls ../state/tasks").stdout, "");
}

fn a_workspace_with_other_files_is_not_copied_over(w: &World) {
    repository(w);
    w.sh("echo mine >b.txt");
    assert!(w.error("invalid_input", &["diff"]).contains("--copy-cwd"));
    assert!(
        w.error("invalid_input", &["exec", "--copy-cwd", "--recreate", "true"])
            .contains("files already")
    );
    assert_eq!(w.sh("cat *"), "mine");
    assert!(
        w.error("invalid_input", &["run", "--copy-cwd", "--mount-cwd", "true"]).contains("mounted")
    );
}

fn a_copy_of_another_directory_is_refused_before_anything_changes(w: &World) {
    repository(w);
    w.ok(&["exec", "--copy-cwd", "export V=kept; echo x >b.txt"]);
    assert!(
        w.host("cd src; sandbox exec --copy-cwd --recreate true")
            .stderr
            .contains("holds a copy of")
    );
    assert_eq!(
        (w.sh("echo $V"), changes(w, &["apply"])),
        ("kept".into(), vec!["modified b.txt".into()])
    );
}

fn a_terminal_gets_colour_and_no_control_character(w: &World) {
    w.ok(&["exec", "--copy-cwd", r"printf 'a\e]0;x\a\rb\n' >$'\e[2J'"]);
    let shown = host(w, "script -qec 'sandbox diff; sandbox diff --stat' /dev/null");
    assert!(
        shown.contains("\x1b[32m+a\\u{1b}]0;x\\u{7}\\rb\x1b[m") && !shown.contains("\x1b[2J"),
        "{shown:?}"
    );
}

fn a_copy_belongs_to_the_images_user(w: &World) {
    w.use_image("user");
    w.write("src/a.txt", "a\n");
    assert_eq!(
        w.ok(&["run", "--copy-cwd", "echo b >>src/a.txt; touch src/b; stat -c %u src/a.txt"]),
        "1000"
    );
}
