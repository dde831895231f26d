//! A sandbox gets the current guest at every start.

use serde_json::json;

use super::deployments::wrap_program;
use crate::notices::{notice, notice_kinds};
use crate::world::World;

crate::cases![
    a_wake_brings_the_current_guest,
    a_sandbox_of_the_hosts_user_gets_it_too: Users & HostPaths,
    a_sandbox_with_a_read_only_root_gets_it_too: Engine & Cli,
    the_api_updates_a_guest_that_is_on_a_volume: Engine & Api & Kernel,
    a_rootless_docker_updates_it_beside_a_read_only_mount: Docker & Cli,
    a_helper_whose_caller_died_is_listed_and_then_replaced: Engine & Cli,
    a_guest_that_is_current_is_not_copied_again: Engine & Cli,
    a_guest_that_a_command_deleted_or_linked_is_put_back: Engine,
    an_update_follows_no_link_into_a_mount: Engine,
    a_directory_in_the_guests_place_is_left_alone: Engine,
    an_update_that_is_cut_short_leaves_the_old_guest: Engine & Cli,
    a_full_disk_keeps_no_sandbox_from_starting: Native & Mounting,
    a_guest_that_sandboxes_share_is_updated_only_in_the_one_that_wakes: Native,
];

/// Prints the last bytes of the guest that runs, or on gVisor and for other users, of its file.
const GUEST_ENDING: &str = "tail -c 3 /proc/1/exe 2>/dev/null || tail -c 3 /.sandbox/guest";

/// Makes the current guest the built-in one with these three bytes at its end.
fn release_guest(w: &World, ending: &str) {
    let built_in = w.root.join("built-in");
    if !built_in.exists() {
        w.write("../built-in", w.run(&["run", "cat /.sandbox/guest"]).bytes);
    }
    let program = [std::fs::read(built_in).unwrap(), ending.into()].concat();
    w.set("SANDBOX_GUEST_PATH", w.write("../guest", program).display());
}

/// Runs `script` in a sandbox with the guest `old`, stops that, and releases the guest `new`.
fn stop_with_old_guest(w: &World, script: &str) {
    release_guest(w, "old");
    assert_eq!(w.sh(&format!("export KEPT=1; {GUEST_ENDING}; {script}")), "old");
    w.ok(&["stop"]);
    release_guest(w, "new");
}

/// Asserts that the next command runs in the same sandbox, under the guest with this ending.
#[track_caller]
fn assert_wakes_with(w: &World, ending: &str) {
    let result = w.json(&["exec", &format!("echo $KEPT; {GUEST_ENDING}")]);
    assert_eq!(result["stdout"], format!("1\n{ending}"), "{result}");
    assert!(!notice_kinds(&result).contains(&"recreated"), "{result}");
}

fn a_wake_brings_the_current_guest(w: &World) {
    stop_with_old_guest(w, "true");
    assert_wakes_with(w, "new");
    w.ok(&["stop"]);
    release_guest(w, "old");
    assert_wakes_with(w, "old");
}

fn a_sandbox_of_the_hosts_user_gets_it_too(w: &World) {
    w.set("SANDBOX_HOST_USER", "true");
    a_wake_brings_the_current_guest(w);
}

fn a_sandbox_with_a_read_only_root_gets_it_too(w: &World) {
    w.set("SANDBOX_EXTRA_ARGS", json!(["--read-only", "--user=1234:1234"]));
    stop_with_old_guest(w, "true");
    assert_wakes_with(w, "new");
    assert_eq!(w.listed().len(), 1);
    w.ok(&["stop"]);
    assert_wakes_with(w, "new");
}

/// The API takes no raw flags, so here the image asks for the volume.
fn the_api_updates_a_guest_that_is_on_a_volume(w: &World) {
    let image = format!("localhost/{}-volume", w.namespace);
    let base = w.engine(&["create", "--network=none", &w.image("busybox"), "true"]).ok();
    w.engine(&["commit", "--change", "VOLUME /.sandbox", &base, &image]).ok();
    w.engine(&["rm", &base]).ok();
    w.set("SANDBOX_IMAGE", &image);
    stop_with_old_guest(w, "grep -q ' /.sandbox ' /proc/mounts");
    assert_wakes_with(w, "new");
    assert_eq!(w.listed().len(), 1);
    w.ok(&["rm", "--purge"]);
    w.engine(&["rmi", &image]).ok();
}

fn a_helper_whose_caller_died_is_listed_and_then_replaced(w: &World) {
    wrap_program(
        w,
        r#"[[ $1 = cp && "$*" =~ " - " ]] && rm die 2>/dev/null && kill -KILL $PPID && exit"#,
    );
    w.set("SANDBOX_EXTRA_ARGS", json!(["--read-only"]));
    stop_with_old_guest(w, "true");
    w.write("die", "");
    assert_ne!(w.run(&["exec", "true"]).code, 0);
    assert_eq!(w.listed().iter().filter(|listed| listed["private"] == true).count(), 1);
    assert_wakes_with(w, "new");
    assert_eq!(w.listed().len(), 1);
}

