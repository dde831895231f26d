//! What a snapshot keeps of the root, and for how long.

use serde_json::{Value, json};
use tar::{EntryType, Header};

use super::store::{archive, digits};
use crate::target::Need;
use crate::world::{World, lab};

crate::cases![
    access_lists_attributes_and_holes_in_the_root_are_kept: Images & Snapshots & Kernel,
    saves_and_rollbacks_never_run_out_of_layers: Images & Snapshots & Kernel,
];

/// A layer with the lab's busybox.
pub fn busybox(w: &World) -> Vec<u8> {
    w.host(&format!("tar -C {} -c .", lab().join("small/busybox").display())).bytes
}

/// Writes `images.tar` as `docker save` would. Each image has a name and layers, and all have the `settings`.
pub fn write_images(w: &World, images: &[(String, Vec<Vec<u8>>)], settings: Value) {
    let cpu = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let (mut files, mut manifest) = (std::collections::BTreeMap::new(), Vec::new());
    for (name, layers) in images {
        let names: Vec<_> = layers.iter().map(|layer| digits(layer)).collect();
        let ids: Vec<_> = names.iter().map(|name| format!("sha256:{name}")).collect();
        let config = json!({
            "os": "linux", "architecture": cpu, "config": settings,
            "rootfs": {"type": "layers", "diff_ids": ids}, "history": vec![json!({}); ids.len()],
        });
        let config = config.to_string().into_bytes();
        manifest.push(json!({"Config": digits(&config), "RepoTags": [name], "Layers": names}));
        files.insert(digits(&config), config);
        files.extend(names.into_iter().zip(layers.iter().cloned()));
    }
    files.insert("manifest.json".into(), json!(manifest).to_string().into());
    let entries: Vec<_> =
        files.iter().map(|(name, content)| (&**name, EntryType::Regular, &**content)).collect();
    w.write("images.tar", archive(&entries));
}

/// An access list that lets the owner and these users read, and not the group.
pub fn access_list(users: &[u32]) -> Vec<u8> {
    let named = users.iter().map(|user| (2, 4, *user));
    let entries = [(1, 6, 0)].into_iter().chain(named).chain([(4, 0, 0), (16, 4, 0), (32, 0, 0)]);
    let encode =
        |(tag, rights, id): (u8, u8, u32)| [[tag, 0, rights, 0], id.to_le_bytes()].concat();
    [2, 0, 0, 0].into_iter().chain(entries.flat_map(encode)).collect()
}

/// The blocks of an empty file of mode 640, or of a directory if `name` ends with a slash. They are no whole archive.
pub fn with_attributes(name: &str, attributes: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    let keys: Vec<_> = attributes.iter().map(|(name, _)| format!("SCHILY.xattr.{name}")).collect();
    let records = keys.iter().zip(attributes).map(|(key, (_, value))| (key.as_str(), *value));
    builder.append_pax_extensions(records).unwrap();
    let mut header = Header::new_ustar();
    let is_directory = name.ends_with('/');
    header.set_entry_type(if is_directory { EntryType::Directory } else { EntryType::Regular });
    header.set_mode(if is_directory { 0o755 } else { 0o640 });
    header.set_size(0);
    builder.append_data(&mut header, name, &[][..]).unwrap();
    builder.get_ref().clone()
}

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
