//! The native runtime's own images.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::chown;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use super::roots::{access_list, with_attributes, write_images};
use crate::target::ORDINARY_UID;
use crate::world::{Ran, World, eventually, lab, notice, signal};

crate::cases![
    an_image_is_pulled_with_its_login_and_kept_while_anything_has_it: Store,
    layers_delete_replace_and_hide_as_on_an_engine: Store,
    a_hostile_layer_reaches_nothing_and_a_bad_one_leaves_nothing: Store,
    pulls_side_by_side_killed_or_on_a_full_disk_leave_a_sound_store: Store,
    the_store_may_not_lie_in_a_writable_mount: Store,
    an_archive_is_the_same_from_any_directory_and_is_read_again_when_it_changes: Store,
    an_image_for_another_platform_takes_no_name_from_this_ones: Store,
    a_root_is_kept_across_a_stop_and_in_a_snapshot: Store,
    a_user_with_subordinate_ids_installs_packages_and_leaves_nothing: Store,
    a_user_without_them_is_told_what_will_fail: Store,
    with_no_engine_at_all_an_image_runs_natively_and_says_so: Store,
    an_engines_image_or_its_archive_runs_natively: Docker & Api,
    a_name_with_no_tag_is_the_engines_latest: Docker & Api,
    no_image_of_several_in_an_archive_runs_unasked: Store,
    sparse_files_and_a_missing_padding_are_read_as_an_engine_does: Store,
    a_layers_attributes_are_kept_also_in_the_copy_of_the_home: Store,
    a_response_without_end_is_refused_at_once: Store,
    a_token_is_fetched_and_renewed_and_a_digest_is_checked: Store,
    input_that_is_no_archive_or_lists_too_much_is_refused_at_once: Store,
];

/// A store of the case's own.
fn own_store(w: &World) {
    w.unset("SANDBOX_IMAGE_DIR");
}

fn in_store(w: &World, part: &str) -> usize {
    std::fs::read_dir(w.root.join("state/images-1").join(part)).unwrap().count()
}

