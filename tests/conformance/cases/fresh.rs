//! Commands that start from the image's own environment, whatever has happened since.

use crate::world::{World, notice, notice_kinds};

crate::cases![
    a_fresh_command_owes_nothing_to_a_session_or_an_edited_profile,
    a_profile_that_is_put_before_any_command_has_no_say,
    a_fresh_command_has_the_images_own_toolchain: Images,
    another_users_profile_has_no_say: Users,
    a_fresh_command_leaves_a_session_its_notices,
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

    if !w.target.has(crate::target::Need::Kube) {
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
}

fn another_users_profile_has_no_say(w: &World) {
    w.ok(&["exec", "-u", "1234", "echo 'export PLANTED=1' >~/.profile"]);
    let result = w.ok(&["exec", "--fresh", "-u", "1234", "echo $(id -u) ${PLANTED-unset}"]);
    assert_eq!(result, "1234 unset");
}

fn a_fresh_command_leaves_a_session_its_notices(w: &World) {
    w.sh("export KEPT=1");
    w.behind_its_back("rm");
    assert!(notice_kinds(&w.json(&["exec", "--fresh", "true"])).contains(&"recreated"));
    assert!(!notice(&w.json(&["exec", "true"]), "recreated").is_empty());
}
