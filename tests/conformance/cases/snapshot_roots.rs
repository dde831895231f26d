//! What a snapshot keeps of the root, and for how long.

use serde_json::json;
use tar::EntryType;

use crate::archives::{access_list, archive, busybox, with_attributes, write_images};
use crate::target::Need;
use crate::world::World;

crate::cases![
    access_lists_attributes_and_holes_in_the_root_are_kept: Images & Snapshots & Kernel,
    saves_and_rollbacks_never_run_out_of_layers: Images & Snapshots & Kernel,
];

/// The list lets user 10 write, and the group only read. Its mask, which is the mode's, lets both.
const SET: &str = r#"python3 - <<'END'
import os, struct
entries = [(1, 7, 0), (2, 6, 10), (4, 4, 0), (16, 6, 0), (32, 0, 0)]
acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
os.makedirs("/opt/a/shared")
for path in ["/opt/a/file", "/opt/a/shared/older"]:
    open(path, "w").close()
os.link("/opt/a/file", "/opt/a/twin")
os.chown("/opt/a/shared", 0, 77)
os.setegid(77)
os.chmod("/opt/a/shared", 0o2770)
os.setxattr("/opt/a/shared", "system.posix_acl_default", acl)
for path in ["/opt/a/file", "/opt/a/shared", "/usr/share/base-files/motd"]:
    os.setxattr(path, "system.posix_acl_access", acl)
for path in ["/opt/a/file", "/opt/a", "/usr/lib/os-release"]:
    os.setxattr(path, "user.k", b"\0\nv")
with open("/opt/a/sparse", "wb") as file:
    file.seek(4 << 20)
    file.write(b"middle")
    file.truncate(8 << 20)
END"#;
const DESCRIBE: &str = r#"python3 - /opt/a /opt/a/* /opt/a/shared/* /usr/lib/os-release /usr/share/base-files/motd <<'END'
import os, sys, zlib
for path in sys.argv[1:]:
    file = os.stat(path)
    print(path, oct(file.st_mode), file.st_gid, int(file.st_mtime), sorted((name, os.getxattr(path, name).hex()) for name in os.listxattr(path)))
    if os.path.isfile(path):
        print(file.st_nlink, file.st_blocks < 100, zlib.crc32(open(path, "rb").read()))
END"#;

fn access_lists_attributes_and_holes_in_the_root_are_kept(w: &World) {
    w.sh(SET);
    let before = w.sh(DESCRIBE);
    assert!(before.contains("posix_acl_default") && !before.contains("False"), "{before}");
    w.ok(&["snapshot", "save", "first"]);
    w.sh("rm -r /opt/a");
    w.ok(&["rollback", "first"]);
    assert_eq!(w.sh(DESCRIBE), before);

    // The next save must have them too, though no command has touched them since.
    w.sh(r#"python3 -c 'import os; os.removexattr("/usr/lib/os-release", "user.k")'"#);
    let before = w.sh(DESCRIBE);
    w.ok(&["snapshot", "save", "second"]);
    assert_eq!(w.ok(&["run", "--from", "second", DESCRIBE]), before);
    w.ok(&["fork", "--from", "second", "other"]);
    assert_eq!(w.ok(&["exec", "--task", "other", DESCRIBE]), before);
}

/// Takes the name from an image of the engine's when the case ends, however it does.
struct Untag<'a>(&'a World, &'a str);

impl Drop for Untag<'_> {
    fn drop(&mut self) {
        if self.0.target.has(Need::Engine) {
            self.0.engine(&["rmi", self.1]);
        }
    }
}

fn saves_and_rollbacks_never_run_out_of_layers(w: &World) {
    let is_engine = w.target.has(Need::Engine);
    let name = format!("{}.test/deep:1", w.namespace);
    let mut layers = vec![busybox(w)];
    let listed = with_attributes("listed", &[("system.posix_acl_access", &access_list(&[1000]))]);
    layers.push([listed, archive(&[("old/gone", EntryType::Regular, b"")])].concat());
    let depth = match (is_engine, w.target.is_podman()) {
        (false, _) => 199,
        (true, false) => 124,
        (true, true) => 40,
    };
    while layers.len() < depth {
        let own = format!("{}-{}", w.namespace, layers.len());
        layers.push(archive(&[("depth", EntryType::Regular, own.as_bytes())]));
    }
    let settings = json!({"Env": ["PATH=/bin", "ODD=a \"b\" $c\\"], "Labels": {"mine": "x\ny", "case": w.namespace}});
    write_images(w, &[(name.clone(), layers)], settings);
    let _untag = Untag(w, &name);
    if is_engine {
        w.engine(&["load", "--input", "images.tar"]).ok();
    } else {
        w.unset("SANDBOX_IMAGE_DIR");
        w.ok(&["image", "pull", "./images.tar"]);
    }
    w.set("SANDBOX_IMAGE", &name);

    let look =
        "echo \"$ODD\"; ls -A /old /new; cat /new/kept; stat -c %h /new/kept; ls /bin | wc -l";
    let rounds = [
        "mkdir /new; echo 1 >/new/kept; ln /new/kept /new/twin; truncate -s 1M /new/hole; touch /new/gone; rm /bin/yes",
        "rm -r /old /new/gone /bin/tac; mkdir /old; touch /old/new",
    ];
    for change in rounds {
        let before = w.sh(&format!("{change}; {look}"));
        w.ok(&["snapshot", "save", "--force", "s"]);
        w.sh("touch /new/later");
        w.ok(&["rollback", "s"]);
        let after = w.run(&["exec", look]);
        assert!(!after.stderr.contains("ls:"), "{}", after.stderr);
        assert_eq!(after.ok(), before);
    }
    assert_eq!(w.sh("du -k /new/hole"), "0\t/new/hole");
    let may_read = |user| w.run(&["exec", "--user", user, "cat /listed"]).code == 0;
    assert_eq!((may_read("1000:1000"), may_read("11:0")), (true, false));
    if is_engine {
        let id = w.json(&["status"])["id"].as_str().unwrap().to_owned();
        let label = w.engine(&["inspect", "--format={{.Config.Labels.mine}}", &id]).ok();
        assert_eq!(label, "x\ny");
        // A rebuild and a prune would do the same.
        w.engine(&["rmi", &name]).ok();
        w.ok(&["run", "--from", "s", "true"]);
        w.ok(&["rm", "--purge"]);
        let own = format!("--filter=label=case={}", w.namespace);
        assert_eq!(w.engine(&["images", "-aq", &own]).ok(), "");
    }
}