/// Each entry has a name, a kind, and its content or the target of its link.
pub fn archive(entries: &[(&str, EntryType, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, kind, content) in entries {
        let mut header = Header::new_gnu();
        // Written as they are, since the library would refuse some.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if !kind.is_file() {
            header.as_old_mut().linkname[..content.len()].copy_from_slice(content);
        }
        let content = if kind.is_file() { *content } else { &[] };
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o4755);
        header.set_uid(if name.contains("far") { 1 << 40 } else { 0 });
        header.set_gid(0);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn digits(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Writes `image.tar`, an OCI archive of busybox with these layers over it. `spoil` may change the last after its digests are taken.
fn write_image(w: &World, layers: &[Vec<u8>], spoil: fn(&mut Vec<u8>)) {
    w.host(&format!("tar -C {} -cf base.tar .", lab().join("small/busybox").display())).ok();
    let mut blobs = [&[std::fs::read(w.cwd.join("base.tar")).unwrap()], layers].concat();
    let described =
        |blob: &Vec<u8>| json!({"digest": format!("sha256:{}", digits(blob)), "size": blob.len()});
    let layers: Vec<Value> = blobs.iter().map(described).collect();
    let ids: Vec<_> = layers.iter().map(|layer| &layer["digest"]).collect();
    let config = json!({"os": "linux", "rootfs": {"diff_ids": ids}}).to_string().into_bytes();
    let manifest = json!({"config": described(&config), "layers": layers}).to_string().into_bytes();
    let mut entry = described(&manifest);
    entry["annotations"] = json!({"io.containerd.image.name": "example.test/made:1"});
    let index = json!({"manifests": [entry]}).to_string();
    let last = blobs.len() - 1;
    blobs.extend([config, manifest]);
    let names: Vec<_> = blobs.iter().map(|blob| format!("blobs/sha256/{}", digits(blob))).collect();
    spoil(&mut blobs[last]);
    let mut entries: Vec<_> = names
        .iter()
        .zip(&blobs)
        .map(|(name, blob)| (&**name, EntryType::Regular, &**blob))
        .collect();
    entries.push(("index.json", EntryType::Regular, index.as_bytes()));
    w.write("image.tar", archive(&entries));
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

fn layers_delete_replace_and_hide_as_on_an_engine(w: &World) {
    use EntryType::*;
    own_store(w);
    let lower = archive(&[
        ("a/gone", Regular, b"1"),
        ("a/kept", Regular, b"2"),
        ("b/old", Regular, b"3"),
        ("c/old", Regular, b"4"),
    ]);
    let upper = archive(&[
        ("a/.wh.gone", Regular, b""),
        ("b/.wh..wh..opq", Regular, b""),
        ("b/new", Regular, b"5"),
        ("b/same", Link, b"./b/new"),
        ("./.wh.c", Regular, b""),
        ("c", Directory, b""),
        ("c/far", Regular, b"6"),
        ("c/device", Block, b""),
    ]);
    write_image(w, &[lower, archive(&[]), upper, archive(&[])], |_| {});
    w.host("gzip image.tar").ok();
    assert_eq!(w.json(&["image", "pull", "./image.tar.gz"])[1]["name"], "example.test/made:1");
    let found = w.ok(&[
        "run",
        "--image",
        "example.test/made:1",
        "stat -c '%n %h %u' $(find /a /b /c ! -type d | sort)",
    ]);
    assert_eq!(found, "/a/kept 1 0\n/b/new 2 0\n/b/same 2 0\n/c/far 1 65534");
}

fn a_hostile_layer_reaches_nothing_and_a_bad_one_leaves_nothing(w: &World) {
    use EntryType::*;
    own_store(w);
    let victim = w.write("victim/file", "mine");
    let (dir, victim) = (victim.parent().unwrap().to_str().unwrap(), victim.to_str().unwrap());
    w.host("chmod -R a+rwX victim").ok();
    let refused = |layer: Vec<u8>, spoil, why: &str| {
        write_image(w, &[layer], spoil);
        let said = w.error("image_unavailable", &["image", "pull", "./image.tar"]);
        assert!(said.contains(why) && in_store(w, "names") == 0, "{said}");
    };
    refused(archive(&[("../../up", Regular, b"x")]), |_| {}, "`..`");
    refused(archive(&[("same", Link, victim.as_bytes())]), |_| {}, "No such file");
    refused(archive(&[("a/.wh...", Regular, b"")]), |_| {}, "deletes no file");
    refused(
        archive(&[("f", Regular, b"honest")]),
        |layer| layer[512] = b'H',
        "not what its digest says",
    );
    refused(archive(&[("f", Regular, &[7; 9000])]), |layer| layer.truncate(2000), "f: ");
    let mut huge = Header::new_gnu();
    huge.set_path("huge").unwrap();
    huge.set_size(33 << 30);
    huge.set_cksum();
    refused(huge.as_bytes().into(), |_| {}, "32 GiB");

    let through_links = archive(&[
        (dir, Directory, b""),
        ("out", Symlink, dir.as_bytes()),
        ("out/file", Regular, b"theirs"),
        ("out/.wh.other", Regular, b""),
        (".sandbox", Symlink, b"/proc/self/fd/9"),
        ("proc", Symlink, b"/tmp"),
        ("etc/hosts", Symlink, b"/shared/file"),
    ]);
    write_image(w, &[through_links], |_| {});
    let seen = w.ok(&[
        "run",
        "--image",
        "oci-archive:image.tar",
        "-v",
        "./victim:/shared",
        "cat /shared/file; ls -d /proc/1",
    ]);
    assert_eq!(
        (seen, w.host("ls victim; cat victim/file").ok()),
        ("mine/proc/1".into(), "file\nmine".into())
    );
    assert_eq!((in_store(w, "layers"), in_store(w, "unfinished")), (2, 0));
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

fn an_archive_is_the_same_from_any_directory_and_is_read_again_when_it_changes(w: &World) {
    own_store(w);
    ["SANDBOX_RUNTIME", "SANDBOX_IMAGE"].into_iter().for_each(|name| w.unset(name));
    let build = |which: &[u8]| {
        write_image(w, &[archive(&[("which", EntryType::Regular, which)])], |_| {});
        w.host("mkdir -p other; mv image.tar 'my app.tar'").ok();
    };
    build(b"first");
    assert_eq!(w.ok(&["exec", "--image", "./my app.tar", "cat /which"]), "first");
    let elsewhere = |flags: &str| w.host(&format!("cd other; sandbox exec {flags} 'cat /which'"));
    assert_eq!(elsewhere("--image '../my app.tar'").ok(), "first");
    assert_eq!(elsewhere("--json --image './my app.tar'").json()["error"]["kind"], "drift");
    build(b"second");
    assert_eq!(w.ok(&["run", "--image", "./my app.tar", "cat /which"]), "second");
    assert_eq!(w.sh("cat /which"), "first");
    let id = w.json(&["image", "pull", "./my app.tar"])[0]["id"].as_str().unwrap().to_owned();
    w.ok(&["image", "rm", &id["sha256:".len()..][..12]]);
    assert_eq!(in_store(w, "names"), 0);
}

fn an_image_for_another_platform_takes_no_name_from_this_ones(w: &World) {
    own_store(w);
    write_image(w, &[archive(&[])], |_| {});
    let pulled = w.json(&["image", "pull", "--platform", "linux/s390x", "./image.tar"]);
    assert_eq!(pulled[1]["name"], "example.test/made:1 for linux/s390x");
    w.error("image_unavailable", &["run", "--pull=never", "--image=example.test/made:1", "true"]);
    w.ok(&["image", "rm", "--platform", "linux/s390x", "example.test/made:1"]);
    let said =
        w.error("image_unavailable", &["image", "pull", "--platform=s390x", &w.image("busybox")]);
    assert!(said.contains("alone"), "{said}");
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
fn as_user(w: &World, ids: bool, script: &str) -> String {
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
        find ../state/{tasks,native,images-1/*} -mindepth 1 ! -name .swept"#;
    assert_eq!(as_user(w, true, script), "hi\n77\n65534\nown\nown\nown");
}

fn a_user_without_them_is_told_what_will_fail(w: &World) {
    w.use_image("non-root");
    let result: Value =
        as_user(w, false, "sandbox run --json 'touch /etc/new && chown 5 /etc/new && id -u'")
            .parse()
            .unwrap();
    assert_eq!(result["stdout"], "0\n");
    assert!(
        ["no subordinate ids", "not as the image's app", "apt-get"]
            .iter()
            .all(|words| notice(&result, "skipped").contains(words)),
        "{result}"
    );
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
    assert!(notice(&bare("exec --json true"), "skipped").contains("no engine was found"));
    assert_eq!(
        (&bare("ls --json")[0]["runtime"], &w.json(&["exec", "true"])["exit_code"]),
        (&json!("native"), &json!(0))
    );
}

fn an_engines_image_or_its_archive_runs_natively(w: &World) {
    let natively = |image: &str| w.ok(&["run", "--runtime", "native", "--image", image, "id -u"]);
    assert_eq!(natively(&w.image("non-root")), "1000");
    w.engine(&["save", "-o", "saved.tar", &w.image("unlisted")]).ok();
    assert_eq!((natively("./saved.tar"), in_store(w, "names")), ("1001".into(), 2));
}

/// Busybox, and over it a file `/which` with this content.
fn labelled(w: &World, which: &str) -> Vec<Vec<u8>> {
    vec![super::roots::busybox(w), archive(&[("which", EntryType::Regular, which.as_bytes())])]
}

fn a_name_with_no_tag_is_the_engines_latest(w: &World) {
    let name = format!("{}.test/app", w.namespace);
    // An engine saves several in no set order, so `latest` is one of many.
    let tags = ["1.0", "2.0", "3.0", "latest", "x", "y", "z"];
    let images = tags.map(|tag| (format!("{name}:{tag}"), labelled(w, tag)));
    write_images(w, &images, json!({}));
    w.engine(&["load", "--input", "images.tar"]).ok();
    let ran = w.run(&["run", "--runtime", "native", "--image", &name, "cat /which"]);
    let names: Vec<_> = images.iter().map(|(name, _)| name.as_str()).collect();
    w.engine(&[&["rmi"], &names[..]].concat()).ok();
    assert_eq!(ran.ok(), "latest");
}

fn no_image_of_several_in_an_archive_runs_unasked(w: &World) {
    own_store(w);
    let images = ["a", "b"].map(|tag| (format!("example.test/app:{tag}"), labelled(w, tag)));
    write_images(w, &images, json!({}));
    w.ok(&["image", "pull", "./images.tar"]);
    let said = w.error("image_unavailable", &["run", "--image", "./images.tar", "true"]);
    assert!(said.contains("has 2 images"), "{said}");
    assert_eq!(w.ok(&["run", "--image", "example.test/app:b", "cat /which"]), "b");
}

fn sparse_files_and_a_missing_padding_are_read_as_an_engine_does(w: &World) {
    own_store(w);
    // So many extents that no map fits into one block.
    w.host("mkdir files; for n in {1..60}; do echo $n | dd of=files/sparse bs=64K seek=$n status=none; done
        truncate -s 8M files/sparse; truncate -s 40G files/hole").ok();
    let formats = ["gnu", "0.0", "0.1", "1.0"];
    let mut layers = Vec::from(formats.map(|name| {
        let flags =
            if name == "gnu" { "gnu".into() } else { format!("posix --sparse-version={name}") };
        w.host(&format!("tar --sparse --format={flags} --transform s/^files/{name}/ -c files"))
            .bytes
    }));
    layers.push(archive(&[("last", EntryType::Regular, b"whole")])[..512 + 5].into());
    write_image(w, &layers, |_| {});
    let look = "ls -A; md5sum sparse; stat -c %s hole; test $(du -sk . | cut -f1) -lt 1000";
    let expected = w.host(&format!("cd files; {look}")).ok();
    for name in formats {
        let seen = w.ok(&["run", "--image", "./image.tar", &format!("cd /{name}; {look}")]);
        assert_eq!(seen, expected, "{name}");
    }
    assert_eq!(w.ok(&["run", "--image", "./image.tar", "cat /last"]), "whole");
}

fn a_layers_attributes_are_kept_also_in_the_copy_of_the_home(w: &World) {
    own_store(w);
    // The id 10 is a newline in the list, and no sandbox has the id 70000.
    let list = access_list(&[10, 70_000]);
    let attributes: [(&str, &[u8]); 2] = [("system.posix_acl_access", &list), ("user.k", b"a\nb")];
    let hiding = [("user.overlay.opaque", &b"y"[..])];
    let layers = [
        with_attributes("etc/", &hiding),
        with_attributes("listed", &attributes),
        with_attributes("root/", &[]),
        with_attributes("root/listed", &attributes),
    ];
    write_image(w, &[layers.concat()], |_| {});
    w.set("SANDBOX_IMAGE", "./image.tar");
    w.sh("chmod 755 /root; test -e /etc/passwd");
    for file in ["/listed", "/root/listed"] {
        let may_read = |user| w.run(&["exec", "--user", user, &format!("cat {file}")]).code == 0;
        assert_eq!((may_read("10:10"), may_read("11:0")), (true, false), "{file}");
    }
    let home = w.host("echo ../state/tasks/*/home/listed").ok();
    let mut value = [0; 3];
    rustix::fs::getxattr(w.cwd.join(home), "user.k", &mut value[..]).unwrap();
    assert_eq!(&value, b"a\nb");
}

/// A status with any headers, and a body. With no body, 1.5 GB of spaces are sent.
type Response = (String, Option<Vec<u8>>);

/// Serves HTTP until the suite ends. `respond` gets a request's head and the server's address.
///
/// Gives that address, and the number of MiB of spaces that were taken.
fn serve(respond: impl Fn(&str, &str) -> Response + Send + 'static) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let taken = Arc::new(AtomicUsize::new(0));
    let handle = (address.clone(), taken.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = BufReader::new(&stream);
            // The client tries TLS too.
            if !request.fill_buf().is_ok_and(|start| start.starts_with(b"GET")) {
                continue;
            }
            let head: Vec<_> =
                request.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let (status, body) = respond(&head.join("\n"), &address);
            let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
            let is_endless = body.is_none();
            // The client may hang up at any time.
            let _ = stream.write_all(&[head.into_bytes(), body.unwrap_or_default()].concat());
            let spaces = vec![b' '; 1 << 20];
            for _ in (0..1500).take_while(|_| is_endless && stream.write_all(&spaces).is_ok()) {
                taken.fetch_add(1, Relaxed);
            }
        }
    });
    handle
}

/// What a registry has of an image of one layer: each part's name, its path's end, and its content.
fn parts_of(layer: Vec<u8>) -> [(&'static str, String, Vec<u8>); 4] {
    let digest = |bytes: &[u8]| format!("sha256:{}", digits(bytes));
    let described = |bytes: &[u8]| json!({"digest": digest(bytes), "size": bytes.len()});
    let config = json!({"os": "linux", "rootfs": {"diff_ids": [digest(&layer)]}}).to_string();
    let manifest =
        json!({"config": described(config.as_bytes()), "layers": [described(&layer)]}).to_string();
    let index = json!({"manifests": [described(manifest.as_bytes())]}).to_string();
    [
        ("index", "latest".into(), index.into()),
        ("manifest", digest(manifest.as_bytes()), manifest.into()),
        ("config", digest(config.as_bytes()), config.into()),
        ("layer", digest(&layer), layer),
    ]
}

fn challenge(address: &str) -> Response {
    let header =
        format!(r#"WWW-Authenticate: Bearer realm="http://{address}/token",service="lab""#);
    (format!("401 Unauthorized\r\n{header}"), Some(Vec::new()))
}

fn a_response_without_end_is_refused_at_once(w: &World) {
    own_store(w);
    for endless in ["token", "index", "manifest", "config", "layer"] {
        for status in ["200 OK", "404 Not Found"] {
            let parts = parts_of(archive(&[("f", EntryType::Regular, b"")]));
            let (address, taken) = serve(move |head, address| {
                let is_asked = |end: &str| head.contains(&format!("/{end} HTTP"));
                let (name, content) = match parts.iter().find(|(_, end, _)| is_asked(end)) {
                    _ if head.contains("/token") => ("token", br#"{"token": "t"}"#.into()),
                    Some((name, _, content)) if head.contains("Bearer t") => {
                        (*name, content.clone())
                    }
                    _ => return challenge(address),
                };
                if name == endless {
                    (status.into(), None)
                } else {
                    ("200 OK".into(), Some(content))
                }
            });
            let said = w.error("image_unavailable", &["image", "pull", &format!("{address}/app")]);
            assert!(taken.load(Relaxed) < 50, "{endless}, {status}: {taken:?} MiB");
            let cause = match (status, endless) {
                ("200 OK", "layer") => "longer than its manifest says",
                ("200 OK", _) => "8 MiB",
                _ => "404",
            };
            assert!(said.len() < 1000 && said.contains(cause), "{endless}, {status}: {said:.999}");
        }
    }
}

fn a_token_is_fetched_and_renewed_and_a_digest_is_checked(w: &World) {
    own_store(w);
    let (parts, serial) = (parts_of(super::roots::busybox(w)), AtomicUsize::new(0));
    let pinned = parts[1].1.clone();
    // Each token is good for one request. Whatever is not there is answered with the index.
    let (address, _) = serve(move |head, address| {
        let token = format!("token-{}", serial.load(Relaxed));
        let is_login = ["/token?scope=repository%3Aapp%3Apull&service=lab", "Basic dTpw"];
        if is_login.iter().all(|part| head.contains(part)) {
            return ("200 OK".into(), Some(json!({"access_token": token}).to_string().into()));
        }
        if !head.contains(&token) {
            return challenge(address);
        }
        serial.fetch_add(1, Relaxed);
        let part = parts.iter().find(|(_, end, _)| head.contains(end)).unwrap_or(&parts[0]);
        ("200 OK".into(), Some(part.2.clone()))
    });
    let image = format!("{address}/app");
    assert!(w.error("image_unavailable", &["image", "pull", &image]).contains("401"));
    w.write(
        "../home/.docker/config.json",
        json!({"auths": {&address: {"auth": "dTpw"}}}).to_string(),
    );
    assert_eq!(w.ok(&["run", "--image", &image, "echo pulled"]), "pulled");
    w.ok(&["image", "pull", &format!("{image}@{pinned}")]);
    let other = format!("{image}@sha256:{}", digits(b"other"));
    assert!(w.error("image_unavailable", &["image", "pull", &other]).contains("its digest says"));
}

fn input_that_is_no_archive_or_lists_too_much_is_refused_at_once(w: &World) {
    w.set("SANDBOX_IMAGE_DIR", w.disk("small", "4m").display());
    let claiming = |kind, size| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        header.as_bytes().to_vec()
    };
    w.write("name", claiming(EntryType::GNULongName, 1 << 40));
    w.write("file", claiming(EntryType::Regular, 1 << 40));
    w.write("start", archive(&[("f", EntryType::Regular, b"")]));
    let list = json!(vec![json!({"Config": "config", "Layers": []}); 100]).to_string();
    let files = [("manifest.json", list.as_bytes()), ("config", &[b' '; 1 << 20])];
    w.write("many", archive(&files.map(|(name, content)| (name, EntryType::Regular, content))));
    for (input, cause) in [
        ("/dev/zero", "no tar archive"),
        ("/dev/urandom", "no tar archive"),
        ("<(gzip -1 </dev/zero)", "no tar archive"),
        ("<(cat name /dev/zero)", "1 MiB"),
        ("<(cat file /dev/zero)", "64 GiB"),
        ("<(cat start /dev/zero)", "follow the end"),
        ("./many", "64 MiB"),
    ] {
        let error = &w.host(&format!("sandbox image pull --json {input}")).json()["error"];
        assert!(error["message"].as_str().unwrap().contains(cause), "{input}: {error}");
    }
}
