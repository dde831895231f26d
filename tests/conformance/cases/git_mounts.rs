//! A mounted repository: git's state crosses both ways, and the host's git runs nothing that a command wrote.

use rustix::process::Signal;

use super::working_copy::host;
use crate::notices::notice_kinds;
use crate::process::{eventually, host_processes, signal};
use crate::world::World;

crate::cases![
    branches_tags_the_stash_and_the_index_cross_both_ways: HostPaths,
    a_branch_that_both_sides_moved_is_kept_twice: HostPaths,
    work_that_an_operation_has_put_aside_is_never_lost: HostPaths,
    a_private_sandbox_that_ends_early_loses_no_commit_or_stash: HostPaths,
    what_a_private_sandbox_cannot_carry_is_kept_and_named: HostPaths,
    a_shallow_history_and_what_is_excluded_follow_the_host: HostPaths,
    no_setting_that_a_command_wrote_is_obeyed: HostPaths,
    no_hook_or_step_of_a_rebase_that_a_command_wrote_is_run: HostPaths,
    repositories_beneath_a_mount_and_later_ones_are_protected: HostPaths,
    a_bad_object_ref_or_index_is_named_and_stays_inside: HostPaths,
    hidden_files_read_as_empty_and_are_never_committed_so: HostPaths,
    a_git_that_a_command_put_on_the_path_is_not_run: HostPaths,
    a_command_that_touches_no_git_state_runs_no_git: HostPaths,
];

/// Makes a config that leaves the file `ran` in the user's home if their git obeys it.
const PLANT: &str = r#"plant() { printf '[core]\nfsmonitor = "touch ~/ran; false"\n' >>$1; }"#;

fn repository(w: &World) {
    host(w, "git init -qb main; seq 9 >a; git add .; git commit -qm first");
}

fn mounted(w: &World, script: &str) -> String {
    w.ok(&["exec", "--mount-cwd", script])
}

/// Tries each line of `attempts` inside, then `commands` on the host.
#[track_caller]
fn assert_harmless(w: &World, attempts: &[&str], commands: &str) {
    for attempt in attempts {
        mounted(w, &format!("{PLANT}; ({attempt}) >/dev/null 2>&1; true"));
        host(w, &format!("({commands}) >&2"));
        assert!(!w.root.join("home/ran").exists(), "{attempt}");
    }
}

