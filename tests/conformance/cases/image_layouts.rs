//! Images as people build them. What a command finds is compared with a terminal in the same image.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use super::images::as_ordinary_user;
use crate::notices::{notice, notice_kinds};
use crate::process::{Ran, eventually, signal};
use crate::target::{Need, ORDINARY_UID};
use crate::world::World;

crate::cases![
    a_toolchain_under_root_is_found_as_in_a_terminal: Images,
    a_durable_directory_is_copied_once_and_then_is_the_tasks_own: Images,
    an_images_own_directory_takes_no_memory_and_outlasts_a_stop: Engine,
    a_copy_that_was_interrupted_is_done_again: Engine & Kernel,
    a_copy_that_does_not_fit_is_an_error_and_is_done_again: Engine & Docker,
    a_lesser_user_starts_from_its_own_home: Images,
    the_image_layout_leaves_all_as_it_is: Images,
    a_project_in_swe_benchs_style_runs_its_tests: Engine & Kernel,
    what_an_installer_appends_holds_in_a_new_session,
    a_profile_that_misbehaves_costs_a_notice,
    a_user_has_a_name_the_host_an_address_and_text_is_utf_8,
    a_user_that_the_image_does_not_list_is_as_the_engine_makes_it: Engine & Docker,
    the_directories_above_a_mount_are_the_users: Engine & Docker,
];

/// What `script` prints in an interactive login shell of the image, with nothing of ours.
fn in_a_terminal(w: &World, image: &str, script: &str) -> String {
    let image = w.image(image);
    w.engine(&["run", "--rm", "--network=none", &image, "bash", "-lic", script]).stdout
}

fn a_toolchain_under_root_is_found_as_in_a_terminal(w: &World) {
    w.use_image("toolchain");
    let script = "~/venv/python3 >/dev/null && python3; node; nvm; echo $VIRTUAL_ENV; cat /workspace/file; ~/tools/cargo; stat -c %h ~/tools/cargo";
    let expected = "venv\nnode\nnvm\n/opt/venv\nshipped\ncargo\n2";
    if w.target.has(Need::Engine) {
        assert_eq!(in_a_terminal(w, "toolchain", script), expected);
    }
    for verb in ["exec", "run"] {
        let result = w.json(&[
            verb,
            &format!("{script}; cargo; alias; echo ${{PS1-none}} $PATH | cut -d: -f1-4"),
        ]);
        let path = "/root/.nvm/bin:/opt/venv/bin:/root/.cargo/bin:/usr/local/sbin";
        assert_eq!(result["stdout"], format!("{expected}\ncargo\nnone {path}\n"), "{result}");
        assert!(notice_kinds(&result).is_empty(), "{result}");
    }
}

fn a_durable_directory_is_copied_once_and_then_is_the_tasks_own(w: &World) {
    w.use_image("toolchain");
    w.sh("rm file; echo mine >~/.nvm/bin/node");
    w.ok(&["rm"]);
    let result = w.json(&["exec", "ls; cat ~/.nvm/bin/node"]);
    assert_eq!(result["stdout"], "mine\n", "{result}");
    assert!(w.target.has(Need::Kube) || notice(&result, "image_ignored").contains("not copied"));
    w.ok(&["rm", "--purge"]);
    assert_eq!(w.sh("ls; node"), "file\nnode");
}

fn an_images_own_directory_takes_no_memory_and_outlasts_a_stop(w: &World) {
    w.use_image("large");
    w.set("SANDBOX_PERSISTENT", "false");
    let in_memory = "grep tmpfs /proc/mounts | grep -o -e ' /root ' -e ' /workspace '";
    assert_eq!(w.sh(&format!("ls ~ | wc -l; touch ~/new; {in_memory}")), "8\n /workspace");
    w.ok(&["stop"]);
    let result = w.json(&["exec", "ls ~/new"]);
    let (kept, lost) = notice(&result, "restarted").split_once("Lost").unwrap();
    assert!(
        result["exit_code"] == 0 && kept.contains("/root") && lost.contains("/workspace"),
        "{result}"
    );
}

const WHOLE: &str = "cat ~/part* | wc -c";

fn a_copy_that_was_interrupted_is_done_again(w: &World) {
    w.use_image("large");
    let child = w.spawn(&["exec", "true"]);
    let has = |path: &str| w.host(&format!("ls ../state/tasks/*/{path}")).code == 0;
    eventually("the copy has begun", || has("home*/part1"));
    signal(child.id(), Signal::KILL);
    Ran::of(child);
    // The copy may have been quicker than the signal.
    let is_whole = has("home");
    let shown =
        w.host(&format!("script -qec \"TERM=xterm sandbox exec '{WHOLE}'\" /dev/null")).ok();
    assert!(shown.contains("100663296") && (is_whole || shown.contains("copying")), "{shown}");
    assert_eq!(w.host("ls ../state/tasks/*").ok(), "home\nworkspace");
}

fn a_copy_that_does_not_fit_is_an_error_and_is_done_again(w: &World) {
    w.use_image("large");
    let disk = w.disk("../state", "40m");
    assert!(w.error("limit_exceeded", &["exec", "true"]).contains("/root"));
    assert!(w.listed().is_empty());
    w.host(&format!("mount -o remount,size=200m {}", disk.display())).ok();
    let result = w.json(&["exec", WHOLE]);
    assert!(result["stdout"] == "100663296\n" && notice_kinds(&result).is_empty(), "{result}");
}