fn a_rootless_docker_updates_it_beside_a_read_only_mount(w: &World) {
    wrap_program(
        w,
        r#"[ $1 = info ] && $real "$@" | sed 's/"SecurityOptions":\[/&"name=rootless",/' && exit
        [ $1 = cp ] && [[ "$*" =~ ([0-9a-f]{64}) ]] && $real inspect ${BASH_REMATCH[1]} | grep -q '"RW": false' &&
            echo 'remount-ro: operation not permitted' >&2 && exit 1"#,
    );
    w.set("SANDBOX_VOLUMES", json!([format!("{}:/data:ro", w.dir("data").display())]));
    stop_with_old_guest(w, "test -d /data");
    assert_wakes_with(w, "new");
    assert_eq!(w.listed().len(), 1);
}

fn a_guest_that_is_current_is_not_copied_again(w: &World) {
    wrap_program(w, r#"[[ $1 = cp && "$*" =~ " - " ]] && echo "$*" >>copies"#);
    stop_with_old_guest(w, "true");
    let copies_in_a_wake = || {
        w.write("copies", "");
        assert_wakes_with(w, "new");
        w.ok(&["stop"]);
        std::fs::read_to_string(w.cwd.join("copies")).unwrap().lines().count()
    };
    assert_eq!(copies_in_a_wake(), 1);
    assert_eq!(copies_in_a_wake(), 0);
}

/// Mounts a directory of the host's at /data, with a file called `guest` in it.
fn mount_data(w: &World) {
    w.write("data/guest", "the host's");
    w.set("SANDBOX_VOLUMES", json!([format!("{}:/data", w.dir("data").display())]));
}

#[track_caller]
fn assert_data_is_untouched(w: &World) {
    assert_eq!(w.host("cat data/guest; ls data | grep guest.").stdout, "the host's");
}

fn a_guest_that_a_command_deleted_or_linked_is_put_back(w: &World) {
    mount_data(w);
    for script in [
        "rm /.sandbox/guest",
        "ln -sf /data/guest /.sandbox/guest; ln -sf /data/guest /.sandbox/guest.new",
    ] {
        stop_with_old_guest(w, script);
        assert_wakes_with(w, "new");
        assert_data_is_untouched(w);
        w.ok(&["rm"]);
    }
}

fn an_update_follows_no_link_into_a_mount(w: &World) {
    mount_data(w);
    let link = "until ln -sT /data /.sandbox 2>/dev/null; do rm -rf /.sandbox; done";
    stop_with_old_guest(w, &format!("cp /.sandbox/boot.json /data; {link}"));
    // While it ran, the guest put its own files back through the link.
    std::fs::remove_file(w.cwd.join("data/guest")).unwrap();
    w.write("data/guest", "the host's");
    notice(&w.json(&["exec", "true"]), "recreated");
    assert_data_is_untouched(w);
}

fn a_directory_in_the_guests_place_is_left_alone(w: &World) {
    stop_with_old_guest(w, "rm /.sandbox/guest; mkdir /.sandbox/guest");
    assert!(notice(&w.json(&["exec", "true"]), "recreated").contains("could not start"));
}

fn an_update_that_is_cut_short_leaves_the_old_guest(w: &World) {
    wrap_program(
        w,
        r#"[[ -e full && $1 = cp && "$*" =~ " - " ]] && { head -c 100000 | $real "$@" ||
            { echo 'no space left on device' >&2; exit 1; }; exit; }"#,
    );
    stop_with_old_guest(w, "true");
    w.write("full", "");
    assert_wakes_with(w, "old");
    assert_eq!(w.sh("wc -c </.sandbox/guest.new"), "0");
}

fn a_full_disk_keeps_no_sandbox_from_starting(w: &World) {
    w.set("SANDBOX_STATE_DIR", w.disk("../small", "16m").display());
    stop_with_old_guest(w, "true");
    w.host("cat /dev/zero >../small/filler; truncate -s -256K ../small/filler").ok();
    assert_wakes_with(w, "old");
    w.ok(&["stop"]);
    w.host("rm ../small/filler").ok();
    assert_wakes_with(w, "new");
}

fn a_guest_that_sandboxes_share_is_updated_only_in_the_one_that_wakes(w: &World) {
    release_guest(w, "old");
    w.ok(&["exec", "--task", "other", "true"]);
    stop_with_old_guest(w, "true");
    assert_wakes_with(w, "new");
    assert_eq!(w.ok(&["exec", "--task", "other", "tail -c 3 /.sandbox/guest"]), "old");
}