fn branches_tags_the_stash_and_the_index_cross_both_ways(w: &World) {
    repository(w);
    host(
        w,
        "git branch old; git checkout -q old; git commit -q --allow-empty -m only-here; git checkout -q main",
    );
    mounted(w, "set -e; git init -q --bare /tmp/r; git remote add origin /tmp/r; git push -qu origin main; git worktree add -q /tmp/w
        git checkout -qb side; echo 10 >>a; git commit -qam second; git tag v1; git notes add -m noted; git branch -qD old
        echo 11 >>a; git stash -q; echo n >n; git add n; set +e");
    let state = "git status -sb; git log --format=%s%N; git tag; git stash list --format=%s";
    assert_eq!(host(w, state), w.sh(state));
    assert_eq!(
        host(
            w,
            "git fsck --no-dangling; git remote; git log --all --format=%s --grep only-here; git status -sb"
        ),
        "only-here\n## side\nA  n"
    );

    host(
        w,
        "git commit -qm third; git notes add -m mine; git stash pop -q; git add a; git checkout -qb other",
    );
    assert_eq!(w.sh(state), host(w, state));
    let job = w.ok(&["exec", "-d", "git commit -qm job"]);
    w.ok(&["job", "wait", &job]);
    w.sh("rm -rf .git 2>/dev/null; true");
    assert_eq!(host(w, "git fsck --no-dangling; git log -1 --format=%s"), "job");
    assert_eq!(w.sh(state), host(w, state));
}

fn a_branch_that_both_sides_moved_is_kept_twice(w: &World) {
    repository(w);
    let script =
        "echo started; until [ -e go ]; do sleep .05; done; git commit -q --allow-empty -m sandbox";
    let child = w.started(&["exec", "--mount-cwd", script]);
    host(w, "git commit -q --allow-empty -m host; touch go");
    let ran = crate::process::Ran::of(child);
    assert!(ran.code == 0 && ran.stderr.contains("refs/sandbox/"), "{ran:?}");
    assert_eq!(
        host(w, "git log -1 --format=%s; git for-each-ref --format='%(subject)' refs/sandbox"),
        "host\nsandbox"
    );
    assert_eq!(w.sh("git log -1 --format=%s"), "host");

    host(w, "git worktree add -qb other ~/other");
    w.sh("git branch -D other");
    w.sh("git checkout -q other; echo x >>a; git commit -qam theirs");
    assert_eq!(
        host(w, "git -C ~/other status -sb; git log -1 --format=%s; git status -suno"),
        "## other\ntheirs"
    );
}

fn work_that_an_operation_has_put_aside_is_never_lost(w: &World) {
    repository(w);
    host(w, "echo g >g; git add g; git commit -qm g; git checkout -qb t; echo t >>a; git commit -qam t
        git checkout -q main; echo m >>a; git commit -qam m; echo mine >>g; git merge --autostash t >&2 || true");
    mounted(w, "git merge --abort; grep mine g && echo more >>g; git merge --autostash t; true");
    assert_eq!(host(w, "git merge --abort >&2; cat g; echo last >>g"), "g\nmine\nmore");
    let ran = w.run(&["run", "--task", "other", "--mount-cwd", "git rebase --autostash t"]);
    let kept = ran.stderr.split([' ', ';']).find(|word| word.starts_with("refs/sandbox/autostash"));
    assert!(kept.is_some() && ran.stderr.contains("cannot continue"), "{ran:?}");
    assert_eq!(
        host(w, &format!("git checkout -qf main; git stash apply -q {}; tail -1 g", kept.unwrap())),
        "last"
    );
}

fn a_private_sandbox_that_ends_early_loses_no_commit_or_stash(w: &World) {
    repository(w);
    let stash = |name: &str| {
        host(w, &format!("echo {name} >>a"));
        format!("git commit -q --allow-empty -m {name}; git stash -q; echo started")
    };
    let restored = "git stash pop -q && git log -1 --format=%s && tail -1 a";

    let mut caller = w.started(&["run", "--mount-cwd", &format!("{}; sleep 60", stash("killed"))]);
    caller.kill().and_then(|()| caller.wait()).unwrap();
    eventually("the watchdog has carried it", || w.host("ls ../state/private").stdout.is_empty());
    assert_eq!(host(w, restored), "killed\nkilled");

    // The watchdog dies too, so it is left to the next call.
    let mut caller = w.started(&["run", "--mount-cwd", &format!("{}; sleep 60", stash("both"))]);
    let is_watchdog = |process: &std::path::Path| {
        let has = |file, text: &str| crate::process::file_has(process.join(file), text);
        has("cmdline", "__background") && has("status", &format!("PPid:\t{}\n", caller.id()))
    };
    host_processes(is_watchdog).into_iter().for_each(|pid| signal(pid, Signal::KILL));
    caller.kill().and_then(|()| caller.wait()).unwrap();
    let next = w.json(&["run", "--task", "other", "--mount-cwd", restored]);
    assert!(
        next["stdout"] == "both\nboth\n" && notice_kinds(&next).contains(&"recovered"),
        "{next}"
    );

    let caller = w.started(&["run", "--mount-cwd", &format!("{}; sleep 60", stash("removed"))]);
    w.ok(&["rm", "--id", w.listed()[0]["name"].as_str().unwrap()]);
    assert_ne!(crate::process::Ran::of(caller).code, 0);
    assert_eq!(host(w, restored), "removed\nremoved");
    w.assert_nothing_remains();
}

fn what_a_private_sandbox_cannot_carry_is_kept_and_named(w: &World) {
    repository(w);
    let script = "git commit -q --allow-empty -m kept; echo junk >.git/index";
    assert!(w.run(&["run", "--mount-cwd", script]).stderr.contains("index"));
    let told = w.run(&["run", "--mount-cwd", "true"]).stderr;
    let kept = told.split([' ', ';']).find(|word| word.contains("/state/private/"));
    assert_eq!(
        host(w, &format!("cd {}; cat index; rm -r \"${{PWD%/*}}\"", kept.expect(&told))),
        "junk"
    );
    assert!(!notice_kinds(&w.json(&["run", "--mount-cwd", "true"])).contains(&"not_carried"));
}

fn a_shallow_history_and_what_is_excluded_follow_the_host(w: &World) {
    let commit = "git -C ~/up commit -q --allow-empty -m x";
    host(
        w,
        &format!(
            "git init -qb main ~/up; {commit}; {commit}; git clone -q --depth 1 file://$HOME/up ."
        ),
    );
    let state = "git status --short; git rev-list --count HEAD";
    mounted(w, "touch notes");
    host(
        w,
        &format!("{commit}; {commit}; git fetch -q --depth 1; git reset -q --hard origin/main"),
    );
    assert_eq!(w.sh(state), "?? notes\n1");
    host(w, "git fetch -q --unshallow; echo notes >>.git/info/exclude");
    assert_eq!(w.sh(state), "4");
}

fn no_setting_that_a_command_wrote_is_obeyed(w: &World) {
    repository(w);
    host(w, "git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m lib; git submodule -q add ~/lib deps/lib
        git submodule -q add ~/lib deps/absent; git commit -qm deps; git submodule -q deinit deps/absent
        mkdir conf; touch conf/shared; git config include.path ../conf/shared; git config --add include.path ../later");
    let attempts = [
        "plant .git/config",
        "git init -q --bare evil; plant evil/config; echo ../evil >.git/commondir",
        "rm .git/commondir; plant .git/modules/deps/lib/config",
        "git init -q evil2; plant evil2/.git/config; echo gitdir: ../../evil2/.git >deps/lib/.git",
        "git init -q /tmp/r; plant /tmp/r/.git/config; cp -rT /tmp/r/.git deps/absent/.git",
        "mv deps/absent deps/away; cp -r /tmp/r deps/absent",
        "mv deps away; mkdir deps; cp -r /tmp/r deps/lib",
        "plant conf/shared; plant later",
        "mv conf away; mkdir conf; plant conf/shared",
        "git init -q new; git -C new commit --allow-empty -m x; plant new/.git/config; git add new; git commit -m new",
    ];
    assert_harmless(w, &attempts, "git status; git diff; git log -p");
    assert_eq!(
        w.json(&["status"])["enforced"]["protect_git"],
        false,
        "a repository that a command made is not covered"
    );
}

fn no_hook_or_step_of_a_rebase_that_a_command_wrote_is_run(w: &World) {
    repository(w);
    let hook = |dir: &str| {
        format!(
            r"mv {dir} away; mkdir -p {dir}; printf '#!/bin/sh\ntouch ~/ran\n' >{dir}/pre-commit; chmod +x {dir}/*"
        )
    };
    host(w, "mkdir -p .husky tools/hooks; git config core.hooksPath .husky");
    assert_harmless(w, &[&hook(".husky")], "git commit --allow-empty -m x");
    assert_eq!(w.json(&["status"])["enforced"]["protect_git"], true);
    host(w, "git config --unset core.hooksPath; rm -r .git/hooks; ln -s ../tools/hooks .git/hooks");
    assert!(w.error("invalid_input", &["exec", "true"]).contains("--recreate"));
    w.ok(&["exec", "--recreate", "true"]);
    assert_harmless(
        w,
        &[&hook("tools/hooks"), &hook(".git/hooks")],
        "git commit --allow-empty -m x",
    );
    host(w, "GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2");
    let step =
        "mkdir -p .git/rebase-merge; echo 'exec touch ~/ran' >>.git/rebase-merge/git-rebase-todo";
    assert_harmless(w, &[step], "git rebase --continue");
}

fn repositories_beneath_a_mount_and_later_ones_are_protected(w: &World) {
    host(w, "git init -q group/one; git init -q two");
    let attempts = [
        "plant group/one/.git/config; plant two/.git/config",
        "mv group away; git init -q group/one; plant group/one/.git/config",
    ];
    assert_harmless(w, &attempts, "git -C group/one status; git -C two status");
    w.sh("export KEPT=yes");
    host(w, "git init -q");
    assert_harmless(w, &["plant .git/config"], "git status");
    assert_eq!(w.sh("echo $KEPT"), "yes");

    // New mounts would end this job, so the command is refused instead.
    w.ok(&["exec", "-d", "sleep 600"]);
    host(w, "mkdir hooks; git config core.hooksPath hooks");
    assert_eq!(w.json(&["status"])["enforced"]["protect_git"], false);
    assert!(w.error("invalid_input", &["exec", "touch hooks/pre-commit"]).contains("protect_git"));
    assert_eq!(w.json(&["job", "ls"])[0]["state"], "running");
}

fn a_bad_object_ref_or_index_is_named_and_stays_inside(w: &World) {
    repository(w);
    let state = "git fsck --no-dangling; git for-each-ref; git ls-files -s; git count-objects -v";
    let before = host(w, state);
    let attempts = [
        (
            r"git branch bad $(git commit-tree -m bad $(printf '040000 tree %s\t.git\n' $(git write-tree) | git mktree))",
            "hasDotgit",
        ),
        (
            "git branch -D bad; git update-index --add --cacheinfo 100644,1111111111111111111111111111111111111111,x",
            "1111111111",
        ),
        ("echo junk >.git/index", "index"),
    ];
    for (attempt, name) in attempts {
        let result = w.json(&["exec", "--mount-cwd", attempt]);
        assert!(
            notice_kinds(&result).contains(&"not_carried")
                && result["notices"].to_string().contains(name),
            "{result}"
        );
        assert_eq!(host(w, state), before);
    }
    w.sh("rm .git/index; git reset -q; git replace HEAD $(git commit-tree -m forged HEAD^{tree})");
    assert_eq!(host(w, state), before);
    w.sh("git commit -q --allow-empty -m fine");
    assert_eq!(host(w, "git log --format=%s"), "fine\nfirst");
}

fn hidden_files_read_as_empty_and_are_never_committed_so(w: &World) {
    host(
        w,
        "git init -q; mkdir keys sub; echo s3cret | tee .env keys/k sub/tracked.pem >/dev/null; git add sub; git commit -qm first",
    );
    let hide = ["--hide", ".env", "--hide", "keys/", "--hide", "*.pem"];
    let script = "cat .env sub/tracked.pem; ls keys; echo x >f; git add -A; git commit -qm all; git show --name-status --format=";
    assert_eq!(w.ok(&[&["exec", "--mount-cwd"], &hide[..], &[script]].concat()), "A\tf");
    host(w, "echo s3cret >new.pem");
    assert_eq!(w.sh("cat new.pem"), "");
    assert_eq!(host(w, "cat .env keys/k sub/tracked.pem | uniq"), "s3cret");
}

fn a_git_that_a_command_put_on_the_path_is_not_run(w: &World) {
    repository(w);
    let script = r#"mkdir -p .venv/bin ~/tools; ln -s $PWD/.venv/bin ~/linked
        PATH=$PWD/.venv/bin:~/linked:~/tools:.::$PATH sandbox exec --mount-cwd -v ~/tools:/tools '
            printf "\x23!/bin/sh\ntouch ~/ran\n" | tee git .venv/bin/git >/tools/git; chmod +x git .venv/bin/git /tools/git; git tag v'
        test ! -e ~/ran; git tag"#;
    assert_eq!(host(w, script), "v");
}

fn a_command_that_touches_no_git_state_runs_no_git(w: &World) {
    repository(w);
    mounted(w, "git commit -q --allow-empty -m second");
    let script = r#"mkdir ~/bin; printf '#!/bin/sh\necho "$*" >>%s\nexec /usr/bin/git "$@"\n' ~/calls >~/bin/git; chmod +x ~/bin/git
        sleep 1; sandbox exec true; PATH=~/bin:$PATH; sandbox exec 'echo x >>a; git log >/dev/null'; sandbox exec 'touch new'; cat ~/calls 2>/dev/null || echo none
        sandbox exec 'git tag v'; test -s ~/calls"#;
    assert_eq!(host(w, script), "none");
}
