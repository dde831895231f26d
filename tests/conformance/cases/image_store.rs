//! The native runtime's store of images, and sandboxes on them.

use std::os::unix::fs::chown;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::notices::notice;
use crate::process::{Ran, eventually, signal};
use crate::target::ORDINARY_UID;
use crate::world::World;

crate::cases![
    an_image_is_pulled_with_its_login_and_kept_while_anything_has_it: Store,
    pulls_side_by_side_killed_or_on_a_full_disk_leave_a_sound_store: Store,
    the_store_may_not_lie_in_a_writable_mount: Store,
    a_root_is_kept_across_a_stop_and_in_a_snapshot: Store,
    a_user_with_subordinate_ids_installs_packages_and_leaves_nothing: Store,
    a_user_without_them_is_warned_of_what_will_fail: Store,
    with_no_engine_at_all_an_image_runs_natively_and_says_so: Store,
];

/// A store of the case's own.
pub fn own_store(w: &World) {
    w.unset("SANDBOX_IMAGE_DIR");
}

pub fn in_store(w: &World, part: &str) -> usize {
    std::fs::read_dir(w.root.join("state/images-1").join(part)).unwrap().count()
}

fn an_image_is_pulled_with_its_login_and_kept_while_anything_has_it(w: &World) {
    own_store(w);
    let [image, other] = ["busybox", "non-root"].map(|name| w.image(name));
    w.set("SANDBOX_IMAGE", &image);
    w.error("image_unavailable", &["run", "--pull", "never", "true"]);
    std::fs::remove_file(w.log_in()).unwrap();
    assert!(w.error("image_unavailable", &["image", "pull", &image]).contains("login"));
    w.log_in();
    w.error("image_unavailable", &["image", "pull", &w.image("absent")]);
    assert!(
        w.host("script -qec 'TERM=xterm sandbox exec true' /dev/null").ok().contains("pulling")
    );
    assert_eq!(w.json(&["image", "pull", &other])[0]["name"], format!("{other}:latest"));
    let listed = w.json(&["image", "ls"]);
    assert_eq!(
        (&listed[0]["in_use"], &listed[1]["in_use"], in_store(w, "layers")),
        (&json!(true), &json!(false), 1)
    );
    w.error("not_found", &["image", "rm", "absent", &other]);
    assert_eq!(in_store(w, "names"), 1);

    w.ok(&["snapshot", "save", "kept"]);
    for step in ["stop", "rm"] {
        w.ok(&[step]);
        w.ok(&["reap"]);
        w.error("conflict", &["image", "rm", &image]);
    }
    assert_eq!(w.ok(&["run", "--from", "kept", "echo there"]), "there");
    w.ok(&["rm", "--purge"]);
    w.ok(&["image", "rm", &image]);
    w.error("not_found", &["image", "rm", &image]);
    assert_eq!(
        ["layers", "images", "names", "leases", "unfinished"].map(|part| in_store(w, part)),
        [0; 5]
    );
}

fn pulls_side_by_side_killed_or_on_a_full_disk_leave_a_sound_store(w: &World) {
    let image = w.image("debian");
    w.set("SANDBOX_IMAGE_DIR", w.disk("small", "8m").display());
    w.error("limit_exceeded", &["image", "pull", &image]);
    assert_eq!(w.ok(&["run", "--image", &w.image("busybox"), "echo fits"]), "fits");

    own_store(w);
    let killed = w.spawn(&["image", "pull", &image]);
    eventually("it unpacks", || w.host("ls ../state/images-1/unfinished/.*/tree/usr").code == 0);
    signal(killed.id(), Signal::KILL);
    Ran::of(killed);
    assert_eq!(w.json(&["image", "ls"]), json!([]));
    let runs =
        [0; 3].map(|_| w.spawn(&["run", "dpkg --verify bash python3.11-minimal && echo whole"]));
    assert_eq!(runs.map(|run| Ran::of(run).ok()), ["whole"; 3]);
    w.ok(&["reap"]);
    assert_eq!((in_store(w, "layers"), in_store(w, "unfinished")), (1, 0));
}

fn the_store_may_not_lie_in_a_writable_mount(w: &World) {
    w.dir("store/layers");
    for mount in [".:/mounted", "./store:/mounted", "./store/layers:/mounted"] {
        let said = w.error("invalid_input", &["run", "--image-dir", "store", "-v", mount, "true"]);
        assert!(said.contains("image_dir"), "{mount}: {said}");
    }
    w.use_image("busybox");
    w.ok(&["run", "--image-dir", "store", "-v", ".:/mounted:ro", "true"]);
}

