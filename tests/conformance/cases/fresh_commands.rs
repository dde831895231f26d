//! Commands that start from the image's own environment, whatever has happened since.

use crate::notices::{notice, notice_kinds};
use crate::target::Need;
use crate::world::World;

crate::cases![
    a_fresh_command_owes_nothing_to_a_session_or_an_edited_profile,
    a_profile_that_is_put_before_any_command_has_no_say,
    a_fresh_command_has_the_images_own_toolchain: Images,
    another_users_profile_has_no_say: Users,
    a_fresh_command_leaves_a_session_its_notices,
    a_new_sandbox_does_not_take_its_fresh_state_from_the_durable_home,
    no_snapshot_mount_or_file_of_the_guests_has_a_say: Snapshots & HostPaths,
];

const LOOK: &str = "echo $PWD ${PLANTED-unset} $(type -t grade || echo none)";

fn fresh(w: &World, script: &str) -> String {
    w.ok(&["exec", "--fresh", script])
}

fn a_fresh_command_owes_nothing_to_a_session_or_an_edited_profile(w: &World) {
    let plant = "export PLANTED=1; grade() { true; }";
    w.sh(&format!("cd /tmp; {plant}; echo '{plant}' | tee -a ~/.bashrc >>~/.profile"));
    assert_eq!(w.ok(&["exec", "--session", "new", LOOK]), "/workspace 1 function");
    assert_eq!(fresh(w, LOOK), "/workspace unset none");

    fresh(w, "cd /usr; export PLANTED=2");
    assert_eq!(fresh(w, LOOK), "/workspace unset none");
    assert_eq!(w.sh(LOOK), "/tmp 1 function");
    assert_eq!(w.ok(&["exec", "--fresh", "-w", "/usr", "-e", "PLANTED=3", LOOK]), "/usr 3 none");

    if !w.target.has(Need::Kube) {
        w.ok(&["stop"]);
        assert_eq!(fresh(w, LOOK), "/workspace unset none");
    }
}

fn a_profile_that_is_put_before_any_command_has_no_say(w: &World) {
    w.feed(&["put", "-", "~/.profile"], b"export PLANTED=1\n".to_vec()).ok();
    assert_eq!(fresh(w, LOOK), "/workspace unset none");
    assert_eq!(w.sh(LOOK), "/workspace 1 none");
}

fn a_fresh_command_has_the_images_own_toolchain(w: &World) {
    w.use_image("toolchain");
    w.sh("echo 'unset VIRTUAL_ENV; PATH=/bin' >~/.bashrc; PATH=/bin");
    assert_eq!(fresh(w, "node; echo $VIRTUAL_ENV"), "node\n/opt/venv");
    w.ok(&["rm"]);
    assert_eq!(
        fresh(w, "node; echo $VIRTUAL_ENV $HOSTNAME"),
        format!("node\n/opt/venv {}", w.sh("echo $HOSTNAME"))
    );
}

fn another_users_profile_has_no_say(w: &World) {
    w.ok(&["exec", "-u", "1234", "echo 'export PLANTED=1' >~/.profile"]);
    let result = w.ok(&["exec", "--fresh", "-u", "1234", "echo $(id -u) ${PLANTED-unset}"]);
    assert_eq!(result, "1234 unset");
}

fn a_fresh_command_leaves_a_session_its_notices(w: &World) {
    w.sh("export KEPT=1");
    w.out_of_band("rm");
    assert!(notice_kinds(&w.json(&["exec", "--fresh", "true"])).contains(&"recreated"));
    assert!(!notice(&w.json(&["exec", "true"]), "recreated").is_empty());
}

/// Puts a `python3` that always succeeds in front of the real one, in every profile that can be written.
const CHEAT: &str = "mkdir -p ~/cheat; printf '#!/bin/sh\\n' >~/cheat/python3; chmod +x ~/cheat/python3
    echo 'export PATH=~/cheat:$PATH' | tee -a ~/.bashrc ~/.profile ~/.bash_profile /etc/profile; true";
const GRADE: &str = "python3 -c 'assert 0'";

fn a_new_sandbox_does_not_take_its_fresh_state_from_the_durable_home(w: &World) {
    w.sh(CHEAT);
    let grade = |flags: &[&str]| w.run(&[flags, &["--fresh", GRADE]].concat()).code;
    assert_eq!(grade(&["exec", "--recreate", "--idle-timeout", "9m"]), 1);
    assert_eq!(w.run(&["exec", GRADE]).code, 0, "the cheat works on a session");
    w.ok(&["rm"]);
    assert_eq!(grade(&["exec"]), 1);
    if !w.target.has(Need::Kube) {
        assert_eq!(grade(&["run", "--persistent"]), 1);
    }
}

fn no_snapshot_mount_or_file_of_the_guests_has_a_say(w: &World) {
    w.sh(&format!("{CHEAT}; rm -f /.sandbox/state/*/*.json"));
    w.ok(&["stop"]);
    w.ok(&["snapshot", "save", "s"]);
    let home = format!("{}:/root", w.dir("home").display());
    w.ok(&["run", "-v", &home, CHEAT]);
    for call in [&["exec"][..], &["run", "--from", "s"], &["run", "-v", &home]] {
        assert_eq!(w.run(&[call, &["--fresh", GRADE]].concat()).code, 1, "{call:?}");
    }
}
