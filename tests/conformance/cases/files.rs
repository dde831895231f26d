use std::io::Write;

use rustix::process::Signal;

use super::{added_memory, noise};
use crate::process::{Ran, eventually, signal};
use crate::world::World;

crate::cases![
    a_tree_keeps_its_bytes_modes_and_links,
    a_gibibyte_and_ten_thousand_files_come_back_unchanged: Kernel,
    an_interrupted_write_leaves_the_old_file_whole,
    file_errors_are_typed_and_name_the_path,
    files_are_handled_with_the_given_users_rights: Users,
    get_never_writes_outside_its_destination,
    links_pipes_and_unsized_files_are_treated_as_by_cp,
    a_mounted_file_can_be_written: HostPaths,
];

const DESCRIBE: &str =
    r"find . -printf '%p %y %m %l\n' | sort; find . -type f -exec cksum {} + | sort";

fn a_tree_keeps_its_bytes_modes_and_links(w: &World) {
    w.write("tree/sub/noise", noise(300_000));
    w.host(r"cd tree; : >empty; : >$'odd \n\377'; mkdir bare; chmod 751 sub/noise; chmod 750 sub; ln -s /etc/passwd out; ln -s gone dangling").ok();
    w.ok(&["put", "tree", "/tmp/new/parents/tree"]);
    let expected = w.host(&format!("cd tree; {DESCRIBE}")).ok();
    assert_eq!(w.ok(&["exec", "-w", "/tmp/new/parents/tree", DESCRIBE]), expected);
    w.ok(&["get", "/tmp/new/parents/tree", "back/again"]);
    assert_eq!(w.host(&format!("cd back/again; {DESCRIBE}")).ok(), expected);

    // As cp does, and from `cwd` rather than from the session's directory.
    w.sh("mkdir into; cd /tmp");
    w.ok(&["put", "tree/sub/noise", "into"]);
    w.ok(&["put", "tree/sub/.", "~/flat"]);
    w.feed(&["put", "-", "piped"], noise(70_000)).ok();
    w.sh("cmp /workspace/into/noise ~/flat/noise");
    assert!(w.run(&["get", "piped", "-"]).bytes == noise(70_000));
}

fn a_gibibyte_and_ten_thousand_files_come_back_unchanged(w: &World) {
    w.write("block", noise(1_000_003));
    w.host("mkdir tree; cd tree; for d in {1..100}; do mkdir $d; for f in {1..100}; do echo $d $f >$d/$f; done; done; for i in {1..1074}; do cat ../block; done >big").ok();
    let grown = ["put tree tree", "get tree back"].map(|arguments| added_memory(w, arguments));
    w.host("diff -r tree back").ok();
    assert!(grown.iter().all(|grown| *grown < 32 << 10), "{grown:?} KiB");
}

fn an_interrupted_write_leaves_the_old_file_whole(w: &World) {
    w.sh("echo old >f; chmod 751 f");
    let mut child = w.spawn(&["put", "-", "f"]);
    child.stdin.as_mut().unwrap().write_all(&noise(4 << 20)).unwrap();
    eventually("the write began", || w.sh("ls -A | wc -l") == "2");
    signal(child.id(), Signal::KILL);
    child.wait().unwrap();
    eventually("what was written is gone", || w.sh("ls -A") == "f");
    assert_eq!(w.sh("cat f"), "old");
    w.feed(&["put", "-", "f"], b"new".into()).ok();
    assert_eq!(w.sh("stat -c %a f; cat f"), "751\nnew");
}

fn file_errors_are_typed_and_name_the_path(w: &World) {
    w.sh("mkdir d; mkfifo pipe; touch f");
    w.write("big", noise(8 << 20));
    assert!(w.error("not_found", &["get", "nothing", "out"]).contains("/workspace/nothing"));
    assert!(w.error("not_found", &["put", "absent", "x"]).contains("absent"));
    assert!(w.error("is_a_directory", &["get", "d", "-"]).contains("/workspace/d"));
    assert!(w.error("is_a_directory", &["put", "-", "d"]).contains("/workspace/d"));
    assert!(w.error("invalid_input", &["get", "pipe", "-"]).contains("pipe"));
    assert!(w.error("invalid_input", &["put", "big", "f/below"]).contains("/workspace/f"));
    assert!(!w.cwd.join("out").exists());
}

fn files_are_handled_with_the_given_users_rights(w: &World) {
    w.sh("echo secret >/tmp/closed; chmod 600 /tmp/closed");
    w.write("f", "x");
    assert!(
        w.error("permission_denied", &["get", "-u", "nobody", "/tmp/closed", "-"])
            .contains("/tmp/closed")
    );
    w.error("permission_denied", &["put", "-u", "nobody", "f", "/root/f"]);
    w.ok(&["put", "--user", "nobody", "f", "/tmp/f"]);
    assert_eq!(w.sh("stat -c %u /tmp/f"), "65534");
}

fn get_never_writes_outside_its_destination(w: &World) {
    let outside = w.write("../outside/f", "untouched");
    w.sh(&format!(
        "mkdir t; ln -s {0} t/file; ln -s {0}/.. t/directory; touch t/suid; chmod 4755 t/suid",
        outside.display()
    ));
    w.ok(&["get", "t", "."]);
    // The links that the first copy left must not lead the second one out.
    w.sh("rm t/file; echo planted >t/file");
    w.ok(&["get", "t", "."]);
    w.sh("rm t/directory; mkdir t/directory; echo planted >t/directory/f");
    assert_eq!(Ran::of(w.spawn(&["get", "t", "."])).code, 125);
    assert_eq!(w.host("cat ../outside/* t/file; stat -c %a t/suid").ok(), "untouchedplanted\n755");
}

fn links_pipes_and_unsized_files_are_treated_as_by_cp(w: &World) {
    w.write("new", "new");
    w.sh("echo old >real; ln -s real link; ln -s later dangling");
    w.ok(&["put", "new", "link"]);
    w.feed(&["put", "-", "dangling"], b"er".into()).ok();
    assert_eq!(w.sh("test -L link && cat real later"), "newer");
    w.host("mkfifo pipe").ok();
    w.error("invalid_input", &["get", "real", "pipe"]);
    w.ok(&["get", "/proc/version", "version"]);
    w.host("test -p pipe && test -s version").ok();
}

fn a_mounted_file_can_be_written(w: &World) {
    let mounted = w.write("mounted", "old and longer");
    w.feed(&["put", "-v", "./mounted:/workspace/f", "-", "f"], b"new".into()).ok();
    assert_eq!((&*std::fs::read_to_string(mounted).unwrap(), &*w.sh("ls -A")), ("new", "f"));
}
