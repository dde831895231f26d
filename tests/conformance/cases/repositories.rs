//! Git, in a repository or a linked worktree that is the current directory.

use crate::notices::notice;
use crate::target::ORDINARY_UID;
use crate::world::World;

crate::cases![
    a_linked_worktree_works_with_mount_git: HostPaths,
    a_pointer_that_a_sandbox_wrote_is_not_believed: HostPaths,
    the_hosts_worktrees_survive_a_prune: HostPaths,
    a_git_directory_of_another_name_is_protected: HostPaths,
    a_commit_has_an_author_and_a_configured_one_wins,
    a_repository_that_will_fill_with_roots_files_is_reported: Engine,
];

/// The repository `main` with the worktrees `one` and `two`, all in the current directory.
fn repository(w: &World) {
    let script = "set -e; git init -q main; cd main; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first
        git worktree add -q ../one; git worktree add -q ../two";
    w.host(script).ok();
}

fn a_linked_worktree_works_with_mount_git(w: &World) {
    repository(w);
    let message = w.host("cd one; sandbox run --mount-cwd git status").stderr;
    assert!(message.contains("`mount_git`") && message.contains("`copy_cwd`"), "{message}");

    let inside =
        |script: &str| w.host(&format!("cd one; sandbox exec --mount-cwd --mount-git '{script}'"));
    let ran = inside(
        "echo x >f; git add f; git worktree prune; git gc -q && git commit -qm second && git status -sb",
    );
    assert_eq!(ran.stdout, "## one", "{ran:?}");
    let sums = "cat main/.git/config main/.git/worktrees/*/{commondir,gitdir,HEAD} one/.git | cksum; ls main/.git/{hooks,worktrees}";
    let before = w.host(sums).ok();
    let write = "cd $(git rev-parse --git-common-dir); for f in config hooks/new worktrees/one/commondir worktrees/one/gitdir worktrees/two/HEAD worktrees/new /workspace/.git; do
        echo >>$f; done 2>/dev/null; true";
    inside(write).ok();
    assert_eq!(w.host(sums).ok(), before);
    assert_eq!(
        w.host("git -C main log -1 --format=%s one; git -C two status -sb").ok(),
        "second\n## two"
    );
}

fn a_pointer_that_a_sandbox_wrote_is_not_believed(w: &World) {
    repository(w);
    let main = w.cwd.join("main/.git");
    for pointer in [main.join("worktrees/two"), main, "forged/worktrees/x".into()] {
        w.write("other/.git", format!("gitdir: {}\n", pointer.display()));
        w.host("cd other; mkdir -p forged; ln -sfn ../../main/.git/worktrees forged/worktrees")
            .ok();
        let ran = w.host("cd other; sandbox run --mount-cwd --mount-git echo ran");
        assert!(ran.code == 125 && ran.stderr.contains("mount_git"), "{ran:?}");
    }
}

fn the_hosts_worktrees_survive_a_prune(w: &World) {
    repository(w);
    let inside = |script: &str| w.host(&format!("cd main; sandbox exec --mount-cwd '{script}'"));
    inside("git worktree prune; rm -rf .git/worktrees; sleep 600 &").ok();
    assert_eq!(w.host("git -C one status -sb; git -C two status -sb").ok(), "## one\n## two");
    // Git deletes the list with its last worktree, which must not hold up the sandbox or its next start.
    w.host(
        "cd main; git worktree remove ../one; git worktree remove ../two; test ! -e .git/worktrees",
    )
    .ok();
    inside("true").ok();
    w.host("cd main; sandbox stop").ok();
    inside("true").ok();
    w.host("cd main; git worktree add -q ../three").ok();
    assert_eq!(inside("git worktree prune; echo ran").ok(), "ran");
    assert_eq!(w.host("git -C three status -sb").ok(), "## three");
}

fn a_git_directory_of_another_name_is_protected(w: &World) {
    w.host("git init -q --bare .bare; echo 'gitdir: ./.bare' >.git").ok();
    let script =
        "git config a.b c; touch .bare/hooks/x || mv .bare away || git rev-parse --git-dir";
    assert_eq!(w.ok(&["run", "--mount-cwd", script]), "/workspace/.bare");
    assert_eq!(w.host("git config a.b").code, 1);
}

fn a_commit_has_an_author_and_a_configured_one_wins(w: &World) {
    let commit = "git commit -q --allow-empty -m x && git log -1 --format='%an %ae'";
    let script = format!(
        "git init -q; {commit}; git config --global user.email me@global; {commit}; git config user.name Local; {commit}"
    );
    assert_eq!(w.sh(&script), "Sandbox sandbox@localhost\nSandbox me@global\nLocal me@global");
}

fn a_repository_that_will_fill_with_roots_files_is_reported(w: &World) {
    w.use_image("busybox");
    let owned = w.run(&["run", "--mount-cwd", "true"]);
    assert!(owned.code == 0 && !owned.stderr.contains("host_user"), "{owned:?}");
    std::os::unix::fs::chown(&w.cwd, Some(ORDINARY_UID), None).unwrap();
    assert!(notice(&w.json(&["exec", "--mount-cwd", "true"]), "exposed").contains("`host_user`"));
    assert_eq!(w.run(&["exec", "true"]).stderr, "");
}