fn a_root_is_kept_across_a_stop_and_in_a_snapshot(w: &World) {
    let look = "cat /opt/.wh.new; stat -c '%u %a %h' /opt/.wh.new; ls /etc/apt; test -e /usr/bin/curl || echo deleted";
    w.sh("cd /opt; echo new >.wh.new; ln .wh.new twin; chown 77 twin; chmod 4750 twin; rm -r /usr/bin/curl /etc/apt; mkdir /etc/apt; touch /etc/apt/only");
    w.ok(&["stop"]);
    w.ok(&["snapshot", "save", "changed"]);
    w.sh("rm -r /opt /etc/apt");
    w.ok(&["rollback", "changed"]);
    assert_eq!(w.sh(look), "new\n77 4750 2\nonly\ndeleted");
    assert_eq!(w.ok(&["run", "ls /opt /usr/bin/curl"]), "/usr/bin/curl\n\n/opt:");
}

/// Runs a script as a user who has an account, and with `ids` subordinate ones, in a mount namespace of its own.
pub fn as_user(w: &World, ids: bool, script: &str) -> String {
    own_store(w);
    w.write("passwd", format!("root:x:0:0::/:\nlab:x:{ORDINARY_UID}:{ORDINARY_UID}::/:\n"));
    w.write("ids", if ids { "other:100000:65536\nlab:900000:10\nlab:1000000:65536\n" } else { "" });
    w.write("script", script);
    for dir in [&w.root, &w.cwd, &w.root.join("home")] {
        chown(dir, Some(ORDINARY_UID), None).unwrap();
    }
    let become_user = format!(
        "setpriv --reuid {ORDINARY_UID} --regid {ORDINARY_UID} --clear-groups bash -e script"
    );
    let ran = w.host(&format!(
        "unshare --mount sh -ec 'mount --bind passwd /etc/passwd; mount --bind ids /etc/subuid; mount --bind ids /etc/subgid; {become_user}'"
    ));
    w.set("SANDBOX_STATE_DIR", w.root.join("state-of-root").display());
    ran.ok()
}

fn a_user_with_subordinate_ids_installs_packages_and_leaves_nothing(w: &World) {
    w.write("install", super::images::INSTALLING);
    let script = r#"sandbox exec -qf install
        sandbox exec -q 'adduser --quiet --system --home /srv/own own; install -d -o own -m 700 closed/in; touch closed/in/f /srv/own/f; chown own closed'
        sandbox snapshot save -q ready; sandbox exec -q 'rm -r /srv/own'; sandbox rollback -q ready
        sandbox exec -q -u own 'id -un; stat -c %U /srv/own /workspace/closed'
        sandbox rm --purge; sandbox image rm "$SANDBOX_IMAGE"
        find ../state/{tasks,native,images-1/*} -mindepth 1 ! -name .swept ! -path '*/.guests*'"#;
    assert_eq!(as_user(w, true, script), "hi\n77\n65534\nown\nown\nown");
}

fn a_user_without_them_is_warned_of_what_will_fail(w: &World) {
    w.use_image("non-root");
    let result: Value =
        as_user(w, false, "sandbox run --json 'touch /etc/new && chown 5 /etc/new && id -u'")
            .parse()
            .unwrap();
    assert_eq!(result["stdout"], "0\n");
    // The machine's limits may have a notice of the same kind.
    let is_the_warning = |notice: &Value| {
        notice["kind"] == "not_enforced"
            && ["no subordinate ids", "not as the image's app", "apt-get"]
                .iter()
                .all(|words| notice["message"].as_str().unwrap().contains(words))
    };
    assert!(result["notices"].as_array().unwrap().iter().any(is_the_warning), "{result}");
}

fn with_no_engine_at_all_an_image_runs_natively_and_says_so(w: &World) {
    w.use_image("busybox");
    w.unset("SANDBOX_RUNTIME");
    w.error("engine_unavailable", &["exec", "true"]);
    w.write(
        "bare.sh",
        "mount -t tmpfs none /run; mount -t tmpfs none /usr/local/bin; ! test -e /usr/bin/docker || mount --bind /dev/null /usr/bin/docker
        unset DOCKER_HOST; PATH=${PATH%%:*}; exec sandbox \"$@\"",
    );
    let bare = |words: &str| w.host(&format!("unshare --mount bash bare.sh {words}")).json();
    assert_eq!(bare("exec --json --network on true")["error"]["kind"], "engine_unavailable");
    assert!(notice(&bare("exec --json true"), "fallback").contains("no engine was found"));
    assert_eq!(
        (&bare("ls --json")[0]["runtime"], &w.json(&["exec", "true"])["exit_code"]),
        (&json!("native"), &json!(0))
    );
}