fn a_lesser_user_starts_from_its_own_home(w: &World) {
    w.use_image("user");
    let script = "package; cat ~/.gitconfig; echo >>~/.gitconfig && touch ~/.local/new && whoami; ls -d /home/app";
    let expected = "package\n[user]\napp\n/home/app";
    if w.target.has(Need::Engine) {
        assert_eq!(in_a_terminal(w, "user", script), expected);
    }
    for verb in ["exec", "run"] {
        let result = w.json(&[verb, &format!("{script}; echo $HOME")]);
        assert_eq!(result["stdout"], format!("{expected}\n/root\n"), "{result}");
        let message = notice(&result, "image_ignored");
        assert!(message.contains("WORKDIR") && message.contains("`layout`"), "{message}");
    }
    w.fails_with(&["No such file", "Permission denied"], &["exec", "cat ~/private"]);
}

fn the_image_layout_leaves_all_as_it_is(w: &World) {
    w.use_image("user");
    let script = "echo $PWD $HOME ${LANG-none}; package; cp /bin/busybox /var/tmp/true && /var/tmp/true; ls -d /workspace";
    let result = w.json(&["exec", "--layout", "image", script]);
    assert!(
        result["stdout"] == "/home/app /home/app none\npackage\n"
            && notice_kinds(&result).is_empty(),
        "{result}"
    );
    // A later call inherits the layout, for its relative paths too.
    w.write("f", "put");
    w.ok(&["put", "f", "g"]);
    assert_eq!(w.sh("cat ~/g"), "put");
    assert_eq!(w.ok(&["exec", "--session", "other", "--cwd", "/tmp", "pwd"]), "/tmp");
    assert_eq!(w.host("ls ../state/tasks").stdout, "");
    w.error("drift", &["exec", "--layout", "workspace", "true"]);
}

fn a_project_in_swe_benchs_style_runs_its_tests(w: &World) {
    // All but the line that has the time taken.
    let verdicts = |report: &str| report.rsplit_once(" in ").unwrap().0.replace('=', "");
    let ours = w.run(&["run", "--image", &w.image("testbed"), "--layout", "image", "pytest"]);
    assert!(
        ours.stdout.contains("rootdir: /testbed") && ours.stdout.contains(" passed"),
        "{ours:?}"
    );
    assert_eq!(verdicts(&ours.stdout), verdicts(&in_a_terminal(w, "testbed", "pytest")));
}

fn what_an_installer_appends_holds_in_a_new_session(w: &World) {
    w.sh(
        r#"printf '%s\n' 'case $- in *i*) ;; *) return ;; esac' 'export INSTALLED=1' >>~/.bashrc"#,
    );
    assert_eq!(w.sh("echo ${INSTALLED-no}"), "no");
    assert_eq!(w.ok(&["exec", "--session", "new", "echo ${INSTALLED-no}"]), "1");
    assert_eq!(w.sh("echo ${INSTALLED-no}"), "no");
    // A profile that does not read it has the last word.
    w.sh("echo 'set -u; export INSTALLED=$INSTALLED+profile' >~/.bash_profile");
    assert_eq!(w.ok(&["exec", "--session", "newer", "echo $INSTALLED"]), "1+profile");
}

fn a_profile_that_misbehaves_costs_a_notice(w: &World) {
    w.sh("echo 'export FIRST=1; case $- in *i*) . ~/.bashrc; esac' >~/.profile");
    let cases = [
        ("read -r answer", "input"),
        ("exec sh", "another"),
        ("exit 0", "ended"),
        ("sleep 600", "10 s"),
    ];
    for (line, cause) in cases {
        w.sh(&format!("echo '{line}' >~/.bashrc"));
        let result = w.json(&["exec", "--session", cause, "echo $FIRST"]);
        assert!(
            result["stdout"] == "1\n" && notice(&result, "image_ignored").contains(cause),
            "{result}"
        );
    }
    assert_eq!(w.count("sleep 600"), 0);
}

fn a_user_has_a_name_the_host_an_address_and_text_is_utf_8(w: &World) {
    assert_eq!(w.ok(&["run", "hostname -i >/dev/null && s=né && echo ${#s}"]), "2");
    if w.target.has(Need::Users) && w.target.has(Need::Images) {
        assert_eq!(
            w.ok(&["run", "-u", "1234", "id -un; id -gn; echo $USER"]),
            "user1234\nuser1234\nuser1234"
        );
    }
}

fn a_user_that_the_image_does_not_list_is_as_the_engine_makes_it(w: &World) {
    w.use_image("unlisted");
    let script = "id -u; id -g";
    let theirs =
        w.engine(&["run", "--rm", "--network=none", &w.image("unlisted"), "sh", "-c", script]).ok();
    assert_eq!((w.ok(&["run", script]), &*theirs), (theirs.clone(), "1001\n0"));
    w.use_image("toolchain");
    assert_eq!(
        as_ordinary_user(w, &["run", "--host-user", "--layout", "image", "touch ~/a && whoami"]),
        "user"
    );
}

fn the_directories_above_a_mount_are_the_users(w: &World) {
    let token = w.write("../token", "secret");
    let mount = format!("{}:/root/.config/tool/tok", token.display());
    let script = "mkdir ~/.config/other && touch ~/.config/tool/new && cat ~/.config/tool/tok";
    for image in ["debian", "busybox"] {
        w.use_image(image);
        for verb in ["exec", "run"] {
            let arguments = [verb, "--host-user", "--credential-files", &mount, script];
            assert_eq!(as_ordinary_user(w, &arguments), "secret");
        }
        as_ordinary_user(w, &["rm", "--purge"]);
    }
    let inner = format!("{}:/workspace/a/b/tok", token.display());
    as_ordinary_user(w, &["run", "--mount-cwd", "--credential-files", &inner, "true"]);
    assert_eq!(w.cwd.join("a/b/tok").metadata().unwrap().uid(), ORDINARY_UID);
    w.use_image("user");
    for verb in ["exec", "run"] {
        assert_eq!(w.ok(&[verb, "--credential-files", &mount, script]), "secret");
    }
}
